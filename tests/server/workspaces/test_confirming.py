"""A write that nobody in the room asked an agent for is put to the member whose message it was."""

import pytest
from support.api import ok
from support.chats import RoomChat
from support.shop import Shop, pay
from support.spaces import Space
from support.waiting import eventually

QUESTION = 'Shall I go ahead with board ("Lunch is at noon")? Reply yes or no.'


@pytest.fixture
def shop(org, service):
    return Shop(org, service)


@pytest.fixture
def room(shop, model):
    """Two agents post each message as it is. The moderator always picks `board`."""
    for slug in ("board", "pager"):
        shop.agent(None, slug)
    model.otherwise({"agent": "board"})
    participants = ["board", {"slug": "pager", "subscribes": ["alarm"]}]
    space = Space.create(shop.requester, *participants, policy="moderator", members=["first"])
    return RoomChat(shop.requester, "board", space)


@pytest.mark.parametrize("yes", ["yes", "@board yes"])
def test_an_agent_that_the_policy_chose_asks_first(shop, room, yes):
    assert room.say("Lunch is at noon") == QUESTION
    assert shop.sent == []
    assert room.say(yes) == "done"
    assert shop.sent == ["Lunch is at noon"]
    assert [sender for sender, _ in room.space.said()] == ["requester", "board"] * 2


def test_a_no_settles_it_and_another_message_withdraws_it(shop, room):
    room.say("Lunch is at noon")
    assert room.say("no") == 'I have not gone ahead with board ("Lunch is at noon").'
    room.say("Lunch is at noon")
    assert room.say("@pager Fire!").splitlines() == [
        'I have not gone ahead with board ("Lunch is at noon").',
        "done",
    ]
    assert (shop.sent, shop.requester.inbox()) == (["Fire!"], [])


@pytest.mark.parametrize(
    "how", [{"recipient": "pager"}, {"topic": "alarm"}, {"content": "Please, @pager"}]
)
def test_an_agent_that_was_named_or_subscribed_acts_at_once(shop, room, how):
    fields = {"content": "Fire!"} | how
    assert room.say(fields.pop("content"), **fields) == "done"


def test_only_its_own_member_answers_and_only_in_its_conversation(shop, room):
    room.say("Lunch is at noon")
    [question] = shop.requester.inbox()
    RoomChat(shop.first, "board", room.space.seen_by(shop.first)).say("yes")
    elsewhere = ok(room.space.post("/conversations", title="Other"))["id"]
    room.say("yes", conversation_id=elsewhere)
    room.say("Smoke", topic="alarm")
    assert shop.sent == ["Smoke"]
    assert ok(shop.requester.get(f"/api/approvals/{question['id']}"))["status"] == "pending"
    assert room.say("@board yes") == "done"
    assert shop.sent == ["Smoke", "Lunch is at noon"]


def test_after_a_broadcast_each_agent_asks_and_a_yes_must_name_one(shop, room):
    assert room.say("@all Good morning").count("Shall I go ahead") == 2
    assert "It is not clear what that answers" in room.say("yes")
    assert shop.sent == []
    assert room.say("@pager yes") == "done"
    assert "not gone ahead" in room.say("@board no")
    assert [call.path for call in shop.service.calls] == ["/pager"]
    assert shop.requester.inbox() == []  # the quoted "@all" has called on nobody


def test_a_yes_after_another_agents_words_counts_only_as_a_reply(shop, model):
    shop.agent(None, "board")
    shop.admin.save("writer", type="context")
    room = RoomChat(shop.requester, "board", Space.create(shop.requester, "board", "writer"))

    def after_the_question(request):
        eventually(shop.requester.inbox)
        return "Shall I write a poem?"

    model.say(after_the_question)
    room.say("Lunch is at noon", recipient="*")
    assert "It is not clear" in room.say("yes")
    [question] = (each for each in room.space.messages() if each["content"] == QUESTION)
    assert room.say("yes", reply_to=question["id"]) == "done"


def test_a_yes_that_is_sent_twice_is_one_message(shop, room):
    room.say("Lunch is at noon")
    same = {"id": "6f1c2a52-5d0e-4a52-9d55-0d6c1f1f7a11"}
    assert [room.say("yes", **same) for _ in range(2)] == ["done", "done"]
    assert shop.sent == ["Lunch is at noon"]


def test_a_correction_replaces_the_request_that_waits(shop, model):
    shop.refunds({})
    model.say(pay(40), pay(25))
    room = RoomChat(shop.requester, "refunds")
    room.say("Refund 40")
    assert "Reply yes to replace it" in room.say("no, 25")
    assert "amount: 25) waits for approval" in room.say("yes")
    [request] = shop.approver.inbox()
    ok(shop.approver.decide(request["id"]))
    assert room.space.said()[-1] == ("refunds", "done")
    assert shop.paid == [25]
