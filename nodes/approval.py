"""The interrupt node, the action behind it, and the node that holds a draft for review."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage

from interlock.nodes.actions.asking import Refusal, ask, settled
from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.ledger import Done
from interlock.nodes.actions.path import ask_if_held, check_arguments, perform_action
from interlock.nodes.prompts.messages import prompt
from interlock.nodes.run_context import Node, current_run_context
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import as_text, plain
from interlock.state.records.approvals import Approval
from interlock.state.specs.agents import Duplicates
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.policy import Action, ApprovalPolicy
from interlock.state.stores.approvals import approvals

ACTED = "acted"
"""Marks the message that ends an action, made or not. Its agent then lets the conversation go."""

_DRAFT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def _prepared(state: Any, gate: Gate) -> Action | None:
    action = plain(state.get("action") if isinstance(state, dict) else state.action)
    if not action:
        return None
    shaped = isinstance(action, dict) and isinstance(action.get("name"), str)
    if not (shaped and isinstance(action.get("args"), dict)):
        raise InvalidError("action", 'must be {"name": ..., "args": {...}}')
    if gate.name not in {None, action["name"]}:
        cause = f"this step does {gate.name!r}, not {action['name']!r}; see `name` of `gated`"
        raise InvalidError("action.name", cause)
    prepared: Action = {"name": action["name"], "args": action["args"]}
    if isinstance(context := action.get("context"), dict):
        if gate.context is None:
            prepared["context"] = context
        elif kept := {key: value for key, value in context.items() if key in gate.context}:
            prepared["context"] = kept
    return prepared


def _ended(message: AIMessage) -> dict[str, Any]:
    message.response_metadata[ACTED] = True
    return {"action": None, "messages": [message]}


def approval_node(gate: Gate) -> Node:
    """A node that pauses until the gate's policy is met for the state's `action`."""

    async def approve(state: Any) -> dict[str, Any]:
        action = _prepared(state, gate)
        if action is None or not gate.holds(action):
            return {}
        check_arguments(gate, action)
        answer = await ask_if_held(gate, action)
        if isinstance(answer, Refusal):
            return _ended(answer.message)
        return {"action": answer.action if isinstance(answer, Approval) else action}

    return approve


def action_node(gate: Gate, perform: Perform, report: Callable[[Done], str]) -> Node:
    """A node that makes the state's `action`, and says what `report` makes of its result."""

    async def act(state: Any) -> dict[str, Any]:
        action = _prepared(state, gate)
        if action is None:
            return {}
        outcome = await perform_action(gate, action, perform)
        if isinstance(outcome, Refusal):
            return _ended(outcome.message)
        return _ended(AIMessage(report(outcome))) | {"result": outcome.result}

    return act


def reviewed_answer(
    instructions: str, model: ModelSpec | None, policy: ApprovalPolicy, agent: str
) -> Node:
    """Drafts an answer and holds it. The draft lives in the approval, and nowhere else."""
    gate = Gate(policy, agent)

    async def review(state: Any) -> dict[str, Any]:
        scope = current_run_context()
        key = scope.step_key("review")
        if approval := await approvals.find(scope.db, key):
            approval = settled(approval)
        else:
            draft = await metered_chat(agent, model).answer(
                prompt(instructions, state), private=True
            )
            action: Action = {"name": agent, "args": {"text": str(draft.text)}}
            if not gate.holds(action):
                return {"messages": [draft]}
            if incomplete := draft.response_metadata.get("incomplete"):
                action["context"] = {"incomplete": incomplete}
            approval = await ask(gate.question(key, "review", action, args_schema=_DRAFT_SCHEMA))
        if approval.status == "approved":
            marks = {} if approval.round else approval.action.get("context", {})
            return {
                "messages": [AIMessage(approval.action["args"]["text"], response_metadata=marks)]
            }
        return {"messages": [Refusal.by(approval).message]}

    return review


def ask_approval(policy: ApprovalPolicy | None) -> Node:
    """A node that pauses until the policy is met for the state's `action`.

    It leaves the action as approved, edits included. Otherwise it clears the action and appends
    the reason to `messages`.
    """
    if policy:
        policy.check_when()
    return approval_node(Gate(policy, duplicates="ask_across_tasks"))


def gated(
    policy: ApprovalPolicy | None,
    action: Callable[..., Any],
    *,
    name: str | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    duplicates: Duplicates = "ask",
) -> Node:
    """A node that calls `action(args)` for the state's `action`, once, and only if approved.

    The state's action must bear `name`, by default the function's own. A function that has a
    parameter `idempotency_key` gets a string there, which is the same on every try of one call.
    What it returns goes to `result`, and as text to `messages`, if the state has those keys.
    If it raises anything but `NotSentError`, a person is asked what became of the call.
    """
    name = name or getattr(action, "__name__", "<unnamed>")
    if name.startswith("<"):
        raise InvalidError("name", "this function has none, so pass the action's name")
    if duplicates not in {"ask", "allow"}:
        raise InvalidError("duplicates", 'must be "ask" or "allow"')
    if policy:
        policy.check_when()
    takes_key = "idempotency_key" in inspect.signature(action).parameters

    async def perform(released: Action, key: UUID) -> Any:
        extra = {"idempotency_key": str(key)} if takes_key else {}
        if inspect.iscoroutinefunction(action):
            return await action(released["args"], **extra)
        result = await asyncio.to_thread(action, released["args"], **extra)
        return await result if inspect.isawaitable(result) else result

    gate = Gate(
        policy,
        name=name,
        read_only=read_only,
        idempotent=idempotent,
        adds_up=not idempotent,
        # Equal calls within one task are its programmer's own loop or list.
        duplicates="ask_across_tasks" if duplicates == "ask" else "allow",
    )
    return action_node(gate, perform, lambda done: as_text(done.result))
