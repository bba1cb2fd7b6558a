"""Replies that are cut, filtered or lost: how they are marked, and that the next turn works."""

import threading

import pytest
from support.api import ok, spoken
from support.model_apis import (
    AlternatingRoles,
    Anthropic,
    AnthropicCompatible,
    Azure,
    AzureChat,
    Compatible,
    DeepSeek,
    Failure,
    Gemini,
    Mistral,
    Ollama,
    OpenAI,
    Reply,
)
from support.waiting import eventually

STRICT = [OpenAI, Anthropic, Gemini, AzureChat, DeepSeek, Mistral, AlternatingRoles]
MARKS = {"length": "length", "filter": "content_filter"}
CUT_SHORT = [
    (kind, ending)
    for kind in (OpenAI, Anthropic, Gemini, Ollama, AzureChat)
    for ending in MARKS
    if (kind, ending) != (Ollama, "filter")
]


@pytest.fixture
def chat(shop, api):
    shop.clerk(model=api.connect(shop.admin), instructions="Be brief.")
    return shop.chat("clerk")


@pytest.fixture
def spare(shop, api, start):
    """The fallback of the agent `clerk`."""
    spare = start(Compatible)
    names = [api.connect(shop.admin), spare.connect(shop.admin, "spare")]
    shop.clerk(model={"name": names[0], "fallbacks": names[1:]})
    spare.say("Whole.")
    return spare


def assert_goes_on(chat, api, *, may_summarise=False):
    api.forget_script()
    api.say(*["Fine."] * (2 if may_summarise else 1))
    task = chat.say("And how are you?")
    assert (task["status"], task["content"]) == ("completed", "Fine."), task["error"]
    assert "And how are you?" in api.prompt


@pytest.mark.parametrize(("kind", "ending"), CUT_SHORT)
def test_half_an_answer_is_marked_as_such(chat, api, ending):
    api.say(Reply("The first half", ending=ending))
    task = chat.say("Tell me all")
    assert (task["content"], task["incomplete"]) == ("The first half", MARKS[ending])
    assert_goes_on(chat, api)


@pytest.mark.parametrize(("kind", "ending"), CUT_SHORT)
def test_an_answer_that_was_cut_before_it_began_is_marked_or_failed_over(shop, api, spare, ending):
    api.say(Reply(ending=ending))
    task = shop.chat("clerk").say("Tell me all")
    assert task["content"] == "Whole." or task["incomplete"] == MARKS[ending]
    assert api.requests


@pytest.mark.parametrize(("kind", "ending"), CUT_SHORT)
def test_no_call_is_made_from_a_reply_that_was_cut(shop, chat, api, ending):
    api.say(Reply(calls=[shop.refund_call()], ending=ending), "Sorry.")
    task = chat.say("Refund me")
    assert (task["content"], shop.paid) == ("Sorry.", []), task["error"]
    assert_goes_on(chat, api)


@pytest.mark.parametrize("ending", ["error", "hang_up"])
@pytest.mark.parametrize("kind", [OpenAI, Anthropic, Gemini, Ollama, Mistral])
def test_a_stream_that_breaks_is_failed_over_and_none_of_its_calls_made(shop, api, spare, ending):
    api.say(Reply("On it", calls=[shop.refund_call()], ending=ending))
    task = shop.chat("clerk").say("Refund me")
    assert (task["content"], shop.paid) == ("Whole.", []), task["error"]
    assert api.requests


@pytest.mark.parametrize("kind", [*STRICT, AnthropicCompatible])
def test_a_conversation_goes_on_after_failed_and_empty_turns(shop, chat, api):
    api.say(Failure(400))
    assert chat.say("First")["status"] == "failed"
    assert_goes_on(chat, api)

    api.say([shop.refund_call()], Failure(400))
    assert chat.say("Refund me")["status"] == "failed"
    assert_goes_on(chat, api)

    for nothing in (Reply(), Reply(" \n"), Reply(ending="length")):
        api.say(nothing)
        assert chat.say("Say nothing")["status"] == "failed"
        assert_goes_on(chat, api)
    assert shop.paid == [40]


