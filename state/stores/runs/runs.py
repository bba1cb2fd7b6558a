"""Reading, requeueing, cancelling and ending runs. `new_runs` creates them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from psycopg.types.json import Json, Jsonb

from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import dumps, plain
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.base.pace import Pace, off_the_loop
from interlock.state.db import outlines
from interlock.state.db.arrays import pack
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.db.signals import CANCELS, CHANNEL, JOBS, notify
from interlock.state.graph import output_in
from interlock.state.records.failures import Failure
from interlock.state.records.runs import (
    CancelAction,
    Event,
    Fence,
    Run,
    RunStatus,
    Target,
)
from interlock.state.stores.runs import messages, queue
from interlock.state.stores.runs.events import outlined
from interlock.state.stores.runs.threads import Interrupts, ThreadStatus

# A stateless run's thread outlives it for a moment, so that its client can reconnect.
_STATELESS_GRACE = "5 minutes"
_SHORT_OUTPUT_BYTES = 250_000
# Adds a job for the row of `runs` that is being updated, and gives that job's id.
_LATER_JOB = f"({queue.add_run_job_sql('runs.id', 'runs.thread_id')}).job"
# Appending '' keeps Postgres off the partial index `runs_active`, so that it uses the primary key.
_IS_RUNNING = "status || '' = 'running'"
LIVE_RUN = f"""SELECT FROM runs
    WHERE id = %(run_id)s AND attempt = %(attempt)s AND {_IS_RUNNING} FOR SHARE"""
"""Has a row only while this attempt owns the run, and holds off a takeover until the commit."""


@dataclass(frozen=True)
class Outcome:
    """How a run leaves itself and its thread.

    Unless it has succeeded, None for `values` leaves the thread's as they are.
    """

    status: RunStatus
    thread_status: ThreadStatus
    values: Any = None
    interrupts: Interrupts = field(default_factory=dict)
    error: Failure | None = None
    aside: bool = False
    """It has not run on the thread's own checkpoints, so it leaves the thread as that is."""
    own_values: Any = ...
    """What the run gives in place of `values`, if an earlier run wrote those."""
    state_size: int | None = None
    """The size of the thread's state, if the run has measured it."""
    is_large: bool = False
    """Its values are worked on in pieces."""

    @property
    def paused(self) -> bool:
        """Whether the run has stopped at an interrupt or a breakpoint."""
        return self.status == "success" and self.thread_status == "interrupted"

    @property
    def output(self) -> Any:
        """The output to store: the values, and under `__interrupt__` what the run waits for."""
        pending = [interrupt for task in self.interrupts.values() for interrupt in task]
        values = self.values if self.own_values is ... else self.own_values
        if self.paused and pending:
            return {**(values if isinstance(values, dict) else {}), "__interrupt__": pending}
        return values

    async def encoded(self) -> tuple[bytes, bytes]:
        """Return the output and the values as JSON."""
        output = self.output
        encoded = await dumps_in_pieces(output) if self.is_large else dumps(output)
        if output is self.values:
            return encoded, encoded
        return encoded, await dumps_in_pieces(self.values) if self.is_large else dumps(self.values)


def short_output_sql(table: str) -> str:
    """Return the column that `of_rows` needs beside a row of `runs`: its output, unless long."""
    return f"""(SELECT whole FROM joined({table}.thread_id, {table}.output_outline) whole
        WHERE length(whole) < {_SHORT_OUTPUT_BYTES}) AS short_output"""


async def of_rows(sql: Sql, rows: Sequence[Row]) -> list[Run]:
    """Return the runs in rows that have `short_output_sql`. Long outputs are read one at a time.

    Where there are several, a long output keeps only its last message, which is the answer.
    """
    pace = Pace()
    found = []
    for row in rows:
        if row["output_outline"]:
            encoded = row["short_output"] or await _long_output(sql, row["id"])
            output = row["output"] = await output_in(encoded)
            row["is_output_large"] = not row["short_output"]
            if len(rows) > 1 and row["is_output_large"] and isinstance(output, dict):
                if isinstance(output.get("messages"), list):
                    del output["messages"][:-1]
        found.append(Run.of(row))
        await pace.give_way()
    return found


async def _long_output(sql: Sql, run_id: UUID) -> bytes:
    query = "SELECT joined(thread_id, output_outline) AS whole FROM runs WHERE id = %(id)s"
    row = await sql.one(query, id=run_id)
    return (row and row["whole"]) or b"null"  # it may have been deleted since


def _queried_part(output: Any) -> dict[str, Any]:
    """Return what queries ask of an output: whether it asks, and the marks on its last message."""
    if not isinstance(output, dict):
        return {}
    part: dict[str, Any] = {"__interrupt__": []} if "__interrupt__" in output else {}
    if isinstance(messages := output.get("messages"), list) and messages:
        last = messages[-1]
        last = vars(last) if isinstance(last, BaseMessage) else plain(last)  # its text may be long
        if isinstance(last, dict):
            part["messages"] = [{"response_metadata": last.get("response_metadata")}]
    return part


