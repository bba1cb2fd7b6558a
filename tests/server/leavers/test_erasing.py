"""Erasure: marked words are put through every feature, and then looked for in every table."""

import uuid

import psycopg
import pytest
from support.api import Org, cli, ok
from support.database import database_of, everything_stored
from support.files import attached
from support.hooks import Hook
from support.release import ARGUMENTS, KEY, RELEASES
from support.spaces import Space
from support.studio import human, step

from interlock.server.testing import Server


class Marked:
    """Words that nobody else writes."""

    def __init__(self, server):
        self.server, self.word = server, f"w{uuid.uuid4().hex[:12]}"

    def __call__(self, place):
        return f'My "{place}" is {self.word}, né'

    def tables(self):
        with database_of(self.server) as conn:
            return {table for table, rows in everything_stored(conn).items() if self.word in rows}


@pytest.fixture
def marked(server):
    return Marked(server)


def erase(admin, user):
    return ok(admin.post(f"/api/users/{user}/erase"))


def parrot(request):
    return f"You said: {request['messages'][-1]['content']}"


def converse(user, admin, marked):
    """Chats at several doors, a plan, a copy of a chat, and all that a user can store."""
    admin.save("writer", type="context")
    chat = user.say("writer", marked("chat"))["conversation_id"]
    file = attached(f"{marked.word}.txt", marked("attachment"))
    user.say("writer", "Read it", attachments=[file], conversation_id=chat)
    long_ago = [{"role": "user", "content": marked(f"line {n}")} for n in range(60)]
    user.sdk.runs.wait(chat, "writer", input={"messages": long_ago}, metadata={"a": marked("run")})
    admin.sdk.threads.copy(chat)
    user.say("writer", marked("plan"), mode="plan")
    completion = {"model": "writer", "messages": [{"role": "user", "content": marked.word}]}
    ok(user.post("/v1/chat/completions", json=completion))
    user.sdk.threads.create(metadata={"title": marked("title")})
    hello = {"messages": [marked("later")]}
    user.sdk.runs.create(None, "echo", input=hello, after_seconds=3600)
    user.sdk.crons.create("echo", schedule="0 0 1 1 *", input=hello)
    for namespace in (["notes", marked.word], ["shared", "board"]):
        user.sdk.store.put_item(namespace, "first", {"text": marked("item")})
    ok(user.post("/api/memories", json={"text": marked("memory")}))
    ok(user.post("/api/keys", json={"name": marked("key")}))


def act(desk, marked):
    """Actions that were made, edited, rejected, set aside and of unknown outcome, and a draft."""
    user = desk.requester
    desk.agent({})
    for verdict, rest in [
        ("approve", {"message": marked("approver's quote")}),
        ("edit", {"args": {"message": marked("edit")}}),
        ("reject", {}),
    ]:
        paused = desk.ask(marked(verdict))
        ok(desk.approver.decide(paused.id, verdict, **rest))
        paused.outcome()
    user.sdk.threads.delete(paused.thread)
    waiting = desk.ask(marked("waiting"))
    pushes = f"/a2a/{user.org}/refunds/tasks/{waiting.task['task_id']}/pushNotificationConfigs"
    push = {"url": f"{desk.service.url}/{marked.word}"}
    ok(user.post(pushes, json=push, headers={"A2A-Version": "1.0"}))
    user.say("refunds", marked("meanwhile"), conversation_id=waiting.thread)
    desk.agent(None, "ungated")
    user.say("ungated", marked("ungated"))
    desk.admin.save("drafter", type="context", approval={})
    user.say("drafter", marked("draft"))
    user.say("approval", marked("interrupt"))
    desk.service.handler = lambda _: (500, {"text": marked("failure")})
    assert user.say("ungated", marked("unknown"))["status"] == "input_required"


def collaborate(user, colleague, marked):
    """A workspace of one's own, and a shared one, which it returns."""
    Space.create(user, "writer", name=marked("workspace")).send(marked("alone"))
    space = Space.create(colleague, "writer", "scribe", members=[user.name])
    space.send("@writer before")
    own = space.seen_by(user)
    own.settled()
    ok(own.post("/conversations", title=marked("title")))
    ok(user.put(f"{own.url}/context/{marked.word}", json={"value": marked("context")}))
    own.send(f"@writer {marked('message')}", data={"detail": marked("data")})
    own.settled()
    space.send("@scribe after")
    space.settled()
    ok(space.post(f"/conversations/{space.id}/replay"))
    space.settled()
    return space


