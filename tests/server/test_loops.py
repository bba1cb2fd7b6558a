"""Models that never stop, and agents that call one another in a circle."""

import itertools
import json

import pytest
from support.api import Org, data_of, ok
from support.crons import runs_when_crons_skip
from support.database import database_of
from support.hooks import SECRET, Hook
from support.spaces import Space
from support.waiting import eventually


@pytest.fixture
def org(capped):
    return Org(capped)


def runs_of(admin):
    with database_of(admin.server) as conn:
        query = "SELECT count(*) FROM runs WHERE caller ->> 'org' = %s"
        return conn.execute(query, [admin.org]).fetchone()[0]


def connect_endless_model(admin, service, delta):
    chunk = f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode()
    headers = {"Content-Type": "text/event-stream"}
    service.handler = lambda call: (200, itertools.repeat(chunk), headers)
    admin.connect("endless", service.url, kind="model")


@pytest.mark.parametrize(
    ("max_tokens", "delta", "most_characters"),
    [
        (20, {"content": "la "}, 3000),
        (None, {"content": "la " * 3000}, 600_000),
    ],
    ids=["past max_tokens", "with no max_tokens"],
)
def test_a_model_that_streams_for_ever_is_cut_off_and_counted(
    admin, service, max_tokens, delta, most_characters
):
    connect_endless_model(admin, service, delta)
    admin.save("singer", type="context", model={"name": "endless:m", "max_tokens": max_tokens})
    task = admin.say("singer", "Sing")
    assert (task["status"], task["incomplete"], len(service.calls)) == ("completed", "length", 1)
    assert len(task["content"]) < most_characters
    assert task["metadata"]["usage"]["output_tokens"] > 0


def test_a_model_that_reasons_for_ever_fails_its_task(admin, service):
    connect_endless_model(admin, service, {"reasoning_content": "hm " * 3000})
    admin.save("singer", type="context", model="endless:m")
    task = admin.say("singer", "Sing")
    assert (task["status"], len(service.calls)) == ("failed", 1)
    assert "reached its length limit before it began" in task["error"]
    assert task["metadata"]["usage"]["output_tokens"] > 0


@pytest.mark.parametrize(
    ("budget", "limit", "field"),
    [
        ({"tokens": 1000}, {"tokens": 50_000}, "content"),
        ({"usd": 0.01}, None, "reasoning_content"),
        ({"tokens": 50_000}, {"tokens": 1000}, "reasoning_content"),
        (None, {"usd": 0.01}, "content"),
    ],
)
def test_a_reply_is_cut_off_where_its_budget_or_a_spending_limit_ends(
    admin, service, budget, limit, field
):
    connect_endless_model(admin, service, {field: "la " * 100})
    ok(admin.put("/api/models/endless:m", json={"price": {"input": 1, "output": 10}}))
    if limit:
        ok(admin.put("/api/spending-limits/daily", json=limit | {"per": "day"}))
    admin.save("singer", type="context", model="endless:m", budget=budget)
    events = admin.say_streamed("singer", "Sing")
    [task] = data_of(events, "done")
    assert len(service.calls) == 1
    if field == "content":
        assert task["incomplete"] == "length"
    else:  # with no answer yet, it asks for more of a budget, and fails under a limit
        assert task["status"] == ("failed" if limit else "input_required")
    assert 900 < task["metadata"]["usage"]["output_tokens"] < 45_000  # a burst comes as one chunk
    assert any("is used up" in step.get("notice", "") for step in data_of(events, "step"))


def test_an_agent_that_is_its_own_model_comes_to_an_end(admin):
    headers = {"Authorization": admin.headers["Authorization"]}
    admin.connect("self", f"{admin.server.url}/v1", kind="model", headers=headers)
    admin.save("mirror", type="context", model="self:mirror")
    task = admin.say("mirror", "Hello")
    assert (task["status"], runs_of(admin)) == ("failed", 3)
    assert "likely in a loop" in task["error"]


def save_api_agent_that_calls_us(admin, path, body, **spec):
    admin.connect(
        "self", admin.server.url, headers={"Authorization": admin.headers["Authorization"]}
    )
    call = {"connection": "self", "method": "POST", "path": path, "body": body}
    admin.save("circle", type="api", http=call, **spec)


def test_an_api_agent_that_calls_itself_comes_to_an_end(admin):
    save_api_agent_that_calls_us(admin, admin.tasks("circle"), {"message": "Again"})
    assert "likely in a loop" in admin.say("circle", "Hello")["content"]
    assert runs_of(admin) == 3
    for hops, status in (("9", 422), ("-1", 422), ("9" * 5000, 422), ("8", 200)):
        reply = admin.post("/threads/search", json={}, headers={"Interlock-Hops": hops})
        assert reply.status_code == status


