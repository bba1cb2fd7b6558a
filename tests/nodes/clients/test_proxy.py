"""A server whose only way out is a proxy, which alone can resolve outside names."""

import asyncio
import json
import os
from contextlib import ExitStack
from types import SimpleNamespace

import httpcore2
import httpx2
import pytest
from support.api import NO_TLS, Org, cli, ok
from support.outside import Outside
from support.project import CONFIG
from support.providers import Issuer
from support.proxy import PASSWORD, TOKEN, Proxy
from support.service import Service
from support.slack import Slack
from support.waiting import eventually

from interlock.nodes.clients import guard
from interlock.nodes.clients.outbound import Outbound
from interlock.server.testing import Server
from interlock.state.base.settings import Settings
from interlock.state.stores.access.connections import Connection

OFFLINE = ["--config", str(CONFIG.parents[1] / "offline" / "langgraph.json")]
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("proxy")) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def site(tmp_path_factory, proxy, model_env):
    """The server, and the outside services that its operator has named."""
    folder = tmp_path_factory.mktemp("proxied")
    with ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        issuer.url = proxy.publish(issuer.url)
        collector = stack.enter_context(Service())
        collector.handler = lambda call: (200, b"")
        staff = {"issuer": issuer.url, "audience": "api://interlock", "org": "acme"}
        (folder / "sso.yaml").write_text(json.dumps({"staff": staff | {"client_id": "interlock"}}))
        env = model_env | {
            "INTERLOCK_PROXY": proxy.url,
            "INTERLOCK_ALLOW_HOSTS": "crm.internal",
            "INTERLOCK_SSO_FILE": str(folder / "sso.yaml"),
            "NO_PROXY": ".direct.test",
            "no_proxy": "",
            "OPENAI_BASE_URL": proxy.publish(model_env["OPENAI_BASE_URL"]),
            "OTEL_EXPORTER_OTLP_ENDPOINT": proxy.publish(collector.url, "http"),
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "RES_OPTIONS": "attempts:0",  # no library asks a real name server either
            "SSL_CERT_FILE": str(proxy.ca_file),
        }
        server = stack.enter_context(Server(folder / "data", OFFLINE, env))
        yield SimpleNamespace(server=server, issuer=issuer, collector=collector)
        assert_no_password(server.output)


@pytest.fixture
def server(site):
    return site.server


def assert_no_password(text):
    assert PASSWORD[-6:] not in text
    assert TOKEN not in text


def pay_at(admin, url, **http):
    """Ask an API agent to make a write to the URL, and return its task."""
    admin.connect("till", url)
    call = {"connection": "till", "method": "POST", "path": "/pay", "body": {"sum": 7}}
    admin.save("payer", type="api", http=call | {"response": "result.text", "retries": 0} | http)
    return admin.say("payer", "Pay")


def save_mcp_agent(admin, url):
    admin.connect("till", f"{url}/mcp", kind="mcp")
    admin.save("payer", type="tool", mcp=[{"connection": "till", "tools": ["refund"]}])


def save_external_agent(admin, url, protocol):
    admin.connect("partner", f"{url}/{protocol}")
    admin.save("partner", type="external", remote={"connection": "partner", "protocol": protocol})


@pytest.mark.parametrize(("scheme", "method"), [("http", "POST"), ("https", "CONNECT")])
def test_an_api_agent_calls_through_the_proxy(admin, proxy, service, scheme, method):
    url = proxy.publish(service.url, scheme)
    assert pay_at(admin, url)["content"] == "done"
    [call] = service.calls
    assert (call.path, call.json, proxy.methods_for(url)) == ("/pay", {"sum": 7}, [method])
    assert "Proxy-Authorization" not in call.headers


@both_schemes
def test_the_default_model_calls_an_mcp_tool_through_the_proxy(
    admin, model, proxy, service, scheme
):
    outside = Outside(service)
    save_mcp_agent(admin, proxy.publish(service.url, scheme))
    model.say([("refund", {})], "Refunded.")
    assert (admin.say("payer", "Refund")["content"], len(outside.writes)) == ("Refunded.", 1)


