"""One judge says whether a write can have happened, and only a person settles one that may have."""

import threading

import pytest
from support.api import ok
from support.service import Service
from support.shop import pay, told
from support.waiting import eventually


@pytest.fixture
def stall(shop):
    """The service takes each call, and answers only when the test has ended."""
    over = threading.Event()
    shop.service.handler = lambda call: over.wait() and None
    yield
    over.set()


def keys(shop):
    return {call.headers["Idempotency-Key"] for call in shop.service.calls}


def work_again(shop):
    shop.service.handler = lambda call: (200, {"result": {"text": "done"}})


@pytest.mark.parametrize("status", [301, 302, 304, 500, 501, 502, 503, 504])
def test_a_post_that_gets_neither_a_success_nor_a_4xx_waits_for_a_person(shop, status):
    shop.agent(None)
    shop.service.handler = lambda call: (status, b"Trace", {"Location": "/elsewhere"})
    chat = shop.chat("refunds")
    task = chat.say("Refund it")
    approval = chat.approval(task)
    assert (approval["kind"], approval["detail"], len(shop.service.calls)) == ("outcome", None, 1)
    assert "may or may not have happened" in task["content"]
    assert f"got {status}" in ok(shop.admin.get(f"/api/approvals/{approval['id']}"))["detail"]


@pytest.mark.parametrize("status", [400, 401, 404, 409, 422])
def test_a_post_that_gets_a_4xx_has_failed(shop, status):
    shop.agent(None)
    shop.service.handler = lambda call: (status, {})
    task = shop.chat("refunds").say("Refund it")
    assert (task["status"], task["approvals"], len(shop.service.calls)) == ("failed", [], 1)


@pytest.mark.parametrize("receipt", [(429, {}), (500, {}), None, (200, b"x" * 2000)])
def test_a_303_means_done_whatever_becomes_of_the_receipt(shop, receipt):
    shop.agent(None, http={"max_response_bytes": 1000})
    shop.service.handler = lambda call: (
        (303, b"", {"Location": "/receipt"}) if call.method == "POST" else receipt
    )
    assert shop.chat("refunds").say("Refund it")["content"] == "Done."
    assert [call.method for call in shop.service.calls] == ["POST", "GET"]


@pytest.mark.parametrize("status", [307, 308])
def test_a_write_is_sent_on_within_its_origin_under_the_same_key(shop, status):
    shop.agent(None)
    with Service() as elsewhere:
        hops = {"/refunds": "/moved"}
        shop.service.handler = lambda call: (
            (status, b"", {"Location": hops[call.path]}) if call.path in hops else (200, {})
        )
        assert shop.chat("refunds").say("Refund it")["status"] == "completed"
        assert (shop.sent, len(keys(shop))) == (["Refund it"] * 2, 1)
        hops["/refunds"] = elsewhere.url
        chat = shop.chat("refunds")
        assert (chat.approval(chat.say("Refund it"))["kind"], elsewhere.calls) == ("outcome", [])


def test_a_4xx_after_an_unknown_try_settles_nothing(shop):
    shop.agent(None, http={"method": "PUT"})
    answers = iter([(503, {}, {"Retry-After": "0"}), (409, {}), (409, {})])
    shop.service.handler = lambda call: next(answers)
    chat = shop.chat("refunds")
    task = chat.say("Refund it")
    assert (chat.approval(task)["kind"], len(shop.service.calls)) == ("outcome", 2)
    ok(shop.requester.decide(task["approvals"][0]))
    again = chat.now(task)
    assert (chat.approval(again)["kind"], again["approvals"] != task["approvals"]) == (
        "outcome",
        True,
    )
    ok(shop.requester.decide(again["approvals"][0], "reject"))
    assert (chat.now(task)["status"], len(shop.service.calls), len(keys(shop))) == (
        "rejected",
        3,
        1,
    )


def test_the_question_outlives_messages_and_its_policys_deadline(shop, model):
    shop.refunds({"timeout_seconds": 60})
    shop.service.handler = lambda call: None
    model.otherwise(pay())
    chat = shop.chat("refunds")
    task = chat.say("Refund order 7")
    ok(shop.approver.decide(task["approvals"][0]))
    question = chat.approval(chat.now(task))
    assert (question["kind"], question["expires_at"]) == ("outcome", None)
    assert chat.say("Did that work? Refund order 7")["approvals"] == [question["id"]]
    ok(shop.approver.decide(question["id"], "respond", message="It went through."))
    assert (chat.now(task)["content"], shop.paid) == ("It went through.", [40])


@pytest.mark.parametrize("vote", ["approve", "reject", "respond"])
@pytest.mark.parametrize("when", ["during the call", "on the question"])
def test_a_cancel_leaves_the_question_to_a_person(shop, model, stall, when, vote):
    shop.refunds(http={"timeout_seconds": 30 if when == "during the call" else 0.2})
    model.say(pay(), "Nobody knows.")
    chat = shop.chat("refunds")
    task = chat.say("Refund order 7", wait=when != "during the call")
    eventually(lambda: shop.service.calls)
    stopped = chat.cancel(task)
    assert (stopped["status"], chat.approval(stopped)["status"]) == ("cancelled", "pending")
    assert "may or may not have happened" in stopped["content"]
    assert chat.cancel(task)["approvals"] == stopped["approvals"]
    chat.say("What happened?")
    assert "may or may not have happened" in told(model.requests[-1])

    work_again(shop)
    ok(shop.requester.decide(stopped["approvals"][0], vote, message="It went through."))
    said = {"approve": "done", "reject": "not tried again", "respond": "It went through."}[vote]
    assert said in chat.now(task)["content"]
    assert said in chat.transcript[-1]
    assert (len(shop.service.calls), len(keys(shop))) == (1 + (vote == "approve"), 1)


