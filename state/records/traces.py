"""A task's trace: what its models were sent and said, and what was chosen, done and decided."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NotRequired
from uuid import UUID

import orjson
from pydantic import BaseModel
from typing_extensions import TypedDict

from interlock.state.base.json_data import plain

_DATE_LINE = re.compile(r"^Today is \w+, \d{4}-\d\d-\d\d \(UTC\)\.", re.MULTILINE)


class TracedCall(TypedDict):
    """A model's call of a tool."""

    id: str | None
    name: str | None
    args: Any
    error: NotRequired[str | None]
    """Why it is invalid. `args` is then the text that the model wrote."""


class TracedMessage(TypedDict):
    """A message to or from a model. Of an image or a file it has only the size and a hash."""

    role: str
    content: str | list[Any]
    tool_calls: NotRequired[list[TracedCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """What a model was sent, in terms that do not depend on its provider."""

    model: str
    messages: list[TracedMessage]
    tools: list[Any] = field(default_factory=list)
    output: dict[str, Any] | None = None
    """The `name` and `schema` of the object that was asked for."""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """A hash that is equal for requests that differ only in today's date and in calls' ids."""
        numbers: dict[str | None, str] = {}
        messages = [_comparable(message, numbers) for message in self.messages]
        data = plain(replace(self, messages=messages))
        return hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _comparable(message: TracedMessage, numbers: dict[str | None, str]) -> TracedMessage:
    """Return a message without the date, and with numbers for its ids, which `numbers` collects."""

    def number_of(call_id: str | None) -> str:
        return numbers.setdefault(call_id, str(len(numbers)))

    message = message.copy()
    if message["role"] == "system" and isinstance(message["content"], str):
        message["content"] = _DATE_LINE.sub("", message["content"])
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [call | {"id": number_of(call["id"])} for call in calls]
    if "tool_call_id" in message:
        message["tool_call_id"] = number_of(message["tool_call_id"])
    return message


@dataclass(frozen=True, kw_only=True)
class ModelReply:
    """What a model said."""

    message: TracedMessage
    finish_reason: str | None = None
    reasoning: str | None = None


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """One request to a model that has just ended, and what came of it."""

    id: UUID
    request: ModelRequest
    seconds: float
    reply: ModelReply | None = None
    """None if the call failed or was cancelled."""
    http_status: int | None = None


@dataclass(frozen=True, kw_only=True)
class EmbeddingRequest:
    """One request to a provider's embedding model that has just ended.

    Its texts are only counted: they may be memories, which must be gone once they are erased.
    """

    id: UUID
    model: str
    texts: int
    failed: bool = False
    http_status: int | None = None


class Entry(BaseModel):
    """What each entry of a trace has."""

    id: str
    task_id: UUID
    """In a workflow, that of the step."""
    agent: str | None
    started_at: datetime
    seconds: float | None = None


class ModelEntry(Entry):
    """One request to a model."""

    kind: Literal["model"] = "model"
    node: str | None
    """The graph's node that made it."""
    request: ModelRequest
    reply: ModelReply | None
    """Null if the call failed or was cancelled, or the reply is withheld."""
    is_draft: bool = False
    """The reply was written for review. Only those who may decide on it can read it."""
    http_status: int | None = None
    """That of the provider's error."""
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None


class EmbeddingEntry(Entry):
    """One request to a provider's embedding model."""

    kind: Literal["embedding"] = "embedding"
    model: str
    texts: int
    """How many it was sent."""
    failed: bool
    http_status: int | None
    """That of the provider's error."""
    input_tokens: int | None
    usd: float | None


class RouteEntry(Entry):
    """An agent's choice of who gets a message."""

    kind: Literal["route"] = "route"
    chosen: str | None
    """Null if no member fitted."""
    detail: dict[str, Any]
    """The `method`, the `candidates` with their scores, and any `reason`."""


class ToolEntry(Entry):
    """A call of a tool that is not gated, by a graph in code."""

    kind: Literal["tool"] = "tool"
    name: str
    args: Any
    result: Any
    """If it has failed, what it said or the type of its exception."""
    failed: bool
