"""A run: one invocation of a graph on a thread. A task is made of one or more runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from pydantic import BaseModel, Field

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError
from interlock.state.records.failures import Failure
from interlock.state.records.origins import (
    FROM_CLIENT,
    PART_MODE,
    ArtifactAction,
    ClientOrigin,
    Origin,
    StepOrigin,
    TaskMode,
    TaskOrigin,
    WorkspaceTurn,
    origin_from_stored,
    origin_to_stored,
)
from interlock.state.specs.budgets import Allowance

RunStatus = Literal["pending", "running", "success", "error", "interrupted"]
TaskStatus = Literal["running", "input_required", "completed", "rejected", "failed", "cancelled"]
Strategy = Literal["reject", "interrupt", "rollback", "enqueue"]
"""What a new run does if its thread is busy: LangGraph's `multitask_strategy`."""
CancelAction = Literal["interrupt", "rollback"]
WorkflowRole = Literal["planner", "workflow", "errand"]
Role = Literal[WorkflowRole, "retry"]
"""A built-in graph that runs in the place of an agent's own.

`planner` writes a plan, and `workflow` runs one. `errand` is the stored name of a task that the
orchestrator does for a step, such as asking people. `retry` makes an approved call again.
"""
RETRIED_APPROVAL = "retried_approval"
RETRIED_ACTION = "retried_action"
"""With the one above: the keys of a `retry` run's metadata that say what it makes again."""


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
    """The built-in graph that runs in the place of the agent's own."""
    draft: bool = False
    """Whether the agent is a draft that a builder previews."""
    dry: bool = False
    """It makes no write, and runs no graph in code."""
    in_workspace: bool = False
    """Its models get the tools of a workspace."""
    disabled: bool = Field(default=False, exclude=True)
    """Never stored, so that a task that has started goes on."""
    has_internal_member: bool = Field(default=False, exclude=True)
    """Never stored: it is read when a client's request is checked."""

    @property
    def is_graph_in_code(self) -> bool:
        """Whether its state is a graph's own, and not the `messages` of a stored agent."""
        return not self.agents or (len(self.agents) == 1 and bool(self.graphs))

    @property
    def is_users_graph(self) -> bool:
        """Whether it is a graph in code called directly, whose exceptions its clients expect."""
        return bool(self.graphs) and not (self.agents or self.role)

    def failure_from(self, error: BaseException) -> Failure:
        """Return what to store of the exception that ended a run of this target."""
        return Failure.from_exception(error, agent=self.name, verbatim=self.is_users_graph)

    def check_steerable(self) -> None:
        """Raise ForbiddenError if a jump or a state edit could lead to an internal member."""
        if self.has_internal_member:
            raise ForbiddenError(
                f"{self.name} alone chooses what its team does, so its threads take no `goto`, "
                "`update` or state edit. Send it a message."
            )

    def as_dry(self) -> Self:
        """Return this target so that it makes no write, and needs none of its graphs in code."""
        return self.model_copy(update={"dry": True, "graphs": ()})

    def for_new_task(self) -> Self:
        """Return this target, or raise ConflictError if its agent is disabled."""
        if self.disabled:
            raise ConflictError(f"The agent {self.name} is disabled. A builder can enable it.")
        return self


