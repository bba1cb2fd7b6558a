"""A thread that is overtaken, copied, cut or given bad input loses nothing and lends nothing."""

import threading
import uuid

import pytest
from support.api import ok
from support.desk import APPROVE, Paused


def test_a_request_outlives_a_message_to_another_agent_that_was_queued_before_it(desk):
    first, second = threading.Event(), threading.Event()
    desk.service.handler = lambda call: (
        {"first": first}.get(call.json["text"], second).wait(60) and (200, {})
    )
    desk.agent(None, "lookup")
    desk.agent({})
    user = desk.requester
    thread = user.say("lookup", "first", wait=False)["conversation_id"]
    gated = user.say("refunds", "order 7", conversation_id=thread, wait=False)
    later = user.say("lookup", "second", conversation_id=thread, wait=False)
    first.set()
    paused = Paused(desk, "refunds", user.outcome("refunds", gated))
    ok(desk.approver.decide(paused.id))
    second.set()
    assert user.outcome("lookup", later)["status"] == "completed"
    assert paused.outcome()["status"] == "completed"
    assert desk.sent == ["first", "second", "order 7"]


def test_the_task_of_a_copy_cannot_be_joined_by_taking_its_id(desk):
    sdk, paused = desk.requester.sdk, desk.pause({})
    copy = sdk.threads.copy(paused.thread)["thread_id"]
    paused.cancel()
    sdk.runs.wait(copy, "refunds", command={"resume": APPROVE})
    [approval] = desk.approver.inbox()
    body = {"message": "mine", "task_id": approval["task_id"]}
    assert desk.approver.post(desk.approver.tasks("refunds"), json=body).status_code == 404
    ok(desk.approver.decide(approval["id"]))
    assert desk.requester.outcome("refunds", approval)["status"] == "completed"
    sdk.runs.delete(copy, approval["task_id"])
    assert desk.approver.post(desk.approver.tasks("refunds"), json=body).status_code == 404
    assert desk.sent == ["order 7"]


def test_a_copy_that_waits_for_budget_asks_for_its_own(desk):
    desk.admin.save("tight", type="context", budget={"tokens": 1, "on_exceeded": "ask"})
    sdk = desk.requester.sdk
    copy = sdk.threads.copy(desk.ask(agent="tight").thread)["thread_id"]
    assert "__interrupt__" in sdk.runs.wait(copy, "tight", command={"resume": APPROVE})


def test_the_runs_of_a_paused_task_cannot_be_deleted(desk):
    paused = desk.pause({})
    path = f"/threads/{paused.thread}/runs/{paused.task['task_id']}"
    assert desk.requester.delete(path).status_code == 409
    paused.cancel()
    ok(desk.requester.delete(path))


def test_a_cancelled_task_stays_cancelled_when_its_thread_goes_on(desk):
    paused = desk.pause({})
    paused.cancel()
    ok(paused.run(desk.requester))
    [listed] = ok(desk.requester.get("/api/tasks?status=cancelled"))["items"]
    assert (paused.outcome()["status"], listed["status"]) == ("cancelled", "cancelled")
    assert desk.sent == []


def test_no_edit_or_copy_starts_a_disabled_agent(desk):
    paused, user = desk.pause({}), desk.requester
    edit = {"values": {"messages": ["order 8"]}, "as_node": "__start__"}
    ok(user.post(f"/threads/{paused.thread}/state", json=edit))
    ok(desk.admin.post("/api/agents/refunds/disable"))
    assert "is disabled" in paused.resume(user).text
    assert "is disabled" in user.post(f"/threads/{paused.thread}/copy").text


@pytest.fixture
def talked(desk):
    desk.agent(None)
    return Paused(desk, "refunds", desk.requester.say("refunds", "order 7"))


def assert_goes_on(talked):
    user = talked.desk.requester
    assert len(user.sdk.threads.get_state(talked.thread)["values"]["messages"]) == 2
    assert len(ok(talked.run(user, input={"messages": ["order 8"]}))["messages"]) == 4


@pytest.mark.parametrize(
    "body", [{"input": {"messages": [5]}}, {"command": {"update": {"messages": [5]}}}]
)
def test_input_that_a_reducer_refuses_leaves_the_thread_usable(desk, talked, body):
    assert "unexpected error" in ok(talked.run(desk.requester, **body))["__error__"]["message"]
    edit = desk.requester.post(
        f"/threads/{talked.thread}/state", json={"values": {"messages": [5]}}
    )
    assert edit.status_code == 422
    assert_goes_on(talked)


def test_an_unknown_checkpoint_does_not_start_the_thread_afresh(desk, talked):
    at, said = {"checkpoint_id": str(uuid.uuid4())}, {"messages": ["order 9"]}
    assert talked.run(desk.requester, input=said, **at).status_code == 404
    edit = desk.requester.post(f"/threads/{talked.thread}/state", json={"values": said, **at})
    assert edit.status_code == 404
    assert_goes_on(talked)


def test_continuing_a_finished_task_delivers_nothing_again(desk):
    desk.agent(None)
    user = desk.requester
    built = Paused(desk, "refunds", user.say("refunds", "order 7", mode="build"))
    ok(built.run(user))
    listed = user.say("refunds", None, mode="build", action="list", conversation_id=built.thread)
    assert len(listed["artifacts"]) == 1


def test_an_approvers_resume_keeps_what_the_requester_streams(desk):
    desk.agent({})
    sdk = desk.requester.sdk
    thread = sdk.threads.create()["thread_id"]
    list(sdk.runs.stream(thread, "refunds", input={"messages": ["order 7"]}))
    desk.approver.sdk.runs.wait(thread, "refunds", command={"resume": APPROVE})
    assert "done" in repr(list(sdk.runs.join_stream(thread, sdk.runs.list(thread)[0]["run_id"])))
