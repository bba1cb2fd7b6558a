"""Cancelling runs and tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.answers import joined_run
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import CancelAction, Run
from interlock.state.scheduler.cancelling import cancel_task_within, delete_steps
from interlock.state.scheduler.waking import report
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import (
    checkpoints,
    queue,
    runs,
    threads,
)


async def cancel_run(
    core: Core, caller: Caller, run: Run, action: CancelAction, label: str | None = None
) -> bool:
    """Stop a run, or withdraw the requests that it paused on. False if there was neither."""

    async def cancel(tx: Transaction) -> bool:
        thread = await threads.lock(tx, run.thread_id)
        current = await runs.find(tx, run.id)
        if current is None:
            return False
        waits = any(a.task_id == run.task_id for a in await approvals.pending(tx, run.thread_id))
        waits |= bool(thread and thread.held_by == run.task_id)
        if current.ended and not (current.paused and waits):
            return False
        await _cancel(tx, caller, run, [] if current.ended else [current], action, label)
        return True

    return await core.db.transact(cancel)


@asynccontextmanager
async def cancelling_if_left(
    core: Core, caller: Caller, run: Run, *, enabled: bool
) -> AsyncIterator[None]:
    """Cancel the run if its client disconnects inside the block."""
    try:
        yield
    except (asyncio.CancelledError, GeneratorExit):
        current = await runs.find(core.db, run.id) if enabled else None
        if current and not current.ended:
            await cancel_run(core, caller, run, "interrupt")
        raise


async def cancel_task(core: Core, caller: Caller, run: Run) -> None:
    run = await joined_run(core, run) or run

    async def cancel(tx: Transaction) -> None:
        await threads.lock(tx, run.thread_id)
        active = [
            each for each in await runs.active(tx, run.thread_id) if each.task_id == run.task_id
        ]
        await _cancel(tx, caller, run, active, "interrupt")

    await core.db.transact(cancel)


async def _cancel(
    tx: Transaction,
    caller: Caller,
    run: Run,
    active: list[Run],
    action: CancelAction,
    label: str | None = None,
) -> None:
    if run.request.turn:
        if caller.id != run.caller.id and not caller.is_admin:
            raise ForbiddenError(f"Only {run.caller.id} or an admin may cancel this turn.")
        await queue.set_timer(tx, "turn", None, id=run.thread_id)
    reason = f"Cancelled by {caller.id}."
    await cancel_task_within(
        tx, run, active, by=caller.id, reason=reason, action=action, label=label
    )
    await report(tx, run)


async def delete_run(core: Core, run: Run) -> None:
    """A task that goes on needs its runs: they hold its versions, its options and its budget."""

    async def delete(tx: Transaction) -> None:
        if thread := await threads.lock(tx, run.thread_id):
            thread.changeable().check_free()
            live = {each.task_id for each in await runs.active(tx, thread.id)}
            live |= {each.task_id for each in await approvals.pending(tx, thread.id)}
            if run.task_id in live:
                raise ConflictError(f"The task of run {run.id} has not ended. Cancel it first.")
            await runs.delete(tx, run.id)

    await core.db.transact(delete)


async def delete_thread(tx: Transaction, thread_id: UUID, by: str | None = None) -> None:
    """Nothing of it remains but the audit trail. Without `by`, its time to live has ended."""
    if thread := await threads.lock(tx, thread_id):
        thread.check_not_a_step()
        await delete_steps(tx, thread_id, by)
        if by or not thread.stateless:
            await approvals.withdraw_thread(tx, thread_id, by, "The thread was deleted.")
            await audit.record(tx, thread.org, by, "thread.deleted", thread_id, owner=thread.owner)
        for run in await runs.active(tx, thread_id):
            await runs.cancel(tx, run, "interrupt", "The thread was deleted.")
        # The runs go first: that fences their workers, whose last writes then go too.
        await threads.delete(tx, thread_id)
        await checkpoints.delete(tx, thread_id)
