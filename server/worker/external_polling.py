"""Keeping a mirrored pause in step with the far side, for as long as it waits here.

If the far task moves on, ours goes on. If ours is cancelled or superseded, so is the far one.
"""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import uuid4

from interlock.nodes.actions.external_approval import MOVED_ON, PollingTarget
from interlock.nodes.clients.external import far_agent
from interlock.nodes.clients.external.interface import Far, LastingError, Standing
from interlock.nodes.clients.external.interlock import detailed
from interlock.nodes.clients.external.transport import Link
from interlock.server.core import Core
from interlock.server.runs.resume import resume_task
from interlock.state.base.errors import InterlockError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import queue, threads
from interlock.state.stores.runs.queue import Timer

log = logging.getLogger(__name__)

_SOONEST_SECONDS, _LATEST_SECONDS = 0.5, 30.0
_CALL_SECONDS = 20
_CANCEL_TRIES = 8


async def poll_external_task(core: Core, timer: Timer) -> None:
    db, watch = core.db, PollingTarget.model_validate(timer.args)
    mirror = await approvals.find(db, watch.id)
    abandoned = mirror is None or (mirror.status == "withdrawn" and mirror.message != MOVED_ON)
    if abandoned and not await _cancel(core, watch) and timer.attempts + 1 < _CANCEL_TRIES:
        return await queue.retry_timer(db, timer, 2**timer.attempts)
    moved = bool(mirror and mirror.status == "pending" and await _has_moved(core, watch))

    async def conclude(tx: Transaction) -> None:
        if not (await queue.finish_timer(tx, timer) and mirror and mirror.is_open):
            return
        thread = await threads.lock(tx, mirror.thread_id)
        now = await approvals.find(tx, watch.id)
        if moved and thread and now and now.status == "pending":
            run_id = uuid4()
            await approvals.settle(tx, now, "withdrawn", MOVED_ON, run_id)
            await audit.record(tx, now.org, None, "approval.withdrawn", now.id, reason=MOVED_ON)
            await resume_task(core, tx, thread, now, {now.interrupt_id or "": True}, run_id, by="")
        else:
            pause = _pause_before_next_look(watch) if now and now.is_open else None
            await queue.set_timer(tx, timer.kind, pause, **timer.args)

    return await db.transact(conclude)


def _pause_before_next_look(watch: PollingTarget) -> timedelta:
    seconds = (datetime.now(UTC) - watch.since).total_seconds() / 10
    return timedelta(seconds=min(max(seconds, _SOONEST_SECONDS), _LATEST_SECONDS))


async def _reach(core: Core, watch: PollingTarget) -> tuple[Link, Far, Standing]:
    clients = core.clients
    connect = partial(clients.connections.resolve, watch.caller, watch.remote.connection, "http")
    link = Link(clients.outbound, watch.remote, (await connect()).url, connect)
    task = Standing(status="running", task_id=watch.task_id)
    return link, await far_agent(watch.remote.protocol, link), task


async def _has_moved(core: Core, watch: PollingTarget) -> bool:
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            link, far, task = await _reach(core, watch)
            return link.cleaned(await detailed(link, far, task)).fingerprint != watch.fingerprint
    except (InterlockError, TimeoutError) as error:
        log.info("Cannot look at the far side of approval %s: %s", watch.id, error)
        return False


async def _cancel(core: Core, watch: PollingTarget) -> bool:
    """False if it is worth another try."""
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            _, far, task = await _reach(core, watch)
            await far.cancel(task)
    except (InterlockError, TimeoutError) as error:
        return isinstance(error, LastingError | NotFoundError)
    return True
