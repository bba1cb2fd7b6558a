"""The job queue: procrastinate's tables and SQL functions, under our own worker loop.

Calling the functions directly lets a job start and end in the same statement as its run, so
that the two can never disagree. A run's job is locked on its thread; a timer's has a time.
"""

import functools
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, cast
from uuid import UUID

from psycopg.types.json import Jsonb

from interlock.state.base.shares import NOBODY, Holder
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.db.signals import CHANNEL, JOBS
from interlock.state.records.runs import Run, Target

DEFAULT = "default"
"""The queue that every worker takes jobs from."""

# For the heartbeat, which has a connection of its own. PRUNE unregisters the silent workers.
HEARTBEAT = "UPDATE procrastinate_workers SET last_heartbeat = now() WHERE id = %s"
REGISTER = "SELECT worker_id FROM procrastinate_register_worker_v1()"
UNREGISTER = "SELECT procrastinate_unregister_worker_v1(%s)"
PRUNE = "SELECT worker_id FROM procrastinate_prune_stalled_workers_v1(%s)"


class TimerKind(StrEnum):
    """What a timer does when it is due. The values are stored, and triggers in SQL use some."""

    STALE_RUN = "run"
    """A run's job that was claimed when its run was no longer pending. It is only removed."""
    DELAYED_RUN = "start"
    """Queues a run that was submitted with a delay."""
    DEADLINE = "deadline"
    """Acts on an approval whose time is up."""
    HELD_WRITE = "held"
    """Lets a write go on, if nothing holds it any more."""
    CRON = "cron"
    """Submits a cron's run."""
    WORKFLOW_STEP = "step"
    """Tells a workflow's execution that one of its steps is due."""
    CANCELLED_TURN = "turn"
    """Ends the workspace turn on a thread, after its task was ended with no worker involved."""
    MAILBOXES = "mailboxes"
    """Looks for deliveries that can start in a workspace."""
    EXTERNAL_POLL = "remote"
    """Looks at the task on another server that an approval stands for."""
    RUN_WEBHOOK = "webhook"
    """Posts an ended run to its webhook."""
    PUSH_NOTIFICATION = "push"
    """Posts an A2A task to one of its push configs."""
    NOTICE = "notify"
    """Tells one of an organisation's notifications of an event."""
    REMINDER = "remind"
    """Queues notices of a request that still waits."""
    REHEARSAL = "rehearse"
    """Rehearses some more of a rehearsal's tasks."""
    SLACK_UPDATE = "slack"
    """Brings the message in Slack that shows a request up to date."""


_TIMER_KINDS = {kind.value: kind for kind in TimerKind}


@dataclass(frozen=True)
class Timer:
    """A timer that is due, and that a worker has claimed."""

    job_id: int
    attempts: int
    """How many tries came before this one. It also tells this claim from a later one."""
    kind: TimerKind | None
    """None for a kind that only a newer release knows."""
    args: dict[str, Any]

    @property
    def subject_id(self) -> UUID:
        """The id of what the timer is for, such as a run, an approval or a cron."""
        return UUID(self.args["id"])

    @property
    def set_for(self) -> datetime | None:
        """The time that the timer was set for, unless it was set with a delay.

        That time has come, even if the database's clock has gone back since the timer was claimed.
        A handler that asked only the clock would then find nothing to do, and the timer be lost.
        """
        time = self.args.get("set_for")
        return datetime.fromisoformat(time) if time else None


@dataclass(frozen=True, kw_only=True)
class TimerResult:
    """The result of running a timer's handler once. With no fields set, the timer is done."""

    retry_reason: str | None = None
    """What went wrong, if another try may help."""
    on_finish: Callable[[Transaction], Awaitable[object]] | None = None
    """Commits with the timer's removal: at once, or with `retry_reason` when it is dropped."""


@dataclass(frozen=True)
class Claim:
    """A run that a worker has taken, with the facts that its attempt starts from."""

    run: Run
    last_seq: int
    """The number of the last event that earlier attempts have logged, or 0."""
    thread_status: str
    is_thread_blank: bool
    """The thread has no checkpoint yet."""


