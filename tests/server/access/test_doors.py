"""An agent that is not for a user is unknown to them at every door, and in every list."""

import json
import uuid

import anyio
import pytest
from mcp import MCPError
from support.api import Org, cli, ok
from support.chats import mcp_host
from support.spaces import Space, socket_of

FINANCE = {"access": {"roles": ["finance"], "users": ["auditor"]}}
SAYS = {"messages": [{"role": "user", "content": "order 7"}]}
NEVER = "0 0 1 1 *"


def requests_at_every_door(user, slug, assistant_id):
    """The method, path and body of each request that names an agent."""
    tasks, a2a = user.tasks(slug), f"/a2a/{user.org}/{slug}"
    thread = user.sdk.threads.create()["thread_id"]
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "Hi"}]}
    yield "POST", tasks, {"message": "order 7"}
    yield "POST", tasks, {"message": "order 7", "mode": "plan"}
    yield "POST", tasks, {"message": "order 7", "mode": "build"}
    yield "GET", f"{a2a}/.well-known/agent-card.json", None
    yield "POST", f"{a2a}/message:send", {"message": message}
    yield "GET", f"/v1/models/{slug}", None
    yield "POST", "/v1/chat/completions", {"model": slug, **SAYS}
    yield "POST", "/assistants", {"graph_id": slug}
    for path in ("", "/schemas", "/subgraphs", "/graph"):
        yield "GET", f"/assistants/{slug}{path}", None
        yield "GET", f"/assistants/{assistant_id}{path}", None
    for name in (slug, assistant_id):
        run = {"assistant_id": name, "input": SAYS}
        yield "POST", "/runs/wait", run
        yield "POST", "/runs/stream", run
        yield "POST", "/runs/batch", [run]
        yield "POST", f"/threads/{thread}/runs/wait", run
        yield "POST", "/runs/crons", run | {"schedule": NEVER}
    steps = [{"updates": [{"values": SAYS, "as_node": "__start__"}]}]
    yield "POST", "/threads", {"metadata": {"graph_id": slug}, "supersteps": steps}
    yield "GET", f"/api/agents/{slug}", None
    yield "GET", f"/api/hierarchy?root={slug}", None
    yield "POST", f"/api/agents/{slug}/route", {"message": "order 7"}


def answers(user, slug, assistant_id):
    return [
        (method, path, user.request(method, path, json=body, headers={"A2A-Version": "1.0"}))
        for method, path, body in requests_at_every_door(user, slug, assistant_id)
    ]


def over_mcp(user, slug):
    """The tools that are listed, and whether the agent answered."""

    async def call():
        async with mcp_host(user) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            try:
                return names, not (await client.call_tool(slug, {"message": "Hi"})).is_error
            except MCPError:
                return names, False

    return anyio.run(call)


def lists_of(user):
    found = [ok(user.get(path)) for path in ("/api/agents", "/api/hierarchy", "/v1/models")]
    return [json.dumps(each) for each in (*found, user.sdk.assistants.search(limit=1000))]


@pytest.mark.parametrize("limit", [FINANCE, {"internal": True}], ids=["access", "internal"])
def test_it_is_unknown_at_every_door_and_in_every_list(desk, limit):
    desk.admin.save("front", type="orchestrator")
    desk.agent(None, "back-office", reports_to="front")
    user = desk.outsider
    assistant_id = user.sdk.assistants.get("back-office")["assistant_id"]
    others = desk.first.sdk.assistants.create("back-office")["assistant_id"]
    own = user.sdk.assistants.create("back-office")["assistant_id"]
    space = Space.create(user, "back-office")
    desk.agent(None, "back-office", reports_to="front", **limit)

    for method, path, response in answers(user, "back-office", assistant_id):
        assert response.status_code == 404, (method, path, response.text)
        assert "exists" not in response.text
    for made in (own, others):
        run = {"assistant_id": made, "input": SAYS}
        assert user.post("/runs/wait", json=run).status_code == 404
    user.sdk.assistants.delete(own)
    tools, answered = over_mcp(user, "back-office")
    assert ("front" in tools, "back-office" in tools, answered) == (True, False, False)
    assert not any("back-office" in listed for listed in lists_of(user))
    assert "back-office" not in user.get("/assistants/front/graph").text or "internal" in limit

    body = {"name": "Mine", "agents": [{"slug": "back-office"}]}
    assert user.post("/api/workspaces", json=body).status_code == 422
    space.delivery(space.send("@back-office order 7"), "failed")
    with socket_of(user) as socket:
        sent = socket.ask("send", workspace=space.id, message={"content": "@back-office 7"})
        assert sent["type"] == "ok", sent
    assert {each["status"] for each in space.settled()} == {"failed"}
    assert desk.sent == []


