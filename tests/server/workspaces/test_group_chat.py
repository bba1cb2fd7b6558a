"""Who answers a message, and what stops an exchange."""

import uuid

import pytest
from support.api import ok
from support.spaces import Space
from support.waiting import eventually


def senders(space, **params):
    return [sender for sender, _ in space.said(**params)]


def test_a_mentioned_agent_answers_and_a_reply_without_a_mention_ends_it(admin, writers, model):
    space = Space.create(admin, "writer", {"slug": "editor", "role": "reviewer"})
    model.say("A draft. @editor, check it.", "It is good.")
    sent = space.send("@writer a slogan, please")
    asked, draft, review = space.settled()
    assert (asked["id"], asked["recipient"], asked["status"]) == (sent["id"], "writer", "delivered")
    assert (draft["sender"], draft["reply_to"], draft["kind"]) == ("writer", sent["id"], "response")
    assert (review["content"], review["reply_to"]) == ("It is good.", draft["id"])
    system, *heard = (each["content"] for each in model.requests[1]["messages"])
    assert "You are @editor, in the role reviewer" in system
    assert heard == ["root: @writer a slogan, please", "A draft. @editor, check it."]


def test_a_moderator_picks_the_agent_or_else_the_orchestrator(admin, writers, model):
    space = Space.create(admin, "writer", {"slug": "editor", "role": "orchestrator"})
    model.say({"agent": "writer"}, "Mine.", {"agent": "none"}, "Then mine.")
    space.send("write to me at someone@editor.example")
    space.settled()
    space.send("anyone?")
    assert senders(space) == ["root", "writer", "root", "editor"]


def test_round_robin_goes_round(admin, clerks):
    space = Space.create(admin, *clerks("a", "b", "c"), policy="round_robin")
    sent = [space.send(f"number {n}") for n in range(4)]
    answers = {each["reply_to"]: each["sender"] for each in space.settled()}
    assert [answers[each["id"]] for each in sent] == ["a", "b", "c", "a"]


def test_twelve_agents_work_at_once(admin, clerks, tmp_path):
    """None of them can answer until all twelve have begun."""
    slugs = clerks(*(f"clerk-{n}" for n in range(12)))
    space = Space.create(admin, *slugs, policy="parallel", max_turns=0)
    space.send(f"meet {tmp_path} 12")
    assert sorted(senders(space)[1:]) == sorted(slugs)


def test_an_addressed_message_does_not_overtake_one_that_the_policy_is_placing(admin, clerks):
    space = Space.create(admin, *clerks("a", "b"), policy="parallel")
    for n in range(8):
        space.send(f"@a {n}" if n % 2 else f"all {n}")
    assert [text[-1] for _, text in space.said(sender="a")] == list("01234567")


def test_a_direct_chat_has_one_agent_and_a_history_of_its_own(admin, writers, model):
    space = Space.create(admin, "writer", "editor", members=["reader"])
    space.send("@reader this is for people only")
    chat = ok(space.post("/conversations", agent="editor"))["id"]
    model.say("Ask @writer.", "Again.")
    for text in ("hello @writer", "more"):
        space.send(text, conversation_id=chat)
        space.settled()
    assert senders(space, conversation_id=chat) == ["root", "editor"] * 2
    heard = [(each["role"], each["content"]) for each in model.requests[1]["messages"][1:]]
    assert heard == [
        ("user", "root: hello @writer"),
        ("assistant", "Ask @writer."),
        ("user", "more"),
    ]
    assert len(ok(admin.get(f"/api/conversations/{chat}/messages"))["items"]) == 4


def test_the_turn_cap_stops_agents_that_keep_each_other_talking(admin, writers, model):
    space = Space.create(admin, "writer", "editor", max_turns=3)
    model.say(*["@editor you", "@writer no, you"] * 2)
    space.send("@writer go")
    *_, last = log = space.settled()
    assert [each["status"] for each in log] == ["delivered"] * 4 + ["failed"]
    assert last["deliveries"][0]["error"] == "The exchange has used its 3 turns."


@pytest.mark.parametrize("holder", ["the workspace", "writer"])
def test_one_budget_pays_for_the_whole_exchange(admin, writers, model, holder):
    budget = {"tokens": 450, "on_exceeded": "stop"}
    if holder == "writer":
        admin.save("writer", type="context", budget=budget)
    participants = ({"slug": slug, "tools": False} for slug in ("writer", "editor"))
    space = Space.create(admin, *participants, budget=None if holder == "writer" else budget)
    model.say("@editor " + "a " * 100, "@writer " + "a " * 100)
    first = space.send("@writer go")["deliveries"][0]["task_id"]
    [stopped] = space.settled()[-1]["deliveries"]
    assert (stopped["status"], stopped["attempts"]) == ("failed", 1)
    assert f"The budget of {holder}" in stopped["error"]
    assert admin.task("writer", {"task_id": first})["metadata"]["usage"]["calls"] == 2


def test_a_turn_that_waits_for_approval_steps_aside(org, admin, notifier, service):
    space = Space.create(admin, notifier(approval={}), members=["requester"])
    mine = space.seen_by(org.user("requester"))
    first, second = mine.send("@notifier one"), mine.send("@notifier two")
    space.delivery(second, "input_required")
    assert space.get("/presence")["activity"][0]["status"] == "waiting"
    assert "no to keep both" in space.messages()[-1]["content"]
    mine.send("no")
    newer, older = eventually(
        lambda: len(inbox := admin.inbox()) == 2 and inbox[0]["kind"] == "action" and inbox
    )
    assert (older["requested_by"], service.calls) == ("requester", [])
    ok(admin.decide(older["id"]))
    ok(admin.decide(newer["id"], "reject"))
    assert space.delivery(first, "completed") and space.delivery(second, "rejected")
    assert [call.json for call in service.calls] == [{"text": "one"}]


def test_sending_an_id_again_sends_nothing(admin, clerks):
    space, id = Space.create(admin, *clerks("a")), str(uuid.uuid4())
    assert space.send("once", id=id)["cursor"] == space.send("once", id=id)["cursor"]
    assert senders(space) == ["root", "a"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"content": " "}, 422, "content: must not be empty"),
        ({"content": "a\0"}, 422, "NUL"),
        ({"content": "x" * 100_001}, 422, "content"),
        ({"data": "x" * 100_001}, 422, "data"),
        ({"recipient": "nobody"}, 422, "recipient"),
        ({"kind": "task", "topic": "a"}, 422, "only an event"),
        ({"priority": 9}, 422, "priority"),
        ({"reply_to": str(uuid.UUID(int=1))}, 404, "no message"),
        ({"conversation_id": str(uuid.UUID(int=1))}, 404, "no conversation"),
        ({"sender": "echo"}, 403, "not an outside agent"),
    ],
)
def test_a_bad_message_is_refused_by_its_cause(admin, body, status, cause):
    space = Space.create(admin, "echo")
    response = space.post("/messages", **{"content": "hello"} | body)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    assert space.messages() == []
