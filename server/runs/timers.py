"""What happens with no client present: delays, deadlines, crons, webhooks and expiry."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime
from uuid import UUID

import httpx2

from interlock.nodes.workflow.waking import ring
from interlock.server.core import Core
from interlock.server.runs.cancel import delete_thread
from interlock.server.runs.crons import fire_cron, next_run
from interlock.server.runs.decide import pass_deadline
from interlock.server.runs.far_watch import watch_far_side
from interlock.server.runs.notify import notify_approvers
from interlock.server.runs.push import deliver
from interlock.server.runs.views import run_view
from interlock.server.workspaces.worker_side import check_mailboxes, end_cancelled_turn
from interlock.state.db.pool import Transaction
from interlock.state.errors import NotSentError
from interlock.state.plain import dumps
from interlock.state.stores import queue, runs, threads
from interlock.state.stores.queue import Timer

log = logging.getLogger(__name__)

_WEBHOOK_TRIES = 8
_SWEEP_BATCH = 50
_KINDS = frozenset(
    {"run", "start", "deadline", "cron", "webhook", "notify", "push", "remote", "step"}
    | {"turn", "mailboxes"}
)


async def fire(core: Core, timer: Timer) -> None:
    """A timer's work commits with its removal, so it happens once however many workers run."""
    db, subject = core.db.patient(), UUID(timer.args["id"])
    if timer.kind not in _KINDS:  # a newer worker's, during an upgrade
        return await queue.retry_timer(db, timer, 5)
    if timer.kind == "notify":
        return await notify_approvers(core, timer)
    if timer.kind == "remote":
        return await watch_far_side(core, timer)
    call = {"webhook": _call_webhook, "push": deliver}.get(timer.kind)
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
                await ring(tx, subject)
            case "turn":
                await end_cancelled_turn(core, tx, subject)
            case "mailboxes":
                await check_mailboxes(core, tx, subject)
            case "cron":
                await fire_cron(core, tx, subject, timer.job_id, due)

    return await db.transact(work)


async def _call_webhook(core: Core, run_id: UUID) -> bool:
    """False if it is worth another try."""
    run = await runs.find(core.db.patient(), run_id)
    if run is None or run.request.webhook is None:
        return True
    sent = {"values": run.output, "error": run.error, "webhook_sent_at": datetime.now(UTC)}
    headers = {"Content-Type": "application/json", "Idempotency-Key": str(run.id)}
    try:
        async with core.clients.outbound.client().stream(
            "POST",
            run.request.webhook,
            content=dumps(run_view(run) | sent),
            headers=headers,
            timeout=10,
        ) as response:
            return response.status_code < 500 and response.status_code != 429
    except (NotSentError, httpx2.InvalidURL) as error:
        log.warning("The webhook of run %s was refused: %s", run.id, error)
        return True
    except httpx2.HTTPError:
        return False


async def sweep_threads(core: Core) -> None:
    async def expire(tx: Transaction) -> list[threads.Thread]:
        expired = await threads.take_expired(tx, _SWEEP_BATCH)
        for thread in expired:
            if thread.stateless or thread.ttl_strategy != "keep_latest":
                await delete_thread(tx, thread.id)
        return expired

    while True:
        await asyncio.sleep(core.project.config.checkpointer.ttl.sweep_interval_minutes * 60)
        try:
            while expired := await core.db.transact(expire):
                for thread in expired:
                    if thread.ttl_strategy == "keep_latest":
                        # LangGraph refuses a thread whose history is its state.
                        with contextlib.suppress(NotImplementedError):
                            await core.checkpointer.aprune([str(thread.id)])
        except Exception:
            log.exception("Cannot expire threads")


async def sweep_store(core: Core) -> None:
    while True:
        await asyncio.sleep(core.project.config.store.ttl.sweep_interval_minutes * 60)
        try:
            await core.db.retrying(core.store.sweep_ttl)
        except Exception:
            log.exception("Cannot expire store items")
