import uuid

import httpx
import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError
from support.sdk import is_gone, parts_of, say, start_held, texts
from support.waiting import eventually


def status_of(client, thread, run):
    return client.runs.get(thread, run)["status"]


def test_a_batch_is_accepted_whole_or_not_at_all(client, thread):
    good = [{"assistant_id": "steps", "input": {"count": n}} for n in (0, 5)]
    runs = client.runs.create_batch(good)
    assert [client.runs.join(r["thread_id"], r["run_id"])["count"] for r in runs] == [10, 15]
    with pytest.raises(NotFoundError):
        client.runs.create_batch([good[0] | {"thread_id": t} for t in (thread, str(uuid.uuid4()))])
    assert client.runs.list(thread) == []


@pytest.mark.parametrize("on_completion", ["keep", "delete"])
def test_a_stateless_run_keeps_its_thread_only_if_asked(client, on_completion):
    run = client.runs.create(None, "steps", input={"count": 0}, on_completion=on_completion)
    assert client.runs.join(run["thread_id"], run["run_id"]) == {"count": 10}
    assert is_gone(client.threads.get, run["thread_id"]) == (on_completion == "delete")
    assert client.threads.count() == (on_completion == "keep")


def test_a_delayed_run_lets_others_pass_and_can_be_cancelled(client, thread):
    never = client.runs.create(thread, "echo", input=say("never"), after_seconds=3600)["run_id"]
    assert texts(client.runs.wait(thread, "echo", input=say("now")))[0] == "now"
    assert status_of(client, thread, never) == "pending"
    client.runs.cancel(thread, never, wait=True)
    later = client.runs.wait(thread, "echo", input=say("later"), after_seconds=0.2)
    assert texts(later)[::2] == ["now", "later"]


def test_list_filters_pages_and_selects(client, thread):
    ids = [client.runs.create(thread, name, input={})["run_id"] for name in ("fails", "steps")]
    client.runs.join(thread, ids[1])
    assert client.runs.list(thread, status="error", select=["run_id"]) == [{"run_id": ids[0]}]
    assert [run["run_id"] for run in client.runs.list(thread, limit=1, offset=1)] == ids[:1]


@pytest.mark.parametrize("how", ["cancel", "strategy"])
def test_a_rollback_leaves_nothing_of_the_run(client, thread, latch, how):
    before = client.runs.wait(thread, "made", input={"log": ["kept"]})
    history = client.threads.get_history(thread)
    run = start_held(client, thread, latch)
    if how == "cancel":
        client.runs.cancel(thread, run, action="rollback", wait=True)
        assert client.threads.get(thread)["values"] == before
        assert [state["checkpoint"] for state in client.threads.get_history(thread)] == [
            state["checkpoint"] for state in history
        ]
    after = client.runs.wait(thread, "made", input={"log": []}, multitask_strategy="rollback")
    assert after == {"log": ["kept", "plain", "plain"]}
    assert is_gone(client.runs.get, thread, run)
    assert len(client.runs.list(thread)) == 2


def test_a_rollback_does_not_take_an_answer_back(client, thread, latch):
    client.runs.wait(thread, "asks_then_holds", input={"until": str(latch)})
    run = client.runs.create(thread, "asks_then_holds", command={"resume": "first"})["run_id"]
    eventually(lambda: client.threads.get_state(thread)["next"] == ["hold"])
    client.runs.cancel(thread, run, action="rollback", wait=True)
    latch.touch()
    with pytest.raises(ConflictError, match="was answered"):
        client.runs.create(thread, "asks_then_holds", command={"resume": "second"})
    assert client.runs.wait(thread, "asks_then_holds")["log"] == ["first", "released"]


def test_a_cancelled_run_goes_on_from_its_last_step(client, thread, latch):
    run = start_held(client, thread, latch)
    with pytest.raises(ConflictError, match="Cancel it first"):
        client.runs.delete(thread, run)
    client.runs.cancel(thread, run, wait=True, params={"reason": "taken"})
    assert client.runs.get(thread, run)["cancel_reason"] == "taken: Cancelled by requester."
    with pytest.raises(ConflictError, match="already ended"):
        client.runs.cancel(thread, run)
    latch.touch()
    assert client.runs.wait(thread, "held")["log"] == ["begun", "released"]


