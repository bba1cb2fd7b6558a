"""An approval: one question that a paused thread puts to people."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel

from interlock.state.caller import Caller
from interlock.state.policy import Action, ApprovalPolicy, Decision

Kind = Literal["action", "review", "outcome", "input", "budget", "step"]
Status = Literal["asking", "pending", "approved", "rejected", "responded", "expired", "withdrawn"]


def is_question(kind: str, action: Action) -> bool:
    """Whether it only asks the user something, and releases no action."""
    asked = action["args"].get("value")
    # LangChain's middleware gates its tools with a bare interrupt of this shape.
    return kind == "input" and not (isinstance(asked, dict) and "action_requests" in asked)


class Vote(BaseModel):
    decided_by: str
    type: Literal["approve", "reject", "edit", "respond"]
    message: str | None
    args: dict[str, Any] | None
    round: int
    created_at: datetime


class Approval(BaseModel):
    id: UUID
    org: str
    thread_id: UUID
    owner: str
    task_id: UUID
    kind: Kind
    status: Status
    agent: str
    requested_by: str
    requester_roles: tuple[str, ...]
    action: Action
    digest: str | None
    args_schema: dict[str, Any] | None
    preview: Any
    """A template of what the action will do, filled from its arguments when it is shown."""
    policy: ApprovalPolicy | None
    """None: the thread's owner or an admin decides."""
    escalated: bool
    round: int
    message: str | None
    interrupt_id: str | None
    expires_at: datetime | None
    overdue: bool
    created_at: datetime
    settled_at: datetime | None
    votes: list[Vote]

    @property
    def requester(self) -> Caller:
        return Caller(self.requested_by, self.org, self.requester_roles)

    @property
    def is_open(self) -> bool:
        return self.status in {"asking", "pending"}

    @property
    def allowed_decisions(self) -> list[str]:
        if self.kind == "budget":
            return ["approve", "reject"]
        if self.options and self.policy and self.policy.quorum > 1:
            return ["approve", "edit", "reject"]  # one response would settle it alone
        edits = self.kind in {"action", "review"} or (self.kind == "step" and self.policy)
        offered = ["approve", *(["edit"] if edits else []), "reject", "respond"]
        return [each for each in offered if all(each in limit for limit in self._review_limits)]

    @property
    def _review_limits(self) -> list[list[Any]]:
        """LangChain's middleware fails its run on a decision that one of its calls forbids."""
        match self.kind, self.action["args"].get("value"):
            case "input", {"action_requests": list(), "review_configs": list(reviews)}:
                limits = (r.get("allowed_decisions") for r in reviews if isinstance(r, dict))
                return [limit for limit in limits if isinstance(limit, list)]
        return []

    @property
    def options(self) -> list[str]:
        """What a human step lets people choose among."""
        offered = self.action.get("context", {}).get("options") if self.kind == "step" else None
        return list(offered or ())

    def choice_in(self, vote: Vote | Decision) -> Any:
        """To approve is to agree with the choice that stands."""
        if vote.type == "approve":
            return self.action["args"].get("choice")
        return (vote.args or {}).get("choice", vote.message)

    @property
    def public_action(self) -> Action:
        """The action as those who may not decide see it: without a held draft."""
        return {"name": self.action["name"], "args": {}} if self.kind == "review" else self.action

    def decidable_by(self, caller: Caller) -> bool:
        if caller.org != self.org:
            return False
        if self.policy is None:
            return caller.id == self.owner or caller.is_admin
        return self.policy.admits(caller, requested_by=self.requested_by, escalated=self.escalated)

    def visible_to(self, caller: Caller) -> bool:
        involved = caller.is_admin or caller.id in {self.owner, self.requested_by}
        return self.status != "asking" and (
            self.decidable_by(caller) or (caller.org == self.org and involved)
        )

    def vote_of(self, user: str) -> Vote | None:
        """Their latest vote on the arguments as they now stand."""
        mine = (v for v in reversed(self.votes) if (v.decided_by, v.round) == (user, self.round))
        return next(mine, None)