@dataclass(eq=False)
class WorkerSlot:
    """A worker's offer to take a run in the commit that submits it, which spares a claim."""

    run_id: UUID
    worker_id: int
    is_worker_idle: bool
    """A worker that is not idle gets the run only if there is no other worker."""
    queues: Sequence[str]
    claim: Claim | None = None
    """Set if the run has taken the slot."""


def add_run_job_sql(run_id: str, thread_id: str, slot: str = "NULL, false") -> str:
    """Return SQL that adds a run's job, and gives the row (job, taken, blank).

    The arguments are SQL too. `slot` is a `WorkerSlot`'s worker id, and whether that is idle.
    """
    return f"""add_run_job(%(queue)s, {thread_id},
    jsonb_build_object('id', {run_id}, 'org', %(org)s::text, 'user', %(user)s::text), {slot})"""


@functools.lru_cache(maxsize=256)
def for_graph(name: str) -> str:
    """Return the queue of a graph in code, which only the workers that have that graph take from.

    The name is hashed, because it must fit a NOTIFY channel's.
    """
    return "graph:" + hashlib.sha256(name.encode()).hexdigest()[:16]


def for_target(target: Target) -> str:
    """Return the queue for a target's runs: that of its first graph in code, or the default."""
    return for_graph(target.graphs[0]) if target.graphs else DEFAULT


async def now(sql: Sql) -> datetime:
    """Return the time by the database's clock, which is the one that timers follow."""
    [row] = await sql.all("SELECT clock_timestamp() AS now")
    return cast("datetime", row["now"])


async def set_timer(
    sql: Sql,
    kind: TimerKind,
    due: datetime | timedelta | None,
    queue: str = DEFAULT,
    /,
    **args: Any,
) -> int:
    """Add a timer, and return its job's id. It is due at a time, after a delay, or at once.

    A time must come from the database's clock, since this process's may be wrong.
    """
    if isinstance(due, datetime):
        args["set_for"] = due.isoformat()
    [row] = await sql.all(
        """SELECT (procrastinate_defer_jobs_v1(ARRAY[ROW(
            %(queue)s, %(kind)s, 0, NULL, NULL, %(args)s, coalesce(%(at)s, now() + %(delay)s)
        )::procrastinate_job_to_defer_v1]))[1] AS id""",
        queue=queue,
        kind=kind.value,
        args=Jsonb(args),
        at=due if isinstance(due, datetime) else None,
        delay=due if isinstance(due, timedelta) else timedelta(),
    )
    return int(row["id"])


async def set_timer_and_wake(sql: Sql, kind: TimerKind, subject: UUID) -> None:
    """Add a timer that is due at once, and spare it the wait for a worker's next poll."""
    await set_timer(sql, kind, None, id=subject)
    await sql.all("SELECT pg_notify(%(to)s, %(wake)s) IS NULL", to=CHANNEL, wake=f"* {JOBS}")


async def set_timers(sql: Sql, kind: TimerKind, ids: Sequence[UUID]) -> None:
    """Add a timer for each of these subjects, all due at once."""
    await sql.all(
        """SELECT procrastinate_defer_jobs_v1(array_agg(ROW(
            %(queue)s, %(kind)s, 0, NULL, NULL, jsonb_build_object('id', id), now()
        )::procrastinate_job_to_defer_v1)) FROM unnest(%(ids)s::uuid[]) id""",
        queue=DEFAULT,
        kind=kind.value,
        ids=list(ids),
    )


