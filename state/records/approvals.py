"""An approval: one question that a paused thread puts to people."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from interlock.state.base.caller import Caller
from interlock.state.records import agent_inbox
from interlock.state.records.findings import Finding
from interlock.state.specs.policy import Action, ApprovalPolicy, Approvers, Decision

Kind = Literal["action", "review", "outcome", "input", "budget", "step", "confirm", "hold"]
"""What an approval asks.

- action: may this action be performed?
- review: may this draft answer be shown?
- outcome: did this call happen? It was started, and its result is unknown.
- input: whatever a graph asked with a bare `interrupt()`.
- budget: may the agent spend more?
- step: the decision at a workflow's human step, or what to do about a failed step.
- confirm: does the user really want this? They answer yes or no in the conversation.
- hold: nothing. A write is frozen, or its agent or user is disabled. It can only be rejected.
"""
Status = Literal["asking", "pending", "approved", "rejected", "responded", "expired", "withdrawn"]
"""`asking` is stored but hidden: it becomes `pending` once its run has paused."""

SETTLED = "interlock: the approval is settled"
"""What resumes a gate, which then reads the stored decision. No graph's own question gets it."""

RETRY_DAYS = 7
"""For so long after it was approved, an action that has failed can be tried again."""


def is_question(kind: str, action: Action) -> bool:
    """Return whether an approval only asks the user something, and releases no action."""
    value = action["args"].get("value")
    # LangChain's middleware gates its tools with a bare interrupt of this shape.
    gates_tools = isinstance(value, dict) and "action_requests" in value
    may_be_accepted = any(
        request["config"].get("allow_accept") for request in agent_inbox.requests_in(value)
    )
    return kind == "input" and not (gates_tools or may_be_accepted)


class Vote(BaseModel):
    """One person's decision on an approval."""

    decided_by: str
    type: Literal["approve", "reject", "edit", "respond"]
    message: str | None
    share_message: bool
    """Whether whoever asked may read the message."""
    args: dict[str, Any] | None
    round: int
    """The approval's round in which it was cast."""
    created_at: datetime
    roles: tuple[str, ...] | None = Field(default=None, exclude=True)
    """The voter's at the time. None if they were not recorded."""

    @property
    def answer(self) -> Any:
        """The answer that a `respond` vote supplies: its arguments, or else its message."""
        return self.message if self.args is None else self.args


class Cause(BaseModel):
    """Why a question is asked."""

    message: str
    detail: str = ""
    """For builders only."""


class Question(BaseModel):
    """What a step puts to people. Its `id` is the same whenever that step is replayed."""

    id: UUID
    kind: Kind
    agent: str
    action: Action
    policy: ApprovalPolicy | None = None
    """None: the thread's owner or an admin decides."""
    args_schema: dict[str, Any] | None = None
    preview: Any = None
    """A template of what the action will do, filled from its arguments when it is shown."""
    action_id: UUID | None = None
    """The ledger's key of the call that it is about, if that is known."""
    repeats: UUID | None = None
    """The ledger's key of an equal call that was already made or tried."""
    earlier: UUID | None = None
    """A request for the same action that waited when this was asked, or an equal one that ended."""
    fingerprint: str | None = None
    """Of the call as it was asked for. An edit leaves it, so that asking again is still seen."""
    cause: Cause | None = None
    request: dict[str, Any] | None = None
    """The connection and templates of the call that policies judge. None if there is no call."""
    agent_policy: ApprovalPolicy | None = None
    """With `request`: the agent's own approval, whether or not that holds the call."""
    rules: list[Finding] = []
    """If an admin's policy holds the call, all that must be met. `policy` then combines them."""

    @property
    def digested_policy(self) -> ApprovalPolicy | None:
        """The policy that the digest covers: the gate's, which stays whatever admins change."""
        return self.policy if self.request is None else self.agent_policy

    @property
    def connection(self) -> str | None:
        """The name of the connection through which its call, or its answer, would be sent."""
        name = (self.request or self.action.get("context", {})).get("connection")
        return name if isinstance(name, str) else None


class Related(BaseModel):
    """An approval's `earlier` request, or a later one that names it."""

    id: UUID
    kind: Kind
    status: Status
    action: Action
    message: str | None


