"""What moves a workflow on: its graph's one node, and the commit that ends a step's run."""

from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from interlock.nodes.scope import current_scope
from interlock.nodes.workflow.children import Turn
from interlock.nodes.workflow.turns import take_turn
from interlock.nodes.workflow.waking import stop_steps, wake
from interlock.state.db.pool import Transaction
from interlock.state.errors import FencedError, StepError
from interlock.state.runs import Run
from interlock.state.stores import events, executions, runs, steps
from interlock.state.stores.runs import Outcome


async def advance(state: Any) -> dict[str, Any]:
    """It reads only rows, so neither a resume value nor a state edit has any say in it."""
    scope, again = current_scope(), True

    async def locked(tx: Transaction) -> Turn:
        if execution := await executions.lock(tx, scope.run.task_id):
            return await take_turn(tx, execution)
        raise FencedError(f"The task {scope.run.task_id} was deleted.")

    while again:
        turn = await scope.db.transact(locked)
        execution, again = turn.execution, turn.again
        for event in turn.events:
            scope.emit("step", event)
    while execution.status == "active":
        interrupt({"workflow": execution.workflow, "waits_for": "its steps"})
    if execution.output is None:
        raise StepError(execution.error or "The workflow was cancelled.")
    facts = {"rejected": True} if execution.status == "rejected" else {}
    return {"messages": [AIMessage(execution.output, response_metadata=facts)]}


async def after_run(tx: Transaction, run: Run, outcome: Outcome) -> None:
    """Part of the commit that ends a run of a workflow or of a step."""
    if run.target.role == "workflow" and (execution := await executions.lock(tx, run.task_id)):
        failure = outcome.error if outcome.error and outcome.error["error"] != "StepError" else None
        if execution.status == "active" and failure:
            await stop_steps(tx, execution, None, "The workflow failed.")
            await executions.set_status(tx, execution, "failed", error=failure["message"])
        if execution.status != "active":
            await executions.release_thread(tx, execution)
        elif not outcome.paused or (await steps.outlook(tx, execution.id)).due:
            await wake(tx, execution)  # something happened while the run was ending
    await _take_next_turn(tx, run)


async def _take_next_turn(tx: Transaction, run: Run) -> None:
    """A step that ends takes its sleeping workflow's turn, which spares a wake for each step.

    The workflow is woken if that leaves it anything to do but sleep, such as to pause or to end.
    """
    if run.request.step_of is None:
        return
    execution_id, step = run.request.step_of
    execution = await executions.lock(tx, execution_id)
    if not (execution and await steps.mark_due(tx, execution_id, step, run.task_id)):
        return
    if asleep := await runs.asleep(tx, execution.thread_id):
        # If the turn fails here, it fails again in the workflow's own run, which reports it.
        if turn := await tx.unless_it_fails(lambda: take_turn(tx, execution)):
            await events.append(tx, asleep, "step", turn.events)
            if turn.busy and not turn.again and execution.status == "active":
                return
    await wake(tx, execution)
