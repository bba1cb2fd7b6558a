"""What every protocol's client says, and the one way that its requests leave."""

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
from interlock.state.records.runs import TaskStatus
from interlock.state.specs.policy import Action


class LastingError(ActionError):
    """Asking again would not help."""


class RefusedError(LastingError, DeclinedError):
    """The far side turned the request away, so it did nothing."""


class UnusableError(LastingError, NotSentError):
    """The far side cannot be used as it is set up, and was asked to do nothing."""


class UnreadableError(LastingError, OutcomeUnknownError):
    """The far side took the request, and its answer cannot be read."""


class FarApproval(BaseModel):
    """As another Interlock shows it to the connection's identity."""

    id: UUID
    status: str
    kind: str
    agent: str
    action: Action
    preview: Any = None
    digest: str | None = None
    summary: str = ""
    earlier: UUID | None = None


class Standing(BaseModel):
    """Where the far side's task stands."""

    status: TaskStatus
    task_id: str = ""
    context_id: str = ""
    text: str = ""
    """Its answer, its question or its error."""
    approval_id: UUID | None = None
    approval: FarApproval | None = None

    @property
    def fingerprint(self) -> str:
        digest = self.approval and self.approval.digest
        return hashlib.sha256(dumps([self.status, self.approval_id, digest, self.text])).hexdigest()


class Said(NamedTuple):
    """More of the answer, or with `afresh` its new beginning."""

    text: str
    afresh: bool = False


@dataclass(frozen=True)
class Letter:
    id: UUID
    conversation_id: UUID
    text: str
    metadata: dict[str, Any]
    answers: Standing | None = None

    @property
    def body(self) -> dict[str, Any]:
        """As the protocols `tasks` and `chat` take it."""
        ids = {"conversation_id": str(self.conversation_id), "task_id": str(self.id)}
        return {"message": self.text, **ids}


class Far(Protocol):
    def send(self, letter: Letter) -> AsyncGenerator[Said | Standing]:
        """Yields a standing as soon as the task has an id, and again when it ends or pauses."""

    async def read(self, task: Standing) -> Standing: ...

    async def cancel(self, task: Standing) -> None: ...
