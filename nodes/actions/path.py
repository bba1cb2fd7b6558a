"""From an action that is asked for to its result, or to the reason why it was not made."""

import contextlib
from dataclasses import replace
from typing import Any
from uuid import UUID

from interlock.nodes.actions.asking import Refusal, ask, settled
from interlock.nodes.actions.doubts import clear_doubts
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.ledger import Done, make_once
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_schema import schema_error
from interlock.state.records.approvals import Approval
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.approvals import approvals, ledger
from interlock.state.stores.approvals.ledger import LedgerEntry


async def perform_action(
    gate: Gate, action: Action, perform: Perform, *, key: UUID | None = None, call: str = ""
) -> Done | Refusal:
    """Make the call once, if and when it may be made. This pauses wherever a person must answer.

    `key` is the call's place in the ledger, by default one for this step and action. `call` tells
    apart the calls that one step makes.
    """
    scope = current_run_context()
    check_arguments(gate, action)
    async with _turn_among_equals(gate, action):
        effect = await ledger.get(scope.db, key or _effect_key(action))
        released = await release(gate, action, call, effect)
        if isinstance(released, Refusal):
            return released
        if key is None and released != action:
            effect = await ledger.get(scope.db, _effect_key(released))
        if scope.run.request.stopping and not effect.begun:
            return _cancelled_before(action)
        if gate.policy:
            await approvals.link_edited(scope.db, scope.run, str(scope.step_key(call)), effect.key)
        return await make_once(gate, released, effect, perform)


def check_arguments(gate: Gate, action: Action) -> None:
    if gate.args_schema and (problem := schema_error(action["args"], gate.args_schema)):
        raise InvalidError("action.args", problem)


def _cancelled_before(action: Action) -> Refusal:
    return Refusal(f"The task was cancelled before {action['name']} began.", {"rejected": True})


def _effect_key(action: Action) -> UUID:
    return current_run_context().step_key("effect", digest(action, None))


def _turn_among_equals(gate: Gate, action: Action) -> contextlib.AbstractAsyncContextManager[Any]:
    if not (gate.writes and gate.duplicates == "ask"):
        return contextlib.nullcontext()
    scope = current_run_context()
    return scope.equal_calls[gate.fingerprint(action, scope.run.caller)]


async def release(
    gate: Gate, action: Action, call: str = "", effect: LedgerEntry | None = None
) -> Action | Refusal:
    """The action as it may be made. Its approval, if it needs one, is spent by this step.

    An approval node before an action can be jumped, by `goto` or by a state edit. So the action
    itself spends a stored decision, made for exactly its arguments, and asks if there is none.
    """
    _require_saved_steps()
    scope = current_run_context()
    run, step = scope.run, str(scope.step_key(call))
    if gate.outward and run.request.turn and run.request.turn.replay and not gate.holds(action):
        policy = ApprovalPolicy(roles=["approver", "admin"], users=[run.caller.id])
        held = await release(replace(gate, policy=policy), action, f"replay {call}", effect)
        if isinstance(held, Refusal) or not gate.holds(held):
            return held
        action = held  # an edit has brought it under this gate's own policy
    # A step that has asked waits for its own answer, and leaves a parallel twin's alone.
    if gate.policy and not await approvals.find(scope.db, _approval_key(gate, action, call)):
        # Spent even if it is not needed: an edit may have taken the action out of `when`.
        if await approvals.spend(scope.db, run, action, gate.policy, step):
            return action
    approval = await ask_if_held(gate, action, call, effect)
    if not isinstance(approval, Approval):
        return approval or action
    assert gate.policy  # noqa: S101 (only a policy asks)
    if not await approvals.spend(scope.db, run, approval.action, gate.policy, step):
        raise ConflictError(f"The approval {approval.id} is not this step's to use.")
    return approval.action


async def ask_if_held(
    gate: Gate, action: Action, call: str = "", effect: LedgerEntry | None = None
) -> Approval | Refusal | None:
    """Wait for whoever must agree to the action. Returns its approval, or None if it needs none."""
    _require_saved_steps()
    scope, key = current_run_context(), _approval_key(gate, action, call)
    approval = await approvals.find(scope.db, key) if gate.policy else None
    if approval is None:
        is_past_asking = scope.run.request.stopping or (effect and effect.begun)
        if is_past_asking and not gate.holds(action):
            return None
        if scope.run.request.stopping:
            return _cancelled_before(action)
        action_id = effect.key if effect else None
        findings = await clear_doubts(gate, action, call, action_id)
        if isinstance(findings, Refusal):
            return findings
        if not gate.holds(action):
            return None
        facts = {"args_schema": gate.args_schema, "action_id": action_id, **vars(findings)}
        facts["fingerprint"] = gate.fingerprint(action, scope.run.caller)
        approval = await ask(gate.question(key, "action", action, **facts))
    return approval if settled(approval).status == "approved" else Refusal.by(approval)


def _approval_key(gate: Gate, action: Action, call: str) -> UUID:
    return current_run_context().step_key(digest(action, gate.policy), call)


def _require_saved_steps() -> None:
    """An action's idempotency key comes from its checkpoint: were that lost, it would repeat."""
    run = current_run_context().run
    if not run.target.agents and run.request.durability != "sync":
        raise InvalidError("durability", 'a gated action runs only under "sync", the default')