def test_no_table_keeps_their_words_and_the_facts_stay(desk, model, marked):
    user, admin = desk.requester, desk.admin
    model.otherwise(parrot)
    converse(user, admin, marked)
    admin.save("scribe", type="context")
    space = collaborate(user, desk.outsider, marked)
    act(desk, marked)
    hook = Hook(desk.org.user(user.name, "builder"), agent="writer", message=marked("trigger"))
    hook.outcome(hook.send({}, id=marked.word))
    ok(admin.post("/api/agents/refunds/rehearse", json={"spec": {"type": "context"}}))
    kept = Marked(desk.org.server)
    bystanders = [desk.outsider, Org(desk.org.server).user(user.name)]
    for other in bystanders:
        other.say("echo", kept("chat"))
        other.sdk.store.put_item(["shared", "board"], "second", {"text": kept("item")})
    before, trail, of_others = marked.tables(), desk.trail(), kept.tables()
    assert before >= {
        *("threads", "runs", "events", "messages", "earlier_messages", "checkpoint_blobs"),
        *("approvals", "decisions", "effects", "audit_texts", "artifact_versions", "chat_marks"),
        *("attachments", "store", "memories", "crons", "triggers", "api_keys", "push_configs"),
        *("workspaces", "conversations", "shared_context", "trace_pieces", "rehearsal_items"),
        "pieces",
    }
    assert "audit" not in before

    assert erase(admin, user.name)["unfinished"] == []
    assert marked.tables() == set()
    assert user.get("/api/me").status_code == 401
    assert kept.tables() == of_others
    for other in bystanders:
        assert (
            len(other.sdk.threads.search()) == len(other.sdk.store.search_items([])["items"]) == 1
        )
    said = [text for _, text in space.said(conversation_id=space.id)]
    assert said == [
        *("@writer before", "You said: before", "[erased]", "[erased]"),
        *("@scribe after", "You said: after"),
    ]
    space.send("@writer again")
    assert space.said()[-1] == ("writer", "You said: again")

    def facts(entries):
        return [[entry[name] for name in ("at", "actor", "action", "subject")] for entry in entries]

    assert facts(desk.trail())[: len(trail)] == facts(trail)
    used = desk.trail(action="approval.used")[0]["detail"]
    assert used == {"action": {"name": "refunds", "args": {}}, "erased": True}
    assert desk.trail(action="connection.saved")[0]["detail"]["url"] == desk.service.url
    assert erase(admin, user.name)["conversations"] == 0


def test_their_actions_stay_in_the_ledger_and_in_running_totals(billing, marked):
    billing.policy()
    billing.refund(90, order=marked("order"))
    billing.refund(6000, order=marked("denied"))
    billing.service.handler = lambda _: (500, {})
    [question] = billing.refund(1, order=marked("unknown"))["approvals"]
    before = billing.actions()
    erase(billing.admin, "requester")
    assert marked.tables() == set()
    facts = ("id", "name", "user", "status", "started_at")
    assert [(*map(each.get, facts), each["args"]) for each in billing.actions()] == [
        (*map(each.get, facts), None) for each in before
    ]
    assert ok(billing.admin.decide(question, "reject"))["status"] == "rejected"
    again = billing.refund(20, order=marked("order"), user=billing.org.user("colleague"))
    assert (again["status"], billing.paid) == ("input_required", [90, 1])


def test_their_workflows_go_with_all_steps(studio, marked):
    ok(studio.put(step("a"), human("check", "a"), step("b", None, "check")))
    for verdict in ("approve", None):
        task = ok(studio.build(message=marked("input")))
        task = ok(studio.act(task, "rewind", step="a", input=marked("rewound"), repeat=True))
        if verdict:
            assert studio.decide(studio.settled(task))["status"] == "completed"
    assert marked.tables() >= {"executions", "steps", "step_history"}
    erase(studio.admin, "requester")
    assert marked.tables() == set()


def test_what_an_agent_wrote_for_them_in_a_workspace_goes(org, admin, model, marked):
    admin.save("scribe", type="context")
    space = Space.create(admin, {"slug": "scribe", "tools": True}, members=["leaver"])
    write = {"key": "note", "value": marked("note"), "version": 0}
    model.say([("write_context", write)], "Noted.")
    space.seen_by(org.user("leaver")).send("@scribe take a note")
    space.settled()
    assert "shared_context" in marked.tables()
    erase(admin, "leaver")
    assert marked.tables() == set()


