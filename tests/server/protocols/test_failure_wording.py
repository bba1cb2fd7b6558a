"""In each protocol, a user reads a sentence about a failure and a builder also reads its detail."""

import json
import re
import uuid

import pytest
from support.api import ok
from support.service import Service
from support.spaces import Space
from support.studio import step
from support.waiting import eventually

MARKER = "Traceback-marker"
FOR_BUILDERS = re.compile(rf"{MARKER}|127\.0\.0\.1|INTERLOCK_|PUT /api|boom")
SAID = {"messages": [{"role": "user", "content": "Hello"}]}
MODES = ["values", "updates", "messages", "tasks", "debug", "checkpoints", "events"]


def failing_model(admin, service):
    service.handler = lambda call: (400, {"error": {"message": MARKER}})
    admin.connect("own", service.url, kind="model")
    admin.save("broken", type="context", model="own:m", reports_to="boss")
    return MARKER


def unknown_provider(admin, service):
    admin.connect("own", service.url, kind="model")
    admin.save("broken", type="context", model="own:m", reports_to="boss")
    ok(admin.delete("/api/connections/own"))
    return "PUT /api/connections/own"


def budget_without_a_price(admin, service):
    admin.save("broken", type="context", budget={"usd": 1}, reports_to="boss")
    return "PUT /api/models/"


def unexpected_exception(admin, service):
    admin.save("broken", type="graph", graph="fails", reports_to="boss")
    return "boom"


def refusing_external_agent(admin, service):
    service.handler = lambda call: (404, MARKER.encode())
    admin.connect("partner", service.url)
    remote = {"connection": "partner", "protocol": "chat"}
    admin.save("broken", type="external", remote=remote, reports_to="boss")
    return MARKER


FAULTS = [
    failing_model,
    unknown_provider,
    budget_without_a_price,
    unexpected_exception,
    refusing_external_agent,
]


def tasks_route(user):
    task = user.say("broken", "Hello")
    assert task["status"] == "failed"
    yield task
    yield user.task("broken", task)
    yield ok(user.get(f"/api/tasks/{task['task_id']}"))
    yield user.say_streamed("broken", "Hello")
    yield user.say("boss", "Hello", metadata={"current_sub_agent": "broken"})


def through_openai(user):
    for stream in (False, True):
        yield user.post(
            "/v1/chat/completions", json=SAID | {"model": "broken", "stream": stream}
        ).text


def through_a2a(user):
    for method in ("SendMessage", "SendStreamingMessage"):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
        yield user.post(f"/a2a/{user.org}/broken", json=body, headers={"A2A-Version": "1.0"}).text


def through_mcp(user):
    params = {"name": "broken", "arguments": {"message": "Hello"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-06-18",
    }
    yield user.post("/mcp", json=body, headers=headers).text


def through_langgraph(user):
    thread = f"/threads/{user.sdk.threads.create()['thread_id']}"
    body = {"assistant_id": "broken", "input": SAID}
    yield user.post(f"{thread}/runs/wait", json=body).text
    with Service() as receiver:
        more = {"stream_mode": MODES, "stream_subgraphs": True, "webhook": receiver.url}
        events = user.events("POST", f"{thread}/runs/stream", json=body | more)
        eventually(lambda: receiver.calls)
    yield receiver.calls[0].json["error"]
    state = [ok(user.get(f"{thread}/{path}")) for path in ("state?subgraphs=true", "history")]
    assert state[0]["tasks"][0]["error"]
    command = {"id": 1, "method": "agent.getTree", "params": {}}
    yield [events, state, user.post(f"{thread}/commands", json=command).text]


def workflow(user):
    payload = {"workflow": "outer", "inputs": {}, "directions": {}}
    task = user.say("boss", "Go", mode="build", payload=payload)
    details = ok(user.get(f"/api/executions/{task['task_id']}"))
    assert task["error"].startswith("The step nested failed: The step work failed: ")
    yield from (task["error"], task["steps"], details["error"], details["steps"])
    yield ok(user.get("/api/executions"))
    yield user.events("GET", f"{user.tasks('boss')}/{task['task_id']}/stream")


def workspace(user):
    space = Space.create(user, "broken", retries=0)
    delivery = space.delivery(space.send("Hello", recipient="broken"), "failed")
    yield [space.messages(), ok(user.get(f"/api/tasks/{delivery['task_id']}"))]


READERS = [
    tasks_route,
    through_openai,
    through_a2a,
    through_mcp,
    through_langgraph,
    workflow,
    workspace,
]


@pytest.mark.parametrize("fault", FAULTS)
def test_only_builders_read_a_failures_detail(org, admin, service, fault):
    admin.save("boss", type="orchestrator")
    detail = fault(admin, service)
    ok(admin.put("/api/workflows/inner", json={"steps": [step("work", "broken")]}))
    ok(admin.put("/api/workflows/outer", json={"steps": [{"id": "nested", "workflow": "inner"}]}))
    user, builder = org.user("ann"), org.user("bob", "builder")
    for read_failure in READERS:
        for seen in read_failure(user):
            assert not FOR_BUILDERS.search(json.dumps(seen)), (read_failure.__name__, seen)
        for seen in read_failure(builder):
            assert detail in json.dumps(seen), (read_failure.__name__, seen)


def test_the_detail_follows_the_viewer_and_not_the_one_who_asked(org, admin, service):
    admin.save("boss", type="orchestrator")
    failing_model(admin, service)
    task = org.user("ann").say("broken", "Hello")
    assert task["error"] == "The model gave no usable answer. Please try again later."
    assert admin.task("broken", task)["error"].startswith(f"{task['error']} The model own:m at ")


def test_a_graph_in_code_keeps_its_own_exception_for_its_clients(org):
    body = {"assistant_id": "fails", "input": {}}
    failure = ok(org.user("ann").post("/runs/wait", json=body))["__error__"]
    assert failure == {"error": "ValueError", "message": "boom"}
