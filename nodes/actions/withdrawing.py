"""Taking back a request that waits, from within a later task of its conversation."""

from uuid import UUID

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import FencedError
from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import late_messages, queue, runs, tasks_aside, threads


async def withdraw_request(approval_id: UUID, reason: str) -> bool:
    """End the task that waits for this approval. False if its action has been released."""
    scope = current_run_context()
    run = scope.run

    async def withdraw(tx: Transaction) -> bool:
        found = await approvals.get(tx, approval_id)
        await threads.lock(tx, found.thread_id)
        if not await runs.lock_attempt(tx, run.fence):
            raise FencedError(f"Run {run.id} is no longer this worker's.")
        was = await approvals.get(tx, approval_id)
        await approvals.withdraw_task(tx, was.thread_id, was.task_id, run.caller.id, reason)
        now = await approvals.get(tx, approval_id)
        if now.status != was.status:
            await late_messages.add_about_approval(tx, now, sentences.what_was_not_done(now))
            await threads.mark_idle_unless_waiting(tx, now.thread_id)
            await tasks_aside.drop_if_ended(tx, now.thread_id, now.task_id)
            if run.request.turn:
                await queue.set_timer(tx, queue.TimerKind.CANCELLED_TURN, None, id=now.thread_id)
        return now.status != "approved"

    return await scope.db.transact(withdraw)