def unknown(run_id: UUID) -> NotFoundError:
    """Return the error for a run that does not exist, or that the caller may not see."""
    return NotFoundError(f"There is no run {run_id}.")


async def enqueue_delayed(tx: Transaction, run: Run) -> None:
    """Give a delayed run its job. The caller holds the thread's lock."""
    await tx.all(
        f"""UPDATE runs SET job_id = {_LATER_JOB}, updated_at = now()
        WHERE id = %(id)s AND status = 'pending' AND job_id IS NULL""",
        id=run.id,
        org=run.caller.org,
        user=run.caller.id,
        queue=queue.for_target(run.target),
    )
    await notify(tx, run.thread_id)


async def put_to_sleep(tx: Transaction, run: Run) -> bool:
    """End the run's job and leave the run pending.

    Return False if it is cancelled, or no longer this attempt's.
    """
    row = await tx.one(
        f"""UPDATE runs SET status = 'pending', job_id = NULL, takeovers = 0, updated_at = now(),
            command_applied = true
        WHERE id = %(id)s AND attempt = %(attempt)s AND {_IS_RUNNING}
            AND cancel_action IS NULL
        RETURNING procrastinate_finish_job_v1(%(job)s, 'succeeded', true) IS NULL""",
        id=run.id,
        attempt=run.attempt,
        job=run.job_id,
    )
    return row is not None


async def sleeping_run_id(sql: Sql, thread_id: UUID) -> UUID | None:
    """Return the id of the thread's run that is pending without a job, if it has one."""
    query = "SELECT id FROM runs WHERE thread_id = %(id)s AND status = 'pending' AND job_id IS NULL"
    row = await sql.one(query, id=thread_id)
    return row["id"] if row else None


async def requeue_sleeping(
    tx: Transaction, thread_id: UUID, caller: Caller, target: Target
) -> bool:
    """Give the thread's sleeping run a job. False if it has no run, asleep or awake."""
    active = "thread_id = %(thread_id)s AND status IN ('pending', 'running')"
    row = await tx.one(
        f"""WITH requeued AS (
            UPDATE runs SET job_id = {_LATER_JOB}
            WHERE {active} AND job_id IS NULL
        ) SELECT 1 FROM runs WHERE {active}""",
        thread_id=thread_id,
        org=caller.org,
        user=caller.id,
        queue=queue.for_target(target),
    )
    return row is not None


async def _select(sql: Sql, clause: str, **params: Any) -> list[Run]:
    """Return the runs that an SQL clause selects. It is what follows WHERE."""
    query = f"SELECT *, {short_output_sql('runs')} FROM runs WHERE {clause}"
    return await of_rows(sql, await sql.all(query, **params))


async def find(sql: Sql, run_id: UUID) -> Run | None:
    """Return the run with this id, or None."""
    return next(iter(await _select(sql, "id = %(id)s", id=run_id)), None)


async def before(sql: Sql, run: Run, *, limit: int) -> list[Run]:
    """Return the latest runs of the thread that were made before this one, newest first."""
    clause = (
        "thread_id = %(thread)s AND created_at < %(at)s ORDER BY created_at DESC LIMIT %(limit)s"
    )
    return await _select(sql, clause, thread=run.thread_id, at=run.created_at, limit=limit)


async def latest_of_task(sql: Sql, task_id: UUID) -> Run | None:
    """Return the task's newest run, or None if there is no such task."""
    runs = await _select(sql, "task_id = %(id)s ORDER BY created_at DESC LIMIT 1", id=task_id)
    return next(iter(runs), None)


async def task_with_id(sql: Sql, task_or_run_id: UUID) -> UUID | None:
    """Return the id of the task that has this id, or that has a run with it.

    A task outlives the deletion of its first run.
    """
    query = "SELECT task_id FROM runs WHERE id = %(id)s OR task_id = %(id)s LIMIT 1"
    row = await sql.one(query, id=task_or_run_id)
    return row["task_id"] if row else None


async def of_task(sql: Sql, task_id: UUID) -> list[Run]:
    """Return the task's runs, oldest first."""
    return await _select(sql, "task_id = %(id)s ORDER BY created_at", id=task_id)


async def of_thread(
    sql: Sql, thread_id: UUID, *, status: str | None = None, limit: int, offset: int = 0
) -> list[Run]:
    """Return a page of the thread's runs, newest first, without those that were rolled back."""
    return await _select(
        sql,
        """thread_id = %(id)s AND (%(status)s::text IS NULL OR status = %(status)s)
            AND (status, cancel_action) IS DISTINCT FROM ('interrupted', 'rollback')
        ORDER BY created_at DESC LIMIT %(limit)s OFFSET %(offset)s""",
        id=thread_id,
        status=status,
        limit=limit,
        offset=offset,
    )