@both_schemes
def test_a_model_connection_goes_through_the_proxy(admin, model, proxy, scheme):
    admin.connect("own", proxy.publish(model.url, scheme), kind="model")
    admin.save("talker", type="context", model={"name": "own:scripted"})
    model.say("Hello.")
    assert admin.say("talker", "Hi")["content"] == "Hello."


@both_schemes
def test_an_external_agent_is_called_through_the_proxy(admin, proxy, service, scheme):
    outside = Outside(service)
    outside.url = proxy.publish(service.url, scheme)
    save_external_agent(admin, outside.url, "a2a")
    assert admin.say("partner", "Book")["content"] == "Which day?"


@both_schemes
def test_a_webhook_goes_through_the_proxy(admin, proxy, service, scheme):
    admin.sdk.runs.create(None, "idle", input={}, webhook=proxy.publish(service.url, scheme))
    assert eventually(lambda: service.calls)[0].json["status"] == "success"


def test_a_notification_that_the_proxy_stopped_is_tried_again(desk, proxy):
    with Service() as chat:
        url = proxy.publish(chat.url)
        proxy.fail(url, 407)
        ok(desk.admin.put("/api/notifications/chat", json={"url": url}))
        desk.pause({})
        error = eventually(lambda: ok(desk.admin.get("/api/notifications/chat"))["last_error"])
        assert f"the proxy {proxy.name} did not accept the user and password" in error
        proxy.fail(url, None)
        assert eventually(lambda: chat.calls)[0].json["type"] == "approval.requested"


def test_slack_is_called_through_the_proxy(desk, proxy):
    with Slack(desk.org) as slack:
        url = proxy.publish(f"{slack.url}/api")
        slack.install(api_url=url)
        desk.pause({})
        slack.showing("needs approval")
    assert proxy.methods_for(url) == ["CONNECT"]


def test_sign_on_gets_endpoints_keys_and_tokens_through_the_proxy(site):
    issuer = site.issuer
    publish_keys = issuer.handler
    endpoints = {"authorization_endpoint": issuer.url, "token_endpoint": f"{issuer.url}/token"}

    def answer(call):
        if call.path == "/token":
            return 200, {"id_token": issuer.token(aud="interlock", nonce=asked["nonce"])}
        return 200, publish_keys(call)[1] | endpoints

    issuer.handler = answer
    with httpx2.Client(base_url=site.server.url, timeout=60, verify=NO_TLS) as browser:
        asked = httpx2.URL(browser.get("/auth/login/staff").headers["Location"]).params
        back = browser.get(asked["redirect_uri"], params={"code": "1", "state": asked["state"]})
        me = browser.get("/api/me", headers={"X-Api-Key": ok(back)["access_token"]})
    assert ok(me)["id"] == "staff:7"


def test_traces_are_exported_through_the_proxy(site, admin):
    admin.sdk.runs.wait(None, "idle", input={})
    assert eventually(lambda: site.collector.calls)[0].path == "/v1/traces"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "this-machine.test"])
def test_loopback_is_called_directly(admin, proxy, service, host):
    url = service.url.replace("127.0.0.1", host)
    assert (pay_at(admin, url)["content"], proxy.methods_for(url)) == ("done", [])


def test_a_host_in_no_proxy_is_not_sent_to_the_proxy(admin, proxy, service):
    url = proxy.publish(service.url, "http", "till.direct.test")
    assert "cannot resolve till.direct.test" in pay_at(admin, url)["error"]
    assert proxy.methods_for(url) == []


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ("till.internal", "private name"),
        ("till", "private name"),
        ("nowhere.test", "not the address of a server"),
    ],
)
def test_the_guard_refuses_before_the_proxy_is_asked(admin, proxy, service, host, reason):
    url = proxy.publish(service.url, "http", host)
    assert reason in pay_at(admin, url)["error"]
    assert (proxy.methods_for(url), admin.inbox()) == ([], [])


