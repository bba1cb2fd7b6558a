"""How a workflow's run sleeps, and what wakes it.

While any step works, the run stays `pending` without a job: it holds no worker, and whoever
follows it keeps following. When only people can move it on, it ends as paused, and their
decision starts the task's next run.
"""

from datetime import datetime
from uuid import UUID, uuid4

from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.new_runs import continue_task
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import AT_ONCE, Execution


async def wake(tx: Transaction, execution: Execution) -> None:
    """Have a worker run the execution's next pass: requeue its sleeping run, or start a new one.

    The caller holds the execution's lock. A run that is awake is left alone, because it looks for
    due steps before it sleeps.
    """
    if await runs.requeue_sleeping(tx, execution.thread_id, execution.caller, execution.target):
        return
    run = await continue_task(
        tx,
        task_id=execution.id,
        run_id=uuid4(),
        thread_id=execution.thread_id,
        caller=execution.caller,
        target=execution.target,
        request=execution.request,
    )
    await notify_workflow(tx, run)


async def notify_workflow(tx: Transaction, run: Run) -> None:
    """If the run is a step's, tell the workflow that it has ended, paused or gone on."""
    origin = run.request.step_of
    if origin is None:
        return
    execution = await executions.lock(tx, origin.execution_id)
    if execution and await steps.mark_due(tx, execution.id, origin.step_id, run.task_id):
        await wake(tx, execution)


async def on_step_timer(tx: Transaction, execution_id: UUID, set_for: datetime | None) -> None:
    """Wake an execution if the back-off or timeout of one of its steps has passed.

    Such a step is then due at once, so that it stays due if the clock goes back before the pass.
    """
    execution = await executions.lock(tx, execution_id)
    if execution is None or execution.status != "active":
        return
    due_steps = await steps.due(tx, execution_id, or_at=set_for)
    for step in due_steps:
        step.due_at = AT_ONCE
        if set_for and step.progress.deadline == set_for:
            step.progress.deadline = AT_ONCE
        await steps.save(tx, execution_id, step)
    if due_steps:
        await wake(tx, execution)


async def try_to_sleep(tx: Transaction, run: Run) -> bool:
    """Put a workflow's run to sleep while its steps work.

    Returns False if the run should end instead: it is cancelled, or waits for nobody but people.
    """
    await threads.lock(tx, run.thread_id)
    counts = await steps.count_unfinished(tx, run.task_id)
    if not (counts.due or counts.running or counts.backing_off):
        return False
    slept = await runs.put_to_sleep(tx, run)
    if slept and counts.due:
        await runs.requeue_sleeping(tx, run.thread_id, run.caller, run.target)
    return slept
