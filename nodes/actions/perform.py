"""From an action that is asked for to its result, or to the reason why it was not made."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID, uuid5

from interlock.nodes.actions.admission import ApprovalNeededError, find_hold, request_approval
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.intent import RelatedRequests, check_intent, earlier_request
from interlock.nodes.actions.ledger import CompletedAction, make_once
from interlock.nodes.actions.questions import wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.unmade import describe_write, pretend
from interlock.nodes.run_context import current_run_context, in_replay
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_schema import schema_error
from interlock.state.base.pace import Pace
from interlock.state.db.langgraph.unsaved_subgraphs import in_unsaved_subgraph
from interlock.state.records.approvals import Approval
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.actions import ledger
from interlock.state.stores.actions.ledger import LedgerEntry
from interlock.state.stores.approvals import approvals, deciding


@dataclass(frozen=True)
class Permit:
    """An action as it may be tried, with the approval that has released it, if it needed one."""

    action: Action
    approval: Approval | None = None
    related: RelatedRequests = field(default_factory=RelatedRequests)


async def perform_action(
    gate: Gate,
    action: Action,
    perform: Perform,
    *,
    key: UUID | None = None,
    call_label: str = "",
    under: Approval | None = None,
) -> CompletedAction | Refusal:
    """Make the call once, if and when it may be made. This pauses wherever a person must answer.

    `key` is the call's place in the ledger, by default one for this step and action.
    `call_label` tells apart the calls that one step makes. `under` is an approval that another step
    has asked for, whose call is tried again here.
    """
    context = current_run_context()
    check_arguments(gate, action)
    if context.sandbox and gate.reaches_outside:
        return await pretend(context.sandbox, gate, action)
    if context.run.target.dry and gate.writes:
        return await describe_write(gate, action)
    async with _lock_against_equal_calls(gate, action):
        entry = await ledger.get(context.db, key or _ledger_key(action))
        if entry.denial:
            return Refusal(entry.denial, rejected=True, is_denial=True)
        if under:
            permit = await _spent(_permit_from(under), call_label)
        else:
            permit = await release_action(gate, action, call_label, entry)
        while isinstance(permit, Permit):
            pace = Pace()
            if key is None and entry.key != _ledger_key(permit.action):  # an approver edited it
                entry = await ledger.get(context.db, _ledger_key(permit.action))
            await pace.give_way()
            if context.run.request.stopping and not entry.begun:
                return _refusal_after_cancel(action)
            if permit.approval and permit.approval.round:
                await deciding.link_edited(context.db, permit.approval.id, entry.key)
            hold_id = _hold_key(gate, action, call_label)
            await pace.give_way()
            try:
                return await make_once(
                    gate, permit.action, entry, perform, permit.approval, hold_id
                )
            except ApprovalNeededError:
                asked = await _ask(gate, action, call_label, entry, permit)
                permit = await _spent(asked, call_label)
        return permit


def check_arguments(gate: Gate, action: Action) -> None:
    """Raise InvalidError if the action's arguments do not fit the gate's schema."""
    if gate.args_schema and (problem := schema_error(action["args"], gate.args_schema)):
        raise InvalidError("action.args", problem)


async def release_action(
    gate: Gate, action: Action, call_label: str = "", entry: LedgerEntry | None = None
) -> Permit | Refusal:
    """Return the action as it may be tried, and spend its approval on this step if it has one.

    An approval node before an action can be jumped, by `goto` or by a state edit. So the action
    itself spends a stored decision, made for exactly its arguments, and asks if there is none.
    """
    _require_sync_durability()
    if not gate.reaches_outside:
        return Permit(action)
    context = current_run_context()
    run = context.run
    own = await approvals.find_for_step(context.db, _approval_key(gate, action, call_label))
    if own is None and in_replay() and not gate.holds(action):
        # A workspace's replay needs approval for every outward call, whatever the agent's policy.
        policy = ApprovalPolicy(roles=["approver", "admin"], users=[run.caller.id])
        replay_gate = replace(gate, policy=policy)
        permit = await release_action(replay_gate, action, f"replay {call_label}", entry)
        if isinstance(permit, Refusal) or not gate.holds(permit.action):
            return permit
        # An edit has brought it under this gate's own policy.
        return await release_action(gate, permit.action, call_label, entry)
    # A step that has asked waits for its own answer, and leaves that of a parallel step alone.
    if own:
        return await _spent(_permit_from(own), call_label)
    if gate.policy:
        # Spent even if it is not needed: an edit may have taken the action out of `when`.
        step = str(context.step_key(call_label))
        if spent := await deciding.spend(context.db, run, action, gate.policy, step, None):
            return Permit(action, await approvals.get(context.db, spent))
    return await _spent(await _check_and_ask(gate, action, call_label, entry), call_label)


async def release_unrecorded(gate: Gate, action: Action, call_label: str) -> Permit | Refusal:
    """Return the action as it may be sent by other means than the ledger, which would judge it."""
    permit = await release_action(gate, action, call_label)
    if isinstance(permit, Refusal) or permit.approval:  # each vote on it has judged it
        return permit
    return await _spent(await _ask(gate, action, call_label, None, permit), call_label)


async def ask_if_held(gate: Gate, action: Action) -> Permit | Refusal:
    """Wait for whoever must agree to the action, and leave their approval for its step to spend."""
    _require_sync_durability()
    context = current_run_context()
    if context.sandbox or (context.run.target.dry and gate.writes):
        return Permit(action)  # its step judges it, and makes no call
    if own := await approvals.find(context.db, _approval_key(gate, action, "")):
        return _permit_from(own)
    async with _lock_against_equal_calls(gate, action):
        return await _check_and_ask(gate, action, "", None)


async def _check_and_ask(
    gate: Gate, action: Action, call_label: str, entry: LedgerEntry | None
) -> Permit | Refusal:
    """Make sure that the user means a call that nobody was asked about, and ask its approvers.

    A call that only an admin's policy holds is let through here, and is caught as it begins.
    """
    is_stopping = current_run_context().run.request.stopping
    hold = await find_hold(_hold_key(gate, action, call_label)) if gate.writes else None
    is_too_late_to_ask = is_stopping or hold or (entry and entry.begun)
    if is_too_late_to_ask and not gate.holds(action):
        return Permit(action)
    if is_stopping:
        return _refusal_after_cancel(action)
    while True:
        related = await check_intent(gate, action, call_label, entry.key if entry else None)
        if isinstance(related, Refusal):
            return related
        permit = Permit(action, related=related)
        if not (gate.holds(action) or related.is_for_approvers):
            return permit
        asked = await _ask(gate, action, call_label, entry, permit)
        if asked is not permit:  # or else no policy holds it after all, and the user is asked
            return asked


async def _ask(
    gate: Gate, action: Action, call_label: str, entry: LedgerEntry | None, permit: Permit
) -> Permit | Refusal:
    """Wait for the approvers of all that holds the call. If nothing does, return the same permit.

    `action` is as it was first asked for, and the permit has it as it may since have been edited.
    """
    question = gate.question_about_call(
        _approval_key(gate, action, call_label),
        "action",
        permit.action,
        args_schema=gate.args_schema,
        action_id=entry.key if entry else None,
        repeats=permit.related.repeats,
        earlier=await earlier_request(gate, action, permit.related),
        fingerprint=gate.fingerprint(action, current_run_context().run.caller),
    )
    answer = await request_approval(gate, question, again=permit.approval)
    if answer is None:
        return permit
    return answer if isinstance(answer, Refusal) else _permit_from(answer)


def _permit_from(approval: Approval) -> Permit | Refusal:
    """Pause until the approval is settled, and return what it releases."""
    if wait_until_settled(approval).status == "approved":
        return Permit(approval.action, approval)
    return Refusal.from_approval(approval)


async def _spent(permit: Permit | Refusal, call_label: str) -> Permit | Refusal:
    """Return the permit, once its approval is this step's and no other's."""
    if isinstance(permit, Refusal) or permit.approval is None:
        return permit
    context = current_run_context()
    own = permit.approval
    step = str(context.step_key(call_label))
    spent = await deciding.spend(
        context.db, context.run, own.action, own.digested_policy, step, own.id
    )
    if spent is None:
        raise ConflictError(f"The approval {own.id} is not this step's to use.")
    return permit if spent == own.id else Permit(own.action, await approvals.get(context.db, spent))


def _refusal_after_cancel(action: Action) -> Refusal:
    return Refusal(f"The task was cancelled before {action['name']} began.", rejected=True)


def _ledger_key(action: Action) -> UUID:
    """Return the action's key in the ledger, which is also its idempotency key."""
    return current_run_context().step_key("effect", digest(action, None))


