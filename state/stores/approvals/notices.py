"""Queueing notices, each in the transaction of its event so that none is lost.

Settled requests, and errors that tools report, are queued by the triggers of migration 0029.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from psycopg.types.json import Jsonb

from interlock.state.base.caller import Caller
from interlock.state.base.hops import CURRENT_HOPS, as_metadata, hops_in
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run
from interlock.state.stores.actions import history
from interlock.state.stores.actions.history import ActionFilter
from interlock.state.stores.approvals import approvals, notifications, slack_messages
from interlock.state.stores.runs import crons, queue
from interlock.state.stores.runs.queue import Timer

MAX_REMINDERS = 20


def is_wanted(wanted_roles: Collection[str], concerned_roles: Collection[str]) -> bool:
    """Return whether a notification's `roles` let through what concerns these roles."""
    return not wanted_roles or not set(wanted_roles).isdisjoint(concerned_roles)


async def announce_request(tx: Transaction, approval: Approval) -> None:
    """Tell those who may decide that a request waits for them, and begin to remind them."""
    event = "approval.escalated" if approval.escalated else "approval.requested"
    await _queue_for_deciders(tx, approval, event)
    await _set_reminder(tx, approval, number=1)


async def announce_edit(tx: Transaction, before: Approval, *, by: str) -> None:
    """Ask again if an edit has voided another's vote, since that voter takes it for cast."""
    if any(vote.round == before.round and vote.decided_by != by for vote in before.votes):
        edited = await approvals.get(tx, before.id)
        if edited.policy == before.policy:  # a request under other rules has just been announced
            await _queue_for_deciders(tx, edited, "approval.requested")


async def remind(tx: Transaction, timer: Timer) -> None:
    """Remind those who may decide of a request that still waits, and set the next reminder."""
    is_due = await tx.one(
        """SELECT 1 FROM approvals
        WHERE id = %(id)s AND status = 'pending' AND reminder_job = %(job)s FOR NO KEY UPDATE""",
        id=timer.subject_id,
        job=timer.job_id,
    )
    if is_due:
        approval = await approvals.get(tx, timer.subject_id)
        await _queue_for_deciders(tx, approval, "approval.reminder")
        await _set_reminder(tx, approval, number=timer.args["number"] + 1)


async def _set_reminder(tx: Transaction, approval: Approval, *, number: int) -> None:
    """Set the timer of the request's next reminder, if it has one. That voids any earlier timer."""
    seconds = approval.policy and approval.policy.remind_seconds
    if not seconds or number > MAX_REMINDERS:
        return
    job_id = await queue.set_timer(
        tx, queue.TimerKind.REMINDER, timedelta(seconds=seconds), id=approval.id, number=number
    )
    query = "UPDATE approvals SET reminder_job = %(job)s WHERE id = %(id)s"
    await tx.all(query, id=approval.id, job=job_id)


async def _queue_for_deciders(tx: Transaction, approval: Approval, event: str) -> None:
    """Queue a notice to each notification of requests whose roles may decide this one."""
    for notification in await notifications.of_org(tx, approval.org):
        is_for_requests = "approval.requested" in notification.events
        if not (is_for_requests and is_wanted(notification.roles, approval.deciders.roles)):
            continue
        if notification.kind == "slack":
            await slack_messages.reserve(tx, approval, notification.name)
        await queue.set_timer(
            tx,
            queue.TimerKind.NOTICE,
            None,
            id=approval.id,
            name=notification.name,
            event=event,
        )


async def announce_failed_action(sql: Sql, org: str, key: UUID) -> None:
    """Tell of a write that has failed, and that its step will not try again."""
    await _queue(sql, org, "action.failed", key, {})


async def announce_recovered_action(sql: Sql, org: str, key: UUID) -> None:
    """Tell those who hear of failed writes that people have had one tried again, and it is done."""
    await _queue(sql, org, "action.failed", key, {"has_recovered": True})


def cron_source(cron_id: UUID | str, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return how a notice names a cron: by its id, and by the name that the console shows."""
    name = metadata.get("name")
    return {"cron_id": cron_id, "cron_name": name if isinstance(name, str) else None}


async def announce_failed_run(sql: Sql, run: Run, error: str) -> None:
    """Tell of a run's failure, if a schedule or a trigger began its task, so nobody is watching."""
    metadata = run.request.metadata
    source = cron_source(metadata["cron_id"], metadata) if "cron_id" in metadata else {}
    if "from_trigger" in metadata:
        source = {"trigger": metadata["from_trigger"]}
    if source and not run.request.charged_to:  # a step's failure is its workflow's to report
        await announce_failed_task(sql, run.caller, source, error, run=run)


async def announce_failed_task(
    sql: Sql, owner: Caller, source: dict[str, Any], error: str, *, run: Run | None = None
) -> None:
    """Tell of an unattended task that has failed, or without a `run` of one that could not start.

    `source` names its cron or trigger. The notice carries the facts, as the thread may soon go.
    """
    task = source | {
        "task_id": run and run.task_id,
        "agent": run and run.target.name,
        "user": owner.id,
        "error": error,
    }
    if "cron_id" in source:
        await crons.record_failure(sql, owner, source["cron_id"], error)
    facts = {"task": task, "is_of_write": bool(run and await _ended_by_write(sql, run, error))}
    hops = as_metadata(hops_in(run.request.metadata) if run else CURRENT_HOPS.get())
    await _queue(sql, owner.org, "task.failed", run.task_id if run else uuid4(), facts | hops)


async def _ended_by_write(sql: Sql, run: Run, error: str) -> bool:
    """Return whether a task's error is that of a write, which has had a notice of its own."""
    failed = ActionFilter(task_id=run.task_id, status="failed")
    return any(
        not action.read_only and action.error and action.error.message in error
        for action in await history.search(sql, run.caller.org, failed, limit=1)
    )


async def _queue(sql: Sql, org: str, event: str, subject: UUID, facts: dict[str, Any]) -> None:
    await sql.all(
        "SELECT queue_notices(%(org)s, %(event)s, %(subject)s, %(facts)s) IS NULL",
        org=org,
        event=event,
        subject=subject,
        facts=Jsonb(facts),
    )