def test_a_cancelled_tool_agent_settles_its_call_and_does_no_more(shop, model, stall):
    shop.clerk()
    model.say([shop.refund_call()])
    chat = shop.chat("clerk")
    task = chat.say("Refund it, and then ten more", wait=False)
    eventually(lambda: shop.service.calls)
    stopped = chat.cancel(task)
    work_again(shop)
    ok(shop.requester.decide(stopped["approvals"][0]))
    assert "nothing more was done" in chat.now(task)["content"]
    assert (shop.paid, len(model.requests)) == ([40, 40], 1)


@pytest.mark.parametrize("strategy", ["interrupt", "rollback"])
def test_a_message_that_takes_a_calls_place_does_not_make_it_again(shop, model, stall, strategy):
    shop.refunds()
    model.otherwise(pay())
    chat = shop.chat("refunds")
    chat.say("Refund order 7", wait=False)
    eventually(lambda: shop.service.calls)
    ok(chat.run(input={"messages": ["Refund order 7!"]}, multitask_strategy=strategy))
    [question] = shop.requester.inbox()
    assert (question["kind"], shop.paid) == ("outcome", [40])
    ok(shop.requester.decide(question["id"], "reject"))
    eventually(lambda: "not tried again" in chat.transcript[-1])
    assert chat.approval(chat.say("Refund order 7"))["repeats"]


def test_an_edit_of_the_state_does_not_settle_it(shop):
    shop.agent(None)
    shop.service.handler = lambda call: None
    chat = shop.chat("refunds")
    task = chat.say("Refund it")
    edit = {"values": {"messages": [["ai", "All fine."]]}, "as_node": "send"}
    ok(shop.requester.post(f"/threads/{chat.id}/state", json=edit))
    assert chat.approval(task)["allowed_decisions"] == ["reject", "respond"]
    ok(shop.requester.decide(task["approvals"][0], "respond", message="It went through."))
    assert "It went through." in chat.transcript[-1]


def test_a_function_that_raises_after_it_acted_is_put_to_a_person_at_once(shop):
    shop.service.handler = lambda call: None
    chat = shop.chat("free_payment")
    task = chat.say("Pay", payload={"args": {"url": shop.service.url, "amount": 40}})
    assert chat.approval(task)["kind"] == "outcome"
    assert chat.run(input={"messages": ["Pay"]}).status_code == 409
    stopped = chat.cancel(task)
    assert chat.approval(stopped)["allowed_decisions"] == ["reject", "respond"]
    assert shop.paid == [40]


def test_so_is_a_python_tool(shop, model):
    shop.clerk()
    shop.service.handler = lambda call: None
    model.say([shop.refund_call()])
    chat = shop.chat("clerk")
    assert (chat.approval(chat.say("Refund it"))["kind"], shop.paid) == ("outcome", [40])


def run_workflow(shop, steps):
    shop.agent(None)
    shop.admin.save("front", type="orchestrator", team=["refunds"])
    ok(shop.admin.put("/api/workflows/pay", json={"steps": steps}))
    return shop.chat("front"), {"mode": "build", "payload": {"workflow": "pay"}}


@pytest.mark.parametrize("status", [500, 503])
def test_a_steps_retries_do_not_send_a_post_again(shop, status):
    step = {"id": "pay", "agent": "refunds", "retries": 2, "backoff_seconds": 0}
    chat, build = run_workflow(shop, [step])
    shop.service.handler = lambda call: (status, {})
    task = chat.say("Refund it", **build)
    assert (chat.approval(task)["kind"], len(shop.service.calls)) == ("outcome", 1)


def test_a_rewind_of_another_step_or_a_resume_asks_the_same_question_again(shop):
    steps = [{"id": "pay", "agent": "refunds"}, {"id": "check", "approval": {}}]
    chat, build = run_workflow(shop, steps)
    shop.service.handler = lambda call: (500, {})
    task = chat.say("Refund it", **build)
    eventually(lambda: len(chat.now(task)["approvals"]) == 2)
    [question] = [each for each in shop.requester.inbox() if each["kind"] == "outcome"]
    path = f"{shop.requester.tasks('front')}/{task['task_id']}"
    for how, body in (("rewind", {"step": "check"}), ("resume", None)):
        stopped = chat.cancel(task)
        assert (stopped["status"], stopped["approvals"]) == ("cancelled", [question["id"]])
        ok(shop.requester.post(f"{path}/{how}", json=body))
        card = f"/api/approvals/{question['id']}"
        eventually(lambda card=card: "approve" in ok(shop.requester.get(card))["allowed_decisions"])
    assert len(shop.service.calls) == 1


def test_a_step_that_times_out_in_its_call_leaves_a_question(shop, stall):
    step = {"id": "pay", "agent": "refunds", "timeout_seconds": 2, "on_error": "skip"}
    chat, build = run_workflow(shop, [step])
    task = chat.say("Refund it", **build)
    assert (task["status"], chat.approval(task)["kind"]) == ("completed", "outcome")
