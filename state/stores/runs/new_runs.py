"""Creating runs. Nothing else inserts one.

A run is either the first of a new task (`start_run`) or the next of a task that exists
(`continue_task`). Starting has two special forms: `start_run_if_simple`, which needs no
transaction, and `record_ended_run`, which has nothing to execute.
"""

import functools
from dataclasses import replace
from typing import Any
from uuid import UUID

from psycopg.types.json import Json, Jsonb

from interlock.state.base.caller import Caller
from interlock.state.base.errors import TooManyError
from interlock.state.base.tracing import traceparent
from interlock.state.db.pool import Condition, Row, Sql, Transaction
from interlock.state.db.signals import CHANNEL
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.stores.runs import queue
from interlock.state.stores.runs.queue import Claim, WorkerSlot

MAX_QUEUED = 100
# A row beyond the OFFSET exists only if there are MAX_QUEUED, and the scan stops there.
_QUEUE_IS_FULL = f"""EXISTS (SELECT FROM runs
    WHERE thread_id = %(thread_id)s AND status IN ('pending', 'running') OFFSET {MAX_QUEUED - 1})"""

# The latest run says how a task stands, so their order must hold if the database's clock goes back.
_AFTER_EARLIER_RUNS = """greatest(clock_timestamp(), (
    SELECT max(created_at) + interval '1 microsecond' FROM runs WHERE thread_id = %(thread_id)s
))"""

# MATERIALIZED adds the job once, though `added` is read twice.
_INSERT = f"""WITH thread AS (
    {{update}} WHERE id = %(thread_id)s {{condition}} RETURNING id, status
), added AS MATERIALIZED (
    SELECT * FROM thread, {{job}} job
), run AS (
    INSERT INTO runs (id, thread_id, task_id, caller, submitted_by, target, request, job_id,
        status, attempt, created_at)
    SELECT %(id)s, id, %(task_id)s, %(caller)s, %(submitted_by)s, %(target)s, %(request)s, job,
        CASE WHEN taken THEN 'running' ELSE 'pending' END, taken::int, {_AFTER_EARLIER_RUNS}
    FROM added RETURNING *
)
SELECT run.*, added.status AS thread_status, blank{{signal}} FROM run, added"""
"""Updates the thread, adds the job and inserts the run. The constants below fill its gaps."""

_TAKE_THREAD = """UPDATE threads SET target = %(target)s, task_id = %(task_id)s, updated_at = now(),
        metadata = metadata || jsonb_build_object(
            'graph_id', %(name)s::text, 'assistant_id', %(assistant)s::uuid
        )"""
_LEAVE_THREAD = "UPDATE threads SET updated_at = now()"
# IS NULL turns the `void` of pg_notify into a boolean.
_SIGNAL_THREAD = f", pg_notify('{CHANNEL}', '* ' || thread_id) IS NULL"
_NEW_JOB = queue.add_run_job_sql("%(id)s::uuid", "thread.id", "%(worker)s::bigint, %(idle)s")
_NO_JOB = "(SELECT NULL::bigint AS job, false AS taken, false AS blank)"
# The row comparison: the thread is the caller's, has no interrupts, and has no metadata but the two
# keys that `_TAKE_THREAD` sets.
_THREAD_IS_SIMPLE = f"""AND (org, owner, interrupts, metadata - 'graph_id' - 'assistant_id')
    IS NOT DISTINCT FROM (%(org)s, %(submitted_by)s, '{{}}', '{{}}') AND NOT {_QUEUE_IS_FULL}
    AND state_size <= %(most_state)s::bigint
    AND held_by IS NULL AND part_of IS NULL AND workspace_id IS NULL AND NOT EXISTS (
        SELECT FROM approvals
        WHERE thread_id = %(thread_id)s AND kind = 'confirm' AND status = 'pending'
    )"""


@functools.cache
def _insert_if_simple(further_condition: str) -> str:
    condition = f"{_THREAD_IS_SIMPLE} AND {further_condition}"
    return _INSERT.format(update=_TAKE_THREAD, condition=condition, job=_NEW_JOB, signal="")


async def start_run(
    tx: Transaction,
    *,
    run_id: UUID,
    thread_id: UUID,
    caller: Caller,
    target: Target,
    request: RunRequest,
    delayed: bool = False,
    slot: WorkerSlot | None = None,
) -> Run:
    """Queue the first run of a new task. The task's id is the run's.

    The thread must be locked. `delayed` and `slot` are as in `continue_task`.
    """
    return await continue_task(
        tx,
        task_id=run_id,
        run_id=run_id,
        thread_id=thread_id,
        caller=caller,
        target=target,
        request=request,
        delayed=delayed,
        slot=slot,
    )