class RunRequest(BaseModel, frozen=True):
    """What a run is asked to do. With neither input nor command, the thread continues."""

    input: Any = None
    command: dict[str, Any] | None = None
    """`update`, `goto`, and `resume` as a map from interrupt id to answer.

    `answer` is for a node that a state edit has left about to ask again, under a new id.
    """
    checkpoint: dict[str, Any] | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    """The request's headers that langgraph.json passes on to the graph's `configurable`."""
    context: Any = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    stream_mode: list[str] = Field(default_factory=list)
    subgraphs: bool = False
    durability: Literal["sync", "async", "exit"] = "sync"
    strategy: Strategy = "enqueue"
    webhook: str | None = None
    origin: Origin = Field(default=FROM_CLIENT, exclude=True)
    """What kind of run this is. `model_dump` leaves it out, so store `to_stored()`."""
    trace: str | None = None
    """The span that submitted it, as a W3C `traceparent`."""
    stopping: bool = False
    """Its task was cancelled. The run settles the calls that had begun, and makes no other."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Return the request that a `request` column holds."""
        return cls.model_validate({**stored, "origin": origin_from_stored(stored)})

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON for a `request` column."""
        return self.model_dump(exclude_defaults=True) | origin_to_stored(self.origin)

    def continuing(self, previous: "RunRequest") -> Self:
        """Return this request with the mode and the brief of the run whose task it carries on."""
        origin: Origin
        if isinstance(self.origin, StepOrigin | WorkspaceTurn):
            origin = self.origin.model_copy(update={"brief": previous.brief})
        elif previous.mode:
            origin = TaskOrigin(mode=previous.mode, brief=previous.brief)
        else:
            origin = FROM_CLIENT
        return self.model_copy(update={"origin": origin})

    # These are read for each event of a run. `type(...) is` spares them `isinstance`, which is
    # slow when a pydantic model does not match.

    @property
    def mode(self) -> TaskMode | None:
        """The mode of its task, or None for a LangGraph client's run.

        A run with a mode logs the events that a task's stream needs.
        """
        origin = self.origin
        if type(origin) is ClientOrigin:
            return None
        return origin.mode if type(origin) is TaskOrigin else PART_MODE

    @property
    def brief(self) -> str:
        """What every agent of its task is asked, besides the input."""
        return "" if isinstance(self.origin, ClientOrigin) else self.origin.brief

    @property
    def action(self) -> ArtifactAction | None:
        """What its task did to an artifact, if it ran no graph."""
        return self.origin.action if type(self.origin) is TaskOrigin else None

    @property
    def step_of(self) -> StepOrigin | None:
        """The workflow's step that waits for this run's task, if one does."""
        return self.origin if type(self.origin) is StepOrigin else None

    @property
    def turn(self) -> WorkspaceTurn | None:
        """The workspace turn that this run is, if it is one."""
        return self.origin if type(self.origin) is WorkspaceTurn else None

    @property
    def charged_to(self) -> UUID | None:
        """The task that this run's task is a part of, and whose usage includes it."""
        part = self.step_of or self.turn
        return part.charged_to if part else None

    @property
    def is_from_cron(self) -> bool:
        """Whether a cron started it. LangGraph's clients expect the cron's id in the metadata."""
        return "cron_id" in self.metadata

    @property
    def breakpoints(self) -> list[tuple[str, str]]:
        """The nodes that it names to stop at, as pairs of the request's field and the node."""
        fields = {
            "interrupt_before": self.interrupt_before,
            "interrupt_after": self.interrupt_after,
        }
        return [
            (field, node) for field, nodes in fields.items() if nodes != "*" for node in nodes or ()
        ]

    @property
    def moves_on(self) -> bool:
        """Whether it takes the thread elsewhere, rather than on from where it stands."""
        steers = (self.command or {}).keys() & {"goto", "update"}
        return self.input is not None or bool(steers or self.checkpoint)


class Fence(NamedTuple):
    """One attempt at a run.

    A worker's writes carry it, and are refused once a later attempt has taken the run over.
    """

    run_id: UUID
    attempt: int


class Event(NamedTuple):
    """One entry of a run's event log. `data` is JSON."""

    seq: int
    name: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Run:
    """A run as it is stored."""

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
    """Its job in the queue, if it has one."""
    attempt: int
    takeovers: int
    """How often a worker has taken it over from one that was lost."""
    command_applied: bool
    """Its command has been given to the graph, so a later attempt must not give it again."""
    cancel_action: CancelAction | None
    cancel_reason: str | None
    paused: bool
    """It ended at an interrupt or a breakpoint, and a later run can go on from there."""
    output: Any
    error: Failure | None
    created_at: datetime
    updated_at: datetime
    is_output_large: bool = False

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        """Return the run that a row of `runs` holds. For one that has ended, see `of_rows`."""
        row.setdefault("is_output_large", False)
        fields = {name: row[name] for name in cls.__slots__}
        fields["caller"] = Caller.of(row["caller"])
        fields["target"] = Target.model_validate(row["target"])
        fields["request"] = RunRequest.from_stored(row["request"])
        fields["error"] = Failure.from_stored(row["error"]) if row["error"] else None
        return cls(**fields)

    @property
    def fence(self) -> Fence:
        """The fence of its present attempt."""
        return Fence(self.id, self.attempt)

    @property
    def rolled_back(self) -> bool:
        """Whether it was cancelled with `rollback`, which discards its checkpoints."""
        return self.status == "interrupted" and self.cancel_action == "rollback"

    @property
    def at_a_breakpoint(self) -> bool:
        """Whether it has paused without asking anyone anything."""
        has_interrupts = isinstance(self.output, dict) and "__interrupt__" in self.output
        return self.paused and not has_interrupts

    @property
    def ended(self) -> bool:
        """Whether it is over. A run that has paused is."""
        return self.status not in {"pending", "running"}
