"""Catching a write that its user may not have meant, before approvers are asked or it is made.

It may equal a request that waits, correct one, repeat one that was made, or rest on nothing but
a leader's choice of agent.
"""

from dataclasses import dataclass, replace
from typing import Literal
from uuid import UUID

from interlock.nodes.actions.admission import is_free
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.questions import ask_and_wait, wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.withdrawal import withdraw_request
from interlock.nodes.run_context import agent_was_chosen, current_run_context
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.actions import ledger
from interlock.state.stores.approvals import approvals

_Topic = Literal["confirm", "replaces"]
"""What a user is asked about a write. It is hashed into the question's id."""


@dataclass(frozen=True)
class RelatedRequests:
    """What came before an action in its conversation, which its approvers should see."""

    repeats: UUID | None = None
    """The ledger's key of an equal write that was made."""
    earlier: UUID | None = None
    """The approval of a similar request of the user's, which still waits."""
    of_another_user: UUID | None = None
    """One that this user cannot replace."""
    is_for_approvers: bool = False
    """The user was not asked to confirm it, because a policy holds or denies it."""


async def check_intent(
    gate: Gate, action: Action, call_label: str, action_id: UUID | None
) -> RelatedRequests | Refusal:
    """Make sure that the user means a write, and ask them where only they can say.

    `call_label` tells apart the calls of one step. `action_id` is the call's key in the ledger.
    """
    if not gate.writes:
        return RelatedRequests()
    run = current_run_context().run
    is_scheduled = "cron_id" in run.request.metadata  # a cron's firings do not repeat each other
    waiting = [] if is_scheduled else await _open_requests_of_same_name(gate, action)
    if equal := _equal_request(waiting, gate, action):
        if equal.task_id == run.task_id:
            return Refusal("This is the same as another call of this task, which stands for both.")
        is_replaceable = equal.has_moved and equal.requested_by == run.caller.id
        if not (is_replaceable and await _make_way(equal)):
            return Refusal.joining(equal)
        return await check_intent(gate, action, call_label, action_id)

    questions = _QuestionsToUser(gate, action, call_label, action_id)
    earlier = await questions.ask_whether_it_replaces(waiting)
    if isinstance(earlier, Refusal):
        return earlier
    repeats = None if is_scheduled else await _equal_write_made(gate, action)
    related = RelatedRequests(repeats, earlier, _latest_of_another_user(waiting))

    may_be_unwanted = gate.needs_intent and agent_was_chosen()
    if not gate.holds(action) and (repeats or may_be_unwanted):
        if not await questions.is_for_the_user_to_confirm():
            return replace(related, is_for_approvers=True)
        answer = await questions.confirm("confirm", RelatedRequests(repeats=repeats))
        if answer.status != "approved":
            return Refusal.from_approval(answer)
    return related


async def _make_way(request: Approval) -> bool:
    """Withdraw a request whose connection has moved. Returns False if it has just gone ahead.

    Left waiting beside a new one, it would hold again if the connection were moved back.
    """
    reason = "Its connection was given another address, and it was asked for anew."
    return await withdraw_request(request.id, reason)


async def earlier_request(gate: Gate, action: Action, related: RelatedRequests) -> UUID | None:
    """Return the request that approvers should see beside this one, if there is one."""
    if related.earlier or not gate.writes or current_run_context().run.request.is_from_cron:
        return related.earlier
    return await _equal_request_refused(gate, action) or related.of_another_user


async def _open_requests_of_same_name(gate: Gate, action: Action) -> list[Approval]:
    """Return the conversation's open requests for an action of this name."""
    context = current_run_context()
    return [
        request
        for request in await approvals.open_in_conversation(context.db, context.run.thread_id)
        if request.kind in {"action", "outcome", "hold"}
        if request.action["name"] == action["name"]
        if request.task_id != context.run.task_id or gate.duplicates == "ask"
    ]


def _equal_request(waiting: list[Approval], gate: Gate, action: Action) -> Approval | None:
    """Return the waiting request that equals the action, as first asked for or as edited."""
    if gate.duplicates == "allow":
        return None
    fingerprint = gate.fingerprint(action, current_run_context().run.caller)
    for request in waiting:
        as_edited = gate.fingerprint(request.action, request.requester)
        if fingerprint in {request.fingerprint, as_edited}:
            return request
    return None


