"""The node that moves a workflow on."""

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import FencedError, StepError
from interlock.state.db.pool import Transaction
from interlock.state.graph import AgentState
from interlock.state.records.marks import AnswerMarks
from interlock.state.scheduler.pass_state import SchedulerPass
from interlock.state.scheduler.run_pass import run_pass
from interlock.state.stores.workflows import executions


async def advance(state: AgentState) -> AgentState:
    """Start the steps that are ready, then pause until one ends, or answer if all have.

    It reads only rows, so neither a resume value nor a state edit has any say in it.
    """
    context = current_run_context()

    async def lock_and_advance(tx: Transaction) -> SchedulerPass:
        if execution := await executions.lock(tx, context.run.task_id):
            return await run_pass(tx, execution, context.clients.queue_limit)
        raise FencedError(f"The task {context.run.task_id} was deleted.")

    again = True
    while again:
        scheduler_pass = await context.db.transact(lock_and_advance)
        execution = scheduler_pass.execution
        again = scheduler_pass.again
        for event in scheduler_pass.events:
            context.emit("step", event)
    while execution.status == "active":
        interrupt({"workflow": execution.workflow, "waits_for": "its steps"})
    if execution.status == "failed" or execution.output is None:
        raise StepError(execution.error or "The workflow was cancelled.")
    marks = AnswerMarks(rejected=execution.status == "rejected")
    return {"messages": [AIMessage(execution.output, response_metadata=marks.as_metadata())]}
