"""Tasks: one message to an agent, across all the runs that its pauses split it into."""

from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from pydantic import BaseModel

from interlock.server.core import Core
from interlock.server.runs.answers import answer_of_run, joined_run
from interlock.server.runs.artifacts import credit_of
from interlock.server.runs.failure_details import error_of_run
from interlock.server.workflows.executions import StepSummary, step_summaries, usage_of
from interlock.state.base.caller import Caller
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks, Incomplete
from interlock.state.records.runs import Run, TaskStatus
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import artifacts, messages, runs, threads
from interlock.state.stores.runs.artifacts import Artifact
from interlock.state.stores.workflows import executions


class Task(BaseModel):
    task_id: UUID
    conversation_id: UUID
    user_id: str
    mode: str
    status: TaskStatus
    content: str | None
    incomplete: Incomplete | None = None
    """Why `content` was cut short, if it was."""
    artifact: Artifact | None
    artifacts: list[Artifact] | None = None
    """For the action `list`: the versions, newest first."""
    steps: list[StepSummary] | None = None
    """Those of the workflow that it runs."""
    approvals: list[UUID]
    error: str | None
    metadata: dict[str, Any]

    @property
    def answer(self) -> str | None:
        """Its `content`, unless that only says what it waits for."""
        has_answered = self.status in {"completed", "rejected"} or self.incomplete
        return self.content if has_answered else None


async def describe_task(core: Core, run: Run, viewer: Caller | None = None) -> Task:
    """The task as this run, its latest, leaves it. A builder's view has its errors' details."""
    if joined := await joined_run(core, run):
        return await _as_joined(core, run, joined, viewer)
    pending: list[Approval] = []
    steps, is_workflow = None, run.target.role == "workflow"
    if is_workflow:
        asking = await executions.pending_approvals(core.db, run.caller.org, run.task_id)
        steps = await step_summaries(core, run.task_id, asking, viewer)
        pending = [await approvals.get(core.db, approval_id) for approval_id in asking]
    elif run.paused or run.status in {"interrupted", "error"}:
        pending = [a for a in await approvals.of_task(core.db, run) if a.status == "pending"]
    # It may have been withdrawn, decided or rewound since the run was read.
    if run.ended and (is_workflow or not (pending or answer_of_run(run))):
        latest = await runs.latest_of_task(core.db, run.task_id)
        if latest and latest.id != run.id:
            return await describe_task(core, latest, viewer)
    answer = answer_of_run(run)
    nested = is_workflow and run.request.step_of is not None
    metadata: dict[str, Any] = {"usage": await usage_of(core, run.task_id, nested=nested)}
    if answer:
        metadata |= credit_of(answer)
    if isinstance(run.output, dict) and "sticky_agents" in run.output:
        metadata["current_sub_agent"] = next(iter(run.output["sticky_agents"] or ()), None)
    content, incomplete = await _content(core, run, answer, pending)
    return Task(
        task_id=run.task_id,
        conversation_id=run.thread_id,
        user_id=run.caller.id,
        mode=run.request.mode or "converse",
        status=await _status(core, run, answer, waits=any(not each.detached for each in pending)),
        content=content,
        incomplete=incomplete,
        **await _artifacts(core, run) if answer else {"artifact": None},
        steps=steps,
        approvals=[approval.id for approval in pending],
        error=await error_of_run(core.db, run, viewer),
        metadata=metadata,
    )


async def _as_joined(core: Core, run: Run, joined: Run, viewer: Caller | None) -> Task:
    """A task that has joined another waits with it, and has its outcome."""
    task = await describe_task(core, joined, viewer)
    task.task_id, task.user_id = run.task_id, run.caller.id
    task.metadata["usage"] = await usage_of(core, run.task_id, nested=False)
    task.metadata["joined"] = joined.task_id
    if task.approvals:
        task.content = f"{sentences.ALREADY_ASKED} {task.content}"
    return task


async def _content(
    core: Core, run: Run, answer: AIMessage | None, pending: list[Approval]
) -> tuple[str | None, Incomplete | None]:
    """Return the task's text, and why it was cut short if it was."""
    if answer:
        return str(answer.text), AnswerMarks.of(answer).incomplete
    if pending:
        return sentences.what_waits(pending), None
    if run.status == "interrupted" and not run.rolled_back:
        if said := await messages.cancelled_answer(core.db, run.thread_id, run.task_id):
            return said, "cancelled"
    if run.paused:
        asked = await approvals.of_task(core.db, run)
        if asked and (asked[-1].kind, asked[-1].status) == ("confirm", "withdrawn"):
            return sentences.what_was_not_done(asked[-1]), None
    return None, None


async def _artifacts(core: Core, run: Run) -> dict[str, Any]:
    if run.request.action:
        return {name: run.output.get(name) for name in ("artifact", "artifacts")}
    makes_one = run.request.mode in artifacts.KIND_OF_MODE
    return {"artifact": await artifacts.of_task(core.db, run.task_id) if makes_one else None}


async def _status(core: Core, run: Run, answer: AIMessage | None, *, waits: bool) -> TaskStatus:
    if not run.ended:
        return "input_required" if waits else "running"
    if run.status == "error":
        return "failed"
    if run.status == "interrupted":
        return "cancelled"
    if answer is None:
        if run.at_a_breakpoint:  # it waits until another task or an edit takes its thread
            thread = await threads.find(core.db, run.thread_id)
            waits |= thread is not None and thread.task_id == run.task_id
        return "input_required" if waits else "cancelled"
    if not AnswerMarks.of(answer).rejected:
        return "completed"
    # A thread that goes on after a cancel finds its request withdrawn, which nobody rejected.
    asked = await approvals.of_task(core.db, run)
    return "cancelled" if asked and asked[-1].status == "withdrawn" else "rejected"
