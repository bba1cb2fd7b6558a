"""The node that pauses for an action's approval, and the node or tool that makes the action."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool

from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.ledger import CompletedAction
from interlock.nodes.actions.perform import ask_if_held, check_arguments, perform_action
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.server_loop import await_in_run, on_server_loop
from interlock.nodes.tools.gated.interception import intercept_tools
from interlock.nodes.tools.gated.rule import ToolRule, attach_rule, rule_of
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import as_text, plain
from interlock.state.base.loops import await_on
from interlock.state.base.pace import Pace
from interlock.state.graph import ActionState, Node, UserState
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.agents import Duplicates
from interlock.state.specs.policy import Action, ApprovalPolicy


class ActionUpdate(ActionState, total=False):
    """What an action's node writes. A graph takes `result` only if its state has that key."""

    result: Any


def approval_node(gate: Gate) -> Node[UserState, ActionUpdate]:
    """Return a node that pauses until the gate's policy is met for the state's `action`."""

    @on_server_loop
    async def approve(state: UserState) -> ActionUpdate:
        action = _action_in_state(state, gate)
        if action is None or not gate.holds(action):
            return {}
        check_arguments(gate, action)
        permit = await ask_if_held(gate, action)
        if isinstance(permit, Refusal):
            return _end_action(permit.as_message())
        return {"action": permit.action}

    return approve


def action_node(
    gate: Gate, perform: Perform, report: Callable[[CompletedAction], str]
) -> Node[UserState, ActionUpdate]:
    """Return a node that makes the state's `action`, and answers with `report` of its result."""

    async def act(state: UserState) -> ActionUpdate:
        callers_loop = asyncio.get_running_loop()  # a user's function may have clients on it

        async def call(released: Action, key: UUID) -> Any:
            return await perform(released, key)

        pace = Pace()
        action = _action_in_state(state, gate)
        if action is None:
            return {}
        await pace.give_way()
        outcome = await await_in_run(
            perform_action(gate, action, lambda *given: await_on(callers_loop, call(*given)))
        )
        if isinstance(outcome, Refusal):
            return _end_action(outcome.as_message())
        update = _end_action(AIMessage(report(outcome)))
        update["result"] = outcome.result
        return update

    return act


def _action_in_state(state: UserState, gate: Gate) -> Action | None:
    """Return the state's `action`, with only the context that the gate allows.

    Raises InvalidError if it is malformed, or is not the action that the gate is for.
    """
    stored = plain(state.get("action") if isinstance(state, dict) else state.action)
    if not stored:
        return None
    has_name = isinstance(stored, dict) and isinstance(stored.get("name"), str)
    if not (has_name and isinstance(stored.get("args"), dict)):
        raise InvalidError("action", 'must be {"name": ..., "args": {...}}')
    if gate.name not in {None, stored["name"]}:
        cause = f"this step does {gate.name!r}, not {stored['name']!r}; see `name` of `gated`"
        raise InvalidError("action.name", cause)
    action: Action = {"name": stored["name"], "args": stored["args"]}
    context = stored.get("context")
    if isinstance(context, dict):
        if gate.context is None:
            action["context"] = context
        elif kept := {key: value for key, value in context.items() if key in gate.context}:
            action["context"] = kept
    return action


def _end_action(message: AIMessage) -> ActionUpdate:
    """Return the update that clears the action, made or not, and answers with this message."""
    AnswerMarks(acted=True).add_to(message)
    return {"action": None, "messages": [message]}


def ask_approval(policy: ApprovalPolicy | None) -> Node[UserState, ActionUpdate]:
    """Return a node that pauses until the policy is met for the state's `action`.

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
) -> Node[UserState, ActionUpdate]:
    """Return a node that calls `action(args)` for the state's `action`, once and only if approved.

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
        repeat_has_effect=not idempotent,
        # Equal calls within one task are its programmer's own loop or list.
        duplicates="ask_across_tasks" if duplicates == "ask" else "allow",
    )
    return action_node(gate, perform, lambda completed: as_text(completed.result))


def gated_tool(
    policy: ApprovalPolicy | None,
    tool: BaseTool | Callable[..., Any],
    *,
    idempotent: bool = False,
    read_only: bool = False,
    duplicates: Duplicates = "ask",
) -> BaseTool:
    """Return a copy of a tool or function whose calls pass the gate, the policies and the ledger.

    If it raises anything but `NotSentError` or `ToolException`, a person is asked what became of
    the call. With no server, a call that the policy would hold raises, and any other is made.
    """
    copy = tool.model_copy() if isinstance(tool, BaseTool) else as_tool(tool)
    if rule_of(copy):
        raise InvalidError("tool", f"{copy.name} is already gated, and a tool has one policy")
    rule = ToolRule(
        name=copy.name,
        policy=policy,
        idempotent=idempotent,
        read_only=read_only,
        duplicates=duplicates,
    )
    rule.check_fits(copy)
    intercept_tools()
    attach_rule(copy, rule)
    return copy