async def _equal_request_refused(gate: Gate, action: Action) -> UUID | None:
    """Return the id of the last equal request if it was rejected or withdrawn, or has expired."""
    context = current_run_context()
    fingerprint = gate.fingerprint(action, context.run.caller)
    last = await approvals.latest_equal(context.db, context.run.thread_id, fingerprint)
    return last.id if last and last.status in {"rejected", "withdrawn", "expired"} else None


def _latest_of_another_user(waiting: list[Approval]) -> UUID | None:
    """Return a request that this user cannot replace, and that approvers should see beside it."""
    user_id = current_run_context().run.caller.id
    for request in reversed(waiting):
        if request.kind == "action" and request.requested_by != user_id:
            return request.id
    return None


async def _equal_write_made(gate: Gate, action: Action) -> UUID | None:
    """Return the ledger's key of the conversation's last equal write, if a repeat would matter."""
    if gate.duplicates == "allow" or not gate.repeat_has_effect:
        return None
    context = current_run_context()
    entry = await ledger.latest_equal(
        context.db,
        context.run.thread_id,
        gate.fingerprint(action, context.run.caller),
        except_in_task=context.run.task_id if gate.duplicates == "ask_across_tasks" else None,
    )
    return entry.key if entry else None


@dataclass(frozen=True)
class _QuestionsToUser:
    """The questions about one call that only the user who asked for it may answer."""

    gate: Gate
    action: Action
    call_label: str
    action_id: UUID | None

    def _question_id(self, topic: _Topic) -> UUID:
        return current_run_context().step_key(topic, digest(self.action, None), self.call_label)

    async def is_for_the_user_to_confirm(self) -> bool:
        """Return whether the user has been asked already, or no policy has a say in the call."""
        key = self._question_id("confirm")
        if await approvals.find(current_run_context().db, key):
            return True
        return await is_free(self.gate, self.action, key)

    async def confirm(self, topic: _Topic, related: RelatedRequests) -> Approval:
        """Ask the user a yes-or-no question about the call, and return it once it is settled."""
        question = self.gate.question(
            self._question_id(topic),
            "confirm",
            self.action,
            policy=ApprovalPolicy(users=[current_run_context().run.caller.id]),
            action_id=self.action_id,
            repeats=related.repeats,
            earlier=related.earlier,
        )
        return await ask_and_wait(question)

    async def ask_whether_it_replaces(self, waiting: list[Approval]) -> UUID | Refusal | None:
        """Ask whether the action corrects a request that waits, and if so withdraw that one.

        Returns the earlier request's id if it stays, None if there is none or it was withdrawn,
        and a refusal if the action must not go on.
        """
        if stored := await approvals.find(current_run_context().db, self._question_id("replaces")):
            answer = wait_until_settled(stored)
        elif earlier := self._replaceable_request(waiting):
            answer = await self.confirm("replaces", RelatedRequests(earlier=earlier.id))
        else:
            return None
        if answer.status == "rejected":
            return answer.earlier
        if answer.status != "approved" or answer.earlier is None:
            return Refusal.from_approval(answer)
        if await withdraw_request(answer.earlier, "A later request replaced it."):
            return None
        return Refusal(
            "The earlier request went ahead in the meantime, so it could not be replaced. "
            + sentences.what_was_not_done(answer),
            rejected=True,
        )

    def _replaceable_request(self, waiting: list[Approval]) -> Approval | None:
        """Return the user's latest request to this agent, from another task, that differs."""
        run = current_run_context().run
        fingerprint = self.gate.fingerprint(self.action, run.caller)
        replaceable = (
            request
            for request in reversed(waiting)
            if request.kind in {"action", "hold"} and request.task_id != run.task_id
            if request.requested_by == run.caller.id and request.agent == self.gate.agent
            if self.gate.fingerprint(request.action, request.requester) != fingerprint
        )
        return next(replaceable, None)
