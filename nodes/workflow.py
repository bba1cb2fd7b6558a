"""What moves a workflow on: its graph's one node, and the commit that ends a step's run."""

from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import FencedError, StepError
from interlock.state.db.pool import Transaction
from interlock.state.scheduler.passes import SchedulerPass
from interlock.state.scheduler.progress import run_pass
from interlock.state.stores.workflows import executions


async def advance(state: Any) -> dict[str, Any]:
    """It reads only rows, so neither a resume value nor a state edit has any say in it."""
    scope, again = current_run_context(), True

    async def locked(tx: Transaction) -> SchedulerPass:
        if execution := await executions.lock(tx, scope.run.task_id):
            return await run_pass(tx, execution)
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
