"""A chat of /v1 is recognised from its history, whatever its front end does to that."""

import random

import openai
import pytest
from support.api import ok
from support.chats import OpenAiChat, StreamedOpenAiChat, openai_client
from support.database import database_of
from support.shop import pay, told
from support.waiting import eventually

AGAIN = "Shall I do it again?"


@pytest.fixture
def chat(shop, model):
    """With an ungated agent whose model always wants to pay."""
    shop.refunds()
    model.otherwise(pay())
    return OpenAiChat(shop.requester, "refunds")


def each(change):
    return lambda said: [message | {"content": change(message)} for message in said]


FRONT_ENDS = {
    "a new system prompt": lambda said: [{"role": "system", "content": "It is 9:01."}, *said],
    "other whitespace": each(lambda m: m["content"].replace(" ", "\r\n") + " "),
    "parts for text": each(lambda m: [{"type": "text", "text": m["content"]}]),
    "cut to one exchange": lambda said: said[-2:],
    "cut to one reply": lambda said: said[-1:],
    "cut in the middle": lambda said: [said[0], *said[-3:]],
    "questions rewritten": each(lambda m: m["content"] + " [1]" * (m["role"] == "user")),
    "the last reply edited": lambda said: [*said[:-1], said[-1] | {"content": "Paid."}],
    "the last reply deleted": lambda said: said[:-1],
    "another model's turn": lambda said: [
        *said,
        {"role": "user", "content": "A joke?"},
        {"role": "assistant", "content": "No."},
    ],
}


@pytest.mark.parametrize("change", FRONT_ENDS)
def test_a_changed_history_is_still_the_same_chat(shop, model, chat, change):
    model.say("Hello!", "Which order?")
    for message in ("Hi", "A refund, please", "Order 7, 40 EUR"):
        chat.say(message)
    changed = OpenAiChat(shop.requester, "refunds", FRONT_ENDS[change](chat.messages))
    assert AGAIN in changed.say("thanks!")
    assert (changed.conversation_id, shop.paid) == (chat.conversation_id, [40])
    assert changed.say("yes") == "done"
    assert shop.paid == [40, 40]


def test_long_messages_are_recognised_by_all_of_their_words_and_none_of_their_spaces(
    shop, helper, model
):
    model.otherwise("A word. " * 300 + "Yes.")
    chat = OpenAiChat(shop.requester, "helper")
    chat.say("Ein Wört. " * 300 + "Gut?")

    def is_recognised(old, new):
        said = each(lambda m: m["content"].replace(old, new))(chat.messages)
        changed = OpenAiChat(shop.requester, "helper", said)
        changed.say("And?")
        return changed.conversation_id == chat.conversation_id

    assert (is_recognised("Yes", "Nay"), is_recognised(" ", "\u00a0\n")) == (False, True)


def test_the_model_gets_the_clients_history_and_the_transcript_each_message_once(
    shop, helper, model
):
    model.say("One.", "Two.", "Three.")
    chat = OpenAiChat(shop.requester, "helper", [{"role": "system", "content": "Be brief."}])
    chat.say("First")
    chat.say("Second")
    chat.messages[:3] = [{"role": "system", "content": "Be kind."}]
    chat.say("Third")
    sent = [message["content"] for message in model.requests[-1]["messages"]]
    assert sent[-3:] == ["Second", "Two.", "Third"]
    assert "Be kind." in told(model.requests[-1])
    assert not any(gone in told(model.requests[-1]) for gone in ("Be brief.", "First", "One."))
    path = f"/api/conversations/{chat.conversation_id}/messages"
    transcript = [message["content"] for message in ok(shop.requester.get(path))["items"]]
    assert transcript == ["First", "One.", "Second", "Two.", "Third", "Three."]


@pytest.mark.parametrize("before", [[], ["Hi"]], ids=["the first", "a later one"])
def test_a_regenerated_reply_asks_before_it_pays_again(shop, model, chat, before):
    for message in before:
        model.say("Hello!")
        chat.say(message)
    chat.say("Refund order 7")
    for _ in range(2):
        assert AGAIN in chat.branch(without=2).say("Refund order 7")
    assert shop.paid == [40]


def test_an_edited_message_asks_although_a_twin_chat_has_not_acted(shop, model, chat):
    twin = chat.branch()
    model.say("Hello!", "Hello!")
    twin.say("Hi")
    chat.say("Hi")
    chat.say("Refund order 7")
    assert AGAIN in chat.branch(without=2).say("Please refund order 7")
    assert shop.paid == [40]


