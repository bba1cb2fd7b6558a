"""What a state's window of messages keeps, and what a summary may not lose."""

import asyncio

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.providers import BUILT_IN_MODEL
from interlock.nodes.prompts.summary import summarise, with_missing_identifiers
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.message_window import BEGINNING, parts_of, recent_messages
from interlock.state.specs.models import ModelSpec


def said(count):
    return [(AIMessage if n % 2 else HumanMessage)(str(n), id=str(n)) for n in range(count)]


def test_a_history_has_the_same_key_however_it_arrived():
    one_by_one = []
    for message in said(50):
        one_by_one = recent_messages(one_by_one, message)
    retold = recent_messages([], [(message.type, message.text) for message in said(50)])
    assert parts_of(one_by_one).follows == parts_of(retold).follows != BEGINNING


def test_a_client_may_send_the_whole_conversation_again_with_its_ids():
    window = recent_messages(recent_messages([], said(50)), said(51))
    assert window == recent_messages([], said(51))


def test_opening_system_messages_stay_and_later_ones_leave():
    messages = [SystemMessage("first"), *said(10), SystemMessage("later"), *said(49)[10:]]
    window = recent_messages([], messages)
    assert [message.text for message in window[:2]] == ["first", "later"]
    window = recent_messages(window, HumanMessage("more"))
    assert [message.text for message in window[:2]] == ["first", "10"]


def test_removing_the_oldest_message_forgets_all_before_it():
    window = recent_messages(recent_messages([], said(50)), RemoveMessage("10"))
    assert parts_of(window).follows == BEGINNING


def test_a_window_with_a_lone_surrogate_can_be_stored():
    window = recent_messages([], [HumanMessage("\ud800"), *said(41), HumanMessage("\ud800")])
    assert len(Serializer().loads_typed(Serializer().dumps_typed(window))) == 40


def test_identifiers_that_a_summary_lacks_are_added_and_survive_the_next():
    sources = ["Hello. My order is A-48213, for $5. Mail ann@example.com", "订单号是77120。"]
    first = with_missing_identifiers("Order A-48213 is late.", sources, 400)
    assert first.endswith("for $5; Mail ann@example.com; 订单号是77120")
    second = with_missing_identifiers("Nothing.", [first], 400)
    assert all(word in second for word in ["Order A-48213", "$5", "ann@example.com", "77120"])


def test_of_too_many_identifiers_the_first_and_the_last_stay():
    summary = with_missing_identifiers("", [f"ID{n:03}" for n in range(500)], 30)
    assert summary.endswith(": ID000; ID001; ID498; ID499")


def test_excerpts_stand_in_for_a_summary_that_the_built_in_model_has_not_finished():
    class Rambling(Chat):
        async def answer(self, messages, *, private=False):
            return AIMessage("The user is " * 50, response_metadata={"incomplete": "length"})

    chat = Rambling(None, "org", ModelSpec(name=BUILT_IN_MODEL))
    topics = ["Apples", "Boats", "Cats"]
    messages = [HumanMessage(f"{topic} {'and so on ' * 300}") for topic in topics]
    summary = asyncio.run(summarise(chat, "Her name is Ada.", messages, 4000))
    assert all(kept in summary for kept in ["Her name is Ada.", *topics])
    assert ("The user is" in summary, len(summary) < 2200) == (False, True)