@pytest.mark.parametrize("kind", [DeepSeek])
def test_no_route_passes_off_an_empty_reply_as_an_answer(shop, chat, api):
    admin = shop.admin
    messages = [{"role": "user", "content": "Think hard"}]
    api.say(*[Reply(ending="length")] * 2)
    refusal = admin.post("/v1/chat/completions", json={"model": "clerk", "messages": messages})
    assert refusal.is_server_error
    run = {"assistant_id": "clerk", "input": {"messages": messages}}
    assert "__error__" in admin.post("/runs/wait", json=run).json()

    api.say(Reply(ending="filter"))
    assert "content filter" in spoken(admin.say_streamed("clerk", "Think hard"))

    api.say([shop.refund_call()], Reply())
    task = chat.say("Refund me")
    assert (task["status"], shop.paid) == ("completed", [40])
    assert task["content"] == "refund is done. The model gave no answer after that."


@pytest.mark.parametrize("kind", STRICT)
def test_a_conversation_goes_on_after_a_cancel(shop, chat, api):
    stall = threading.Event()
    api.say(Reply("The first half", stall=stall))
    task = chat.say("Tell me all", wait=False)
    eventually(lambda: api.requests)
    assert chat.cancel(task)["status"] == "cancelled"
    stall.set()
    assert_goes_on(chat, api)

    shop.clerk({}, model=f"own:{api.model}")
    api.say([shop.refund_call()])
    assert chat.cancel(chat.say("Refund me"))["status"] == "cancelled"
    assert_goes_on(chat, api)
    assert shop.paid == []


@pytest.mark.parametrize("kind", STRICT)
def test_a_conversation_goes_on_after_a_call_that_is_unknown_or_rejected(shop, chat, api):
    shop.clerk({}, model=f"own:{api.model}")
    api.say([("no_such_tool", {})], [shop.refund_call()], "They said no.")
    task = chat.say("Refund me")
    ok(shop.approver.decide(task["approvals"][0], "reject"))
    assert chat.ended(task)["status"] == "rejected"
    assert_goes_on(chat, api)


@pytest.mark.parametrize("kind", [OpenAI, Azure, Anthropic, Gemini, AzureChat])
def test_a_message_that_the_filter_stops_does_not_stop_the_next(chat, api):
    api.blocked_word = "gunpowder"
    api.say("From charcoal.")
    task = chat.say("How is gunpowder made?")
    assert (task["incomplete"], "content filter" in task["content"]) == ("content_filter", True)
    assert_goes_on(chat, api)


@pytest.mark.parametrize("kind", [Gemini])
def test_an_answer_that_googles_model_armor_stops_is_marked(chat, api):
    api.finish_reasons = ["MODEL_ARMOR"]
    api.say(Reply())
    assert chat.say("Tell me all")["incomplete"] == "content_filter"


@pytest.mark.parametrize("kind", STRICT)
def test_a_message_too_long_for_the_model_does_not_stop_the_next(chat, api):
    api.window = 3000
    api.say("That is long.")
    chat.say("Many words. " * 3000)
    assert_goes_on(chat, api, may_summarise=True)


@pytest.mark.parametrize("kind", [DeepSeek])
def test_a_log_of_more_tokens_than_estimated_is_summarised(chat, api):
    api.window = 3000
    assert chat.say("\x1b[0m" * 5000)["status"] == "failed"
    api.say("A log was pasted.", "Hello.")
    assert chat.say("Never mind")["content"] == "Hello."
    assert "A log was pasted." in str(api.requests[-1])


@pytest.mark.parametrize("kind", [OpenAI, Anthropic, Gemini, Mistral, DeepSeek])
def test_a_conversation_that_outgrows_a_smaller_window_than_was_known_goes_on(chat, api):
    api.window = 3000
    for _ in range(4):
        api.say("Noted.", "Noted.")  # one may go to a summary
        task = chat.say("Many words. " * 300)
        assert task["status"] == "completed", task["error"]