def test_a_regenerated_yes_pays_no_more_and_a_no_can_be_edited(shop, chat):
    chat.say("Refund order 7")
    chat.say("Once more")
    assert [chat.branch().say("yes") for _ in range(2)] == ["done", "done"]
    assert shop.paid == [40, 40]
    chat.say("And a third time")
    assert "not gone ahead" in chat.branch().say("no")
    assert [chat.branch().say("yes") for _ in range(2)] == ["done", "done"]
    assert shop.paid == [40, 40, 40]


def test_a_yes_settles_only_the_question_that_its_own_chat_was_shown(shop, model, chat):
    model.say(pay(40), pay(55), pay(40), pay(55), "To what?")
    chat.say("Refund order 7")
    chat.say("And 55")
    one, other, unasked = chat.branch(), chat.branch(), chat.branch()
    assert "amount: 40" in one.say("The first again")
    assert "amount: 55" in other.say("The second again")
    assert unasked.say("yes") == "To what?"
    assert shop.paid == [40, 55]
    model.say(pay(55), pay(40))
    assert "amount: 55" in other.branch(without=2).say("The second again")
    assert one.say("yes") == "done"
    assert shop.paid == [40, 55, 40]


def test_chats_that_open_alike_stay_apart_while_nothing_is_at_stake(shop, helper, model):
    model.otherwise("Hello!")
    chats = [OpenAiChat(shop.requester, "helper") for _ in range(2)]
    for message in ("Hi", "How are you?"):
        for chat in chats:
            chat.say(message)
        assert chats[0].conversation_id != chats[1].conversation_id


@pytest.mark.parametrize("opening", [["Hours?"], ["Hours?", "And Sundays?", "And May 1?"]])
def test_a_new_chat_does_not_join_an_older_one_that_ends_as_it_begins(shop, model, opening):
    shop.refunds({})
    model.say(pay(40), *["Nine to five."] * 2 * len(opening), pay(10), "Fine.")
    older, newer = (OpenAiChat(shop.requester, "refunds") for _ in range(2))
    older.say("Refund 40")
    first = older.conversation_id
    for chat in (older, newer):
        for message in opening:
            chat.say(message)
    reply = newer.say("Refund 10")
    assert "waits for approval" in reply
    assert "interlock approvals" not in reply
    older.say("Any news?")
    assert older.conversation_id == first != newer.conversation_id


def test_a_replaced_request_is_told_with_the_reason(shop, model):
    shop.refunds({})
    model.say(pay(40), pay(25), "Fine.")
    chat = OpenAiChat(shop.requester, "refunds")
    for message in ("Refund 40", "No, 25", "yes"):
        chat.say(message)
    news = chat.say("And now?").split("\n\n")[0]
    assert news.startswith("About your earlier request refunds (order: 7, amount: 40): ")
    assert "replaced" in news


def test_an_equal_request_is_a_new_one_with_a_key_for_another_user_or_later(shop, server, chat):
    chat.say("Refund order 7")
    fresh = chat.branch(without=2)
    assert fresh.say("Refund order 7", extra_headers={"Idempotency-Key": "new"}) == "done"
    assert OpenAiChat(shop.first, "refunds", chat.messages).say("thanks!") == "done"
    with database_of(server) as conn:
        conn.execute(
            "UPDATE effects SET started_at = now() - interval '61 minutes' WHERE task_id = ANY(%s)",
            [[chat.task_id, fresh.task_id]],
        )
    assert chat.branch(without=2).say("Refund order 7") == "done"


@pytest.mark.parametrize("quoted", [False, True], ids=["after the history", "quoting it"])
def test_a_request_for_a_title_neither_pays_nor_spoils_a_question(shop, chat, quoted):
    def ask_for_title():
        if not quoted:
            return chat.branch().say("Give this chat a title")
        said = "\n".join(f"{each['role']}: {each['content']}" for each in chat.messages[-2:])
        return OpenAiChat(shop.requester, "refunds").say(f"Give this a title:\n{said}")

    chat.say("Refund order 7")
    assert AGAIN in ask_for_title()
    assert AGAIN in chat.say("Once more")
    ask_for_title()
    assert shop.paid == [40]
    assert chat.say("yes") == "done"
    assert shop.paid == [40, 40]


