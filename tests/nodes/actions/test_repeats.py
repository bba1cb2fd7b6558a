"""A write that equals one already made, tried or waiting joins it or asks first."""

import pytest
from support.api import ok
from support.desk import TWO_FROM_FINANCE
from support.shop import pay
from support.waiting import eventually


@pytest.mark.parametrize("agent", ["refunds", "front"])
def test_a_model_that_always_wants_to_pay_pays_once(shop, model, agent):
    shop.admin.save("front", type="orchestrator")
    shop.refunds(reports_to="front")
    model.say(pay(40), pay(40.0), [("refunds", {"amount": 40, "order": "7"})])
    chat = shop.chat(agent)
    chat.say("Please refund order 7, 40 EUR")
    for message in ("thanks!", "What is your returns policy?"):
        approval = chat.approval(chat.say(message))
        assert approval["kind"] == "confirm"
        assert approval["repeats"] == shop.service.calls[0].headers["Idempotency-Key"]
        assert "already made or tried" in approval["summary"]
    assert shop.paid == [40]
    assert chat.say("yes")["status"] == "completed"
    assert shop.paid == [40, 40]


def test_other_arguments_and_other_conversations_are_no_repeat(shop, model):
    shop.refunds()
    model.say(pay(40), pay(41), pay(40))
    chat = shop.chat("refunds")
    for each in (chat, chat, shop.chat("refunds")):
        each.say("Refund it")
    assert shop.paid == [40, 41, 40]


@pytest.mark.parametrize(
    "spec", [{"duplicates": "allow"}, {"http": {"method": "PUT"}}, {"http": {"read_only": True}}]
)
def test_some_calls_may_be_made_twice(shop, model, spec):
    shop.refunds(**spec)
    model.otherwise(pay())
    chat = shop.chat("refunds")
    assert [chat.say("Refund it")["status"] for _ in range(2)] == ["completed"] * 2
    assert shop.paid == [40, 40]


def test_a_post_that_honours_its_key_is_still_a_repeat(shop, model):
    shop.refunds(http={"idempotent": True})
    model.otherwise(pay())
    chat = shop.chat("refunds")
    assert [chat.say("Refund it")["status"] for _ in range(2)] == ["completed", "input_required"]


def test_without_parameters_the_request_is_what_counts(shop):
    shop.agent(None, http={"body": {"text": "always this"}})
    chat = shop.chat("refunds")
    assert [chat.say(text)["status"] for text in ("Go", "Thanks")] == [
        "completed",
        "input_required",
    ]


def test_a_call_that_the_service_turned_down_is_no_repeat(shop, model):
    shop.refunds()
    model.otherwise(pay())
    chat = shop.chat("refunds")
    shop.service.handler = lambda call: (422, {})
    assert chat.say("Refund it")["status"] == "failed"
    shop.service.handler = lambda call: (200, {})
    assert chat.say("Try again")["status"] == "completed"


def test_the_card_of_a_gated_repeat_says_so(shop, model):
    shop.refunds({})
    model.otherwise(pay())
    chat = shop.chat("refunds")
    first = chat.say("Refund it")
    assert chat.approval(first)["repeats"] is None
    ok(shop.approver.decide(first["approvals"][0]))
    chat.now(first)
    again = chat.approval(chat.say("thanks!"))
    assert (again["kind"], again["repeats"]) == (
        "action",
        shop.service.calls[0].headers["Idempotency-Key"],
    )
    assert "already made or tried" in again["summary"]


def test_asking_again_joins_the_request_that_waits(shop, model):
    shop.refunds(TWO_FROM_FINANCE)
    model.otherwise(pay())
    chat = shop.chat("refunds")
    first, again = chat.say("Refund it"), chat.say("any news?")
    assert (again["status"], again["approvals"]) == ("input_required", first["approvals"])
    assert "already asked for" in again["content"]
    assert len(shop.first.inbox()) == 1
    shop.agree(first["approvals"][0])
    assert [chat.now(task)["content"] for task in (again, first)] == ["done", "done"]
    assert shop.paid == [40]


def test_a_task_that_joined_is_listed_under_the_status_that_it_shows(shop, model):
    def listed(status):
        found = ok(shop.requester.get("/api/tasks", params={"status": status}))["items"]
        return {task["task_id"] for task in found}

    shop.refunds({})
    model.otherwise(pay())
    chat = shop.chat("refunds")
    first, again = chat.say("Refund it"), chat.say("any news?")
    both = {first["task_id"], again["task_id"]}
    assert (listed("input_required"), listed("completed")) == (both, set())
    ok(shop.approver.decide(first["approvals"][0], type="reject"))
    assert chat.now(again)["status"] == "rejected"
    assert (listed("rejected"), listed("completed")) == (both, set())


def test_a_tool_is_not_called_twice_unasked_in_one_turn_or_in_two(shop, model):
    shop.clerk()
    call = shop.refund_call()
    model.say([call, call], [call])
    chat = shop.chat("clerk")
    assert chat.approval(chat.say("Refund it"))["kind"] == "confirm"
    assert chat.approval(chat.say("thanks!"))["repeats"]
    model.say("I have left it.")
    assert (chat.say("no")["status"], shop.paid) == ("rejected", [40])


def test_two_equal_gated_calls_of_one_turn_are_one_request(shop, model):
    shop.clerk({})
    model.say([shop.refund_call()] * 2, "Refunded.")
    chat = shop.chat("clerk")
    task = chat.say("Refund it")
    ok(shop.approver.decide(chat.approval(task)["id"]))
    assert (chat.now(task)["status"], shop.paid) == ("completed", [40])


def test_a_function_in_code_is_not_called_twice_unasked(shop):
    chat = shop.chat("free_payment")
    payment = {"args": {"url": shop.service.url, "amount": 40}}
    chat.say("Pay", payload=payment)
    assert chat.approval(chat.say("Pay", payload=payment))["kind"] == "confirm"
    assert (chat.say("yes")["status"], shop.paid) == ("completed", [40, 40])


def test_the_firings_of_a_cron_do_not_repeat_each_other(shop):
    shop.agent(None)
    chat = shop.chat("refunds")
    chat.say("Nightly")
    cron = {
        "assistant_id": "refunds",
        "schedule": "* * * * * *",
        "input": {"messages": ["Nightly"]},
    }
    made = ok(shop.requester.post(f"/threads/{chat.id}/runs/crons", json=cron))
    try:
        eventually(lambda: len(shop.sent) >= 3)
    finally:
        ok(shop.requester.delete(f"/runs/crons/{made['cron_id']}"))


def test_a_question_that_never_reached_people_is_not_joined(shop, model):
    """LangGraph keeps no pause in a step that a command's `goto` has sent an input to."""
    shop.clerk({})
    name, args = shop.refund_call()
    model.say("Hello.", [(name, args)])
    chat = shop.chat("clerk")
    chat.say("Hello")
    call = {"name": name, "args": args, "id": "forged", "type": "tool_call"}
    ok(chat.run(command={"goto": {"node": "tool", "input": {"call": call, "message_id": "1"}}}))
    assert (shop.approver.inbox(), shop.paid) == ([], [])
    assert chat.approval(chat.say("Refund it"))["kind"] == "action"
