"""API keys."""

import pytest
from support.api import Org, cli, ok
from support.database import database_of, everything_stored
from support.waiting import eventually


def make(user, **spec):
    made = ok(user.post("/api/keys", json={"name": "nightly", **spec}))
    return made, {"Authorization": f"Bearer {made['key']}"}


def test_a_key_acts_as_its_maker_with_only_the_roles_given(org):
    maker = org.user("billing", "builder", "finance")
    _, key = make(maker, roles=["finance"])
    user = {"id": "billing", "org": org.name, "roles": ["finance"]}
    assert ok(maker.get("/api/me", headers=key)) == user
    assert maker.put("/api/agents/a", json={"type": "context"}, headers=key).status_code == 403


def test_a_key_gets_no_role_that_its_maker_lacks_and_makes_no_keys(org, admin):
    refused = admin.post("/api/keys", json={"name": "x", "roles": ["finance"]})
    assert (refused.status_code, "finance" in refused.json()["detail"]) == (403, True)
    _, key = make(admin, roles=["admin"])
    assert admin.post("/api/keys", json={"name": "x"}, headers=key).status_code == 403


def test_keys_do_not_let_one_person_meet_a_quorum(org, admin, service):
    admin.connect("billing", service.url)
    admin.save("refunds", type="api", http={"connection": "billing"}, approval={"quorum": 2})
    (approval,) = org.user("requester").say("refunds", "Refund order 7")["approvals"]
    approver = org.user("approver", "approver")
    for _ in range(2):
        approver.headers.update(make(org.user("approver", "approver"), roles=["approver"])[1])
        assert ok(approver.decide(approval))["status"] == "pending"


def test_a_key_is_shown_once_and_never_stored(server, admin):
    made, key = make(admin)
    (listed,) = ok(admin.get("/api/keys", headers=key))["items"]
    assert listed["hint"] == made["key"][-4:]
    assert listed["last_used_at"]
    with database_of(server) as conn:
        stored = "".join(everything_stored(conn).values())
    assert made["key"][4:] not in stored + str(listed) + server.output


def test_its_maker_or_an_admin_revokes_a_key_and_that_is_audited(server, org, admin):
    maker, stranger = org.user("billing"), org.user("stranger")
    made, key = make(maker)
    path = f"/api/keys/{made['id']}"
    for outsider in (stranger, Org(server).admin):
        assert outsider.delete(path).status_code == 404
        assert ok(outsider.get("/api/keys"))["items"] == []
    ok(maker.get("/api/me", headers=key))
    assert [user.delete(path).status_code for user in (admin, maker)] == [204, 204]
    assert maker.get("/api/me", headers=key).status_code == 401
    trail = ok(admin.get("/api/audit", params={"subject": made["id"]}))["items"]
    assert [(each["action"], each["actor"]) for each in trail] == [
        ("key.revoked", "root"),
        ("key.created", "billing"),
    ]


def test_a_key_expires(admin):
    _, key = make(admin, expires_in_days=1e-6)
    eventually(lambda: admin.get("/api/me", headers=key).status_code == 401)


def test_keys_are_listed_in_pages_and_limited_in_number(admin):
    made = [make(admin)[0]["id"] for _ in range(100)]
    assert admin.post("/api/keys", json={"name": "one too many"}).status_code == 409
    first = ok(admin.get("/api/keys", params={"limit": 60}))
    rest = ok(admin.get("/api/keys", params={"after": first["next"]}))
    assert [key["id"] for key in first["items"] + rest["items"]] == made


@pytest.mark.parametrize("spec", [{}, {"name": "a\0"}, {"name": "a", "expires_in_days": 0}])
def test_a_bad_request_for_a_key_is_refused(admin, spec):
    assert admin.post("/api/keys", json=spec).status_code == 422


def test_the_commands_make_use_and_revoke_a_key(server, org):
    who = ["--user", "billing", "--org", org.name]
    key = cli(server.env, "keys", "create", "nightly", "--grant", "admin", *who).stdout.strip()
    listed = cli(server.env, "keys", "list", "--token", key).stdout
    assert "nightly  billing (admin)" in listed
    assert cli(server.env, "keys", "revoke", listed.split()[0], *who).returncode == 0
    assert org.admin.get("/api/me", headers={"Authorization": f"Bearer {key}"}).status_code == 401
