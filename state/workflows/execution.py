"""What is remembered of a workflow that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, BeforeValidator, Field

from interlock.state.base.caller import Caller
from interlock.state.records.runs import RunRequest, Target
from interlock.state.workflows.reads import StepStatus as StepStatus
from interlock.state.workflows.reads import Verdict
from interlock.state.workflows.spec import Outline, Step

Status = Literal["active", "completed", "rejected", "failed", "cancelled"]
Purpose = Literal["work", "review", "question", "decision", "replan", "error"]

ENDED = ("completed", "rejected", "skipped")
"""A step with one of these lets those that need it go on."""


class WorkflowArguments(BaseModel):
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
    """By "agent <slug>" and "workflow <slug>". Only the outermost execution has them."""


class Execution(BaseModel):
    id: UUID
    thread_id: UUID
    lineage: list[UUID]
    caller: Annotated[Caller, BeforeValidator(Caller.of)]
    target: Target
    request: Annotated[RunRequest, BeforeValidator(RunRequest.from_stored)]
    workflow: str | None
    version: int | None
    outline: Outline
    arguments: WorkflowArguments = Field(validation_alias="given")
    status: Status
    output: str | None
    error: str | None
    created_at: datetime
    ended_at: datetime | None
    read_at: datetime
    """By the database's clock, which is the one that timers go by."""


class StepProgress(BaseModel):
    """Where a step stands between the tasks that it is made of."""

    purpose: Purpose = "work"
    input: str | None = None
    edited_input: str | None = None
    work_thread: UUID | None = None
    draft: str = ""
    failures: int = 0
    revisions: int = 0
    questions: int = 0
    deadline: datetime | None = None
    timed_out: bool = False
    failed_at: tuple[Purpose, UUID | None] | None = None
    """What to try again, while a person is asked about its failure."""
    chosen_after: list[str] = []
    """The refusals that its condition chose it for. They still stand if it fails and is skipped."""
    call_failed: bool = False
    """The agent's latest answer told of a failed call, and has been counted as a failure."""


class StepResult(BaseModel):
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
    id: str
    spec: Step
    dependants: list[str]
    unmet: int
    status: StepStatus
    due_at: datetime | None
    task_id: UUID | None
    progress: StepProgress
    result: StepResult
    started_at: datetime | None
    ended_at: datetime | None
