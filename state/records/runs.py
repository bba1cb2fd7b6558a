"""What a run is made of."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from pydantic import BaseModel, Field

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError
from interlock.state.specs.budgets import Allowance

RunStatus = Literal["pending", "running", "success", "error", "interrupted"]
TaskStatus = Literal["running", "input_required", "completed", "rejected", "failed", "cancelled"]
Strategy = Literal["reject", "interrupt", "rollback", "enqueue"]
CancelAction = Literal["interrupt", "rollback"]
Role = Literal["planner", "workflow", "errand"]


class Target(BaseModel, frozen=True):
    """The graph that a run executes."""

    name: str
    assistant_id: UUID
    agents: tuple[int, ...] = ()
    """The pinned versions of a stored agent and its whole team. Empty for a graph in code."""
    graphs: tuple[str, ...] = ()
    """The graphs in code that a worker must have."""
    budgets: tuple[Allowance, ...] = ()
    planning: bool = False
    """Every agent that could act is replaced by one that only describes what it would do."""
    role: Role | None = None
    """The graph of a project that runs in the place of the agent's own."""
    draft: bool = False
    """Whether the agent is a draft that a builder previews."""
    in_workspace: bool = False
    """Its models get the tools of a workspace."""
    disabled: bool = Field(default=False, exclude=True)
    """Never stored, so that a task that has started goes on."""

    @property
    def is_graph_in_code(self) -> bool:
        """Whether its state is a graph's own, and not the `messages` of a stored agent."""
        return not self.agents or (len(self.agents) == 1 and bool(self.graphs))

    def for_new_task(self) -> Self:
        if self.disabled:
            raise ConflictError(f"The agent {self.name} is disabled. A builder can enable it.")
        return self


class WorkspaceTurn(BaseModel, frozen=True):
    """Marks a run as an agent's turn in a workspace."""

    workspace_id: UUID
    agent: str
    replay: bool = False
    from_agent: bool = False
    """It answers an agent's message, not a person's."""
    chosen: bool = False
    """The message named nobody, and the workspace's policy chose this agent."""


class RunRequest(BaseModel, frozen=True):
    """What to do with it. With neither input nor command, the thread continues."""

    input: Any = None
    command: dict[str, Any] | None = None
    """`update`, `goto`, and `resume` as a map from interrupt id to answer.

    `answer` is for a node that a state edit has left about to ask again, under a new id.
    """
    checkpoint: dict[str, Any] | None = None
    config: dict[str, Any] = {}
    context: Any = None
    metadata: dict[str, Any] = {}
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    stream_mode: list[str] = []
    subgraphs: bool = False
    durability: Literal["sync", "async", "exit"] = "sync"
    strategy: Strategy = "enqueue"
    webhook: str | None = None
    mode: str | None = None
    """The mode of a task. It makes the run log the events that a task's stream needs."""
    action: str | None = None
    """What the task did to an artifact, if it ran no graph."""
    brief: str = ""
    """What the mode asks of every agent of the task, such as the plan to follow."""
    trace: str | None = None
    """The span that submitted it, as a W3C `traceparent`."""
    charged_to: UUID | None = None
    """The task that this one is a part of, and whose usage includes it."""
    step_of: tuple[UUID, str] | None = None
    """The execution, and its step, that wait for this task."""
    turn: WorkspaceTurn | None = None
    stopping: bool = False
    """Its task was cancelled. The run settles the calls that had begun, and makes no other."""

    @property
    def breakpoints(self) -> list[tuple[str, str]]:
        """Each node that it names to stop at, after the field that names it."""
        given = {"interrupt_before": self.interrupt_before, "interrupt_after": self.interrupt_after}
        return [(f, name) for f, names in given.items() if names != "*" for name in names or ()]

    @property
    def moves_on(self) -> bool:
        """Whether it takes the thread elsewhere, rather than on from where it stands."""
        steers = (self.command or {}).keys() & {"goto", "update"}
        return self.input is not None or bool(steers or self.checkpoint)


class Fence(NamedTuple):
    run_id: UUID
    attempt: int


class Event(NamedTuple):
    seq: int
    name: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Run:
    id: UUID
    thread_id: UUID
    task_id: UUID
    caller: Caller
    """Whom the run acts as. After an approval that is still the user who asked."""
    submitted_by: str
    target: Target
    request: RunRequest
    status: RunStatus
    job_id: int | None
    attempt: int
    takeovers: int
    command_applied: bool
    cancel_action: CancelAction | None
    cancel_reason: str | None
    paused: bool
    output: Any
    error: dict[str, str] | None
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        fields = {name: row[name] for name in cls.__slots__}
        fields["caller"] = Caller.of(row["caller"])
        fields["target"] = Target.model_validate(row["target"])
        fields["request"] = RunRequest.model_validate(row["request"])
        return cls(**fields)

    @property
    def fence(self) -> Fence:
        return Fence(self.id, self.attempt)

    @property
    def rolled_back(self) -> bool:
        return (self.status, self.cancel_action) == ("interrupted", "rollback")

    @property
    def at_a_breakpoint(self) -> bool:
        """It has paused without asking anyone anything."""
        return self.paused and not (
            isinstance(self.output, dict) and "__interrupt__" in self.output
        )

    @property
    def ended(self) -> bool:
        return self.status not in {"pending", "running"}