def test_a_private_name_that_is_allowed_goes_through_the_proxy(admin, proxy, service):
    assert pay_at(admin, proxy.publish(service.url, "http", "crm.internal"))["content"] == "done"


@pytest.mark.parametrize(
    ("scheme", "fault", "words"),
    [
        ("http", 407, "did not accept the user and password"),
        ("https", 407, "did not accept the user and password"),
        ("https", 403, "does not allow"),
        ("https", 502, "could not reach"),
        ("https", "hang up", "gave no connection"),
        ("https", "stall", "gave no connection"),
        ("https", "babble", "gave no connection"),
    ],
)
def test_a_write_that_the_proxy_did_not_admit_was_not_sent(
    admin, proxy, service, scheme, fault, words
):
    url = proxy.publish(service.url, scheme)
    proxy.fail(url, fault)
    task = pay_at(admin, url, timeout_seconds=1 if fault == "stall" else 30)
    assert (task["status"], admin.inbox(), service.calls) == ("failed", [], [])
    assert f"the proxy {proxy.name} {words}" in task["error"]
    assert_no_password(task["error"])


@pytest.mark.parametrize("fault", [502, 504, "hang up"])
def test_a_plain_write_that_the_proxy_may_have_passed_on_waits_for_a_person(
    admin, proxy, service, fault
):
    url = proxy.publish(service.url, "http")
    proxy.fail(url, fault)
    assert pay_at(admin, url, retries=2)["status"] == "input_required"
    [question] = admin.inbox()
    assert (question["kind"], proxy.methods_for(url)) == ("outcome", ["POST"])
    assert_no_password(json.dumps(question))


def test_a_403_over_plain_http_is_not_laid_at_the_services_door(admin, proxy, service):
    url = proxy.publish(service.url, "http")
    proxy.fail(url, 403)
    error = pay_at(admin, url)["error"]
    assert f"403 (perhaps from the proxy {proxy.name}, not from the service): Stopped." in error
    assert_no_password(error)


def test_a_403_through_a_tunnel_is_the_services_own(admin, proxy, service):
    service.handler = lambda call: (403, {})
    error = pay_at(admin, proxy.publish(service.url))["error"]
    assert "turned the request down" in error
    assert "proxy" not in error


@pytest.mark.parametrize(("scheme", "fault"), [("http", 407), ("https", 502), ("https", "hang up")])
def test_an_mcp_call_that_the_proxy_did_not_admit_was_not_sent(
    admin, model, proxy, service, scheme, fault
):
    outside = Outside(service)
    url = proxy.publish(service.url, scheme)
    save_mcp_agent(admin, url)
    answer = service.handler

    def fail_after_the_last_listing(call):
        if model.requests and call.method == "POST" and call.json["method"] == "tools/list":
            proxy.fail(url, fault)
        return answer(call)

    service.handler = fail_after_the_last_listing
    model.say([("refund", {})], "That did not work.")
    assert admin.say("payer", "Refund")["content"] == "That did not work."
    assert (admin.inbox(), outside.writes) == ([], [])
    assert "could not connect" in model.requests[-1]["messages"][-1]["content"]