def test_every_door_is_open_to_those_on_the_list(desk, model):
    model.otherwise("Done.")
    desk.admin.save("back-office", type="context", **FINANCE)
    assistant_id = desk.first.sdk.assistants.get("back-office")["assistant_id"]
    for method, path, response in answers(desk.first, "back-office", assistant_id):
        assert response.is_success, (method, path, response.text)
    for user in (desk.first, desk.org.user("auditor"), desk.admin):
        assert over_mcp(user, "back-office")[1]
        assert all("back-office" in listed for listed in lists_of(user))


def test_a_builder_sees_it_and_is_told_why_it_does_not_answer(desk):
    desk.agent(None, **FINANCE)
    builder = desk.org.user("maker", "builder")
    assert ok(builder.get("/api/agents/refunds"))["access"] == FINANCE["access"]
    ok(builder.get("/assistants/refunds/graph"))
    refused = builder.post(builder.tasks("refunds"), json={"message": "order 7"})
    assert (refused.status_code, "leaves you out" in refused.text) == (404, True)


def test_a_list_that_names_nobody_is_refused(admin):
    refused = admin.put("/api/agents/x", json={"type": "context", "access": {}})
    assert refused.json()["errors"][0]["field"] == "access"


def on_a_new_thread(user, run):
    return user.post(f"/threads/{user.sdk.threads.create()['thread_id']}/runs/wait", json=run)


def test_the_name_of_a_graph_is_no_way_round_its_agent(desk):
    assistant_id = desk.outsider.sdk.assistants.get("witness")["assistant_id"]
    desk.admin.save("back-office", type="graph", graph="witness", **FINANCE)
    for name in ("witness", assistant_id):
        run = {"assistant_id": name, "input": SAYS}
        assert desk.outsider.post("/runs/wait", json=run).status_code == 404
        ok(desk.first.post("/runs/wait", json=run))
        assert on_a_new_thread(desk.outsider, run).status_code == 404
        ok(on_a_new_thread(desk.first, run))
    assert not any("witness" in listed for listed in lists_of(desk.outsider))


def test_an_agent_takes_the_name_of_a_graph_from_its_next_run_on(org, model):
    ana, run = org.user("ana"), {"assistant_id": "echo", "input": SAYS}
    assert ok(on_a_new_thread(ana, run))["messages"][-1]["content"] == "echo: order 7"
    model.otherwise("From the agent")
    org.admin.save("echo", type="context")
    assert ok(on_a_new_thread(ana, run))["messages"][-1]["content"] == "From the agent"
    org.admin.save("echo", type="context", **FINANCE)
    assert on_a_new_thread(ana, run).status_code == 404


def test_a_global_list_admits_other_organisations_by_role_alone(server, desk):
    operator, slug = Org(server, "global").admin, uuid.uuid4().hex
    operator.save(slug, type="context", knowledge="Margins", **FINANCE)
    try:
        for user in (desk.outsider, desk.admin, desk.org.user("auditor")):
            assert user.get(f"/api/catalogue/{slug}").status_code == 404
            assert slug not in user.get("/api/catalogue").text
            assert user.post(user.tasks(slug), json={"message": "Hi"}).status_code == 404
        assert desk.admin.post(f"/api/catalogue/{slug}/copy").status_code == 404
        assert "knowledge" not in ok(desk.first.get(f"/api/catalogue/{slug}"))
    finally:
        operator.delete(f"/api/agents/{slug}")


def test_only_builders_read_specs(studio, tmp_path):
    secret, admin, user = "Never more than 40", studio.admin, studio.requester
    admin.save("clerk", type="context", description="Helps", instructions=secret)
    step = {"id": "one", "agent": "a", "input": secret}
    task = studio.run(step, inputs=[{"name": "day"}])
    made = admin.sdk.assistants.create("clerk", context={"rule": secret})["assistant_id"]
    paths = ["/api/agents", "/api/agents/clerk", "/api/workflows", "/api/workflows/flow"]
    for path in (*paths, f"/assistants/{made}"):
        assert secret in admin.get(path).text
        assert secret not in json.dumps(ok(user.get(path)))
    assert secret not in json.dumps(user.sdk.assistants.search(limit=1000))
    assert studio.details(task)["steps"][0]["spec"] == {"id": "one", "agent": "a"}
    assert ok(user.get("/api/agents/clerk"))["description"] == "Helps"
    assert ok(user.get("/api/workflows/flow"))["inputs"] == [{"name": "day"}]
    refused = [
        user.get("/api/agents/clerk/versions"),
        user.get("/api/workflows/flow/versions"),
        user.post("/api/workflows/flow/validate", json={"steps": [step]}),
        user.post(f"/assistants/{made}/versions", json={}),
    ]
    assert [each.status_code for each in refused] == [403] * 4

    token = user.headers["Authorization"].removeprefix("Bearer ")
    env = user.server.env | {"INTERLOCK_URL": user.server.url, "INTERLOCK_TOKEN": token}
    assert "role builder" in cli(env, "agents", "export", tmp_path).stderr
    assert list(tmp_path.iterdir()) == []
    assert "clerk" in cli(env, "agents", "list").stdout
