"""A write outlives its task's failure, and a waiting request is not talked away."""

import pytest
from support.api import data_of, spoken
from support.desk import TWO_FROM_FINANCE
from support.needs import missing
from support.shop import pay, told

from interlock.nodes.clients.models.providers import BUILT_IN_MODEL

NO_ANSWER = "The model gave no usable answer."
DONE = f"{NO_ANSWER} Before the task failed, this was already done: refund."
STILL_WAITS = "\n\nYour earlier request still waits. To withdraw it, cancel its task."


def bad_request(_):
    """A step that the scripted model answers with a 400."""


@pytest.mark.parametrize("agent", ["clerk", "front"])
def test_a_write_before_a_failure_is_told_and_remembered(shop, model, agent):
    shop.admin.save("front", type="orchestrator")
    shop.clerk(reports_to="front")
    model.say([shop.refund_call()], bad_request, "It was paid.")
    chat = shop.chat(agent)
    task = chat.say("Refund order 7", metadata={"current_sub_agent": "clerk"})
    assert (task["status"], task["error"], shop.paid) == ("failed", DONE, [40])
    assert chat.transcript == ["Refund order 7", DONE]

    chat.say("Did it work?", metadata={"current_sub_agent": "clerk"})
    assert told(model.requests[-1]).count(DONE) == 1
    assert chat.transcript == ["Refund order 7", DONE, "Did it work?", "It was paid."]


def test_a_failure_without_a_write_advises_trying_again(shop, model):
    shop.clerk()
    model.say(bad_request)
    chat = shop.chat("clerk")
    assert chat.say("Hello")["error"] == f"{NO_ANSWER} Please try again later."
    assert chat.transcript == ["Hello"]


def test_a_refused_write_is_remembered_without_the_reply_of_the_service(shop, model):
    shop.refunds()
    shop.service.handler = lambda call: (409, {"trace": "raw body"})
    model.say(pay(), "It was refused.")
    chat = shop.chat("refunds")
    error = chat.say("Refund order 7")["error"]
    assert chat.transcript == ["Refund order 7", error]
    assert "already done" not in error

    chat.say("Did it work?")
    assert error in told(model.requests[-1])
    assert "raw body" not in told(model.requests[-1])


def test_a_task_that_was_set_aside_tells_of_its_write_once(shop, model):
    shop.clerk(TWO_FROM_FINANCE)
    model.say([shop.refund_call()], "Hello.", bad_request)
    chat = shop.chat("clerk")
    task = chat.say("Refund order 7")
    assert chat.say("Hello")["content"] == "Hello."
    shop.agree(task["approvals"][0])
    assert chat.ended(task)["error"] == DONE
    assert chat.transcript[-2:] == ["Hello.", DONE]


def test_a_cancelled_task_says_what_it_had_done(shop, model):
    shop.clerk()
    model.say([shop.refund_call()], [shop.refund_call()])
    chat = shop.chat("clerk")
    task = chat.say("Refund order 7 twice")
    assert (task["status"], task["error"]) == ("input_required", None)
    task = chat.cancel(task)
    assert (task["status"], task["error"]) == (
        "cancelled",
        "Before the task was cancelled, this was already done: refund.",
    )


@pytest.mark.timeout(900)
def test_the_built_in_model_says_that_a_request_still_waits(shop):
    shop.admin.save("front", type="orchestrator", model=BUILT_IN_MODEL)
    shop.admin.save("talker", type="context", model=BUILT_IN_MODEL, reports_to="front")
    shop.agent(TWO_FROM_FINANCE, reports_to="front")
    chat = shop.chat("front")
    task = chat.say("Refund order 7", metadata={"current_sub_agent": "refunds"})
    to_talker = {"metadata": {"current_sub_agent": "talker"}}

    events = shop.requester.say_streamed(
        "front", "never mind, cancel that", conversation_id=chat.id, **to_talker
    )
    [reply] = data_of(events, "done")
    if reply["error"] == f"{NO_ANSWER} Please try again later.":
        missing("the built-in model")
    assert reply["content"].endswith(STILL_WAITS)
    assert spoken(events) == reply["content"]

    chat.cancel(task)
    assert STILL_WAITS not in chat.say("Thanks", **to_talker)["content"]


@pytest.mark.timeout(900)
def test_the_built_in_model_is_not_asked_about_a_message_far_beyond_its_window(shop):
    """It is here because the test above has started the model."""
    shop.admin.save("talker", type="context", model=BUILT_IN_MODEL)
    first = shop.admin.say("talker", "word " * 20_000)
    if first["error"].startswith(NO_ANSWER):
        missing("the built-in model")
    again = shop.admin.say("talker", "word " * 20_000, conversation_id=first["conversation_id"])
    for task in (first, again):
        assert task["error"].startswith("The message is too long for the model.")
        assert "The prompt has about 25," in task["error"]
        assert task["metadata"]["usage"]["input_tokens"] == 0  # not even for a summary
