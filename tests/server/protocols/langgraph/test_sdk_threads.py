import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError
from support.sdk import is_gone, say, start_held, texts
from support.waiting import eventually

SOON = 0.002  # minutes


def counted(client, count=0, **options):
    thread = client.threads.create(**options)["thread_id"]
    client.runs.wait(thread, "steps", input={"count": count})
    return thread


def test_supersteps_make_a_thread_with_a_past(client):
    steps = [
        {"updates": [{"values": {"count": n}, "as_node": node}]}
        for n, node in ((1, "step_0"), (50, "step_7"))
    ]
    made = client.threads.create(graph_id="steps", supersteps=steps)
    assert made["values"] == {"count": 50}
    assert len(client.threads.get_history(made["thread_id"])) == 2
    assert client.runs.wait(made["thread_id"], "steps") == {"count": 52}


@pytest.mark.parametrize(
    "update", [{"as_node": "nowhere"}, {"as_node": "step_0", "command": {"goto": "nowhere"}}]
)
def test_supersteps_that_fail_leave_no_thread(client, update):
    steps = [{"updates": [{"values": {}, **update}]}]
    with pytest.raises(UnprocessableEntityError, match="nowhere"):
        client.threads.create(graph_id="steps", supersteps=steps)
    assert client.threads.count() == 0


def test_an_update_can_return_nothing(client, thread):
    assert client.threads.update(thread, metadata={"a": 1}, return_minimal=True) is None
    assert client.threads.get(thread)["metadata"] == {"a": 1}


def test_search_filters_sorts_selects_and_extracts(client, latch):
    low, high = counted(client, metadata={"k": "v"}), counted(client, 5)
    busy = client.threads.create()["thread_id"]
    start_held(client, busy, latch)

    def found(**query):
        return [each["thread_id"] for each in client.threads.search(**query)]

    assert found() == [busy, high, low]
    assert (found(values={"count": 15}), found(status="busy")) == ([high], [busy])
    assert found(ids=[low, high], sort_by="state_updated_at", sort_order="asc") == [low, high]
    assert found(sort_by="thread_id", limit=1, offset=1) == [sorted([low, high, busy])[1]]
    assert found(sort_by="status", sort_order="asc")[0] == busy
    extract = {"n": "values.count", "k": "metadata.k"}
    assert client.threads.search(ids=[low], select=["status"], extract=extract) == [
        {"status": "idle", "extracted": {"n": 10, "k": "v"}}
    ]
    assert (client.threads.count(status="idle"), client.threads.count(values={"count": 10})) == (
        2,
        1,
    )


def test_a_copy_has_the_history_and_goes_its_own_way(client):
    source = client.threads.create(metadata={"a": 1})["thread_id"]
    client.runs.wait(source, "nested", input={"action": "pay"})
    copy = client.threads.copy(source)
    assert (copy["metadata"]["a"], copy["status"]) == (1, "interrupted")
    threads = (source, copy["thread_id"])
    assert len({len(client.threads.get_history(each)) for each in threads}) == 1
    for each, answer in zip(threads, ("yes", "no"), strict=True):
        assert client.runs.wait(each, "nested", command={"resume": answer})["decision"] == answer


def test_pruning_deletes_only_ones_own_threads(org, client, thread):
    other = org.user("colleague").sdk
    theirs = other.threads.create()["thread_id"]
    assert client.threads.prune([thread, theirs, str(uuid.uuid4())]) == {"pruned_count": 1}
    assert is_gone(client.threads.get, thread)
    assert not is_gone(other.threads.get, theirs)


def test_a_thread_pruned_to_its_latest_checkpoint_still_resumes(client, thread):
    client.runs.wait(thread, "nested", input={"action": "pay"})
    assert client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
    assert len(client.threads.get_history(thread)) == 1
    done = client.runs.wait(thread, "nested", command={"resume": "yes"})
    assert done == {"log": ["before", "after"], "action": "drafted pay", "decision": "yes"}


def test_a_thread_has_the_default_time_to_live_until_it_is_given_another(client, thread):
    ttl = client.threads.get(thread, include=["ttl"])["ttl"]
    assert (ttl["ttl_minutes"], ttl["strategy"]) == (600, "delete")
    assert datetime.fromisoformat(ttl["expires_at"]) > datetime.now(UTC) + timedelta(minutes=590)
    client.threads.update(thread, metadata={}, ttl=SOON)
    eventually(lambda: is_gone(client.threads.get, thread))


def test_expiry_can_keep_the_latest_checkpoint(client):
    thread = counted(client, ttl={"ttl": SOON, "strategy": "keep_latest"})
    eventually(lambda: len(client.threads.get_history(thread)) == 1)
    assert client.threads.get_state(thread)["values"] == {"count": 10}


def test_expiry_spares_a_thread_that_works_or_waits_for_a_person(client, latch):
    working, asking, idle = (client.threads.create()["thread_id"] for _ in range(3))
    start_held(client, working, latch)
    client.runs.wait(asking, "approval", input={})
    for each in (working, asking, idle):
        client.threads.update(each, metadata={}, ttl=SOON)
    eventually(lambda: is_gone(client.threads.get, idle))
    assert client.threads.count() == 2


def test_state_at_a_checkpoint_by_either_form_with_selected_fields(client):
    thread = counted(client)
    past = client.threads.get_history(thread, limit=3)[-1]["checkpoint"]
    select = ["values.count", "next"]
    expected = {"values": {"count": 8}, "next": ["step_8"]}
    assert client.threads.get_state(thread, past, select=select) == expected
    assert client.threads.get_state(thread, None, past["checkpoint_id"], select=select) == expected
    with pytest.raises(NotFoundError, match="no checkpoint"):
        client.threads.get_state(thread, checkpoint_id=str(uuid.uuid4()))