@pytest.mark.parametrize("chat_type", [OpenAiChat, StreamedOpenAiChat])
@pytest.mark.parametrize(("vote", "outcome"), [("approve", "done"), ("reject", "was rejected")])
def test_an_outcome_is_told_once_in_each_branch(shop, model, chat_type, vote, outcome):
    shop.refunds({})
    model.say(pay())
    model.otherwise("Fine.")
    chat = chat_type(shop.requester, "refunds")
    chat.say("Refund order 7")
    chat.say("Nice weather")
    del chat.messages[:2]
    ok(shop.approver.decide(shop.approver.inbox()[0]["id"], vote))
    for branch in (chat.branch(), chat):
        news, answer = branch.say("And now?").split("\n\n")
        assert news.startswith("About your earlier request refunds (order: 7, amount: 40): ")
        assert (outcome in news, answer) == (True, "Fine.")
        assert told(model.requests[-1]).count(news) == 1
    assert chat.say("Good") == "Fine."


def test_the_message_after_a_stop_is_told_what_is_unknown(shop, model, stall, chat):
    chat.messages.append({"role": "user", "content": "Refund order 7"})
    create = openai_client(shop.requester).chat.completions.create
    with create(model="refunds", messages=chat.messages, stream=True):
        eventually(lambda: shop.service.calls)
    [question] = eventually(shop.requester.inbox)
    chat.messages.append({"role": "assistant", "content": ""})
    model.say("Nobody knows.")
    reply = chat.say("What happened?")
    assert "may or may not have happened" in reply
    assert "may or may not have happened" in chat.say("Refund it!")
    ok(shop.requester.decide(question["id"], "respond", message="It went out."))
    model.say("Good.")
    assert "It went out." in chat.say("And now?")
    assert shop.paid == [40]


def test_a_failed_completion_leaves_the_chat_in_its_conversation(shop, model, chat):
    chat.say("Refund order 7")
    model.say(pay(41))
    shop.service.handler = lambda call: (422, {})
    with pytest.raises(openai.InternalServerError):
        chat.say("And 41")
    assert AGAIN in chat.say("Hello?")


def test_an_outcome_is_still_told_after_a_completion_that_failed(shop, model):
    shop.refunds({"when": "amount > `100`"})
    model.say(pay(500), pay(1), "Fine.")
    chat = OpenAiChat(shop.requester, "refunds")
    chat.say("Refund 500")
    ok(shop.approver.decide(shop.approver.inbox()[0]["id"]))
    chat.ended(chat.task_id)
    shop.service.handler = lambda call: (422, {})
    with pytest.raises(openai.InternalServerError):
        chat.say("And 1")
    assert chat.say("Hello?").startswith("About your earlier request")


@pytest.mark.parametrize("seed", range(3))
def test_however_a_chat_branches_each_further_payment_has_its_own_yes(shop, chat, seed):
    rng = random.Random(seed)
    chat.say("Refund order 7")
    branches = [chat]
    agreed = set()
    for _ in range(15):
        source = rng.choice(branches)
        branch = source.branch(without=rng.choice([0, 0, 2]) * (len(source.messages) > 2))
        branch.stream = rng.random() < 0.5
        shown = branch.messages[-1]["content"]
        message = rng.choice(["yes", "yes", "no", "thanks!", "Give this chat a title"])
        if message == "yes" and AGAIN in shown:
            agreed.add(shown)  # each question has a link of its own
        branch.say(message)
        branches.append(branch)
        assert len(shop.paid) == 1 + len(agreed), branch.messages


def test_a_deleted_conversation_starts_afresh_from_the_history(shop, helper, model):
    model.say("One.", "Two.")
    chat = OpenAiChat(shop.requester, "helper")
    chat.say("First")
    shop.requester.sdk.threads.delete(chat.conversation_id)
    assert chat.say("Second") == "Two."
    assert "One." in told(model.requests[-1])


def test_a_graph_in_code_has_each_message_once(shop):
    chat = OpenAiChat(shop.requester, "echo")
    for message in ("One", "Two", "Three"):
        chat.say(message)
    state = shop.requester.sdk.threads.get_state(chat.conversation_id)["values"]["messages"]
    assert [each["content"] for each in state] == [each["content"] for each in chat.messages]


def test_a_graph_in_code_that_waits_for_people_says_that_it_takes_no_message(shop):
    chat = OpenAiChat(shop.requester, "steps_around_a_gate")
    chat.say(shop.service.url)
    [request] = shop.approver.inbox()
    reply = chat.say("any news?")
    assert reply.startswith("This agent can take no other message")
    assert request["id"] in reply
    assert [each["id"] for each in shop.approver.inbox()] == [request["id"]]
