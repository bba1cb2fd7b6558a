"""What every client of an external agent offers, and the values and errors that it deals in."""

import hashlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from pydantic import BaseModel

from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    NotSentError,
    OutcomeUnknownError,
)
from interlock.state.base.json_data import dumps
from interlock.state.records.marks import Incomplete
from interlock.state.records.runs import TaskStatus
from interlock.state.specs.policy import Action


class LastingError(ActionError):
    """A failure of a request to an external agent that another try would not mend."""


class RefusedError(LastingError, DeclinedError):
    """The external agent turned the request away, so it did nothing."""


class UnusableError(LastingError, NotSentError):
    """The external agent cannot be used as it is set up, and was asked to do nothing."""


class UnreadableError(LastingError, OutcomeUnknownError):
    """The external agent took the request, and its answer cannot be read."""


class RemoteApproval(BaseModel):
    """An approval on another Interlock, as that server shows it to the connection's identity."""

    id: UUID
    status: str
    kind: str
    agent: str
    action: Action
    preview: Any = None
    digest: str | None = None
    summary: str = ""
    earlier: UUID | None = None


class RemoteTask(BaseModel):
    """A snapshot of the external agent's task.

    It is stored in the ledger, so its field names must not change.
    """

    status: TaskStatus
    task_id: str = ""
    context_id: str = ""
    text: str = ""
    """Its answer, its question or its error."""
    incomplete: Incomplete | None = None
    """Why its answer was cut short, if it says so."""
    approval_id: UUID | None = None
    """The approval that it waits for, if the external agent runs on another Interlock."""
    approval: RemoteApproval | None = None
    """That approval, once it has been fetched."""

    @property
    def fingerprint(self) -> str:
        """A hash that changes when the task's status, approval or text does."""
        digest = self.approval and self.approval.digest
        return hashlib.sha256(dumps([self.status, self.approval_id, digest, self.text])).hexdigest()


class AnswerPiece(NamedTuple):
    """A piece of the external agent's answer, as it is streamed."""

    text: str
    starts_over: bool = False
    """Whether the answer starts again with this piece, instead of growing by it."""


@dataclass(frozen=True)
class OutgoingMessage:
    """A message to send to an external agent."""

    id: UUID
    conversation_id: UUID
    text: str
    metadata: dict[str, Any]
    answers: RemoteTask | None = None
    """The paused task whose question this message answers. None starts a new task."""

    @property
    def body(self) -> dict[str, Any]:
        """The JSON body of the request, for the protocols `tasks` and `chat`."""
        ids = {"conversation_id": str(self.conversation_id), "task_id": str(self.id)}
        return {"message": self.text, **ids}


class RemoteAgentClient(Protocol):
    """A client of one external agent, whatever protocol that agent speaks."""

    def send(self, message: OutgoingMessage) -> AsyncGenerator[AnswerPiece | RemoteTask]:
        """Send the message, and yield the pieces of the answer and snapshots of the task.

        A snapshot comes as soon as the task has an id, and again when it ends or pauses.
        """

    async def read(self, task: RemoteTask) -> RemoteTask:
        """Fetch a new snapshot of the task."""

    async def cancel(self, task: RemoteTask) -> None:
        """Ask the external agent to cancel the task."""