def test_history_pages_by_every_form_and_filters_by_metadata(client):
    thread = counted(client)

    def counts(**query):
        states = client.threads.get_history(thread, select=["values"], **query)
        return [state["values"].get("count") for state in states]

    at = client.threads.get_state(thread)["checkpoint"]
    for before in (at["checkpoint_id"], at, {"configurable": at}):
        assert counts(before=before, limit=2) == [9, 8]
    assert counts(metadata={"step": 3}) == [3]


def test_a_subgraphs_state_is_read_and_edited_at_its_checkpoint(client, thread):
    client.runs.wait(thread, "nested", input={"action": "pay"})
    inner = client.threads.get_state(thread)["tasks"][0]["checkpoint"]
    assert client.threads.get_state(thread, inner)["next"] == ["review"]
    assert len(client.threads.get_history(thread, checkpoint=inner)) == 3
    client.threads.update_state(thread, {"action": "edited"}, checkpoint=inner, as_node="draft")
    assert client.threads.get_state(thread, inner)["values"] == {"action": "edited"}
    assert client.runs.wait(thread, "nested", command={"resume": "yes"})["action"] == "edited"


def test_an_edit_of_a_paused_thread_can_be_resumed(client, thread):
    client.runs.wait(thread, "approval", input={"action": "pay"})
    client.threads.update_state(thread, {"action": "pay less"})
    done = client.runs.wait(thread, "approval", command={"resume": "yes"})
    assert (done["action"], done.get("decision")) == ("pay less", "yes")


def test_an_edit_by_checkpoint_id_forks(client, thread):
    client.runs.wait(thread, "echo", input=say("one"))
    first = client.threads.get_state(thread)["checkpoint_id"]
    client.runs.wait(thread, "echo", input=say("two"))
    client.threads.update_state(thread, say("aside"), checkpoint_id=first)
    assert texts(client.threads.get(thread)["values"]) == ["one", "echo: one", "aside"]
    forked = client.runs.wait(thread, "echo", input=say("three"), checkpoint_id=first)
    assert texts(forked) == ["one", "echo: one", "three", "echo: three"]


def test_a_busy_thread_cannot_be_edited_but_can_be_deleted(client, thread, latch):
    run = start_held(client, thread, latch)
    with pytest.raises(ConflictError, match="busy"):
        client.threads.update_state(thread, {"log": ["edit"]})
    client.threads.delete(thread)
    assert is_gone(client.runs.get, thread, run)


@pytest.mark.parametrize("run_ends", [False, True])
def test_an_edit_that_a_run_overtakes_is_refused_and_leaves_nothing(
    client, thread, latch, run_ends
):
    client.runs.wait(thread, "hesitant", input={"log": []})
    with ThreadPoolExecutor() as pool:
        edited = {"log": ["edit"], "until": str(latch)}
        edit = pool.submit(client.threads.update_state, thread, edited, as_node="begin")
        eventually(latch.with_suffix(".reached").exists)
        if run_ends:
            client.runs.wait(thread, "hesitant", input={"log": []})
        else:
            client.runs.create(thread, "hesitant", input={"log": []}, after_seconds=3600)
        latch.touch()
        with pytest.raises(ConflictError, match="reached the thread first"):
            edit.result()
    assert client.threads.get_state(thread)["values"] == {"log": ["begun"] * (1 + run_ends)}


def test_a_fork_and_its_edit_are_saved_together_or_not_at_all(client, thread):
    client.runs.wait(thread, "steps", input={"count": 0})
    history = client.threads.get_history(thread, limit=100)
    fork = {"as_node": "__copy__", "checkpoint": history[5]["checkpoint"]}
    with pytest.raises(UnprocessableEntityError, match="nowhere"):
        client.threads.update_state(thread, [[{"count": 50}, "nowhere"]], **fork)
    assert client.threads.get_history(thread, limit=100) == history
    client.threads.update_state(thread, [[{"count": 50}, "step_7"]], **fork)
    assert client.runs.wait(thread, "steps") == {"count": 52}


def until_done(stream, runs=1):
    parts = []
    for part in stream:
        parts.append(part)
        if part.event == "metadata" and part.data.get("status") == "run_done":
            if not (runs := runs - 1):
                break
    stream.close()
    return parts


def test_a_threads_stream_spans_runs_and_goes_on_from_an_id(client, thread):
    for text in ("one", "two"):
        client.runs.create(thread, "echo", input=say(text))
    whole = until_done(client.threads.join_stream(thread, last_event_id="-"), 2)
    assert [part.event for part in whole] == ["metadata", "values", "values", "metadata"] * 2
    assert until_done(client.threads.join_stream(thread, last_event_id=whole[1].id), 2) == whole[2:]
    assert until_done(client.threads.join_stream(thread, last_event_id=whole[3].id)) == whole[4:]
    brief = client.threads.join_stream(thread, last_event_id="-", stream_mode="lifecycle")
    assert [part.event for part in until_done(brief)] == ["metadata", "metadata"]


def test_a_threads_stream_reports_a_state_edit(user, client):
    thread = counted(client)
    with user.stream("GET", f"/threads/{thread}/stream?stream_mode=state_update") as response:
        client.threads.update_state(thread, {"count": 77})
        line = next(line for line in response.iter_lines() if line.startswith("data:"))
    assert '"values":{"count":77}' in line