def test_cancel_many_by_status_and_by_id(org, client, thread, latch):
    other = org.user("colleague").sdk
    theirs = other.runs.create(None, "echo", input=say("hi"), after_seconds=3600)
    running = start_held(client, thread, latch)
    first, second = (client.runs.create(thread, "echo", input=say("x"))["run_id"] for _ in "ab")

    def statuses():
        return [status_of(client, thread, run) for run in (running, first, second)]

    client.runs.cancel_many(thread_id=thread, run_ids=[second])
    assert statuses() == ["running", "pending", "interrupted"]
    client.runs.cancel_many(status="pending")
    assert statuses() == ["running", "interrupted", "interrupted"]
    client.runs.cancel_many(status="all", action="rollback")
    eventually(lambda: is_gone(client.runs.get, thread, running))
    assert status_of(other, theirs["thread_id"], theirs["run_id"]) == "pending"
    with pytest.raises(UnprocessableEntityError, match="either a status"):
        client.runs.cancel_many()


@pytest.mark.parametrize("joined", [False, True])
def test_leaving_a_stream_cancels_its_run_if_asked(client, thread, latch, joined):
    if joined:
        run = start_held(client, thread, latch)
        stream = client.runs.join_stream(thread, run, cancel_on_disconnect=True)
    else:
        stream = client.runs.stream(
            thread, "held", input={"until": str(latch)}, on_disconnect="cancel"
        )
    run = next(stream).data["run_id"]
    stream.close()
    eventually(lambda: status_of(client, thread, run) == "interrupted")


def test_a_command_updates_and_jumps(client, thread):
    client.runs.wait(thread, "steps", input={"count": 0})
    command = {"update": {"count": 100}, "goto": "step_8"}
    assert client.runs.wait(thread, "steps", command=command) == {"count": 102}
    command = {"goto": [{"node": "step_9", "input": {"count": 7}}]}
    assert client.runs.wait(thread, "steps", command=command) == {"count": 8}


@pytest.mark.parametrize("goto", ["nowhere", ["__end__", {"node": "nowhere", "input": {}}]])
def test_a_jump_to_no_node_is_refused_and_costs_no_answer(client, thread, goto):
    client.runs.wait(thread, "approval", input={})
    for answer in ({}, {"resume": "no"}):
        with pytest.raises(UnprocessableEntityError, match="no node 'nowhere'"):
            client.runs.create(thread, "approval", command={"goto": goto, **answer})
    assert client.runs.wait(thread, "approval", command={"resume": "yes"})["decision"] == "yes"


def test_a_jump_is_checked_against_the_graph_that_the_runs_config_makes(client, thread):
    config = {"configurable": {"node": "special"}}
    client.runs.wait(thread, "made", input={"log": []}, config=config)
    jumped = client.runs.wait(thread, "made", command={"goto": "special"}, config=config)
    assert jumped == {"log": ["special", "special"]}
    with pytest.raises(UnprocessableEntityError, match="use one of plain"):
        client.runs.create(thread, "made", command={"goto": "special"})


@pytest.mark.parametrize("field", ["interrupt_before", "interrupt_after"])
def test_a_breakpoint_at_no_node_is_refused_and_costs_no_answer(client, thread, field):
    def refused(call, *args, **options):
        with pytest.raises(UnprocessableEntityError, match=f"{field}.*no node 'nowhere'"):
            call(*args, **options, **{field: ["nowhere"]})

    refused(client.runs.create, thread, "approval", input={})
    assert client.runs.list(thread) == []
    client.runs.wait(thread, "approval", input={})
    refused(client.runs.create, thread, "approval", command={"resume": "no"})
    assert client.runs.wait(thread, "approval", command={"resume": "yes"})["decision"] == "yes"
    refused(client.crons.create, "steps", schedule="0 0 1 1 *")
    cron = client.crons.create("steps", schedule="0 0 1 1 *", **{field: ["step_1"]})
    refused(client.crons.update, cron["cron_id"])
    assert [each["payload"][field] for each in client.crons.search()] == [["step_1"]]


