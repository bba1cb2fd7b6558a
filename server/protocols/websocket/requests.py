"""The frames that a client sends on `/ws`."""

import re
from typing import Any, Literal, NamedTuple
from uuid import UUID

import orjson
from pydantic import Field

from interlock.server.web.requests import read_json
from interlock.server.workspaces import outside_agents
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input
from interlock.state.records.workspace_messages import Draft

MAX_FRAME = 1_000_000


class SubjectKey(NamedTuple):
    """What tells a socket's subscriptions apart."""

    workspace: UUID | None
    task: UUID | None
    approvals: Literal[True] | None
    agent: str | None


class Subject(Input):
    """What a subscription follows: a workspace, a task, or the caller's approvals."""

    workspace: UUID | None = None
    task: UUID | None = None
    approvals: Literal[True] | None = None
    agent: str | None = None
    """With `workspace`: an attachment, not a subscription."""

    def key(self) -> SubjectKey:
        """Return the subject's key, or raise unless it names exactly one thing to follow."""
        if sum(map(bool, (self.workspace, self.task, self.approvals))) != 1:
            raise InvalidError("", "Give one of workspace, task and approvals.")
        return SubjectKey(self.workspace, self.task, self.approvals, self.agent)

    def identifying_fields(self) -> dict[str, Any]:
        """Return the fields that name the subject in an error frame."""
        return self.model_dump(include=set(Subject.model_fields), exclude_none=True)


class Subscribe(Subject):
    """A `subscribe` frame: a subject, and the cursor after which to start."""

    agent: None = None
    after: int | str | None = None

    def numeric_cursor(self) -> int | None:
        """Return `after` as the number that it is for a workspace or for approvals."""
        if self.after is None:
            return None
        if not re.fullmatch("[0-9]{1,14}", str(self.after)):
            raise InvalidError("after", "is not a cursor of this subscription")
        return int(self.after)


class Attach(outside_agents.Lease):
    """An `attach` frame: the client takes the deliveries of a workspace's outside agent."""

    workspace: UUID
    agent: str = Field(max_length=64)


class Send(Input):
    """A `send` frame: a message for a workspace."""

    workspace: UUID
    message: Draft


class Acknowledge(outside_agents.Ack):
    """An `ack` frame: an outside agent has dealt with a delivery."""

    workspace: UUID
    delivery_id: UUID


async def parse_frame(text: Any) -> dict[str, Any]:
    """Return a frame's fields, or raise if it is too long or not a JSON object with a plain id."""
    if len(text) > MAX_FRAME:
        raise InvalidError("", f"A frame holds at most {MAX_FRAME} characters.")
    try:
        fields = await read_json(text)
    except orjson.JSONDecodeError as error:
        raise InvalidError("", f"The frame is not JSON: {error}") from None
    if not isinstance(fields, dict) or isinstance(fields.get("id"), dict | list):
        raise InvalidError(
            "", "A frame is an object with a `type`, and any text or number as `id`."
        )
    return fields