async def continue_task(
    tx: Transaction,
    *,
    task_id: UUID,
    run_id: UUID,
    thread_id: UUID,
    caller: Caller,
    target: Target,
    request: RunRequest,
    submitted_by: str | None = None,
    delayed: bool = False,
    slot: WorkerSlot | None = None,
    aside: bool = False,
) -> Run:
    """Queue the next run of a task, writing the run and its job together.

    The thread must be locked. The task becomes its current one, unless the task was set `aside`.
    `submitted_by` names who caused the run, if that is not the `caller` whom it acts as.
    A `delayed` run gets no job yet. With a `slot`, that worker may take the run in this commit.
    """
    statement = _INSERT.format(
        update=_LEAVE_THREAD if aside else _TAKE_THREAD,
        condition="",
        job=_NO_JOB if delayed else _NEW_JOB,
        signal=_SIGNAL_THREAD,
    )
    [row] = await tx.all(
        statement,
        task_id=task_id,
        submitted_by=caller.id if submitted_by is None else submitted_by,
        **_insert_params(run_id, thread_id, caller, target, request, slot),
    )
    return _hand_over(row, slot)


async def start_run_if_simple(
    sql: Sql,
    *,
    run_id: UUID,
    thread_id: UUID,
    caller: Caller,
    target: Target,
    request: RunRequest,
    slot: WorkerSlot | None,
    most_state: int,
    only_if: Condition | None = None,
) -> Run | None:
    """Do what `start_run` does in one statement, with no transaction or lock taken before.

    Return None, having written nothing, unless the thread is the caller's own, waits on nobody,
    has room in its queue and has no metadata for the run to take on, its state's size is at most
    `most_state`, and `only_if` holds. The caller tells the thread's followers.
    """
    params = _insert_params(run_id, thread_id, caller, target, request, slot)
    statement = _insert_if_simple(only_if.sql if only_if else "true")
    params["most_state"] = most_state
    params |= only_if.params if only_if else {}
    row = await sql.one(statement, task_id=run_id, submitted_by=caller.id, **params)
    return _hand_over(row, slot) if row else None


async def record_ended_run(
    tx: Transaction,
    *,
    run_id: UUID,
    thread_id: UUID,
    caller: Caller,
    target: Target,
    request: RunRequest,
    output: Any,
    paused: bool = False,
) -> Run:
    """Record a task that needed no graph, so that it can be read and repeated like any other."""
    [row] = await tx.all(
        f"""INSERT INTO runs (id, thread_id, task_id, caller, submitted_by, target, request,
            status, output, paused, created_at)
        VALUES (%(id)s, %(thread_id)s, %(id)s, %(caller)s, %(by)s, %(target)s, %(request)s,
            'success', %(output)s, %(paused)s, {_AFTER_EARLIER_RUNS})
        RETURNING *""",
        id=run_id,
        thread_id=thread_id,
        caller=Jsonb(caller),
        by=caller.id,
        target=Jsonb(target),
        request=Json(request.to_stored()),
        output=Json(output),
        paused=paused,
    )
    return Run.of(row)


async def check_queue_has_room(tx: Transaction, thread_id: UUID) -> None:
    """Raise TooManyError if the thread has MAX_QUEUED runs that have not ended."""
    if await tx.one(f"SELECT 1 WHERE {_QUEUE_IS_FULL}", thread_id=thread_id):
        raise TooManyError(f"The thread has {MAX_QUEUED} runs in its queue. Wait, or cancel some.")


def _insert_params(
    run_id: UUID,
    thread_id: UUID,
    caller: Caller,
    target: Target,
    request: RunRequest,
    slot: WorkerSlot | None,
) -> dict[str, Any]:
    """Return the parameters of `_INSERT`, apart from `task_id` and `submitted_by`."""
    queue_name = queue.for_target(target)
    return {
        "id": run_id,
        "thread_id": thread_id,
        "caller": Jsonb(caller),
        "org": caller.org,
        "user": caller.id,
        "target": Jsonb(target),
        "name": target.name,
        "assistant": target.assistant_id,
        "request": Json(request.to_stored() | _trace_field(request)),
        "queue": queue_name,
        "worker": slot.worker_id if slot and queue_name in slot.queues else None,
        "idle": bool(slot and slot.is_worker_idle),
    }


def _trace_field(request: RunRequest) -> dict[str, str]:
    """Return the `trace` to store with a request: its own, or else the current span's.

    A resumed run thus stays in the trace of its task.
    """
    parent = request.trace or traceparent()
    return {"trace": parent} if parent else {}


def _hand_over(row: Row, slot: WorkerSlot | None) -> Run:
    """Give the slot its claim if it took the inserted run, and return the run as pending.

    Clients expect a new run to be pending, however soon a worker has it.
    """
    run = Run.of(row)
    if slot:
        claim = Claim(
            run, last_seq=0, thread_status=row["thread_status"], is_thread_blank=row["blank"]
        )
        slot.claim = claim if run.attempt else None
    return replace(run, status="pending", attempt=0)
