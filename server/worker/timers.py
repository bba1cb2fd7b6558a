"""What happens with no client present: delays, deadlines, crons and webhooks."""

import logging
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.votes import pass_deadline
from interlock.server.tasks.crons import fire_cron, next_run
from interlock.server.webhooks.approvers import notify_approvers
from interlock.server.webhooks.runs import push_task, send_run
from interlock.server.worker.external_polling import poll_external_task
from interlock.server.workspaces.worker_side import check_mailboxes, end_cancelled_turn
from interlock.state.db.pool import Transaction
from interlock.state.scheduler.waking import on_step_timer
from interlock.state.stores.runs import queue, runs, threads
from interlock.state.stores.runs.queue import Timer

log = logging.getLogger(__name__)

_WEBHOOK_TRIES = 8
_KINDS = frozenset(
    {"run", "start", "deadline", "cron", "webhook", "notify", "push", "remote", "step"}
    | {"turn", "mailboxes"}
)


async def fire(core: Core, timer: Timer) -> None:
    """A timer's work commits with its removal, so it happens once however many workers run."""
    db, subject = core.db, UUID(timer.args["id"])
    if timer.kind not in _KINDS:  # a newer worker's, during an upgrade
        return await queue.retry_timer(db, timer, 5)
    if timer.kind == "notify":
        return await notify_approvers(core, timer)
    if timer.kind == "remote":
        return await poll_external_task(core, timer)
    call = {"webhook": send_run, "push": push_task}.get(timer.kind)
    if call and not await call(core, subject):
        if timer.attempts + 1 < _WEBHOOK_TRIES:
            return await queue.retry_timer(db, timer, 2**timer.attempts)
        log.warning("The %s of %s failed %s times.", timer.kind, subject, _WEBHOOK_TRIES)
    due = await next_run(core, subject) if timer.kind == "cron" else None

    async def work(tx: Transaction) -> None:
        if not await queue.finish_timer(tx, timer):
            return
        match timer.kind:
            case "start":
                run = await runs.find(tx, subject)
                if run and await threads.lock(tx, run.thread_id):
                    await runs.enqueue(tx, run)
            case "deadline":
                await pass_deadline(core, tx, subject)
            case "step":
                await on_step_timer(tx, subject)
            case "turn":
                await end_cancelled_turn(core, tx, subject)
            case "mailboxes":
                await check_mailboxes(core, tx, subject)
            case "cron":
                await fire_cron(core, tx, subject, timer.job_id, due)

    return await db.transact(work)