def test_their_notes_and_messages_leave_other_peoples_conversations(desk, model, marked):
    boss = desk.org.user("boss", "admin", "approver")
    desk.agent({})
    for verdict in ("reject", "respond"):
        paused = desk.ask()
        ok(boss.decide(paused.id, verdict, message=marked(verdict), share_message=True))
        paused.outcome()
    chat = desk.requester.say("echo", "my own words")["conversation_id"]
    boss.say("echo", marked("message"), conversation_id=chat)
    desk.admin.save("reader", type="context")
    model.otherwise("Read.")
    other = desk.requester.say("reader", "Hello")["conversation_id"]
    boss.say(
        "reader", "Read it", attachments=[attached("a.txt", marked("file"))], conversation_id=other
    )
    waiting = desk.ask("order 8", conversation_id=paused.thread)

    assert erase(desk.admin, "boss")["unfinished"] == [paused.thread]
    ok(desk.approver.decide(waiting.id))
    assert (waiting.outcome()["status"], desk.sent) == ("completed", ["order 8"])
    assert erase(desk.admin, "boss")["unfinished"] == []
    assert marked.tables() == set()
    assert paused.read()["decisions"][0]["decided_by"] == "boss"
    desk.requester.say("echo", "still here", conversation_id=chat)
    messages = desk.requester.sdk.threads.get_state(chat)["values"]["messages"]
    asked = [each["content"].strip() for each in messages if each["type"] == "human"]
    assert asked == ["my own words", "[erased]", "still here"]


def test_other_peoples_rehearsals_lose_only_what_quotes_them(org, admin, model, marked):
    leaver = org.user("leaver", "admin")
    admin.save("writer", type="context")
    model.otherwise("Noted.")
    leaver.say("writer", marked("own"))
    shared = admin.say("writer", "Hello")["conversation_id"]
    leaver.say("writer", marked("visit"), conversation_id=shared)
    admin.say("writer", "What was that?", conversation_id=shared)
    admin.say("writer", "Nothing to do with them")
    model.otherwise(lambda request: str(request["messages"]))
    draft = {"spec": {"type": "context", "instructions": "Repeat it all."}}
    kept = ok(admin.post("/api/agents/writer/rehearse", json=draft))
    own = ok(leaver.post("/api/agents/writer/rehearse", json=draft | {"last": 1}))
    assert kept["changed"] == 5

    erase(admin, "leaver")
    assert marked.tables() == set()
    left = ok(admin.get(f"/api/rehearsals/{kept['id']}"))
    assert [item["message"] for item in left["items"]] == ["Nothing to do with them"]
    assert admin.get(f"/api/rehearsals/{own['id']}").status_code == 404


def test_a_turn_that_waits_is_ended_if_it_is_theirs_and_else_reported(desk, marked):
    desk.agent({})
    space = Space.create(desk.outsider, "refunds", members=["requester"])
    theirs = space.seen_by(desk.requester).send(f"@refunds {marked('order')}")
    space.delivery(theirs, "input_required")
    turn = space.delivery(space.send("@refunds order 9"), "input_required")["task_id"]
    assert erase(desk.admin, "requester")["unfinished"] == [turn]
    space.delivery(theirs, "cancelled")
    [approval] = desk.approver.inbox()
    ok(desk.approver.decide(approval["id"]))
    space.settled()
    assert erase(desk.admin, "requester")["unfinished"] == []
    assert (marked.tables(), desk.sent) == (set(), ["order 9"])


def test_an_audit_text_cannot_be_changed(server):
    with database_of(server) as conn, pytest.raises(psycopg.Error, match="append-only"):
        conn.execute("UPDATE audit_texts SET text = '{}'")


def test_the_words_in_a_released_database_are_erased_too(tmp_path, model_env):
    words = ("Send one", "Send another", "Tidy up", "Draft a note", "Prefers tea", "a slogan")
    server = Server(tmp_path, ARGUMENTS, model_env | KEY)
    assert cli(server.env, "restore", RELEASES / "0.1.0" / "database.zip").returncode == 0
    with server, database_of(server) as conn:

        def found():
            stored = everything_stored(conn)
            return {(table, word) for table in stored for word in words if word in stored[table]}

        assert {word for _, word in found()} == set(words)
        assert ("audit_texts", "Send one") in found()
        erase(Org(server, "demo").user("officer", "admin"), "root")
        assert found() == set()
