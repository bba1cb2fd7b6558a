"""A conversation that outgrows the window of messages in state."""

import uuid

from support.api import ok
from support.database import bytes_of, database_of, everything_stored
from support.prompts import briefing, system_prompt
from support.waiting import eventually


def test_what_leaves_the_window_is_summarised_and_stays_in_the_transcript(admin, model):
    admin.save("pal", type="context", memory={"conversations": False})
    thread, summarised = str(uuid.uuid4()), []

    def summarise(request):
        summarised.append(request["messages"][-1]["content"])
        return f"Summary {len(summarised)} of the picnic."

    for turn in range(32):
        if turn in {20, 30}:
            model.say(summarise)
        prompt = briefing(admin, model, "pal", f"Turn {turn}.", conversation_id=thread)
        seen = "\n".join(
            [*summarised, *(each["content"] for each in model.requests[-1]["messages"])]
        )
        assert all(f"Turn {earlier}." in seen for earlier in range(turn))
    assert prompt == "Earlier in this conversation: Summary 2 of the picnic."
    assert summarised[1].startswith("Summary so far: Summary 1 of the picnic.\nroot: Turn 10.")
    assert len(admin.sdk.threads.get_state(thread)["values"]["messages"]) == 40
    transcript = ok(admin.get(f"/api/conversations/{thread}/messages"))["items"]
    assert [each["content"] for each in transcript[::2]] == [f"Turn {n}." for n in range(32)]
    assert "Summary 2" in briefing(admin, model, "pal", "What of the picnic?")
    admin.sdk.threads.delete(thread)
    assert ok(admin.get("/api/memories"))["items"] == []


def test_bytes_grow_linearly_with_turns(server, admin, model):
    admin.save("pal", type="context")
    thread, sizes = str(uuid.uuid4()), []
    with database_of(server) as db:
        for _ in range(3):
            for _ in range(21):
                briefing(admin, model, "pal", "word " * 200, conversation_id=thread)
            sizes.append(bytes_of(db, thread))
    assert 0.98 < (sizes[2] - sizes[1]) / (sizes[1] - sizes[0]) < 1.02


def test_pruning_one_thread_leaves_a_paused_one_to_resume(server, admin, model, service):
    admin.connect("billing", service.url)
    admin.save("refunds", type="api", http={"connection": "billing"}, approval={})
    admin.save("pal", type="context")
    paused, thread = admin.say("refunds", "Refund me"), str(uuid.uuid4())
    for turn in range(3):
        briefing(admin, model, "pal", f"Turn {turn}", conversation_id=thread)
    admin.sdk.threads.prune([thread, paused["conversation_id"]], strategy="keep_latest")
    assert len(admin.sdk.threads.get_history(thread)) == 1
    briefing(admin, model, "pal", "Go on", conversation_id=thread)
    assert model.requests[-1]["messages"][0]["content"] == "Turn 0"
    ok(admin.decide(paused["approvals"][0]))
    assert admin.outcome("refunds", paused)["status"] == "completed"
    assert len(service.calls) == 1


def test_nothing_of_a_deleted_thread_remains_but_the_facts_saved_from_it(server, admin, model):
    admin.save("pal", type="context", memory=True, reports_to="boss")
    admin.save("boss", type="orchestrator")
    marker = f"marker{uuid.uuid4().hex}"
    model.say([("remember", {"text": "Likes tea"})], f"You said {marker}")
    thread = admin.say("boss", f"My word is {marker}")["conversation_id"]
    assert marker not in system_prompt(model.requests[-1])
    with database_of(server) as db:

        def holding():
            rows = everything_stored(db).items()
            return {table for table, text in rows if marker in text or thread in text}

        assert {"store", "memories", "messages", "checkpoint_blobs"} <= holding()
        admin.sdk.threads.delete(thread)
        eventually(lambda: holding() <= {"audit"})
    assert [each["text"] for each in ok(admin.get("/api/memories"))["items"]] == ["Likes tea"]