class ActionOutcome(BaseModel):
    """What the ledger has of the action that an approval has released."""

    action_id: UUID
    status: Literal["running", "done", "failed", "unknown", "denied"]
    error: str | None
    did_nothing: bool
    """No try can have taken effect. A tool that has reported an error did run."""
    is_part: bool
    """Its task is a workflow's step or a workspace's turn."""
    is_old: bool
    """It was approved more than `RETRY_DAYS` ago."""
    is_task_busy: bool
    """Its task runs, or waits for people."""


class Approval(Question):
    """A question as it is stored, with its votes."""

    org: str
    thread_id: UUID
    owner: str
    task_id: UUID
    status: Status
    requested_by: str
    requester_roles: tuple[str, ...]
    digest: str | None
    """A hash of the action as it now stands."""
    destination: str | None = None
    """That of its connection when it was asked. It releases no call to another."""
    has_moved: bool
    """Its call still waits, though its connection has been given another address."""
    escalated: bool
    round: int
    """Goes up with each edit of the arguments. Only votes of the present round count."""
    message: str | None
    """What whoever asked is told of how it was settled. It never holds a private note."""
    interrupt_id: str | None
    expires_at: datetime | None
    overdue: bool
    created_at: datetime
    settled_at: datetime | None
    votes: list[Vote]
    related: list[Related]
    test: bool = False
    """A builder's preview has asked. If it is approved, its action is real."""
    aside: bool
    """Its task has made way for later messages."""
    detached: bool
    """No paused step waits for the answer, so it is only recorded."""
    is_orphan: bool
    """Its thread was deleted, and another may have taken its id."""
    workspace_id: UUID | None
    """The workspace in which it was asked."""
    task_input: Any = Field(repr=False)
    """For a draft or a budget: what its task began with, for as long as that is kept."""
    first_args: dict[str, Any] | None
    """Once it has been edited: the arguments that were asked for, unless they were erased."""
    shown_to: list[str]
    """Those whose resume was answered with the edited interrupt, and whose next one counts."""
    outcome: ActionOutcome | None
    """None unless it is approved, and its action has begun."""
    retries: int
    """How often people have had its failed action tried again."""

    @property
    def requester(self) -> Caller:
        """The user who asked for the action, with the roles that they had then."""
        return Caller(self.requested_by, self.org, self.requester_roles)

    @property
    def is_open(self) -> bool:
        """Whether it is not yet settled."""
        return self.status in {"asking", "pending"}

    @property
    def needs_a_person(self) -> bool:
        """Whether it is about a call of ours that may have happened, which nothing else settles."""
        return self.kind == "outcome" and self.action_id is not None

    @property
    def outlives_messages(self) -> bool:
        """Whether it still waits after the conversation's next message."""
        return self.kind not in {"input", "confirm"}

    @property
    def allowed_decisions(self) -> list[str]:
        """The types of vote that this approval accepts."""
        if self.kind in {"budget", "confirm"}:
            return ["approve", "reject"]
        if self.kind == "hold":
            return ["reject"]
        if self.detached:
            return ["reject", "respond"]  # no step is left that could try again
        if self.options and self.policy and self.policy.quorum > 1:
            return ["approve", "edit", "reject"]  # one response would settle it alone
        if self.inbox_requests:
            return agent_inbox.allowed_decisions(self.inbox_requests)
        decisions = ["approve", "edit", "reject", "respond"]
        is_human_step = self.kind == "step" and self.policy is not None
        if not (self.kind in {"action", "review"} or is_human_step):
            decisions.remove("edit")
        for allowed in self._decisions_per_call:
            decisions = [decision for decision in decisions if decision in allowed]
        return decisions

    @property
    def inbox_requests(self) -> list[dict[str, Any]]:
        """What its graph has asked in the shape of LangChain's Agent Inbox, if anything."""
        value = self.action["args"].get("value") if self.kind == "input" else None
        return agent_inbox.requests_in(value)

    @property
    def _decisions_per_call(self) -> list[list[Any]]:
        """The decisions allowed for each call that LangChain's middleware has gated.

        The middleware fails its run on a decision that one of its calls forbids.
        """
        match self.kind, self.action["args"].get("value"):
            case "input", {"action_requests": list(), "review_configs": list(reviews)}:
                configs = (review for review in reviews if isinstance(review, dict))
                limits = (config.get("allowed_decisions") for config in configs)
                return [limit for limit in limits if isinstance(limit, list)]
        return []

    @property
    def options(self) -> list[str]:
        """What a human step lets people choose among."""
        if self.kind != "step":
            return []
        return list(self.action.get("context", {}).get("options") or ())

    def choice_in(self, vote: Vote | Decision) -> Any:
        """Return the option that a vote chooses. To approve is to agree with the present choice."""
        if vote.type == "approve":
            return self.action["args"].get("choice")
        return (vote.args or {}).get("choice", vote.message)

    @property
    def public_action(self) -> Action:
        """The action as those who may not decide see it: without a held draft."""
        return {"name": self.action["name"], "args": {}} if self.kind == "review" else self.action

    def decidable_by(self, caller: Caller) -> bool:
        """Return whether the caller may vote. Without a policy, its owner and admins may."""
        if caller.org != self.org:
            return False
        if self.policy is None:
            return caller.id == self.owner or caller.is_admin
        return any(self._admits(policy, caller) for policy in self.policies)

    @property
    def deciders(self) -> Approvers:
        """The roles and users among whom its voters are. `decidable_by` has the last word."""
        policy = self.policy
        if policy is None:
            return Approvers(roles=["admin"], users=[self.owner])
        added = (self.escalated and policy.escalate_to) or Approvers()
        return Approvers(roles=policy.roles + added.roles, users=policy.users + added.users)

    @property
    def policies(self) -> list[ApprovalPolicy]:
        """Each policy that must be met."""
        of_rules = [rule.approval for rule in self.rules if rule.approval]
        return of_rules or ([self.policy] if self.policy else [])

    def _admits(self, policy: ApprovalPolicy, caller: Caller) -> bool:
        return policy.admits(caller, requested_by=self.requested_by, escalated=self.escalated)

    def agreed_under(self, policy: ApprovalPolicy) -> set[str]:
        """Return who has agreed to the arguments as they now stand, and counts for this policy."""
        return {
            vote.decided_by
            for vote in self.votes
            if vote.round == self.round and vote.type in {"approve", "edit"}
            if (
                policy == self.digested_policy  # which it was checked against when it was cast
                if vote.roles is None
                else self._admits(policy, Caller(vote.decided_by, self.org, vote.roles))
            )
        }

    def meets(self, policies: Sequence[ApprovalPolicy]) -> bool:
        """Return whether its votes make up the quorum of each of these policies."""
        return all(len(self.agreed_under(policy)) >= policy.quorum for policy in policies)

    def visible_to(self, caller: Caller) -> bool:
        """Return whether the caller may read it: a decider, an admin, its owner or requester."""
        if self.status == "asking":
            return False
        is_involved = caller.is_admin or caller.id in {self.owner, self.requested_by}
        return self.decidable_by(caller) or (caller.org == self.org and is_involved)

    def retryable_by(self, caller: Caller) -> bool:
        """Return whether the caller may have its action tried again: they asked, or may decide."""
        is_requester = (caller.org, caller.id) == (self.org, self.requested_by)
        return is_requester or self.decidable_by(caller)

    @property
    def why_no_retry(self) -> str | None:
        """Why its action cannot be tried again, if its own record shows that."""
        outcome = self.outcome
        if outcome is None or outcome.status != "failed":
            return "Only an approved action that has failed can be tried again."
        if not outcome.did_nothing:
            return "The tool ran and then reported an error, so it may have done a part."
        if outcome.is_part:
            return "It is a part of a workflow or a workspace. Resume it or ask again there."
        if outcome.is_task_busy:
            return "Its task has not ended."
        if self.is_orphan:
            return "Its conversation has been deleted. Ask for it anew."
        if outcome.is_old:
            return f"It was approved more than {RETRY_DAYS} days ago. Ask for it anew."
        return None

    def shows_notes_to(self, caller: Caller) -> bool:
        """Return whether the caller may read the messages that voters did not share."""
        return caller.id != self.requested_by and (caller.is_admin or self.decidable_by(caller))

    def vote_of(self, user: str) -> Vote | None:
        """Return the user's latest vote on the arguments as they now stand."""
        for vote in reversed(self.votes):
            if vote.decided_by == user and vote.round == self.round:
                return vote
        return None
