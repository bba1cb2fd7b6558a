"""A connection with an `audience` tells its service which user is calling."""

import time

import jwt
import pytest
from click.testing import CliRunner
from support.api import ok
from support.database import database_of, everything_stored

from interlock.server.cli.secrets import secrets

REFUNDS = {"type": "api", "http": {"connection": "billing", "method": "POST", "path": "/refunds"}}


@pytest.fixture
def billing(admin, service):
    admin.connect("billing", service.url, audience="billing-api", headers={"X-Shop": "north"})
    admin.save("refunds", **REFUNDS)
    return service


def token_of(call):
    return call.headers["Authorization"].removeprefix("Bearer ")


def verified(server, call):
    """As the service would do it."""
    keys, token = jwt.PyJWKClient(f"{server.url}/.well-known/jwks.json"), token_of(call)
    key = keys.get_signing_key_from_jwt(token)
    return jwt.decode(token, key, ["ES256"], audience="billing-api", issuer="interlock")


def test_the_service_verifies_who_is_calling(server, org, billing):
    org.user("requester", "support").say("refunds", "Refund order 7")
    claims = verified(server, billing.calls[0])
    assert (claims["sub"], claims["org"], claims["roles"]) == ("requester", org.name, ["support"])
    assert claims["exp"] <= time.time() + 300
    assert billing.calls[0].headers["X-Shop"] == "north"


def test_after_an_approval_a_sub_agent_calls_as_the_user_who_asked(server, org, billing):
    org.admin.save("desk", type="orchestrator")
    org.admin.save("refunds", **REFUNDS, reports_to="desk", approval={})
    requester = org.user("requester")
    task = requester.say("desk", "Refund order 7", metadata={"current_sub_agent": "refunds"})
    ok(org.user("approver", "approver", "admin").decide(task["approvals"][0]))
    assert requester.outcome("desk", task)["status"] == "completed"
    (claims,) = (verified(server, call) for call in billing.calls)
    assert (claims["sub"], claims["roles"]) == ("requester", [])


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "tool", "mcp": [{"connection": "billing", "tools": ["refund"]}]},
        *(
            {"type": "external", "remote": {"connection": "billing", "protocol": protocol}}
            for protocol in ("a2a", "tasks", "chat")
        ),
    ],
    ids=["mcp", "a2a", "tasks", "chat"],
)
def test_every_kind_of_client_says_who_is_calling(server, org, service, spec):
    service.handler = lambda call: (403, {"error": "The first request is enough."})
    kind = "mcp" if "mcp" in spec else "http"
    org.admin.connect("billing", service.url, kind, audience="billing-api")
    org.admin.save("refunds", **spec)
    org.user("requester").say("refunds", "Refund order 7")
    assert {verified(server, call)["sub"] for call in service.calls} == {"requester"}


def test_a_connection_without_an_audience_sends_no_identity(admin, billing):
    assert admin.connect("billing", billing.url)["audience"] is None
    admin.say("refunds", "Refund order 7")
    assert "Authorization" not in billing.calls[0].headers


@pytest.mark.parametrize("audience", ["billing-api", "interlock"])
def test_the_token_is_worthless_at_interlock(admin, billing, audience):
    admin.connect("billing", billing.url, audience=audience)
    admin.say("refunds", "Refund order 7")
    borrowed = {"Authorization": billing.calls[0].headers["Authorization"]}
    assert admin.get("/api/agents", headers=borrowed).status_code == 401


def test_neither_the_token_nor_the_private_key_is_stored_or_shown(server, admin, billing):
    billing.handler = lambda call: (200, {"you sent": token_of(call)})
    assert "[secret]" in admin.say("refunds", "Refund order 7")["content"]
    with database_of(server) as conn:
        stored = "".join(everything_stored(conn).values())
    assert token_of(billing.calls[0]) not in stored + server.output
    assert "PRIVATE KEY" not in stored
    published = ok(admin.get("/.well-known/jwks.json"))["keys"]
    assert published
    assert all("d" not in key for key in published)


@pytest.mark.parametrize(
    "clash", [{"kind": "model"}, {"headers": {"authorization": "Bearer of-the-service"}}]
)
def test_an_audience_that_could_not_be_sent_is_refused(admin, service, clash):
    spec = {"kind": "http", "url": service.url, "audience": "billing-api"} | clash
    response = admin.put("/api/connections/billing", json=spec)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "audience")


def test_a_rotated_signing_key_still_verifies_until_it_is_revoked(server, admin, billing):
    for options in ([], ["--revoke"]):
        admin.say("refunds", "Refund order 7")
        assert verified(server, billing.calls[0])["sub"] == admin.name
        assert verified(server, billing.calls[-1])["sub"] == admin.name
        assert (
            CliRunner(env=server.env).invoke(secrets, ["rotate-signing-key", *options]).exit_code
            == 0
        )
    assert len({jwt.get_unverified_header(token_of(call))["kid"] for call in billing.calls}) == 2
    with pytest.raises(jwt.PyJWKClientError, match="Unable to find a signing key"):
        verified(server, billing.calls[-1])