async def active(sql: Sql, thread_id: UUID) -> list[Run]:
    """Return the thread's pending and running runs, oldest first."""
    clause = "thread_id = %(id)s AND status IN ('pending', 'running') ORDER BY created_at"
    return await _select(sql, clause, id=thread_id)


async def attempts_to_stop(sql: Sql, held: Sequence[Fence]) -> set[Fence]:
    """Return those of a worker's attempts whose runs were cancelled, deleted or taken over."""
    rows = await sql.all(
        """SELECT * FROM unnest(%(ids)s::uuid[], %(attempts)s::int[]) held (id, attempt)
        WHERE NOT coalesce((
            SELECT status = 'running' AND attempt = held.attempt AND cancel_action IS NULL
            FROM runs WHERE id = held.id
        ), false)""",
        ids=[fence.run_id for fence in held],
        attempts=[fence.attempt for fence in held],
    )
    return {Fence(row["id"], row["attempt"]) for row in rows}


async def lock_attempt(tx: Transaction, fence: Fence) -> bool:
    """Return whether the run is still this attempt's, and keep it so until the commit."""
    query = f"SELECT 1 FROM ({LIVE_RUN}) live"
    return await tx.one(query, **fence._asdict()) is not None


async def next_on_thread(sql: Sql, thread_id: UUID, after_job: int) -> Run | None:
    """Return the thread's run that executes next after that job."""
    clause = "thread_id = %(id)s AND job_id > %(job)s ORDER BY job_id LIMIT 1"
    return next(iter(await _select(sql, clause, id=thread_id, job=after_job)), None)


async def active_for(sql: Sql, caller: Caller, statuses: Sequence[str]) -> list[Run]:
    """Return the unfinished runs with these statuses on the caller's threads.

    An admin gets those of the whole organisation.
    """
    return await _select(
        sql,
        """status IN ('pending', 'running') AND status = ANY(%(statuses)s) AND EXISTS (
            SELECT FROM threads WHERE id = thread_id
                AND org = %(org)s AND (owner = %(user)s OR %(admin)s)
        )""",
        statuses=list(statuses),
        org=caller.org,
        user=caller.id,
        admin=caller.is_admin,
    )


async def paused_for(sql: Sql, caller: Caller) -> list[Run]:
    """Return the latest run of each task that waits for people on the caller's threads.

    An admin gets those of the whole organisation. A step counts as its workflow's task.
    """
    rows = await sql.all(
        f"""SELECT DISTINCT ON (task_id) *, {short_output_sql("runs")} FROM runs WHERE task_id IN (
            SELECT coalesce((SELECT lineage[1] FROM executions WHERE id = t.part_of), a.task_id)
            FROM approvals a JOIN threads t ON t.id = a.thread_id
            WHERE a.org = %(org)s AND a.status = 'pending' AND (t.owner = %(user)s OR %(admin)s)
        ) ORDER BY task_id, created_at DESC""",
        org=caller.org,
        user=caller.id,
        admin=caller.is_admin,
    )
    return await of_rows(sql, rows)


async def cancel(tx: Transaction, run: Run, action: CancelAction, reason: str) -> None:
    """End a run that waits; ask its worker to end one that has begun."""
    not_started = run.job_id is None or (run.attempt == 0 and await queue.withdraw(tx, run.job_id))
    await tx.all(
        f"""WITH thread AS (
            UPDATE threads SET expires_at = now() + interval '{_STATELESS_GRACE}'
            WHERE id = %(thread_id)s AND stateless
        )
        UPDATE runs SET cancel_action = %(action)s, cancel_reason = %(reason)s,
            status = CASE WHEN %(waits)s THEN 'interrupted' ELSE status END, updated_at = now()
        WHERE id = %(id)s AND status IN ('pending', 'running')""",
        id=run.id,
        thread_id=run.thread_id,
        action=action,
        reason=reason,
        waits=not_started,
    )
    if not_started:
        await notify(tx, run.id, JOBS)
    else:
        await notify(tx, CANCELS)


async def cancel_paused(tx: Transaction, run: Run, reason: str) -> None:
    """Leave a run that has ended, and its thread, as a cancel in mid-run does."""
    await tx.all(
        """WITH thread AS (
            UPDATE threads SET status = 'idle', interrupts = '{}', updated_at = now()
            WHERE id = %(thread_id)s AND task_id = %(task_id)s AND status = 'interrupted'
        )
        UPDATE runs SET status = 'interrupted', paused = false, cancel_action = 'interrupt',
            cancel_reason = %(reason)s, updated_at = now()
        WHERE id = %(id)s""",
        id=run.id,
        thread_id=run.thread_id,
        task_id=run.task_id,
        reason=reason,
    )


