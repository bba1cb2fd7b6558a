"""Deleting runs and threads."""

from uuid import UUID

from interlock.server.core import Core
from interlock.state.base.errors import ConflictError
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.scheduler.cancelling import delete_steps
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import checkpoints, runs, threads


async def delete_run(core: Core, run: Run) -> None:
    """Delete a run, unless its task has not ended.

    A task that goes on needs its runs: they hold its versions, its options and its budget.
    """

    async def delete(tx: Transaction) -> None:
        if thread := await threads.lock(tx, run.thread_id):
            thread.check_changeable().check_no_workflow()
            live_tasks = {other.task_id for other in await runs.active(tx, thread.id)}
            live_tasks |= {approval.task_id for approval in await approvals.pending(tx, thread.id)}
            if run.task_id in live_tasks:
                raise ConflictError(f"The task of run {run.id} has not ended. Cancel it first.")
            await runs.delete(tx, run.id)

    await core.db.transact(delete)


async def delete_thread(tx: Transaction, thread_id: UUID, by: str | None = None) -> None:
    """Delete a thread with its runs, checkpoints and steps. Only the audit trail remains.

    Without `by`, its time to live has ended.
    """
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
