"""A workspace: its people, its agents, and how they take turns."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field, model_validator

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ForbiddenError, InvalidError
from interlock.state.base.json_data import Input, Strict, dumps
from interlock.state.specs.agents import Slug
from interlock.state.specs.budgets import Budget

EVERYONE = ""
MAX_VALUE_BYTES = 100_000
MAX_CONTEXT_KEYS = 1000


def _small(value: Any) -> Any:
    if len(dumps(value)) > MAX_VALUE_BYTES:
        raise ValueError(f"must be at most {MAX_VALUE_BYTES} bytes as JSON")
    return value


def _present(value: Any) -> Any:
    if value is None:
        raise ValueError("must not be null")
    return value


Name = Annotated[str, Field(min_length=1, max_length=200)]
Key = Annotated[str, Field(pattern=r"^[\w][\w .:-]*$", max_length=200)]
Data = Annotated[Any, AfterValidator(_small)]
Value = Annotated[Data, AfterValidator(_present)]
Policy = Literal["moderator", "round_robin", "parallel"]


class WorkspaceAgent(Strict):
    """An agent's place in a workspace."""

    slug: Slug
    role: Name = "specialist"
    instructions: str = Field(default="", max_length=10_000)
    subscribes: list[Name] = Field(default=[], max_length=100)
    """The topics of the events that it gets. One that ends in `*` is a prefix."""
    tools: bool = True
    """Whether its model may send messages, and read and write the shared context."""
    user: Name | None = None
    """Makes it an outside agent, whose process signs in as this user."""

    def is_subscribed_to(self, topic: str) -> bool:
        return any(
            topic.startswith(each[:-1]) if each.endswith("*") else topic == each
            for each in self.subscribes
        )


class Setup(Input):
    """What a workspace and a template have in common."""

    description: str = Field(default="", max_length=10_000)
    agents: list[WorkspaceAgent] = Field(default=[], max_length=100)
    members: list[Name] = Field(default=[], max_length=5000)
    viewers: list[Name] = Field(default=[], max_length=5000)
    everyone: Literal["member", "viewer"] | None = None
    """What the rest of the organisation is."""
    policy: Policy = "moderator"
    max_turns: int = Field(default=20, ge=0, le=10_000)
    """How many turns agents may give each other in one exchange."""
    budget: Budget | None = None
    """For each exchange."""
    retries: int = Field(default=2, ge=0, le=10)

    @model_validator(mode="after")
    def _seats_each_once(self) -> Self:
        seen = set()
        for index, seat in enumerate(self.agents):
            if seat.slug in seen:
                raise InvalidError(f"agents.{index}.slug", f"{seat.slug} is listed twice")
            seen.add(seat.slug)
        return self

    def find_agent(self, slug: str | None) -> WorkspaceAgent | None:
        return next((seat for seat in self.agents if seat.slug == slug), None)


class Template(Setup):
    context: dict[Key, Value] = Field(default={}, max_length=MAX_CONTEXT_KEYS)
    """The shared context that it starts with."""


class WorkspaceSpec(Setup):
    name: Name

    def writers(self, owner: str) -> set[str]:
        outside = (seat.user for seat in self.agents if seat.user)
        return {owner, *self.members, *outside, *[EVERYONE] * (self.everyone == "member")}

    def readers(self, owner: str) -> set[str]:
        return {*self.writers(owner), *self.viewers, *[EVERYONE] * bool(self.everyone)}


@dataclass(frozen=True)
class Workspace:
    id: UUID
    org: str
    owner: str
    spec: WorkspaceSpec
    readers: frozenset[str]
    revision: int
    created_at: datetime

    def visible_to(self, caller: Caller) -> bool:
        listed = caller.id in self.readers or EVERYONE in self.readers
        return caller.org == self.org and (listed or caller.is_admin)

    def access_of(self, caller: Caller) -> Literal["owner", "member", "viewer"]:
        if caller.id == self.owner or caller.is_admin:
            return "owner"
        return "member" if {caller.id, EVERYONE} & self.spec.writers(self.owner) else "viewer"

    def require_member(self, caller: Caller) -> None:
        if self.access_of(caller) == "viewer":
            raise ForbiddenError(f"You may only read this workspace. Ask {self.owner} to add you.")

    def require_owner(self, caller: Caller) -> None:
        if self.access_of(caller) != "owner":
            raise ForbiddenError(f"Only {self.owner} or an admin may do this in this workspace.")

    def require_agent(self, caller: Caller, slug: str) -> None:
        seat = self.spec.find_agent(slug)
        if seat is None or seat.user != caller.id:
            raise ForbiddenError(f"{slug!r} is not an outside agent here whose `user` is you.")


class Conversation(BaseModel):
    id: UUID
    workspace_id: UUID
    title: str
    agent: str | None
    """The one agent of a direct chat."""
    replay_of: UUID | None
    last_chosen: str | None
    """The agent that the policy chose last."""
    created_by: str
    created_at: datetime


class Write(Input):
    key: Key
    value: Value
    version: int = Field(default=0, ge=0, lt=2**31)
    """The version that was read, or 0 for a new key."""


class Entry(BaseModel):
    """One version of one key of the shared context."""

    key: str
    value: Any
    """None once it is deleted."""
    version: int
    updated_by: str
    updated_at: datetime
    cursor: int