def _approval_key(gate: Gate, action: Action, call_label: str) -> UUID:
    """Return the id of the approval that this step asks for, for this action and policy.

    One step can make several calls with equal arguments. `call_label`, such as `reply 2`, tells
    them apart, so that each needs an approval of its own. It must be the same on a replay.
    """
    return current_run_context().step_key(digest(action, gate.policy), call_label)


def _hold_key(gate: Gate, action: Action, call_label: str) -> UUID:
    """Return the id of the approval on which the action waits while it is frozen."""
    return uuid5(_approval_key(gate, action, call_label), "hold")


def _lock_against_equal_calls(
    gate: Gate, action: Action
) -> contextlib.AbstractAsyncContextManager[Any]:
    """Return a lock under which a run's equal writes go one at a time, where repeats matter."""
    if not (gate.writes and gate.duplicates == "ask"):
        return contextlib.nullcontext()
    context = current_run_context()
    return context.equal_call_locks[gate.fingerprint(action, context.run.caller)]


def _require_sync_durability() -> None:
    """Raise InvalidError if a graph in code may run a step before its checkpoint is saved.

    An action's idempotency key comes from its checkpoint: were that lost, it would repeat.
    """
    run = current_run_context().run
    if not run.target.agents and run.request.durability != "sync":
        raise InvalidError("durability", 'a gated action runs only under "sync", the default')
    if in_unsaved_subgraph():
        cause = "a gated action cannot run in a subgraph that is compiled with checkpointer=False"
        raise InvalidError("", cause)
