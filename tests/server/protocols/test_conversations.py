"""A conversation is the same in every protocol, also with a model that always wants to act."""

import asyncio

import pytest
from a2a import types
from support.a2a_clients import State, a2a_client, get, send
from support.api import ok
from support.chats import CHAT_TYPES, A2aChat, McpChat, RoomChat, openai_client
from support.desk import TWO_FROM_FINANCE
from support.service import Service
from support.shop import pay, told
from support.waiting import eventually

every_protocol = pytest.mark.parametrize("chat_type", CHAT_TYPES)


@every_protocol
def test_each_message_reaches_its_own_member(shop, model, chat_type):
    members = {"Announce": "announcer", "noticeboard": "board", "haiku": "poet"}

    def respond(request):
        if "Choose the agent" not in told(request):
            return "Leaves fall." if "Write poems" in told(request) else "You are welcome."
        last = request["messages"][-1]["content"]
        return {"agent": next((members[word] for word in members if word in last), "none")}

    shop.admin.save("front", type="orchestrator")
    shop.agent({}, "announcer", reports_to="front")
    shop.agent(None, "board", {"read_only": True}, reports_to="front")
    shop.admin.save("poet", type="context", instructions="Write poems", reports_to="front")
    model.otherwise(respond)
    chat = chat_type(shop.requester, "front")
    assert "waits for approval" in chat.say("Announce that lunch is at noon")
    ok(shop.approver.decide(shop.approver.inbox()[0]["id"]))
    chat.ended(chat.task_id)
    assert chat.say("thanks!").endswith("You are welcome.")
    assert chat.say("What is on the noticeboard?") == "done"
    assert chat.say("Write a haiku") == "Leaves fall."
    assert [call.path for call in shop.service.calls] == ["/announcer", "/board"]
    assert shop.approver.inbox() == []


@every_protocol
def test_a_refund_is_paid_again_only_after_a_yes(shop, model, chat_type):
    shop.refunds()
    model.otherwise(pay())
    chat = chat_type(shop.requester, "refunds")
    assert chat.say("Please refund order 7, 40 EUR") == "done"
    for message in ("thanks!", "What is your returns policy?"):
        assert "Shall I do it again? Reply yes or no." in chat.say(message)
    assert len(shop.requester.inbox()) == 1
    assert "I have not gone ahead" in chat.say("No.")
    assert "Shall I do it again?" in chat.say("yes")  # no question was open
    assert shop.paid == [40]
    assert chat.say("Yes please") == "done"
    assert (shop.paid, shop.requester.inbox()) == ([40, 40], [])


@every_protocol
def test_a_request_outlives_later_messages_and_its_outcome_is_known(shop, model, chat_type):
    shop.refunds(TWO_FROM_FINANCE)
    model.say(pay(), "It has one vote.", pay(), "It went through.")
    chat = chat_type(shop.requester, "refunds")
    assert "waits for approval by 2 people" in chat.say("Refund order 7")
    task_id = chat.task_id
    [request] = shop.first.inbox()
    ok(shop.first.decide(request["id"]))
    assert chat.say("any news?") == "It has one vote."
    assert "It has 1 of 2 approvals" in told(model.requests[-1])
    assert chat.say("yes").count("That was already asked for.") == 1
    assert ([each["id"] for each in shop.second.inbox()], shop.paid) == ([request["id"]], [])

    shop.service.handler = lambda call: (200, {"result": {"text": "Receipt 123"}})
    ok(shop.second.decide(request["id"]))
    assert chat.ended(task_id)["content"] == "Receipt 123"
    assert chat.say("And now?").endswith("It went through.")
    assert told(model.requests[-1]).count("Receipt 123") == 1
    assert shop.paid == [40]


@every_protocol
def test_no_message_settles_an_unknown_outcome(shop, model, stall, chat_type):
    shop.refunds(http={"timeout_seconds": 0.2})
    model.otherwise(pay())
    chat = chat_type(shop.requester, "refunds")
    for message in ("Refund order 7", "Hello? Refund it!", "yes"):
        assert "may or may not have happened" in chat.say(message)
    [question] = shop.requester.inbox()
    assert (question["kind"], shop.paid) == ("outcome", [40])


@pytest.fixture
def under_way(shop, model, stall):
    """A task whose call has reached the service."""
    shop.refunds()
    model.otherwise(pay())
    task = shop.requester.say("refunds", "Refund order 7", wait=False)
    eventually(lambda: shop.service.calls)
    return task["task_id"]


