"""An API agent acts, asks or declines, and choosing it is never enough for a write."""

import pytest
from support.api import data_of, ok, spoken
from support.shop import pay, told, tools_of


@pytest.fixture
def front(shop):
    shop.admin.save("front", type="orchestrator", instructions="You are the front desk.")
    return shop.chat("front")


@pytest.mark.parametrize(
    "message", ["Please don't refund order 7, it was 40 EUR", "Did you already refund order 7?"]
)
def test_the_model_can_answer_without_acting(shop, model, message):
    shop.refunds()
    model.say("I have not refunded it.")
    task = shop.chat("refunds").say(message)
    assert (task["status"], task["content"], shop.paid) == (
        "completed",
        "I have not refunded it.",
        [],
    )
    [request] = model.requests
    assert tools_of(request) == ["refunds"]
    assert not request.keys() & {"tool_choice", "response_format"}


def test_a_question_is_the_answer_and_the_next_message_goes_on(shop, model, front):
    shop.refunds(reports_to="front")
    model.say("Which order?", pay())
    asked = front.say("I want a refund")
    assert (asked["status"], asked["content"]) == ("completed", "Which order?")
    assert asked["metadata"]["current_sub_agent"] == "refunds"
    done = front.say("Order 7, 40 EUR")
    assert "Which order?" in told(model.requests[-1])
    assert (shop.paid, done["metadata"]["current_sub_agent"]) == ([40], None)


def test_an_agent_that_has_asked_for_approval_lets_the_conversation_go(shop, model, front):
    shop.refunds({}, reports_to="front")
    model.say(pay())
    task = front.say("Refund order 7", metadata={"current_sub_agent": "refunds"})
    assert (task["status"], task["metadata"]["current_sub_agent"]) == ("input_required", None)


def test_arguments_that_do_not_fit_are_sent_back_to_the_model(shop, model):
    shop.refunds()
    model.say([("refunds", {"order": "7"})], [("other", {})], pay())
    assert shop.chat("refunds").say("Refund order 7")["status"] == "completed"
    assert "'amount' is a required property" in told(model.requests[1])
    assert shop.paid == [40]


def test_a_model_that_never_makes_a_valid_call_sends_nothing(shop, model):
    shop.refunds()
    model.otherwise([("refunds", {"order": "7"})])
    task = shop.chat("refunds").say("Refund order 7")
    assert (task["status"], shop.paid) == ("failed", [])
    assert "has sent nothing" in task["error"]


def test_two_calls_at_once_are_put_to_the_user_and_neither_is_dropped_unsaid(shop, model):
    shop.refunds()
    model.say(pay(40, "7") + pay(15, "8"), pay() + pay())
    chat = shop.chat("refunds")
    content = chat.say("Refund orders 7 and 8")["content"]
    assert ("order: 7" in content, "order: 8" in content, shop.paid) == (True, True, [])
    chat.say("Order 7")
    assert shop.paid == [40]


def test_a_step_whose_agent_only_talks_has_failed(shop, model):
    shop.refunds()
    shop.admin.save("front", type="orchestrator", team=["refunds"])
    ok(shop.admin.put("/api/workflows/pay", json={"steps": [{"id": "pay", "agent": "refunds"}]}))
    model.say("Which order?")
    task = shop.admin.say("front", "A refund", mode="build", payload={"workflow": "pay"})
    assert (task["status"], "Which order?" in task["error"]) == ("failed", True)


@pytest.mark.parametrize("kind", ["api", "tool", "context"])
def test_a_member_that_the_client_names_can_hand_the_message_back(shop, model, front, kind):
    if kind == "api":
        shop.refunds(slug="clerk", reports_to="front")
    elif kind == "tool":
        shop.clerk(reports_to="front")
    else:
        shop.admin.save("clerk", type="context", reports_to="front")
    shop.admin.save("policies", type="context", reports_to="front")
    model.say([("hand_back", {})], {"agent": "policies"}, "Within 30 days.")
    events = shop.requester.say_streamed(
        "front",
        "Returns policy?",
        conversation_id=front.id,
        metadata={"current_sub_agent": "clerk"},
    )
    [task] = data_of(events, "done")
    assert (spoken(events), task["metadata"]["current_sub_agent"]) == (
        "Within 30 days.",
        "policies",
    )
    assert (front.transcript, shop.paid) == (["Returns policy?", "Within 30 days."], [])


