"""Starting the tasks that a step is made of."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from interlock.state.base.templates import render
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import StepOrigin
from interlock.state.records.runs import Role, Run, RunRequest, Target
from interlock.state.scheduler.waking import wake
from interlock.state.stores.approvals import ledger
from interlock.state.stores.runs import queue, runs, threads
from interlock.state.stores.runs.new_runs import (
    continue_task,
    start_run,
)
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import (
    Execution,
    NewExecution,
    Purpose,
    StepState,
    WorkflowArguments,
)
from interlock.state.workflows.inputs import validate_arguments
from interlock.state.workflows.spec import Workflow
from interlock.state.workflows.values import MAY_ASK, brief_of


@dataclass
class SchedulerPass:
    """One transaction in which a workflow moves on."""

    tx: Transaction
    execution: Execution
    now: datetime
    events: list[dict[str, Any]] = field(default_factory=list)
    again: bool = False
    """There is more to do at once."""
    busy: bool = False
    """Some step runs, or waits to be retried."""

    async def alarm(self, step: StepState, seconds: float) -> None:
        step.due_at = self.now + timedelta(seconds=seconds)
        await queue.set_timer(
            self.tx, queue.TimerKind.WORKFLOW_STEP, step.due_at, id=self.execution.id
        )


async def set_running(turn: SchedulerPass, step: StepState) -> None:
    """Its timeout starts again: time that it spent waiting for a person does not count."""
    step.status, step.due_at, step.progress.timed_out = "running", None, False
    if step.spec.timeout_seconds and step.progress.purpose in {"work", "review"}:
        await turn.alarm(step, step.spec.timeout_seconds)
    step.progress.deadline = step.due_at


async def _start(
    turn: SchedulerPass,
    step: StepState,
    purpose: Purpose,
    target: Target,
    given: dict[str, Any],
    *,
    thread_id: UUID | None = None,
    brief: str = "",
) -> Run:
    execution, task_id = turn.execution, uuid4()
    caller, root = execution.caller, execution.lineage[0]
    if thread_id is None:
        thread_id = uuid4()
        await threads.create(turn.tx, caller, thread_id, part_of=execution.id)
    shared = {
        each.agent: each.model_copy(update={"task_id": root}) for each in execution.target.budgets
    }
    own = [each for each in target.budgets if each.agent not in shared]
    origin = StepOrigin(
        execution_id=execution.id,
        step_id=step.id,
        brief=f"{brief_of(execution)}\n\n{brief}".strip(),
        charged_to=root,
    )
    request = RunRequest(input=given, origin=origin)
    run = await start_run(
        turn.tx,
        run_id=task_id,
        thread_id=thread_id,
        caller=caller,
        target=target.model_copy(update={"budgets": (*shared.values(), *own)}),
        request=request,
    )
    await steps.add_task(turn.tx, execution.id, step.id, purpose, run)
    step.task_id, step.progress.purpose = task_id, purpose
    await set_running(turn, step)
    return run


def user_input(text: str) -> dict[str, Any]:
    """It has an id, so that a task which is given its input again does not hold it twice."""
    return {"messages": [{"role": "user", "content": text, "id": str(uuid4())}]}


async def _agent(turn: SchedulerPass, slug: str | None) -> Target:
    return Target(**await executions.pinned(turn.tx, turn.execution, f"agent {slug}"))


async def start_work(turn: SchedulerPass, step: StepState, message: str) -> None:
    """An answer or a reviewer's comments go to the conversation that the work began in."""
    target, brief = await _agent(turn, step.spec.agent), MAY_ASK if step.spec.questions else ""
    thread_id = step.progress.work_thread
    run = await _start(
        turn, step, "work", target, user_input(message), thread_id=thread_id, brief=brief
    )
    step.progress.work_thread = run.thread_id


async def start_review(turn: SchedulerPass, step: StepState, reviewer: str, message: str) -> None:
    await _start(turn, step, "review", await _agent(turn, reviewer), user_input(message))


def _as(turn: SchedulerPass, role: Role) -> Target:
    return turn.execution.target.model_copy(update={"role": role})


async def start_orchestrator_task(
    turn: SchedulerPass, step: StepState, purpose: Purpose, message: str, **errand: Any
) -> None:
    """A task for the orchestrator itself, such as asking a person."""
    given = user_input(message) | {"errand": errand | {"purpose": purpose}}
    await _start(turn, step, purpose, _as(turn, "errand"), given)


async def start_nested(
    turn: SchedulerPass, step: StepState, message: str, values: dict[str, Any]
) -> None:
    outer, spec = turn.execution, step.spec
    if spec.steps:
        outline = outer.outline.model_copy(update={"name": spec.name, "output": None})
        new = NewExecution(
            outline, spec.steps, outer.arguments.model_copy(update={"message": message})
        )
    else:
        pinned = await executions.pinned(turn.tx, outer, f"workflow {spec.workflow}")
        nested = Workflow(**pinned["spec"])
        given = WorkflowArguments(
            message=message,
            inputs=validate_arguments(nested.inputs, render(spec.inputs, values), "inputs"),
            directions=validate_arguments(
                nested.directions, render(spec.directions, values), "directions"
            ),
        )
        new = NewExecution(nested.outline, nested.steps, given, spec.workflow, pinned["version"])
    run = await _start(turn, step, "work", _as(turn, "workflow"), user_input(message))
    await executions.begin(turn.tx, run, new, outer.lineage)


async def resume_last_task(turn: SchedulerPass, step: StepState) -> bool:
    """Take up the step's task where it failed. False if the step should start afresh.

    What has acted on the world never starts afresh: the ledger of its thread keeps each call
    from being made twice.
    """
    tx, progress = turn.tx, step.progress
    if progress.failed_at:
        (progress.purpose, step.task_id), progress.failed_at = progress.failed_at, None
    last = step.task_id and await runs.latest_of_task(tx, step.task_id)
    if not last:
        return False
    if last.status == "success" and not last.paused:
        step.status, step.due_at = "running", turn.now
        return True
    if last.target.role == "workflow" and (nested := await executions.lock(tx, last.task_id)):
        await reopen(tx, nested)
    elif last.ended and not await ledger.any_made(tx, last.thread_id) and not _midway(last, step):
        if progress.purpose == "work":
            return False
        first = (await runs.of_task(tx, last.task_id))[0]
        await _start(turn, step, progress.purpose, last.target, first.request.input)
        return True
    else:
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
    await set_running(turn, step)
    return True


def _midway(last: Run, step: StepState) -> bool:
    """It failed on an answer or on comments, which a fresh start would lose."""
    return last.status == "error" and bool(step.progress.revisions or step.progress.questions)


async def reopen(tx: Transaction, execution: Execution) -> None:
    """Give the steps that failed or were cancelled another go, and wake the execution."""
    for step in await steps.of_execution(tx, execution.id):
        if step.status in {"failed", "cancelled"}:
            step.status, step.due_at, step.ended_at = "pending", None, None
            step.progress.failures = step.progress.revisions = step.progress.questions = 0
            await steps.save(tx, execution.id, step)
    await steps.mark_ready_due(tx, execution.id)
    await executions.set_status(tx, execution, "active")
    await wake(tx, execution)
