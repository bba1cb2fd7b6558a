"""What goes into a sandbox, in which agents run and touch nothing, and what comes out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Protocol
from uuid import UUID, uuid4

from langchain_core.messages import AnyMessage
from pydantic import BaseModel

from interlock.state.base.caller import Caller
from interlock.state.message_window import Link
from interlock.state.policies.calls import Call, HttpRequest
from interlock.state.records.approvals import Approval, Kind, Question, Status
from interlock.state.records.marks import Incomplete
from interlock.state.specs.policy import ApprovalPolicy


@dataclass(frozen=True)
class Reply:
    """What a service, a tool or an external agent says to a call, as text or as data."""

    body: Any


@dataclass(frozen=True)
class Recorded:
    """A call's result as the ledger stores it."""

    result: Any


@dataclass(frozen=True)
class Failed:
    """A call fails, and nothing has happened."""

    message: str
    detail: str = ""


@dataclass(frozen=True)
class Settled:
    """How people answer a question."""

    status: Literal["approved", "rejected", "responded", "expired", "withdrawn"] = "approved"
    message: str = ""
    args: dict[str, Any] | None = None
    """The arguments, if an approver edits them."""


class Answers(Protocol):
    """Stands in for the services and the people outside. With None, the task stops there."""

    def result_of(self, call: Call) -> Reply | Recorded | Failed | None: ...

    def decision_on(self, question: Question) -> Settled | None: ...


@dataclass(kw_only=True)
class Conversation:
    """All that a sandbox keeps from one message to the next. Each task brings it up to date."""

    user: Caller
    is_direct: bool = False
    """The user names the agent themselves, so an `internal` one is out of their reach."""
    thread_id: UUID = field(default_factory=uuid4)
    """A stored thread lends its files, and the messages that have left its state."""
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    """What agents take for the present. They recall no later memory."""
    messages: list[AnyMessage] = field(default_factory=list)
    holders: list[str] = field(default_factory=list)
    """The members that hold the conversation, one per level of the team."""
    waiting: tuple[Approval, ...] = ()
    """The user's earlier requests that are still open."""
    writes: set[str] = field(default_factory=set)
    """The fingerprints of the writes so far, which an equal one would repeat."""
    totals: dict[tuple[str, str], Decimal] = field(default_factory=dict)
    """Policies' running totals, by the policy's name and the group."""
    member_calls: dict[str, list[Link]] = field(default_factory=dict)
    """The calls behind members' answers, by the key that each answer is marked with."""


class SeenCall(BaseModel):
    """An outward call that an agent has asked for."""

    name: str
    agent: str
    connection: str | None
    args: dict[str, Any]
    """As they were asked for, before any approver's edit."""
    request: HttpRequest | None
    read_only: bool
    status: Literal["answered", "failed", "unanswered", "denied", "refused", "waiting"]
    """`denied` by a policy, or `refused` by people."""
    denial: str | None = None


class SeenRequest(BaseModel):
    """A question that people would be asked."""

    kind: Kind
    agent: str
    name: str
    args: dict[str, Any]
    approvers: list[ApprovalPolicy]
    """Each of these must be met."""
    policies: list[str]
    """The names of the organisation's policies that hold the call."""
    status: Status


Ending = Literal["completed", "rejected", "failed", "waiting", "unanswered", "graph_in_code"]


class Outcome(BaseModel):
    """What one task has done in a sandbox."""

    status: Ending
    answer: str = ""
    incomplete: Incomplete | None = None
    """Why the answer was cut short."""
    reason: str = ""
    """Why it has no answer."""
    member: str | None = None
    """The member that was handed the message last. None: the agent kept it."""
    members: list[str] = []
    """Each agent that was handed the message or called, in order."""
    calls: list[SeenCall] = []
    requests: list[SeenRequest] = []
    tokens: int = 0
    """With `usd`: what the task would cost, whether or not its models had to be asked."""
    usd: float | None = 0

    @property
    def has_answer(self) -> bool:
        return self.status in {"completed", "rejected"}

    @property
    def is_cut_short(self) -> bool:
        """Whether the task has stopped where a real one could go on."""
        return self.status in {"waiting", "unanswered", "graph_in_code"}

    @property
    def text(self) -> str:
        return self.answer or self.reason
