"""Keeping an external approval in step with the external task, for as long as it waits here.

If the external task moves on, ours goes on. If ours is cancelled or superseded, so is that one.
"""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from interlock.nodes.actions.external_approval import MOVED_ON, PollingTarget
from interlock.nodes.clients.external import client_for
from interlock.nodes.clients.external.interface import LastingError, RemoteAgentClient, RemoteTask
from interlock.nodes.clients.external.interlock import detailed
from interlock.nodes.clients.external.transport import Link
from interlock.server.core import Core
from interlock.server.runs.resume import resume_task
from interlock.state.base.errors import InterlockError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals, deciding
from interlock.state.stores.runs import queue, threads
from interlock.state.stores.runs.queue import Timer, TimerKind, TimerResult

log = logging.getLogger(__name__)

_SHORTEST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
_CALL_TIMEOUT_SECONDS = 20
# Fewer than the timer has: polling must outlast a fault, but a cancel is only a courtesy.
_CANCEL_TRIES = 8


class _ExternalTask(NamedTuple):
    """A task on another server, and the means to ask about it."""

    link: Link
    client: RemoteAgentClient
    state: RemoteTask


async def poll_external_task(core: Core, timer: Timer) -> TimerResult:
    """Look once at the external task behind an approval, or cancel it if ours has gone."""
    target = PollingTarget.model_validate(timer.args)
    approval = await approvals.find(core.db, target.id)
    if approval is None or (approval.status == "withdrawn" and approval.message != MOVED_ON):
        is_settled = await _cancel_external_task(core, target)
        if not is_settled and timer.attempts + 1 < _CANCEL_TRIES:
            return TimerResult(retry_reason="The external task could not be cancelled.")
        return TimerResult()
    if not approval.is_open:
        return TimerResult()
    has_moved_on = approval.status == "pending" and await _has_moved_on(core, target)

    async def resume_or_poll_again(tx: Transaction) -> None:
        thread = await threads.lock(tx, approval.thread_id)
        current = await approvals.find(tx, target.id)
        if has_moved_on and thread and current and current.status == "pending":
            await _withdraw_and_resume(core, tx, thread, current)
        else:
            # If the approval has closed meanwhile, the next look comes at once: it may cancel.
            pause = _pause_before_next_look(target) if current and current.is_open else None
            await queue.set_timer(tx, TimerKind.EXTERNAL_POLL, pause, **timer.args)

    return TimerResult(on_finish=resume_or_poll_again)


async def _withdraw_and_resume(
    core: Core, tx: Transaction, thread: threads.Thread, approval: Approval
) -> None:
    """Withdraw an approval whose external task has moved on, and let our task go on."""
    run_id = uuid4()
    await deciding.settle(tx, approval, "withdrawn", MOVED_ON, run_id)
    await audit.record(tx, approval.org, None, "approval.withdrawn", approval.id, reason=MOVED_ON)
    answers = {approval.interrupt_id or "": True}
    await resume_task(core, tx, thread, approval, answers, run_id, by="")


def _pause_before_next_look(target: PollingTarget) -> timedelta:
    """Return a tenth of the time that the approval has waited, within the two limits."""
    seconds = (datetime.now(UTC) - target.since).total_seconds() / 10
    return timedelta(seconds=min(max(seconds, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))


async def _connect(core: Core, target: PollingTarget) -> _ExternalTask:
    """Open a client for the external task, as the user whose task waits for it."""
    clients = core.clients
    connect = partial(clients.connections.resolve, target.caller, target.remote.connection, "http")
    connection = await connect()
    link = Link(clients.outbound, target.remote, connection.url, connect)
    client = await client_for(target.remote.protocol, link)
    return _ExternalTask(link, client, RemoteTask(status="running", task_id=target.task_id))


async def _has_moved_on(core: Core, target: PollingTarget) -> bool:
    """Return whether the external task has changed since it paused. Out of reach, it has not."""
    try:
        async with asyncio.timeout(_CALL_TIMEOUT_SECONDS):
            task = await _connect(core, target)
            state = await detailed(task.link, task.client, task.state)
            return (await task.link.cleaned(state)).fingerprint != target.fingerprint
    except (InterlockError, TimeoutError) as error:
        log.info("Cannot look at the external task of approval %s: %s", target.id, error)
        return False


async def _cancel_external_task(core: Core, target: PollingTarget) -> bool:
    """Ask the other server to cancel its task. Return False if another try may help."""
    try:
        async with asyncio.timeout(_CALL_TIMEOUT_SECONDS):
            task = await _connect(core, target)
            await task.client.cancel(task.state)
    except (InterlockError, TimeoutError) as error:
        return isinstance(error, LastingError | NotFoundError)
    return True