@pytest.mark.parametrize(
    ("move", "status"),
    [
        (lambda client, thread: client.runs.wait(thread, "steps"), "completed"),
        (lambda client, thread: client.runs.wait(thread, "steps", input={"count": 0}), "cancelled"),
        (lambda client, thread: client.threads.update_state(thread, {"count": 7}), "cancelled"),
    ],
    ids=["going on", "new input", "an edit"],
)
def test_a_task_at_a_breakpoint_waits_until_its_thread_moves(user, client, thread, move, status):
    def listed(status):
        found = user.get("/api/tasks", params={"status": status}).json()["items"]
        return [each["task_id"] for each in found]

    run = client.runs.create(thread, "steps", input={"count": 0}, interrupt_after=["step_1"])
    task = {"task_id": run["run_id"]}
    assert user.outcome("steps", task)["status"] == "input_required"
    assert listed("input_required") == [run["run_id"]]
    move(client, thread)
    assert user.outcome("steps", task)["status"] == status
    assert (listed("input_required"), listed(status)) == ([], [run["run_id"]])
    assert client.runs.get(thread, run["run_id"])["status"] == "success"


def test_a_task_at_a_breakpoint_can_be_cancelled(user, client, thread):
    run = client.runs.create(thread, "steps", input={"count": 0}, interrupt_after=["step_1"])
    assert user.outcome("steps", {"task_id": run["run_id"]})["status"] == "input_required"
    cancelled = user.post(f"{user.tasks('steps')}/{run['run_id']}/cancel").json()
    assert (cancelled["status"], client.threads.get(thread)["status"]) == ("cancelled", "idle")
    assert client.runs.wait(thread, "steps") == {"count": 10}


def test_false_is_an_answer_and_a_second_answer_is_refused(client, thread):
    client.runs.wait(thread, "approval", input={})
    paused_at = client.threads.get_state(thread)["checkpoint"]
    done = client.runs.wait(thread, "approval", command={"resume": False}, checkpoint=paused_at)
    assert done["decision"] is False
    for where in ({}, {"checkpoint": paused_at}):
        with pytest.raises(ConflictError):
            client.runs.create(thread, "approval", command={"resume": True}, **where)
    assert client.runs.wait(thread, "approval", checkpoint=paused_at)["__interrupt__"]
    assert client.runs.wait(thread, "approval", command={"resume": True})["decision"] is True


def test_the_last_values_of_a_pause_hold_what_a_parallel_node_wrote(client, thread):
    first, second = client.runs.wait(thread, "parallel_approvals", input={})["__interrupt__"]
    command = {"resume": {first["id"]: "yes"}}
    parts = client.runs.stream(thread, "parallel_approvals", command=command, stream_mode="values")
    last = [part.data for part in parts if part.event == "values"][-1]
    assert last["log"] == [f"{first['value']['side']}=yes"]
    assert [each["id"] for each in last["__interrupt__"]] == [second["id"]]


def test_a_wildcard_breakpoint_stops_at_every_step(client, thread):
    assert client.runs.wait(thread, "steps", input={"count": 0}, interrupt_after="*") == {
        "count": 1
    }
    assert client.runs.wait(thread, "steps", interrupt_after="*") == {"count": 2}


@pytest.mark.parametrize(
    ("options", "checkpoints"),
    [({}, 12), ({"durability": "async"}, 12), ({"durability": "exit"}, 1)],
)
def test_durability_decides_what_is_saved(client, thread, options, checkpoints):
    client.runs.wait(thread, "steps", input={"count": 0}, **options)
    assert len(client.threads.get_history(thread, limit=50)) == checkpoints
    assert client.runs.list(thread)[0]["kwargs"]["durability"] == options.get("durability", "sync")


def test_the_recursion_limit_fails_the_run(client):
    result = client.runs.wait(
        None, "steps", input={"count": 0}, config={"recursion_limit": 3}, raise_error=False
    )
    assert result["__error__"]["error"] == "GraphRecursionError"


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"feedback_keys": ["good"]}, "feedback_keys"),
        ({"langsmith_tracing": {"project_name": "p"}}, "langsmith_tracer"),
        ({"stream_mode": "everything"}, "stream_mode"),
        ({"webhook": "ftp://example"}, "webhook"),
        ({"command": {"resume": "yes"}}, "command"),
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(client, thread, options, field):
    with pytest.raises(UnprocessableEntityError, match=field):
        list(client.runs.stream(thread, "steps", input={"count": 0}, **options))


def test_an_integer_over_64_bits_loses_precision(user):
    body = {"assistant_id": "made", "input": {"log": [2**63 - 1, 2**64 + 1]}}
    assert user.post("/runs/wait", json=body).json()["log"][:2] == [2**63 - 1, float(2**64)]


