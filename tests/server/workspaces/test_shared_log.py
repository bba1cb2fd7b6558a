"""Shared context, and searching, tracing and replaying the log."""

from concurrent.futures import ThreadPoolExecutor

from support.api import ok
from support.spaces import Space
from support.waiting import eventually


def write(space, key, value, **rest):
    return space.user.put(f"{space.url}/context/{key}", json={"value": value, **rest})


def test_of_simultaneous_writes_one_wins_and_the_rest_conflict(admin):
    space = Space.create(admin, context={"plan": "first"})
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: write(space, "plan", n, version=1), range(8)))
    assert sorted(each.status_code for each in answers) == [200] + [409] * 7
    won = next(each.json()["value"] for each in answers if each.is_success)
    assert write(space, "plan", "blind").status_code == 409
    history = space.get("/context/plan/versions")["items"]
    assert [(each["version"], each["value"]) for each in history] == [(2, won), (1, "first")]


def test_a_deleted_key_never_has_an_old_version_again(admin):
    space = Space.create(admin, context={"plan": "first"})
    url = f"{space.url}/context/plan"
    assert admin.delete(url, params={"version": 5}).status_code == 409
    ok(admin.delete(url, params={"version": 1}))
    assert (admin.get(url).status_code, space.get("/context")["items"]) == (404, [])
    assert write(space, "plan", "stale", version=1).status_code == 409
    assert ok(write(space, "plan", "new"))["version"] == 3
    assert write(space, "other", None).status_code == 422


def test_an_agent_reads_and_writes_the_context_under_the_same_rule(admin, writers, model):
    space = Space.create(admin, "writer", context={"tone": "dry"})
    model.say(
        [("write_context", {"key": "tone", "value": "loud", "version": 0})],
        [("read_context", {"key": "tone"})],
        [("write_context", {"key": "tone", "value": "warm", "version": 1})],
        "Changed.",
    )
    space.send("warm it up")
    space.settled()
    assert 'tone (version 1): "dry"' in model.requests[0]["messages"][0]["content"]
    conflict, read, _ = (each["messages"][-1]["content"] for each in model.requests[1:])
    assert "is at version 1" in conflict and '"value":"dry"' in read
    entry = space.get("/context/tone")
    assert (entry["value"], entry["version"], entry["updated_by"]) == ("warm", 2, "writer")


def test_the_log_is_searched_and_paged_from_either_end(admin):
    space = Space.create(admin)
    texts = ["red apples", "green apples", "100% red'; --", "pears"]
    for text in texts:
        space.send(text, kind="command" if text == "pears" else "question")

    def found(**params):
        return [each["content"] for each in space.messages(**params)]

    assert found(q="Apples -green") == ["red apples"]
    assert found(q="red'; --") == ["red apples", "100% red'; --"]
    assert found(kind="command", sender="root") == ["pears"]
    newest = space.get("/messages", order="desc", limit=3)
    assert [each["content"] for each in newest["items"]] == texts[:0:-1]
    assert found(order="desc", after=newest["next"]) == texts[:1]
    assert found(after=newest["items"][1]["cursor"]) == ["pears"]


def test_a_trace_has_the_causes_and_effects_of_a_message(admin):
    space = Space.create(admin)
    root = space.send("root")
    middle = space.send("middle", reply_to=root["id"])
    space.send("sibling", reply_to=root["id"])
    space.send("leaf", reply_to=space.send("child", reply_to=middle["id"])["id"])
    trace = space.get(f"/messages/{middle['id']}/trace")["items"]
    assert [each["content"] for each in trace] == ["root", "middle", "child", "leaf"]


def test_a_replay_holds_an_action_that_has_no_gate(org, admin, notifier, service):
    space = Space.create(admin, notifier(), members=["debugger"])
    space.send("earlier")
    space.settled()
    again = space.send("again")
    space.settled()
    debugger = space.seen_by(org.user("debugger"))
    fresh = ok(debugger.post(f"/conversations/{space.id}/replay", first=again["id"]))
    [held] = eventually(debugger.user.inbox)
    assert (held["requested_by"], len(service.calls)) == ("debugger", 2)
    ok(debugger.user.decide(held["id"]))
    assert space.said(conversation_id=fresh["id"]) == [
        ("root", "earlier"),
        ("notifier", "done"),
        ("debugger", "again"),
        (
            "notifier",
            'The request notifier ("again") waits for approval by someone with the role approver '
            "or admin or debugger.",
        ),
        ("notifier", "done"),
    ]
    assert [call.json["text"] for call in service.calls] == ["earlier", "again", "again"]


def test_an_edit_in_a_replay_is_no_way_round_the_agents_own_gate(org, admin, notifier, service):
    gated = notifier(approval={"when": "message == 'big'"})
    user = Space.create(admin, gated, members=["user"]).seen_by(org.user("user"))
    user.send("small")
    user.settled()
    ok(user.post(f"/conversations/{user.id}/replay"))
    [held] = eventually(user.user.inbox)
    ok(user.user.decide(held["id"], "edit", args={"message": "big"}))
    [own] = eventually(lambda: [each for each in user.user.inbox() if each["id"] != held["id"]])
    assert (own["allowed_decisions"], len(service.calls)) == ([], 1)


def test_a_replay_holds_writes_to_the_context_and_spares_outside_agents(admin, writers, model):
    space = Space.create(admin, "writer", {"slug": "bot", "user": "root"})
    model.say("Nothing to do.")
    space.delivery(space.send("@writer go"), "completed")
    model.say([("write_context", {"key": "a", "value": 1, "version": 0})], "@bot your turn")
    ok(space.post(f"/conversations/{space.id}/replay"))
    ok(admin.decide(eventually(admin.inbox)[0]["id"], "reject"))
    assert "no outside agent" in space.settled()[-1]["deliveries"][0]["error"]
    assert space.get("/context")["items"] == []


def test_a_workspaces_memory_is_shared_in_it_and_goes_with_it(org, admin, model):
    admin.save("scribe", type="context", memory="workspace")
    here, elsewhere = (Space.create(admin, "scribe", members=["member"]) for _ in range(2))
    model.say([("remember", {"text": "The venue is Oslo.", "kind": "context"})], "Noted.", "A", "B")
    here.send("Note it")
    here.settled()
    for space in (here, elsewhere):
        space.seen_by(org.user("member")).send("Where is the venue?")
        space.settled()
    assert ["Oslo" in each["messages"][0]["content"] for each in model.requests[2:]] == [
        True,
        False,
    ]
    kept = ok(admin.get("/api/memories", params={"workspace": here.id, "kind": "context"}))
    assert [each["text"] for each in kept["items"]] == ["The venue is Oslo."]
    ok(admin.delete(here.url))
    assert ok(admin.get("/api/memories"))["items"] == []


def test_messages_are_listed_after_a_cursor_or_an_id(admin):
    space = Space.create(admin)
    first, second = space.send("one"), space.send("two")
    for after in (first["cursor"], first["id"]):
        assert space.messages(after=after) == [second]
    assert admin.get(f"{space.url}/messages?after={space.id}").status_code == 422