async def finish(
    sql: Sql,
    run: Run,
    outcome: Outcome,
    encoded: tuple[bytes, bytes],
    events: Sequence[Event],
    stored_pieces: set[bytes],
    *,
    transcript_entries: Sequence[dict[str, Any]] = (),
) -> bool:
    """End the run, its job and its log together, and add the entries to its transcript.

    `encoded` is what the outcome's method of that name returns. False if the run is no longer this
    attempt's, or has a cancel that `run` does not know of. The caller tells the run's followers.
    A large outcome needs a transaction.
    """
    encoded_output, values = encoded
    cutter = outlines.Cutter(stored_pieces)

    def cut() -> tuple[bytes | None, list[Event], dict[str, object]]:
        outline = cutter.outline(encoded_output, "json")
        stored_events = [outlined(event, cutter) for event in events]
        return outline, stored_events, outlines.parameters_of(cutter.new) if cutter.new else {}

    outline, events, pieces = await off_the_loop(cut) if outcome.is_large else cut()
    output = dumps(_queried_part(outcome.output)) if outline else encoded_output
    has_values = outcome.values is not None or outcome.status == "success"
    said = dumps(transcript_entries)
    has_few_pieces = pieces and not outcome.is_large
    store_pieces = f", new_pieces AS ({outlines.insert_sql('run')})" if has_few_pieces else ""
    transcribe = f", said AS ({messages.append_sql('run')})" if transcript_entries else ""
    row = await sql.one(
        f"""WITH locked AS (
            SELECT id FROM threads WHERE id = %(thread_id)s FOR NO KEY UPDATE
        ), run AS (
            UPDATE runs SET status = %(status)s, paused = %(paused)s, output = %(output)s,
                output_outline = %(outline)b, error = %(error)s, updated_at = now()
            FROM locked WHERE runs.id = %(id)s AND attempt = %(attempt)s
                AND {_IS_RUNNING} AND cancel_action IS NOT DISTINCT FROM %(cancel)s
            RETURNING runs.id, thread_id, task_id, job_id
        ), thread AS (
            UPDATE threads SET status = %(thread_status)s, interrupts = %(interrupts)s,
                state_values = coalesce(%(values)s, state_values),
                state_size = coalesce(%(state_size)s::bigint, state_size),
                has_large_states = has_large_states OR %(is_large)s,
                updated_at = now(), state_updated_at = now(),
                expires_at = now() + CASE WHEN stateless THEN interval '{_STATELESS_GRACE}'
                    ELSE ttl_minutes * interval '1 minute' END
            FROM run WHERE threads.id = run.thread_id AND NOT %(aside)s
        ), log AS (
            INSERT INTO events (run_id, seq, name, data)
            SELECT run.id, new.*
            FROM run, unnest(%(seqs)b::int4[], %(names)b::text[], %(data)b::bytea[]) new
        ){store_pieces}{transcribe}
        SELECT procrastinate_finish_job_v1(job_id, 'succeeded', true) IS NULL,
            (SELECT pg_notify('{CHANNEL}', '* {JOBS}') IS NULL FROM runs
            WHERE thread_id = run.thread_id AND status = 'pending' LIMIT 1)
        FROM run""",
        id=run.id,
        thread_id=run.thread_id,
        attempt=run.attempt,
        cancel=run.cancel_action,
        status=outcome.status,
        paused=outcome.paused,
        output=Json(output, dumps=bytes),
        outline=outline,
        values=Jsonb(values, dumps=bytes) if has_values else None,
        error=Jsonb(outcome.error.to_stored()) if outcome.error else None,
        thread_status=outcome.thread_status,
        interrupts=Jsonb(outcome.interrupts),
        seqs=pack("int4", [event.seq for event in events]),
        names=pack("text", [event.name for event in events]),
        data=pack("bytea", [event.data for event in events]),
        aside=outcome.aside,
        state_size=outcome.state_size,
        is_large=outcome.is_large,
        messages=Jsonb(said, dumps=bytes),
        **pieces,
    )
    if row and pieces and outcome.is_large:  # a statement's parameters are copied in one call
        await sql.all(outlines.INSERT, id=run.thread_id, **pieces)
    return row is not None


async def delete(sql: Sql, run_id: UUID) -> None:
    await sql.all("DELETE FROM runs WHERE id = %(id)s", id=run_id)


async def current_job(sql: Sql, thread_id: UUID) -> int:
    """Return the job of the thread's first unfinished run, or a number past all its jobs."""
    [row] = await sql.all(
        """SELECT coalesce(
            min(job_id) FILTER (WHERE status IN ('pending', 'running')), max(job_id) + 1, 0
        ) AS job FROM runs WHERE thread_id = %(id)s""",
        id=thread_id,
    )
    return int(row["job"])