def test_a_cancel_during_a_call_says_what_is_unknown_in_each_protocol(shop, under_way):
    async def cancel():
        async with a2a_client(shop.requester, "refunds") as client:
            return await client.cancel_task(types.CancelTaskRequest(id=under_way))

    status = asyncio.run(cancel()).status
    assert status.state == State.TASK_STATE_CANCELED
    completions = openai_client(shop.requester).chat.completions
    for text in (
        status.message.parts[0].text,
        McpChat(shop.requester, "refunds").call("CancelTask", task_id=under_way),
        completions.retrieve(f"chatcmpl-{under_way.replace('-', '')}").choices[0].message.content,
    ):
        assert text.startswith("The task was cancelled.")
        assert "may or may not have happened" in text
        assert f"/approvals/{shop.requester.inbox()[0]['id']}" in text


def test_a_cancel_during_a_call_says_what_is_unknown_in_the_room(shop, model, stall):
    shop.refunds()
    model.otherwise(pay())
    chat = RoomChat(shop.requester, "refunds")
    turn = chat.space.delivery(chat.space.send("Refund order 7"), "running")
    eventually(lambda: shop.service.calls)
    ok(shop.requester.post(f"{shop.requester.tasks('refunds')}/{turn['task_id']}/cancel"))
    assert "may or may not have happened" in chat.space.said()[-1][1]
    assert "may or may not have happened" in chat.say("Refund it!")
    assert shop.paid == [40]

    ok(shop.requester.decide(shop.requester.inbox()[0]["id"], "respond", message="It went out."))
    eventually(lambda: "has happened: It went out." in chat.space.messages()[-1]["content"])


def test_a_host_is_told_to_put_a_confirmation_to_its_user(shop, model):
    shop.refunds()
    model.otherwise(pay())
    chat = McpChat(shop.requester, "refunds")
    chat.say("Refund order 7")
    text = chat.say("thanks!")
    assert "This question is for your user. Put it to them" in text
    assert f"with conversation_id {chat.conversation_id}" in text
    assert "GetTask" not in text


def test_a_yes_to_one_a2a_task_does_not_settle_anothers_question(shop, model):
    shop.refunds({"when": "amount > `100`"})
    model.say(pay(40), pay(500), pay(40), "To what?")
    chat = A2aChat(shop.requester, "refunds")
    chat.say("Refund 40")
    chat.say("Refund 500")
    waiting = chat.task_id
    assert "Reply yes" in chat.say("Refund 40")
    assert chat.say("yes", task_id=waiting) == "To what?"
    assert (shop.paid, chat.task(waiting)["status"]) == ([40], "input_required")


def test_an_a2a_yes_that_is_sent_twice_pays_once(shop, model):
    shop.refunds()
    model.otherwise(pay())
    chat = A2aChat(shop.requester, "refunds")
    chat.say("Refund order 7")
    chat.say("Once more")
    same = {"task_id": chat.task_id, "message_id": "the yes"}
    assert [chat.say("yes", **same) for _ in range(2)] == ["done", "done"]
    assert shop.paid == [40, 40]


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["COMPLETED", "CANCELED"])
async def test_a_joined_a2a_task_is_pushed_and_streamed_to_its_end(shop, model, ending):
    def heard():
        return [call.json["task"]["status"]["state"] for call in hook.calls]

    shop.refunds({})
    model.otherwise(pay())
    user = shop.requester
    with Service() as hook:
        push = types.TaskPushNotificationConfig(url=hook.url)
        async with a2a_client(user, "refunds") as client:
            first = await send(client, "Refund order 7")
        async with a2a_client(user, "refunds", push_notification_config=push) as client:
            joined = await send(client, "Refund it!", context_id=first.context_id)
        assert joined.metadata["joined"] == first.id
        eventually(lambda: heard() == ["TASK_STATE_INPUT_REQUIRED"])
        async with a2a_client(user, "refunds", streaming=True) as client:
            stream = client.subscribe(types.SubscribeToTaskRequest(id=joined.id))
            await anext(stream)
            if ending == "COMPLETED":
                ok(shop.approver.decide(shop.approver.inbox()[0]["id"]))
            else:
                await client.cancel_task(types.CancelTaskRequest(id=first.id))
            last = [event async for event in stream][-1].status_update
            assert State.Name(last.status.state) == f"TASK_STATE_{ending}"
            assert (await get(client, joined)).status.state == last.status.state
        eventually(lambda: heard()[-1] == f"TASK_STATE_{ending}")
    assert hook.calls[-1].json["task"]["id"] == joined.id
    assert shop.paid == [40] * (ending == "COMPLETED")