def test_a_workflow_whose_step_starts_it_again_comes_to_an_end(admin):
    admin.save("boss", type="orchestrator")
    build = {"mode": "build", "message": "Go", "payload": {"workflow": "flow"}}
    save_api_agent_that_calls_us(admin, admin.tasks("boss"), build, reports_to="boss")
    ok(admin.put("/api/workflows/flow", json={"steps": [{"id": "again", "agent": "circle"}]}))
    assert "likely in a loop" in ok(admin.post(admin.tasks("boss"), json=build))["content"]
    assert runs_of(admin) == 6


def test_an_agent_that_writes_to_itself_in_a_workspace_comes_to_an_end(admin):
    admin.save("circle", type="context")
    space = Space.create(admin, "circle")
    again = {"content": "@circle again"}
    save_api_agent_that_calls_us(admin, f"{space.url}/messages", again, duplicates="allow")
    space.send("@circle start")
    assert [each["sender_type"] for each in space.settled()].count("user") == 3


def test_an_agent_that_is_its_own_mcp_tool_comes_to_an_end(admin, model):
    headers = {"Authorization": admin.headers["Authorization"]}
    admin.connect("self", f"{admin.server.url}/mcp", kind="mcp", headers=headers)
    admin.save("circle", type="tool", mcp=[{"connection": "self", "tools": ["circle"]}])
    call = [("circle", {"message": "Again"})]
    model.say(call, call, call, "Third.", "Second.", "First.")
    assert (admin.say("circle", "Hello")["content"], runs_of(admin)) == ("First.", 3)


@pytest.mark.parametrize("event", ["task.failed", "action.failed", "approval.requested"])
def test_a_notification_that_fires_the_trigger_of_its_task_comes_to_an_end(admin, service, event):
    service.handler = lambda call: (400, {})
    admin.connect("billing", service.url)
    call = {"connection": "billing", "method": "POST", "path": "/"}
    admin.save("circle", type="api", http=call, **{"approval": {}} if "approval" in event else {})
    hook = Hook(admin, agent="circle", message="Again")
    notification = {"url": admin.server.url + hook.saved["path"], "secret": SECRET}
    ok(admin.put("/api/notifications/again", json=notification | {"events": [event]}))
    hook.send({})
    error = eventually(lambda: ok(admin.get("/api/notifications"))["items"][0]["last_error"])
    assert ("422" in error, runs_of(admin)) == (True, 3)
    admin.delete("/api/notifications/again")


def test_a_runs_webhook_carries_its_count_on(admin, service, model):
    admin.save("idler", type="context")
    model.say("Done.")
    run = {"assistant_id": "idler", "input": {"messages": ["Hi"]}, "webhook": service.url}
    ok(admin.post("/runs/wait", json=run, headers={"Interlock-Hops": "3"}))
    [call] = eventually(lambda: service.calls)
    assert call.headers["Interlock-Hops"] == "6"


def test_the_count_of_an_mcp_call_that_a_command_passes_on_is_taken_up(admin, service):
    admin.connect("billing", service.url)
    admin.save("circle", type="api", http={"connection": "billing", "method": "GET", "path": "/"})

    def call_after(hops):
        meta = {"interlock/hops": hops}
        params = {"name": "circle", "arguments": {"message": "Again"}, "_meta": meta}
        body = {"jsonrpc": "2.0", "id": hops, "method": "tools/call", "params": params}
        accept = {"Accept": "application/json, text/event-stream"}
        return admin.post("/mcp", json=body, headers=accept).text

    call_after(6)
    assert "likely in a loop" in call_after(9)
    assert [call.headers["Interlock-Hops"] for call in service.calls] == ["9"]


def test_crons_skip_their_runs_while_their_thread_has_enough(admin):
    admin.save("idler", type="context")
    full = admin.sdk.threads.create()["thread_id"]
    delayed = {"assistant_id": "idler", "input": {}, "thread_id": full, "after_seconds": 3600}
    ok(admin.post("/runs/batch", json=[delayed] * 100))
    assert runs_when_crons_skip(admin, full, "idler", "The thread has 100 runs") == 100
    admin.sdk.threads.delete(full)


def test_hops_below_zero_do_not_lengthen_a_circle_of_external_agents(admin):
    headers = {"Authorization": admin.headers["Authorization"]}
    admin.connect("self", admin.server.url + admin.tasks("circle"), headers=headers)
    admin.save("circle", type="external", remote={"connection": "self", "protocol": "tasks"})
    task = admin.say("circle", "Hello", metadata={"hops": -(10**9)})
    assert (task["status"], runs_of(admin)) == ("failed", 9)
