"""Starting the tasks that a step is made of."""

from typing import Any
from uuid import UUID, uuid4

from interlock.state.base.hops import as_metadata, hops_in
from interlock.state.base.templates import render
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import StepOrigin
from interlock.state.records.runs import Role, Run, RunRequest, Target
from interlock.state.scheduler.cancelling import cancel_step_task
from interlock.state.scheduler.pass_state import SchedulerPass
from interlock.state.scheduler.waking import wake
from interlock.state.stores.actions import ledger
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.new_runs import continue_task, start_run
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import (
    AT_ONCE,
    Execution,
    NewExecution,
    Purpose,
    StepState,
    WorkflowArguments,
)
from interlock.state.workflows.inputs import validate_arguments
from interlock.state.workflows.spec import Workflow
from interlock.state.workflows.values import MAY_ASK, brief_of


async def set_running(scheduler: SchedulerPass, step: StepState) -> None:
    """Mark a step as running, and start its timeout.

    The timeout starts afresh, so time that the step spent waiting for a person does not count.
    """
    step.status = "running"
    step.due_at = None
    step.progress.timed_out = False
    # With `for_each`, the timeout is each item's.
    is_timed = step.progress.purpose in {"work", "review"} and step.spec.for_each is None
    if step.spec.timeout_seconds and is_timed:
        await scheduler.set_timer(step, step.spec.timeout_seconds)
    step.progress.deadline = step.due_at


async def _start_task(
    scheduler: SchedulerPass,
    step: StepState,
    purpose: Purpose,
    target: Target,
    graph_input: dict[str, Any],
    *,
    thread_id: UUID | None = None,
    brief: str = "",
) -> Run:
    """Start a task for the step, in a new thread unless one is given, and return its first run."""
    execution = scheduler.execution
    task_id = uuid4()
    caller = execution.caller
    outermost_id = execution.lineage[0]
    if thread_id is None:
        thread_id = uuid4()
        await threads.create(scheduler.tx, caller, thread_id, part_of=execution.id)
    # The workflow's budgets cover all of its steps together.
    shared = {
        budget.agent: budget.model_copy(update={"task_id": outermost_id})
        for budget in execution.target.budgets
    }
    own = [budget for budget in target.budgets if budget.agent not in shared]
    origin = StepOrigin(
        execution_id=execution.id,
        step_id=step.id,
        brief=f"{brief_of(execution)}\n\n{brief}".strip(),
        charged_to=outermost_id,
    )
    metadata = as_metadata(hops_in(execution.request.metadata))
    request = RunRequest(input=graph_input, metadata=metadata, origin=origin)
    run = await start_run(
        scheduler.tx,
        run_id=task_id,
        thread_id=thread_id,
        caller=caller,
        target=target.model_copy(update={"budgets": (*shared.values(), *own)}),
        request=request,
    )
    await steps.add_task(scheduler.tx, execution.id, step.id, purpose, run)
    step.task_id = task_id
    step.progress.purpose = purpose
    await set_running(scheduler, step)
    return run


def user_input(text: str) -> dict[str, Any]:
    """Return a graph's input that holds one message from the user.

    The message has an id, so that a task which is given its input again does not hold it twice.
    """
    return {"messages": [{"role": "user", "content": text, "id": str(uuid4())}]}


async def _pinned_agent(scheduler: SchedulerPass, slug: str | None) -> Target:
    """Return the target of an agent as it was when the outermost execution began."""
    return Target(**await executions.pinned(scheduler.tx, scheduler.execution, f"agent {slug}"))


async def start_work(scheduler: SchedulerPass, step: StepState, message: str) -> None:
    """Send a message to the step's agent.

    An answer or a reviewer's comments go to the conversation that the work began in.
    """
    target = await _pinned_agent(scheduler, step.spec.agent)
    brief = MAY_ASK if step.spec.questions else ""
    thread_id = step.progress.work_thread
    run = await _start_task(
        scheduler, step, "work", target, user_input(message), thread_id=thread_id, brief=brief
    )
    step.progress.work_thread = run.thread_id


async def start_review(
    scheduler: SchedulerPass, step: StepState, reviewer: str, message: str
) -> None:
    """Start the task in which the reviewer comments on the step's draft."""
    await _start_task(
        scheduler, step, "review", await _pinned_agent(scheduler, reviewer), user_input(message)
    )


def _orchestrator_as(scheduler: SchedulerPass, role: Role) -> Target:
    """Return the target that runs one of the orchestrator's built-in graphs."""
    return scheduler.execution.target.model_copy(update={"role": role})