def test_a_webhook_is_retried_with_one_key_until_it_is_taken(client, thread, service):
    service.handler = lambda _: (503 if len(service.calls) == 1 else 200, {})
    run = client.runs.create(thread, "steps", input={"count": 0}, webhook=f"{service.url}/done?a=b")
    eventually(lambda: len(service.calls) == 2)
    assert {(c.path, c.headers["Idempotency-Key"]) for c in service.calls} == {
        ("/done?a=b", run["run_id"])
    }
    sent = service.calls[-1].json
    assert (sent["run_id"], sent["status"], sent["values"]) == (
        run["run_id"],
        "success",
        {"count": 10},
    )


def test_a_webhook_tells_of_a_failure(client, service):
    client.runs.create(None, "fails", input={}, webhook=service.url)
    sent = eventually(lambda: service.calls)[0].json
    assert (sent["status"], sent["error"]) == ("error", {"error": "ValueError", "message": "boom"})


def test_a_graphs_output_schema_bounds_what_is_streamed(client, thread):
    modes = ["values", "updates"]
    parts = list(client.runs.stream(thread, "narrow", input={"question": "?"}, stream_mode=modes))
    assert parts_of(parts, "updates") == [{"think": None}, {"reply": {"answer": "42"}}]
    assert parts_of(parts, "values") == [{"answer": "42"}]
    assert client.threads.get_state(thread)["values"]["notes"] == "hm"


def test_messages_mode_accumulates_also_from_subgraphs_and_after_a_reconnect(client, thread):
    options = {"input": say("add"), "stream_mode": "messages", "stream_subgraphs": True}
    parts = list(client.runs.stream(thread, "deep", **options))
    partial = [message for [message] in parts_of(parts, "messages/partial")]
    assert [message["content"] for message in partial[-3:]] == ["It is ", "It is 3", "It is 3"]
    assert partial[2]["tool_calls"][0]["args"] == {"a": 1, "b": 2}
    assert [m["type"] for [m] in parts_of(parts, "messages/complete")] == ["tool"]
    assert len(parts_of(parts, "messages/metadata")) == 3
    rest = client.runs.join_stream(thread, parts[0].data["run_id"], last_event_id=parts[-3].id)
    assert list(rest) == parts[-2:]


MODES = ["values", "updates", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "tools"]


@pytest.mark.parametrize("extra", [[], ["events"]])
def test_every_mode_reaches_into_subgraphs_and_resumes_from_any_id(client, thread, extra):
    options = {"input": say("add"), "stream_mode": MODES + extra, "stream_subgraphs": True}
    parts = list(client.runs.stream(thread, "deep", **options))
    innermost = {part.event.partition("|")[0] for part in parts if part.event.count("|") == 2}
    assert innermost == {mode.removesuffix("-tuple") for mode in MODES}
    assert bool(parts_of(parts, "events")) == bool(extra)
    assert "submitted_by" not in str(parts)  # nothing of the server's own objects in the config
    run = parts[0].data["run_id"]
    for at in (0, len(parts) // 2, len(parts) - 1):
        rest = client.runs.join_stream(thread, run, last_event_id=parts[at].id)
        assert list(rest) == parts[at + 1 :]


def test_a_long_reply_is_replayed_from_any_token_just_as_it_was_streamed(client, thread):
    options = {"input": {"n": 1100}, "stream_mode": "messages-tuple"}
    live = list(client.runs.stream(thread, "tokens", **options))
    run = live[0].data["run_id"]
    assert "".join(part.data[0]["content"] for part in live[1:]).split()[-1] == "t1099"
    for seen in (1, 2, 3, 500, 601, 602, 1099, 1101):
        replayed = client.runs.join_stream(thread, run, last_event_id=live[seen - 1].id)
        assert list(replayed) == live[seen:]


def test_a_join_replays_the_modes_asked_for_among_those_logged(client, thread):
    run = client.runs.create(thread, "echo", input=say("hi"), stream_mode=["values", "custom"])
    client.runs.join(thread, run["run_id"])
    parts = client.runs.join_stream(thread, run["run_id"], stream_mode="custom")
    assert [part.event for part in parts] == ["metadata", "custom"]
    with pytest.raises(UnprocessableEntityError, match="not created with debug"):
        list(client.runs.join_stream(thread, run["run_id"], stream_mode=["debug"]))
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        client.runs.join(str(uuid.uuid4()), run["run_id"])
