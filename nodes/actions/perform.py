"""From an action that is asked for to its result, or to the reason why it was not made."""

import contextlib
from dataclasses import replace
from typing import Any
from uuid import UUID

from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.intent import check_intent
from interlock.nodes.actions.ledger import CompletedAction, make_once
from interlock.nodes.actions.questions import ask_and_wait, wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.run_context import current_run_context, in_replay
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_schema import schema_error
from interlock.state.records.approvals import Approval
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.approvals import approvals, ledger
from interlock.state.stores.approvals.ledger import LedgerEntry


async def perform_action(
    gate: Gate, action: Action, perform: Perform, *, key: UUID | None = None, call_label: str = ""
) -> CompletedAction | Refusal:
    """Make the call once, if and when it may be made. This pauses wherever a person must answer.

    `key` is the call's place in the ledger, by default one for this step and action.
    `call_label` tells apart the calls that one step makes.
    """
    context = current_run_context()
    check_arguments(gate, action)
    async with _lock_against_equal_calls(gate, action):
        entry = await ledger.get(context.db, key or _ledger_key(action))
        released = await release_action(gate, action, call_label, entry)
        if isinstance(released, Refusal):
            return released
        if key is None and released != action:  # an approver edited it
            entry = await ledger.get(context.db, _ledger_key(released))
        if context.run.request.stopping and not entry.begun:
            return _refusal_after_cancel(action)
        if gate.policy:
            step = str(context.step_key(call_label))
            await approvals.link_edited(context.db, context.run, step, entry.key)
        return await make_once(gate, released, entry, perform)


def check_arguments(gate: Gate, action: Action) -> None:
    """Raise InvalidError if the action's arguments do not fit the gate's schema."""
    if gate.args_schema and (problem := schema_error(action["args"], gate.args_schema)):
        raise InvalidError("action.args", problem)


async def release_action(
    gate: Gate, action: Action, call_label: str = "", entry: LedgerEntry | None = None
) -> Action | Refusal:
    """Return the action as it may be made, and spend its approval on this step if it needs one.

    An approval node before an action can be jumped, by `goto` or by a state edit. So the action
    itself spends a stored decision, made for exactly its arguments, and asks if there is none.
    """
    _require_sync_durability()
    context = current_run_context()
    run = context.run
    step = str(context.step_key(call_label))
    if gate.reaches_outside and in_replay() and not gate.holds(action):
        # A workspace's replay needs approval for every outward call, whatever the agent's policy.
        policy = ApprovalPolicy(roles=["approver", "admin"], users=[run.caller.id])
        replay_gate = replace(gate, policy=policy)
        released = await release_action(replay_gate, action, f"replay {call_label}", entry)
        if isinstance(released, Refusal) or not gate.holds(released):
            return released
        action = released  # an edit has brought it under this gate's own policy
    # A step that has asked waits for its own answer, and leaves that of a parallel step alone.
    own_key = _approval_key(gate, action, call_label)
    if gate.policy and not await approvals.find(context.db, own_key):
        # Spent even if it is not needed: an edit may have taken the action out of `when`.
        if await approvals.spend(context.db, run, action, gate.policy, step):
            return action
    approval = await ask_if_held(gate, action, call_label, entry)
    if approval is None:
        return action
    if isinstance(approval, Refusal):
        return approval
    assert gate.policy  # noqa: S101 (only a policy asks)
    if not await approvals.spend(context.db, run, approval.action, gate.policy, step):
        raise ConflictError(f"The approval {approval.id} is not this step's to use.")
    return approval.action


async def ask_if_held(
    gate: Gate, action: Action, call_label: str = "", entry: LedgerEntry | None = None
) -> Approval | Refusal | None:
    """Wait for whoever must agree to the action. Returns its approval, or None if it needs none."""
    _require_sync_durability()
    context = current_run_context()
    key = _approval_key(gate, action, call_label)
    approval = await approvals.find(context.db, key) if gate.policy else None
    if approval is None:
        is_too_late_to_ask = context.run.request.stopping or (entry and entry.begun)
        if is_too_late_to_ask and not gate.holds(action):
            return None
        if context.run.request.stopping:
            return _refusal_after_cancel(action)
        action_id = entry.key if entry else None
        related = await check_intent(gate, action, call_label, action_id)
        if isinstance(related, Refusal):
            return related
        if not gate.holds(action):
            return None
        question = gate.question(
            key,
            "action",
            action,
            args_schema=gate.args_schema,
            action_id=action_id,
            repeats=related.repeats,
            earlier=related.earlier,
            fingerprint=gate.fingerprint(action, context.run.caller),
        )
        approval = await ask_and_wait(question)
    if wait_until_settled(approval).status == "approved":
        return approval
    return Refusal.from_approval(approval)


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
