"""The job queue: procrastinate's tables and SQL functions, under our own worker loop.

Calling the functions directly lets a job start and end in the same statement as its run, so
that the two can never disagree. A run's job is locked on its thread; a timer's has a time.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, cast
from uuid import UUID

from psycopg.types.json import Jsonb

from interlock.state.db.pool import Sql
from interlock.state.db.signals import CHANNEL, JOBS
from interlock.state.records.runs import Run, Target

DEFAULT = "default"

_ADD_RUN = """add_run_job(%(queue)s, {thread},
    jsonb_build_object('id', {run}, 'org', %(org)s::text), {taker})"""
HEARTBEAT = "UPDATE procrastinate_workers SET last_heartbeat = now() WHERE id = %s"
REGISTER = "SELECT worker_id FROM procrastinate_register_worker_v1()"
UNREGISTER = "SELECT procrastinate_unregister_worker_v1(%s)"
PRUNE = "SELECT worker_id FROM procrastinate_prune_stalled_workers_v1(%s)"


@dataclass(frozen=True)
class Timer:
    job_id: int
    attempts: int
    kind: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Claim:
    run: Run
    last_seq: int
    thread_status: str
    blank: bool
    """The thread has no checkpoint yet."""


@dataclass(eq=False)
class WorkerSlot:
    """A worker's offer to take a run in the commit that submits it, which spares a claim."""

    run_id: UUID
    worker: int
    idle: bool
    queues: Sequence[str]
    claim: Claim | None = None
    """Set if the run has taken the seat."""


def add_run(run: str, thread: str, taker: str = "NULL, false") -> str:
    """SQL for the row (job, taken, blank) of a run's new job. The arguments are SQL too."""
    return _ADD_RUN.format(run=run, thread=thread, taker=taker)


def for_graph(name: str) -> str:
    """Only workers that have a graph take its runs. The name must fit a NOTIFY channel's."""
    return "graph:" + hashlib.sha256(name.encode()).hexdigest()[:16]


def for_target(target: Target) -> str:
    return for_graph(target.graphs[0]) if target.graphs else DEFAULT


async def now(sql: Sql) -> datetime:
    """Return the time by the database's clock, which is the one that timers follow."""
    [row] = await sql.all("SELECT clock_timestamp() AS now")
    return cast("datetime", row["now"])


async def set_timer(
    sql: Sql, kind: str, due: datetime | timedelta | None, queue: str = DEFAULT, /, **args: Any
) -> int:
    """Add a timer, and return its job's id. It is due at a time, after a delay, or at once.

    A time must come from the database's clock, since this process's may be wrong.
    """
    [row] = await sql.all(
        """SELECT (procrastinate_defer_jobs_v1(ARRAY[ROW(
            %(queue)s, %(kind)s, 0, NULL, NULL, %(args)s, coalesce(%(at)s, now() + %(delay)s)
        )::procrastinate_job_to_defer_v1]))[1] AS id""",
        queue=queue,
        kind=kind,
        args=Jsonb(args),
        at=due if isinstance(due, datetime) else None,
        delay=due if isinstance(due, timedelta) else timedelta(),
    )
    return int(row["id"])


async def claim(
    sql: Sql, worker: int, queues: Sequence[str], most: int, last_org: str
) -> list[Claim | Timer]:
    """Organisations take turns, starting with the one after `last_org`."""
    rows = await sql.all(
        """SELECT job, task_name, args, attempts, last_seq, thread_status, blank, (run).*
        FROM claim_jobs(%(queues)s::varchar[], %(worker)s::bigint, %(most)s::int, %(org)s)""",
        queues=list(queues),
        worker=worker,
        most=most,
        org=last_org,
    )
    return [
        Claim(Run.of(row), row["last_seq"], row["thread_status"], row["blank"])
        if row["id"]
        else Timer(row["job"], row["attempts"], row["task_name"], row["args"])
        for row in rows
    ]


async def finish_timer(sql: Sql, timer: Timer) -> bool:
    """False if another worker has taken it over."""
    row = await sql.one(
        """DELETE FROM procrastinate_jobs
        WHERE id = %(id)s AND attempts = %(attempts)s AND status = 'doing' RETURNING 1""",
        id=timer.job_id,
        attempts=timer.attempts,
    )
    return row is not None


async def retry_timer(sql: Sql, timer: Timer, seconds: float) -> None:
    await sql.all(
        """SELECT procrastinate_retry_job_v2(
            id, now() + %(seconds)s * interval '1 second', NULL, NULL, NULL
        ) IS NULL
        FROM procrastinate_jobs
        WHERE id = %(id)s AND attempts = %(attempts)s AND status = 'doing'""",
        id=timer.job_id,
        attempts=timer.attempts,
        seconds=seconds,
    )


async def requeue_orphans(
    sql: Sql, worker: int, held: Sequence[int], seats: Sequence[WorkerSlot]
) -> None:
    """Put back the jobs of workers that are gone, and any of ours that we no longer hold."""
    await sql.all(
        """WITH orphan AS (
            SELECT id, args, task_name, worker_id, scheduled_at FROM procrastinate_jobs
            WHERE status = 'doing' AND (worker_id IS NULL OR worker_id = %(worker)s
                AND id <> ALL(%(held)s::bigint[])
                AND coalesce(args ->> 'id', '') <> ALL(%(seated)s::text[]))
            FOR UPDATE SKIP LOCKED
        ), run AS (
            UPDATE runs SET status = 'pending', updated_at = now(),
                takeovers = takeovers + (orphan.worker_id IS NULL)::int
            FROM orphan WHERE task_name = 'run' AND runs.id = (args ->> 'id')::uuid
                AND runs.status = 'running'
        )
        SELECT procrastinate_retry_job_v2(id, scheduled_at, NULL, NULL, NULL) IS NULL,
            pg_notify(%(channel)s, %(wake)s) IS NULL
        FROM orphan""",
        worker=worker,
        held=list(held),
        seated=[str(seat.run_id) for seat in seats],
        channel=CHANNEL,
        wake=f"* {JOBS}",
    )


async def withdraw(sql: Sql, job_id: int) -> bool:
    """Remove a job, unless a worker has it."""
    query = "DELETE FROM procrastinate_jobs WHERE id = %(id)s AND status = 'todo' RETURNING 1"
    return await sql.one(query, id=job_id) is not None
