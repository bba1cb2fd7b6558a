"""Approval policies, the actions that they hold and the decisions that release them."""

import hashlib
from typing import Any, Literal, NotRequired, Self

from pydantic import Field, field_validator, model_validator
from typing_extensions import TypedDict

from interlock.state.base.caller import Caller
from interlock.state.base.conditions import UndecidedError, check_condition, judge, parse_condition
from interlock.state.base.conditions.shapes import ANY, USER, Shape
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input, Strict, sorted_dumps
from interlock.state.base.templates import user_values

MAX_TIMEOUT_SECONDS = 366 * 24 * 3600


class Action(TypedDict):
    """Something an agent is about to do. An approval covers exactly this."""

    name: str
    args: dict[str, Any]
    context: NotRequired[dict[str, Any]]
    """Whatever else the action reads. Approvers see it and cannot edit it."""


class Approvers(Strict):
    """People who may decide, by role or by name."""

    roles: list[str] = []
    users: list[str] = []

    def includes(self, caller: Caller) -> bool:
        """Return whether the caller is one of the users, or has one of the roles."""
        return caller.id in self.users or any(role in self.roles for role in caller.roles)


class ApprovalPolicy(Approvers):
    """Who must agree before an action happens. With no arguments: one approver or admin."""

    quorum: int = Field(default=1, ge=1, le=100)
    allow_requester: bool = True
    timeout_seconds: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT_SECONDS)
    on_timeout: Literal["reject", "escalate"] = "reject"
    escalate_to: Approvers | None = None
    remind_seconds: float | None = Field(
        default=None, ge=1, le=MAX_TIMEOUT_SECONDS, exclude_if=lambda seconds: seconds is None
    )
    """How often those who may decide are reminded. Unset, it is left out of what is stored."""
    when: str | None = None
    """A condition over the arguments and `user`. A call for which it is false does not wait."""
    tools: list[str] | None = Field(default=None, min_length=1)
    """In a tool agent, the only tools that wait. None: all of them."""

    @field_validator("when")
    @classmethod
    def _check_when_parses(cls, when: str | None) -> str | None:
        if when is not None:
            parse_condition(when)
        return when

    @model_validator(mode="after")
    def _default_and_check_approvers(self) -> Self:
        """Fill in the default roles, and refuse a quorum or an escalation that cannot be met."""
        if not self.model_fields_set & {"roles", "users"}:
            self.roles = ["approver", "admin"]
        if not self.roles and len(set(self.users)) < self.quorum:
            raise ValueError(f"a quorum of {self.quorum} needs that many users, or a role")
        escalates = self.on_timeout == "escalate"
        if escalates and self.timeout_seconds is None:
            raise ValueError("on_timeout: escalate needs timeout_seconds")
        has_target = bool(self.escalate_to and (self.escalate_to.roles or self.escalate_to.users))
        if escalates != has_target:
            raise ValueError("on_timeout: escalate and escalate_to (roles or users) go together")
        return self

    def check_when(self, arguments: Shape = ANY) -> None:
        """Raise InvalidError if the condition has a mistake, for arguments of this shape.

        Call it where a policy is written. One that is stored must load whatever it says.
        """
        if self.when is None:
            return
        fields = {**arguments.fields, "args": arguments, "user": USER}
        try:
            check_condition(self.when, Shape("object", fields, closed=arguments.closed))
        except ValueError as error:
            hint = ". The argument `user` is args.user" if "user" in arguments.fields else ""
            raise InvalidError("when", f"{error}{hint}") from None

    def holds(self, args: dict[str, Any], user: Caller) -> bool:
        """Return whether this user's call must wait for approval.

        A condition that cannot be judged holds the call.
        """
        if self.when is None:
            return True
        # Arguments named `args` or `user` must not stand in for the real ones.
        readings = [{**args, "args": args, "user": user_values(user)}]
        if isinstance(args.get("user"), dict):
            # The author may have meant the argument. It can hold a call, and never free one.
            readings.append(readings[0] | {"user": user_values(user) | args["user"]})
        try:
            return any(judge(self.when, values) for values in readings)
        except UndecidedError:
            return True

    def admits(self, caller: Caller, *, requested_by: str, escalated: bool) -> bool:
        """Return whether the caller may vote on a request that `requested_by` made."""
        if caller.id == requested_by and not self.allow_requester:
            return False
        return self.includes(caller) or bool(
            escalated and self.escalate_to and self.escalate_to.includes(caller)
        )


class Decision(Input):
    """One person's vote."""

    type: Literal["approve", "reject", "edit", "respond"]
    message: str | None = None
    """With `respond`, the answer. Otherwise a note for the other approvers and the audit trail."""
    share_message: bool = False
    """The note is also for whoever asked, and for their agent."""
    args: dict[str, Any] | None = None
    digest: str | None = None
    """The approval's digest as the voter saw it. The vote is refused if an edit came between."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        """Refuse a vote whose `args` and `message` do not suit its type."""
        if self.type == "edit" and self.args is None:
            raise InvalidError("args", "an edit needs the new arguments")
        if self.type in {"approve", "reject"} and self.args:
            raise InvalidError("args", f"{self.type} takes no arguments; use edit to change them")
        if self.type == "respond" and self.message is None and self.args is None:
            raise InvalidError("message", "respond needs the answer")
        if self.type == "respond":
            if "share_message" in self.model_fields_set and not self.share_message:
                raise InvalidError("share_message", "an answer always goes to whoever asked")
            self.share_message = True
        return self

    @property
    def shared_message(self) -> str | None:
        """The message, if whoever asked may read it."""
        return self.message if self.share_message else None

    def cast_by(self, voter: str, *, requested_by: str) -> Self:
        """Return the vote as it counts. A note on one's own request is no secret from oneself."""
        return self.model_copy(update={"share_message": True}) if voter == requested_by else self


def digest(action: Action, policy: ApprovalPolicy | None) -> str:
    """Return the hash that identifies an action under a policy.

    It covers the policy so that a lax gate's decision opens no strict one. Reminders make no
    gate stricter, so a change to them leaves the requests that wait as they are.
    """
    rules = policy and policy.model_dump(exclude_defaults=True, exclude={"remind_seconds"})
    return hashlib.sha256(sorted_dumps([action, rules])).hexdigest()
