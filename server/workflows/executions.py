"""Executions as clients see them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel

from interlock.server.core import Core
from interlock.server.runs.failure_details import error_in_workflow
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import TaskStatus
from interlock.state.stores.runs import model_calls, threads
from interlock.state.stores.runs.model_calls import Usage
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import Execution, Purpose, StepState, StepStatus


class StepSummary(BaseModel):
    id: str
    status: StepStatus
    output: str | None
    decision: str | None
    error: str | None
    approvals: list[UUID] = []


class StepTask(BaseModel):
    task_id: UUID
    conversation_id: UUID
    purpose: Purpose
    agent: str
    created_at: datetime


class StepDetail(StepSummary):
    needs: list[str]
    spec: dict[str, Any]
    input: str | None
    choice: str | None
    message: str | None
    decided_by: list[str]
    failures: int
    revisions: int
    task_id: UUID | None
    """Its latest task. For a nested workflow, that is an execution too."""
    conversation_id: UUID | None = None
    tasks: list[StepTask] = []
    usage: Usage | None = None
    started_at: datetime | None
    ended_at: datetime | None


class Replaced(BaseModel):
    step: StepDetail
    cause: Literal["rewind", "replan"]
    replaced_by: str
    replaced_at: datetime


class ExecutionSummary(BaseModel):
    task_id: UUID
    conversation_id: UUID
    agent: str
    user_id: str
    workflow: str | None
    version: int | None
    name: str | None
    status: TaskStatus
    current_steps: list[str]
    approvals: list[UUID]
    error: str | None
    usage: Usage
    started_at: datetime
    ended_at: datetime | None


class ExecutionDetail(ExecutionSummary):
    part_of: UUID | None
    message: str
    inputs: dict[str, Any]
    directions: dict[str, Any]
    success_criteria: list[str]
    output: str | None
    steps: list[StepDetail]
    history: list[Replaced]


def _summary(step: StepState, asking: dict[UUID, UUID]) -> StepSummary:
    waits_for = [approval for approval, task in asking.items() if task == step.task_id]
    status = step.status
    if status in {"running", "waiting"}:  # the workflow may not have woken to the news yet
        status = "waiting" if waits_for else "running"
    shown = step.result.model_dump(include={"output", "decision", "error"})
    return StepSummary(id=step.id, status=status, approvals=waits_for, **shown)


def _detail(step: StepState, asking: dict[UUID, UUID]) -> StepDetail:
    return StepDetail(
        **dict(_summary(step, asking)),
        **step.result.model_dump(include={"choice", "message", "decided_by"}),
        **step.progress.model_dump(include={"input", "failures", "revisions"}),
        **step.model_dump(include={"task_id", "started_at", "ended_at"}),
        needs=step.spec.needs,
        spec=step.spec.model_dump(exclude_defaults=True),
    )


async def step_summaries(
    core: Core, task_id: UUID, asking: dict[UUID, UUID], viewer: Caller | None
) -> list[StepSummary]:
    shown = [_summary(step, asking) for step in await steps.of_execution(core.db, task_id)]
    await _add_details(core, task_id, shown, viewer)
    return shown


async def _add_details(
    core: Core, task_id: UUID, shown: Iterable[StepSummary], viewer: Caller | None
) -> None:
    """Give each step's error its detail, if the viewer is a builder."""
    for step in shown:
        step.error = await error_in_workflow(core.db, task_id, step.error, viewer, step_id=step.id)


async def summaries(
    core: Core, found: Sequence[Execution], viewer: Caller
) -> list[ExecutionSummary]:
    current = await steps.ids_under_way(core.db, [each.id for each in found])
    return [await _overview(core, each, current.get(each.id, []), viewer) for each in found]


async def _overview(
    core: Core, execution: Execution, current: list[str], viewer: Caller
) -> ExecutionSummary:
    status, asking = execution.status, {}
    if status == "active":
        asking = await executions.pending_approvals(core.db, execution.caller.org, execution.id)
    return ExecutionSummary(
        task_id=execution.id,
        conversation_id=execution.thread_id,
        agent=execution.target.name,
        user_id=execution.caller.id,
        workflow=execution.workflow,
        version=execution.version,
        name=execution.outline.name or execution.workflow,
        status=status if status != "active" else "input_required" if asking else "running",
        current_steps=current,
        approvals=list(asking),
        error=await error_in_workflow(core.db, execution.id, execution.error, viewer),
        usage=await usage_of(core, execution.id, nested=len(execution.lineage) > 1),
        started_at=execution.created_at,
        ended_at=execution.ended_at,
    )


async def usage_of(core: Core, task_id: UUID, *, nested: bool) -> Usage:
    """The calls of a nested workflow are charged to the outermost, so they are found by step."""
    return await (steps.total_usage if nested else model_calls.usage)(core.db, task_id)


async def detail(core: Core, caller: Caller, task_id: UUID) -> ExecutionDetail:
    db, execution = core.db, await executions.find(core.db, task_id)
    thread = execution and await threads.find(db, execution.thread_id)
    if not (execution and thread and thread.visible_to(caller)):
        raise NotFoundError(f"There is no execution {task_id}.")
    asking = await executions.pending_approvals(db, caller.org, task_id)
    shown = {step.id: _detail(step, asking) for step in await steps.of_execution(db, task_id)}
    for row in await steps.tasks(db, task_id):
        if step := shown.get(row["step_id"]):
            step.tasks.append(StepTask(**row))
            if row["purpose"] in {"work", "decision"}:
                step.conversation_id = row["conversation_id"]
    for name, usage in (await steps.usage(db, task_id)).items():
        if name in shown:
            shown[name].usage = usage
    history = [
        Replaced.model_validate(row | {"step": _detail(StepState(**row["step"]), {})})
        for row in await steps.history(db, task_id)
    ]
    await _add_details(core, task_id, shown.values(), caller)
    [overview] = await summaries(core, [execution], caller)
    return ExecutionDetail(
        **dict(overview),
        **dict(execution.arguments),
        part_of=next(reversed(execution.lineage[:-1]), None),
        success_criteria=execution.outline.success_criteria,
        output=execution.output,
        steps=list(shown.values()),
        history=history,
    )
