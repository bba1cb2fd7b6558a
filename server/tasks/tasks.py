"""Tasks: one message to an agent, across all the runs that its pauses split it into."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from interlock.server.core import Core
from interlock.server.runs.answers import answer_of_run, joined_run, text_of_chunk
from interlock.server.runs.artifacts import credit_of
from interlock.server.runs.failure_details import error_of_run
from interlock.server.runs.follow import follow, wait
from interlock.server.runs.views import approval_view
from interlock.server.workflows.executions import StepSummary, step_summaries, usage_of
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.failures import shown_to
from interlock.state.records.marks import AnswerMarks, Incomplete
from interlock.state.records.runs import Event, Run, TaskStatus
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import artifacts, messages, runs, threads
from interlock.state.stores.runs.artifacts import Artifact
from interlock.state.stores.workflows import executions

_AFTER_A_PAUSE = 1_000_000
"""In an id: later than each event that closed the stream at the pause."""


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


class Update(NamedTuple):
    """One event of a task's stream."""

    id: str
    """Numbers joined by "-", which rise through the stream and are the same on every replay."""
    name: str
    data: Any


def position_of(update_id: str, field: str = "id") -> tuple[int, ...]:
    try:
        return tuple(map(int, update_id.split("-")))
    except ValueError:
        raise InvalidError(field, "is not an id from this stream") from None


async def latest_run(core: Core, caller: Caller, task_id: UUID) -> Run:
    """The id may also be one that a client gave to a yes or no, which went on with a task."""
    run = await runs.latest_of_task(core.db, task_id)
    if run is None and (answered := await runs.task_with_id(core.db, task_id)):
        run = await runs.latest_of_task(core.db, answered)
    thread = run and await threads.find(core.db, run.thread_id)
    if not (run and thread and thread.visible_to(caller)):
        raise NotFoundError(f"There is no task {task_id}.")
    return run


async def latest_run_of(core: Core, caller: Caller, agent: str, task_id: UUID) -> Run:
    run = await latest_run(core, caller, task_id)
    if run.target.name != agent:
        raise NotFoundError(f"There is no task {task_id} of {agent}.")
    return run


async def describe(core: Core, run: Run, viewer: Caller | None = None) -> Task:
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
            return await describe(core, latest, viewer)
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
    task = await describe(core, joined, viewer)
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


async def settle(core: Core, run: Run, viewer: Caller | None = None) -> Task:
    """Wait until the task ends or pauses."""
    while True:
        task = await describe(core, await wait(core, run), viewer)
        if task.status != "running":
            return task
        if joined := await joined_run(core, run):
            await wait(core, joined)
        run = await runs.latest_of_task(core.db, run.task_id) or run


async def updates(
    core: Core, caller: Caller, task_id: UUID, *, answer_only: bool = False
) -> AsyncIterator[Update | None]:
    """The task's stream from its start until it ends or pauses, with None as a heartbeat.

    The tokens since the last `reset` add up to the task's content. With `answer_only` they leave
    out what a paused task waits for, which other protocols say in their own way.
    """
    teller, runs_told = _Teller(caller), 0
    while chain := (await runs.of_task(core.db, task_id))[runs_told:]:
        ended = None
        for run in chain:
            runs_told += 1
            if runs_told > 1 and not answer_only:  # a client may have been told what it waited for
                yield Update(f"{runs_told}-0-{_AFTER_A_PAUSE}", *teller.start_over())
            async for item in follow(core, run.id):
                if isinstance(item, Run):
                    ended = item
                    continue
                yield None
                for event in item:
                    for number, told in enumerate(teller.tell(event)):
                        yield Update(f"{runs_told}-{event.seq}-{number}", *told)
        if ended is None:
            return
        task = await describe(core, ended, caller)
        if task.status == "running" and "joined" in task.metadata:
            task = await settle(core, ended, caller)
        if task.status == "running":
            continue
        closing = teller.complete(task.answer if answer_only else task.content)
        for approval_id in task.approvals:
            approval = await approvals.get(core.db, approval_id)
            closing.append(("approval", approval_view(approval, caller)))
        for number, told in enumerate([*closing, ("done", task)]):
            yield Update(f"{runs_told + 1}-0-{number}", *told)
        return


class _Teller:
    def __init__(self, viewer: Caller) -> None:
        self._viewer = viewer
        self._message: str | None = None
        self._said: list[str] = []

    def tell(self, event: Event) -> list[tuple[str, Any]]:
        if event.name == "step" and b'"detail"' in event.data:
            step = orjson.loads(event.data)
            if detail := step.pop("detail", None):
                step["notice"] = shown_to(self._viewer, step["notice"], detail)
            return [("step", step)]
        if event.name in {"route", "step"}:
            return [(event.name, orjson.Fragment(event.data))]
        if event.name.partition("|")[0] != "messages":
            return []
        chunk, _ = orjson.loads(event.data)
        text = text_of_chunk(chunk)
        if not text:
            return []
        # A new message starts over: the one before it was cut off, or was not the answer.
        restart = self._reset() if chunk["id"] != self._message else []
        self._message = chunk["id"]
        self._said.append(text)
        return [*restart, ("token", {"text": text})]

    def start_over(self) -> tuple[str, Any]:
        self._said = []
        return "reset", {}

    def _reset(self) -> list[tuple[str, Any]]:
        said, self._said = self._said, []
        return [("reset", {})] if said else []

    def complete(self, content: str | None) -> list[tuple[str, Any]]:
        """An answer that no model streamed, such as a call's result, comes as one token."""
        if content is None:
            return []
        said = "".join(self._said)
        restart = [] if content.startswith(said) else self._reset()
        rest = content if restart else content[len(said) :]
        return [*restart, ("token", {"text": rest})] if rest else restart
