"""What is remembered of a workflow that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, BeforeValidator, Field

from interlock.state.base.caller import Caller
from interlock.state.records.runs import RunRequest, Target
from interlock.state.workflows.reads import StepStatus as StepStatus
from interlock.state.workflows.reads import Verdict
from interlock.state.workflows.spec import Outline, Step
from interlock.state.workflows.verdict import SuccessVerdict

Status = Literal["active", "completed", "rejected", "failed", "cancelled"]
Purpose = Literal["work", "review", "question", "decision", "replan", "error", "verdict"]
"""What one of a step's tasks is for.

- work: the step's agent or nested workflow does the step.
- review: another agent comments on that work.
- question: the orchestrator or the user answers a question of the step's agent.
- decision: people decide a human step.
- replan: the orchestrator plans the rest anew, after a person's feedback.
- error: a person says what to do about the step's failure.
- verdict: the orchestrator or a person judges the workflow's result.
"""

ENDED = ("completed", "rejected", "skipped")
"""A step with one of these lets those that need it go on."""

JUDGING = "judging the result"
"""The id of the row that has a result judged. No step can have it, since it is no slug."""

AT_ONCE = datetime(1970, 1, 1, tzinfo=UTC)
"""The `due_at` of a step that has news. With the present time, a clock that is set back would
leave the step waiting for a timer that was never set.
"""


class Item(BaseModel):
    """One item of a `for_each` step's list, with that step's templates filled for it."""

    value: Any
    input: str = ""
    question: str = ""
    inputs: dict[str, Any] = {}
    directions: dict[str, Any] = {}


class WorkflowArguments(BaseModel):
    """What the caller of a workflow passes to it."""

    message: str = ""
    inputs: dict[str, Any] = {}
    directions: dict[str, Any] = {}


@dataclass(frozen=True)
class NewExecution:
    """All that an execution begins with."""

    outline: Outline
    steps: Sequence[Step]
    arguments: WorkflowArguments
    workflow: str | None = None
    version: int | None = None
    pins: Mapping[str, Any] | None = None
    """The versions of agents and workflows that it uses, by "agent <slug>" and "workflow <slug>".

    Only the outermost execution has them.
    """
    items_of: str | None = None
    items: Sequence[Item] = ()
    """With `items_of`: the item of each step."""
    item: Item | None = None


class Execution(BaseModel):
    """One run-through of a workflow. Its id is that of its task."""

    id: UUID
    thread_id: UUID
    lineage: list[UUID]
    """The ids of the executions that it is nested in, outermost first, and last its own."""
    caller: Annotated[Caller, BeforeValidator(Caller.of)]
    target: Target
    request: Annotated[RunRequest, BeforeValidator(RunRequest.from_stored)]
    workflow: str | None
    """The slug of the saved workflow that it runs, if it runs one."""
    version: int | None
    outline: Outline
    arguments: WorkflowArguments = Field(validation_alias="given")
    items_of: str | None
    """The id of the enclosing execution's `for_each` step, if this one's steps are its items."""
    item: Item | None
    """The item that it works on, if it is a sub-project inside a `for_each` step."""
    is_judged: bool
    """It completes only if its result meets its success criteria."""
    verdict: SuccessVerdict | None
    status: Status
    output: str | None
    error: str | None
    """Why it fails. While it is still active, this keeps further steps from starting."""
    began_at: datetime
    """When the outermost execution began."""
    created_at: datetime
    ended_at: datetime | None
    read_at: datetime
    """When this row was read, by the database's clock, which is the one that timers go by."""


class StepProgress(BaseModel):
    """Where a step stands between the tasks that it is made of."""

    purpose: Purpose = "work"
    """What its latest task is for."""
    input: str | None = None
    edited_input: str | None = None
    """An input that a person gave it in a rewind, in the place of its own."""
    work_thread: UUID | None = None
    """The conversation in which its agent does the work."""
    draft: str = ""
    """The work that is under review."""
    failures: int = 0
    revisions: int = 0
    questions: int = 0
    deadline: datetime | None = None
    timed_out: bool = False
    failed_at: tuple[Purpose, UUID | None] | None = None
    """The purpose and id of the task to try again, while a person is asked about its failure."""
    chosen_after: list[str] = []
    """The refusals that its condition chose it for. They still stand if it fails and is skipped."""
    call_failed: bool = False
    """The agent's latest answer told of a failed call or was cut short, and has been counted."""


class StepResult(BaseModel):
    """How a step turned out."""

    output: str | None = None
    decision: Verdict | None = None
    choice: str | None = None
    text: str | None = None
    """With a choice: the text that it was made about, as people left it."""
    message: str | None = None
    decided_by: list[str] = []
    error: str | None = None
    refusals: list[str] = []
    """The steps, this or upstream, that people did not approve and no condition has read."""
    passed_over: list[str] = []
    """The refusals upstream that a condition has read, and did not choose this branch for."""


class StepState(BaseModel):
    """One step of an execution, as it is stored."""

    id: str
    spec: Step
    item: Item | None = None
    """The item that it is for, if it is one of a `for_each` step."""
    dependants: list[str]
    """The steps that need it."""
    unmet: int
    """How many of the steps that it needs have yet to end."""
    status: StepStatus
    due_at: datetime | None
    """When the scheduler must look at it: its task has news, or a back-off or timeout ends."""
    task_id: UUID | None
    """Its latest task."""
    progress: StepProgress
    result: StepResult
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def runs_items(self) -> bool:
        """Whether its latest task, if it has one, is the execution of its items."""
        return self.spec.for_each is not None and self.progress.purpose == "work"
