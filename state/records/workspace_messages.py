"""The messages of a workspace, and their deliveries to its agents."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol, Self
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, model_validator

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input
from interlock.state.specs.workspaces import Data, Entry, Name, Write

ALL_AGENTS = "*"
"""The recipient that stands for every agent of the workspace."""
POLICY_MAILBOX = ""
"""The mailbox of the messages for which the workspace's policy has yet to choose an agent."""
MAX_CONTENT = 100_000

Kind = Literal["command", "event", "response", "task", "question", "result"]
Priority = Literal["low", "normal", "high", "urgent"]
Status = Literal["pending", "delivered", "failed"]
Ending = Literal["completed", "rejected", "failed", "cancelled"]
"""How a delivery can end."""
DeliveryStatus = Literal["queued", "running", "input_required"] | Ending

_MENTION = re.compile(r"(?<![\w@/])@([\w-]+)")


def mentions(content: str) -> list[str]:
    """Return the names that a text mentions with `@`, in lower case and without repeats."""
    return list(dict.fromkeys(name.lower() for name in _MENTION.findall(content)))


class Draft(Input):
    """A message as its sender submits it."""

    content: str = Field(max_length=MAX_CONTENT)
    id: UUID = Field(default_factory=uuid4)
    """Sending an id again returns its message and sends nothing."""
    conversation_id: UUID | None = None
    recipient: Name | None = None
    """An agent, a member, or `*` for all agents."""
    kind: Kind = "question"
    topic: Name | None = None
    """The type of an event."""
    priority: Priority = "normal"
    data: Data = None
    reply_to: UUID | None = None
    sender: Name | None = None
    """The outside agent that the caller speaks as."""

    @model_validator(mode="after")
    def _check_content_and_topic(self) -> Self:
        """Refuse an empty message, and a topic on anything but an event, which a topic implies."""
        if not self.content.strip():
            raise InvalidError("content", "must not be empty")
        if self.topic and "kind" not in self.model_fields_set:
            self.kind = "event"
        if self.topic and self.kind != "event":
            raise InvalidError("topic", f"only an event has one, not a {self.kind}")
        return self


class Progress(BaseModel):
    """How far one recipient is with a message."""

    agent: str | None
    """None while the workspace's policy chooses one."""
    status: DeliveryStatus
    attempts: int
    task_id: UUID | None
    error: str | None


class Message(BaseModel):
    """A message in a workspace's log, with the state of its deliveries."""

    id: UUID
    cursor: int
    """Its position in the workspace's log."""
    conversation_id: UUID
    sender: str
    sender_type: Literal["user", "agent"]
    recipient: str | None
    kind: Kind
    topic: str | None
    priority: Priority
    content: str
    data: Any
    status: Status
    deliveries: list[Progress]
    reply_to: UUID | None
    exchange_id: UUID
    """The message that began the exchange."""
    task_id: UUID | None
    """The task that wrote it."""
    created_at: datetime


@dataclass(frozen=True)
class Delivery:
    """One message in one agent's mailbox. Its id is also that of the turn's thread."""

    id: UUID
    workspace_id: UUID
    conversation_id: UUID
    message_id: UUID
    seq: int
    """Its message's cursor."""
    priority: int
    """The index of its message's priority in `Priority`."""
    agent: str
    caller: Caller
    """The user as whom the agent processes the message."""
    status: DeliveryStatus
    attempts: int
    task_id: UUID | None
    leased_until: datetime | None
    """When the outside agent that has taken it must have acknowledged it."""
    error: str | None
    hops: int
    """The count of the request or the run that sent the message."""

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end."""
        return self.status in {"queued", "running", "input_required"}


class WorkspaceAccess(Protocol):
    """How the nodes of one run write to its workspace. The worker supplies it."""

    async def send(self, draft: Draft) -> Message:
        """Send a message as the run's agent, in reply to the one that began its turn."""

    async def write(self, write: Write, write_id: UUID) -> Entry:
        """Write a key of the shared context. A repeated `write_id` writes nothing more."""