async def claim(
    sql: Sql,
    worker_id: int,
    queues: Sequence[str],
    limit: int,
    last_org: str,
    *,
    full_orgs: Sequence[str] = (),
    full_users: Sequence[Holder] = (),
) -> list[Claim | Timer]:
    """Take up to `limit` jobs for a worker: first the timers that are due, then runs.

    It takes one run of each organisation in rotation, starting with the one after `last_org`.
    It passes over those who have their share of the worker's slots. Timers are `NOBODY`'s.
    """
    users_by_org: dict[str, list[str]] = {}
    for org, user in full_users:
        users_by_org.setdefault(org, []).append(user)
    rows = await sql.all(
        """SELECT job, task_name, args, attempts, last_seq, thread_status, blank, (run).*
        FROM claim_jobs(%(queues)s::varchar[], %(worker)s::bigint, %(limit)s::int, %(org)s,
            %(with_timers)s, %(full_orgs)s::text[], %(full_users)s)""",
        queues=list(queues),
        worker=worker_id,
        limit=limit,
        org=last_org,
        with_timers=NOBODY not in full_users,
        full_orgs=list(full_orgs),
        full_users=Jsonb(users_by_org),
    )
    return [_claimed_job(row) for row in rows]


def _claimed_job(row: Row) -> Claim | Timer:
    """Return a row of `claim_jobs` as a run's claim if it has a run, and otherwise as a timer."""
    if row["id"]:
        return Claim(Run.of(row), row["last_seq"], row["thread_status"], row["blank"])
    return Timer(row["job"], row["attempts"], _TIMER_KINDS.get(row["task_name"]), row["args"])


async def finish_timer(sql: Sql, timer: Timer) -> bool:
    """Remove a claimed timer. Return False if another worker has taken it over."""
    row = await sql.one(
        """DELETE FROM procrastinate_jobs
        WHERE id = %(id)s AND attempts = %(attempts)s AND status = 'doing' RETURNING 1""",
        id=timer.job_id,
        attempts=timer.attempts,
    )
    return row is not None


async def retry_timer(sql: Sql, timer: Timer, seconds: float) -> None:
    """Put a claimed timer back, due after `seconds`, and count the try that has failed."""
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


async def postpone_timer(sql: Sql, timer: Timer, seconds: float) -> None:
    """Put a claimed timer back, due after `seconds`, without using up one of its tries."""
    await sql.all(
        """UPDATE procrastinate_jobs
        SET status = 'todo', scheduled_at = now() + %(seconds)s * interval '1 second'
        WHERE id = %(id)s AND attempts = %(attempts)s AND status = 'doing'""",
        id=timer.job_id,
        attempts=timer.attempts,
        seconds=seconds,
    )


async def fail_timer(sql: Sql, timer: Timer) -> None:
    """Keep a claimed timer as failed. No worker claims it until `requeue_failed_timers`."""
    await sql.all(
        """UPDATE procrastinate_jobs SET status = 'failed', attempts = attempts + 1
        WHERE id = %(id)s AND attempts = %(attempts)s AND status = 'doing'""",
        id=timer.job_id,
        attempts=timer.attempts,
    )


async def requeue_failed_timers(sql: Sql) -> int:
    """Make every failed timer due now, and return their number. Their tries stay used up."""
    rows = await sql.all(
        """UPDATE procrastinate_jobs SET status = 'todo', scheduled_at = now()
        WHERE status = 'failed' RETURNING 1"""
    )
    return len(rows)


async def requeue_orphans(
    sql: Sql, worker_id: int, held_job_ids: Sequence[int], offered_slots: Sequence[WorkerSlot]
) -> None:
    """Put back the jobs of workers that are gone, and any that this one no longer holds.

    Their runs are pending again. A run whose worker is gone counts one more takeover.
    """
    await sql.all(
        """WITH orphan AS (
            SELECT id, args, task_name, worker_id, scheduled_at FROM procrastinate_jobs
            WHERE status = 'doing' AND (worker_id IS NULL OR worker_id = %(worker)s
                AND id <> ALL(%(held)s::bigint[])
                AND coalesce(args ->> 'id', '') <> ALL(%(offered)s::text[]))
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
        worker=worker_id,
        held=list(held_job_ids),
        offered=[str(slot.run_id) for slot in offered_slots],
        channel=CHANNEL,
        wake=f"* {JOBS}",
    )


async def withdraw(sql: Sql, job_id: int) -> bool:
    """Remove a job, unless a worker has it. Return whether it was removed."""
    query = "DELETE FROM procrastinate_jobs WHERE id = %(id)s AND status = 'todo' RETURNING 1"
    return await sql.one(query, id=job_id) is not None