def test_an_agent_that_is_addressed_directly_has_nobody_to_hand_back_to(shop, model):
    shop.refunds(reports_to="front")
    model.say("Hello.")
    shop.chat("refunds").say("Hi")
    assert tools_of(model.requests[0]) == ["refunds"]


@pytest.mark.parametrize(
    ("reply", "status", "sent"),
    [
        ("yes", "completed", ["Don't refund it"]),
        ("Yes, please!", "completed", ["Don't refund it"]),
        ("no", "rejected", []),
    ],
)
def test_a_write_that_only_a_leader_chose_is_confirmed_first(shop, front, reply, status, sent):
    shop.agent(None, reports_to="front")
    asked = front.say("Don't refund it")
    approval = front.approval(asked)
    assert (asked["status"], approval["kind"], shop.sent) == ("input_required", "confirm", [])
    assert (
        asked["content"] == 'Shall I go ahead with refunds ("Don\'t refund it")? Reply yes or no.'
    )
    assert shop.admin.decide(approval["id"]).status_code == 403
    answered = front.say(reply)
    assert (answered["task_id"], answered["status"], shop.sent) == (asked["task_id"], status, sent)
    assert front.transcript == ["Don't refund it", asked["content"], reply, answered["content"]]


@pytest.mark.parametrize("reply", ["yes, but only half", "yes?", "What is your returns policy"])
def test_any_other_message_withdraws_the_question(shop, front, reply):
    shop.agent(None, reports_to="front")
    asked = front.say("Refund it")
    assert front.say(reply)["task_id"] != asked["task_id"]
    assert (front.approval(asked)["status"], front.now(asked)["status"]) == (
        "withdrawn",
        "cancelled",
    )
    assert shop.sent == []


def test_a_yes_through_the_sdk_settles_it_too(shop, front):
    shop.agent(None, reports_to="front")
    front.say("Refund it")
    values = ok(front.run(input={"messages": [{"role": "user", "content": "yes"}]}))
    assert (values["messages"][-1]["content"], shop.sent) == ("done", ["Refund it"])


def test_a_yes_that_is_sent_again_under_its_id_starts_nothing(shop, front):
    shop.agent(None, reports_to="front")
    asked = front.say("Refund it")
    own_id = "0e0c0f52-5d0e-4d5b-9a58-" + front.id[-12:]
    assert [front.say("yes", task_id=own_id)["status"] for _ in range(2)] == ["completed"] * 2
    assert front.now({"task_id": own_id})["task_id"] == asked["task_id"]
    assert shop.sent == ["Refund it"]


def test_only_the_user_who_was_asked_can_say_yes(shop, front):
    shop.agent(None, reports_to="front")
    asked = front.say("Refund it")
    shop.admin.say("front", "yes", conversation_id=front.id)
    assert (front.approval(asked)["status"], shop.sent) == ("pending", [])


def test_nothing_is_confirmed_for_a_named_member_a_read_or_a_gated_write(shop, front):
    shop.agent(None, reports_to="front")
    assert front.say("Refund", metadata={"current_sub_agent": "refunds"})["content"] == "done"
    shop.agent(None, http={"read_only": True}, reports_to="front")
    assert [front.say("Look")["content"] for _ in range(2)] == ["done", "done"]
    shop.agent({}, reports_to="front")
    assert front.approval(front.say("Refund again"))["kind"] == "action"


def test_a_leader_that_is_an_api_agent_confirms_what_nobody_else_took(shop, model):
    shop.agent(None)
    shop.admin.save("policies", type="context", reports_to="refunds")
    model.say({"agent": "none"})
    chat = shop.chat("refunds")
    assert (chat.approval(chat.say("thanks!"))["kind"], shop.sent) == ("confirm", [])