async def start_orchestrator_task(
    scheduler: SchedulerPass, step: StepState, purpose: Purpose, message: str, **details: Any
) -> None:
    """Start a task for the orchestrator itself, such as asking a person.

    Its nodes find the `details` and the purpose under the state key `errand`.
    """
    graph_input = user_input(message) | {"errand": details | {"purpose": purpose}}
    await _start_task(scheduler, step, purpose, _orchestrator_as(scheduler, "errand"), graph_input)


async def start_nested(
    scheduler: SchedulerPass, step: StepState, message: str, values: dict[str, Any]
) -> None:
    """Start the step's own steps, or the saved workflow that it names, as a nested execution."""
    outer = scheduler.execution
    spec = step.spec
    if spec.steps:
        outline = outer.outline.model_copy(update={"name": spec.name, "output": None})
        arguments = outer.arguments.model_copy(update={"message": message})
        new = NewExecution(outline, spec.steps, arguments, item=step.item or outer.item)
    else:
        pinned = await executions.pinned(scheduler.tx, outer, f"workflow {spec.workflow}")
        nested = Workflow(**pinned["spec"])
        inputs = step.item.inputs if step.item else render(spec.inputs, values)
        directions = step.item.directions if step.item else render(spec.directions, values)
        arguments = WorkflowArguments(
            message=message,
            inputs=await validate_arguments(nested.inputs, inputs, "inputs"),
            directions=await validate_arguments(nested.directions, directions, "directions"),
        )
        new = NewExecution(
            nested.outline, nested.steps, arguments, spec.workflow, pinned["version"]
        )
    await start_execution(scheduler, step, new, message)


async def start_execution(
    scheduler: SchedulerPass, step: StepState, new: NewExecution, message: str
) -> None:
    """Start an execution that is nested in the step."""
    run = await _start_task(
        scheduler, step, "work", _orchestrator_as(scheduler, "workflow"), user_input(message)
    )
    await executions.begin(scheduler.tx, run, new, scheduler.execution)


async def resume_last_task(scheduler: SchedulerPass, step: StepState) -> bool:
    """Take up the step's task where it failed. Return False if the step should start afresh.

    What has acted on the world never starts afresh: the ledger of its thread keeps each call
    from being made twice.
    """
    tx = scheduler.tx
    progress = step.progress
    if progress.failed_at:
        progress.purpose, step.task_id = progress.failed_at
        progress.failed_at = None
    last = step.task_id and await runs.latest_of_task(tx, step.task_id)
    if not last:
        return False
    if last.status == "success" and not last.paused:
        # It has answered already, so the next pass acts on that answer.
        step.status = "running"
        step.due_at = AT_ONCE
        return True
    if last.target.role == "workflow" and (nested := await executions.lock(tx, last.task_id)):
        await reopen(tx, nested)
    elif (
        last.ended
        and not await ledger.has_entries(tx, last.thread_id)
        and not _failed_mid_conversation(last, step)
    ):
        if progress.purpose == "work":
            return False
        # It has changed nothing, so a new task with the same input takes its place.
        first = (await runs.of_task(tx, last.task_id))[0]
        await _start_task(scheduler, step, progress.purpose, last.target, first.request.input)
        return True
    else:
        # A new run of the same task goes on from its last checkpoint.
        await threads.lock(tx, last.thread_id)
        request = last.request.model_copy(update={"input": None, "command": None})
        await continue_task(
            tx,
            task_id=last.task_id,
            run_id=uuid4(),
            thread_id=last.thread_id,
            caller=last.caller,
            target=last.target,
            request=request,
        )
    await set_running(scheduler, step)
    return True


def _failed_mid_conversation(last: Run, step: StepState) -> bool:
    """Return whether it failed on an answer or on comments, which a fresh start would lose."""
    return last.status == "error" and bool(step.progress.revisions or step.progress.questions)


async def reopen(tx: Transaction, execution: Execution) -> None:
    """Give the steps that failed or were cancelled another go, and wake the execution.

    A judging that has come to no verdict starts afresh once the steps have ended.
    """
    for judging in await steps.remove_judging(tx, execution.id):
        await cancel_step_task(tx, judging, None, "The workflow goes on.")
    for step in await steps.of_execution(tx, execution.id):
        if step.status in {"failed", "cancelled"}:
            step.status = "pending"
            step.due_at = None
            step.ended_at = None
            step.progress.failures = step.progress.revisions = step.progress.questions = 0
            await steps.save(tx, execution.id, step)
    await steps.mark_ready_due(tx, execution.id)
    await executions.set_status(tx, execution, "active")
    await wake(tx, execution)