def test_doctor_reaches_embeddings_the_hub_and_connections_through_the_proxy(
    site, proxy, service, tmp_path
):
    if not os.environ.get("CI"):
        pytest.importorskip("xllamacpp", reason="The local extra is not installed.")
    open_url = proxy.publish(service.url)
    # Doctor tries the connections of every organisation, so it gets a database of its own.
    own_env = site.server.env | {"INTERLOCK_DATA_DIR": str(tmp_path / "data")}
    with Service() as hosted, Server(tmp_path / "data", OFFLINE, own_env) as own:
        admin = Org(own, "acme").admin
        admin.connect("open", open_url)
        admin.connect("closed", proxy.publish(service.url, "http", "till.internal"))
        hosted.handler = lambda call: (
            (200, {"data": [{"index": 0, "embedding": [0.6, 0.8]}]})
            if call.path.endswith("/embeddings")
            else (404, {}, {"X-Error-Code": "RepoNotFound"})
        )
        env = own.env | {
            "INTERLOCK_MODEL": "local:some/model",
            "INTERLOCK_EMBEDDINGS": "openai:small",
            "INTERLOCK_CACHE_DIR": str(tmp_path),
            "OPENAI_BASE_URL": proxy.publish(hosted.url),
            "HF_ENDPOINT": proxy.publish(hosted.url),
            "HF_HOME": str(tmp_path),
            "HF_TOKEN": "",
        }
        printed = cli(env, "doctor", *OFFLINE).stdout
    assert "the hub has no model some/model" in printed
    assert "ok   embeddings openai:small: 2 dimensions" in printed
    assert f"acme/open: its proxy {proxy.name} accepts connections" in printed
    assert "till.internal is a private name" in printed
    assert service.calls == []


def test_a_bad_setting_stops_the_start_and_is_named(tmp_path):
    env = {
        "INTERLOCK_DATA_DIR": str(tmp_path),
        "INTERLOCK_PROXY": f"socks5://ann:{PASSWORD}@a.test",
    }
    done = cli(env, "worker")
    assert done.returncode != 0
    assert "INTERLOCK_PROXY: write it as http://host:port" in done.stderr
    assert_no_password(done.stderr)


@pytest.fixture
def lookups(monkeypatch):
    """Gives this process a name server that knows no name, and no proxy. Lists what was asked."""
    asked = []

    async def resolve(host):
        asked.append(host)
        if host.startswith("slow."):
            await asyncio.Event().wait()
        raise httpcore2.ConnectError(f"cannot resolve {host}")

    monkeypatch.setattr(guard, "resolve", resolve)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return asked


async def gets_through(client, url):
    try:
        return (await client.get(url)).is_success
    except httpx2.ConnectError:
        return False


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, {"operator's": True, "users'": False, "itself": False}),
        ("url", {"operator's": True, "users'": True, "itself": False}),
    ],
)
async def test_the_usual_variables_apply_only_to_what_the_operator_has_named(
    proxy, service, lookups, monkeypatch, setting, expected
):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    url = proxy.publish(service.url, "http")
    outbound = Outbound(Settings(proxy=proxy.url if setting == "url" else setting))
    clients = {
        "operator's": outbound.client(trusted=True),
        "users'": outbound.client(),
        "itself": outbound.client_for(Connection("board", url, {}, trusted=True)),
    }
    assert {name: await gets_through(client, url) for name, client in clients.items()} == expected
    await outbound.close()


@pytest.mark.anyio
@both_schemes
async def test_a_proxy_may_speak_tls_itself_and_is_named_when_it_has_gone(
    service, lookups, monkeypatch, tmp_path, scheme
):
    with Proxy(tmp_path, "https") as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.ca_file))
        url = proxy.publish(service.url, scheme)
        outbound = Outbound(Settings(proxy=proxy.url))
        async with outbound.own_client(trusted=False) as client:
            assert await gets_through(client, url)
    async with outbound.own_client(trusted=False) as client:
        with pytest.raises(httpx2.ConnectError, match=f"the proxy {proxy.name} is out of reach"):
            await client.post(url)


@pytest.mark.anyio
async def test_a_silent_name_server_is_waited_for_once(proxy, service, lookups, monkeypatch):
    monkeypatch.setattr("interlock.nodes.clients.proxy.lookups._LOOKUP_SECONDS", 0.05)
    url = proxy.publish(service.url, "http", "slow.outside.test")
    async with Outbound(Settings(proxy=proxy.url)).own_client(trusted=False) as client:
        assert [await gets_through(client, url) for _ in range(3)] == [True] * 3
    assert lookups == ["slow.outside.test"]
