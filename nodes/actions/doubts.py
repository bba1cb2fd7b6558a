"""Catching a write that its user may not have meant, before anyone else is asked or it is made.

It may equal a request that waits, correct one, repeat one that was made, or rest on nothing but
a leader's choice of agent.
"""

from dataclasses import dataclass
from uuid import UUID

from interlock.nodes.actions.asking import Refusal, ask, settled
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.withdrawing import withdraw_request
from interlock.nodes.run_context import current_run_context, was_chosen
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.approvals import approvals, ledger


@dataclass(frozen=True)
class Findings:
    """What an approver of the action should know."""

    repeats: UUID | None = None
    earlier: UUID | None = None


async def clear_doubts(
    gate: Gate, action: Action, call: str, action_id: UUID | None
) -> Findings | Refusal:
    """Put to the user whatever only they can say about a write. `call` is as for the approval."""
    if not gate.writes:
        return Findings()
    run = current_run_context().run
    is_scheduled = "cron_id" in run.request.metadata  # a cron's firings do not repeat each other
    others = [] if is_scheduled else await _same_action(gate, action)
    if twin := _equal_among(others, gate, action):
        if twin.task_id == run.task_id:
            return Refusal("This is the same as another call of this task, which stands for both.")
        text = f"{sentences.ALREADY_ASKED} {sentences.what_waits([twin])}"
        return Refusal(text, {"joined": str(twin.task_id)})
    user = _User(gate, action, call, action_id)
    earlier = await user.says_what_it_replaces(others)
    if isinstance(earlier, Refusal):
        return earlier
    repeats = None if is_scheduled else await _made_before(gate, action)
    if gate.holds(action) and not (earlier or is_scheduled):
        earlier = await _refused_before(gate, action) or _latest_of_another_user(others)
    is_unasked = gate.needs_intent and was_chosen()
    if not gate.holds(action) and (repeats or is_unasked):
        answer = await user.confirm("confirm", repeats=repeats)
        if answer.status != "approved":
            return Refusal.by(answer)
    return Findings(repeats, earlier)


async def _same_action(gate: Gate, action: Action) -> list[Approval]:
    """The conversation's open requests for an action of this name."""
    scope = current_run_context()
    return [
        each
        for each in await approvals.open_in_conversation(scope.db, scope.run.thread_id)
        if each.kind in {"action", "outcome"} and each.action["name"] == action["name"]
        if each.task_id != scope.run.task_id or gate.duplicates == "ask"
    ]


def _equal_among(others: list[Approval], gate: Gate, action: Action) -> Approval | None:
    if gate.duplicates == "allow":
        return None
    wanted = gate.fingerprint(action, current_run_context().run.caller)
    for approval in others:
        if wanted in {approval.fingerprint, gate.fingerprint(approval.action, approval.requester)}:
            return approval
    return None


async def _refused_before(gate: Gate, action: Action) -> UUID | None:
    """Return the last equal request if it was rejected or withdrawn, or has expired."""
    scope = current_run_context()
    fingerprint = gate.fingerprint(action, scope.run.caller)
    last = await approvals.latest_equal(scope.db, scope.run.thread_id, fingerprint)
    return last.id if last and last.status in {"rejected", "withdrawn", "expired"} else None


def _latest_of_another_user(others: list[Approval]) -> UUID | None:
    """Return a request that this user cannot replace, and that approvers should see beside it."""
    user = current_run_context().run.caller.id
    theirs = [each.id for each in others if each.kind == "action" and each.requested_by != user]
    return theirs[-1] if theirs else None


async def _made_before(gate: Gate, action: Action) -> UUID | None:
    if gate.duplicates == "allow" or not gate.adds_up:
        return None
    scope = current_run_context()
    effect = await ledger.latest_equal(
        scope.db,
        scope.run.thread_id,
        gate.fingerprint(action, scope.run.caller),
        except_in_task=scope.run.task_id if gate.duplicates == "ask_across_tasks" else None,
    )
    return effect.key if effect else None


@dataclass(frozen=True)
class _User:
    """The user who asked, as one who answers questions about one call."""

    gate: Gate
    action: Action
    call: str
    action_id: UUID | None

    def _key(self, topic: str) -> UUID:
        return current_run_context().step_key(topic, digest(self.action, None), self.call)

    async def confirm(self, topic: str, **facts: UUID | None) -> Approval:
        only_them = ApprovalPolicy(users=[current_run_context().run.caller.id])
        question = self.gate.question(
            self._key(topic), "confirm", self.action, policy=only_them, action_id=self.action_id
        )
        return await ask(question.model_copy(update=facts))

    async def says_what_it_replaces(self, others: list[Approval]) -> UUID | Refusal | None:
        """Ask whether the action corrects a request that waits. Returns that one if it stays."""
        scope = current_run_context()
        if asked := await approvals.find(scope.db, self._key("replaces")):
            answer = settled(asked)
        elif earlier := self._latest_own(others):
            answer = await self.confirm("replaces", earlier=earlier.id)
        else:
            return None
        if answer.status == "rejected":
            return answer.earlier
        if answer.status != "approved" or answer.earlier is None:
            return Refusal.by(answer)
        if await withdraw_request(answer.earlier, "A later request replaced it."):
            return None
        return Refusal(
            "The earlier request was approved in the meantime, so it could not be replaced. "
            + sentences.what_was_not_done(answer),
            {"rejected": True},
        )

    def _latest_own(self, others: list[Approval]) -> Approval | None:
        run = current_run_context().run
        same = self.gate.fingerprint(self.action, run.caller)
        own = (
            each
            for each in reversed(others)
            if each.kind == "action" and each.task_id != run.task_id
            if each.requested_by == run.caller.id and each.agent == self.gate.agent
            if self.gate.fingerprint(each.action, each.requester) != same
        )
        return next(own, None)
