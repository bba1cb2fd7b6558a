"""The interrupt node, and the gated action behind it.

A gate before an action can be jumped, by `goto` or by a state edit. So the action itself spends
a stored decision, made for exactly its arguments, and asks for one if there is none.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage

from interlock.nodes.ask import ask, instead, settled
from interlock.nodes.effect import SkippedError, once
from interlock.nodes.model import chat_of, prompt
from interlock.nodes.scope import Node, current_scope
from interlock.state.approvals import Approval
from interlock.state.errors import ConflictError, InvalidError
from interlock.state.model_specs import ModelSpec
from interlock.state.plain import as_text, plain
from interlock.state.policy import Action, ApprovalPolicy, digest
from interlock.state.schemas import misfit
from interlock.state.stores import approvals

Perform = Callable[[Action, UUID], Awaitable[Any]]
"""Does an action. The second argument is its idempotency key."""

_DRAFT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


@dataclass(frozen=True)
class Gate:
    policy: ApprovalPolicy | None
    agent: str | None = None
    args_schema: dict[str, Any] | None = None
    preview: Any = None
    name: str | None = None
    """The one action that passes here, so that an approval of another cannot be spent on it."""
    context: Collection[str] | None = None
    """The only keys that an action's context keeps, since a state edit can add any. None: all."""
    outward: bool = True
    """False if what passes here touches nothing outside, so that a replay need not hold it."""

    def holds(self, action: Action) -> bool:
        user = current_scope().run.caller
        return self.policy is not None and self.policy.holds(action["args"], user)

    def _key(self, action: Action, call: str) -> UUID:
        return current_scope().step_key(digest(action, self.policy), call)

    async def ask(self, action: Action, call: str = "") -> Approval:
        _require_saved_steps()
        return await ask(
            self._key(action, call),
            "action",
            action,
            self.policy,
            agent=self.agent,
            args_schema=self.args_schema,
            preview=self.preview,
        )

    async def release(self, action: Action, call: str = "") -> Action | Approval:
        """The action as it may be done, or the approval that refused it.

        `call` tells apart the calls that one step makes.
        """
        _require_saved_steps()
        scope = current_scope()
        run = scope.run
        if self.outward and run.request.turn and run.request.turn.replay and not self.holds(action):
            policy = ApprovalPolicy(roles=["approver", "admin"], users=[run.caller.id])
            held = await replace(self, policy=policy).release(action, f"replay {call}")
            if isinstance(held, Approval):
                return held
            action = held  # an edit may have brought it under this gate's own policy
        if self.policy is None:
            return action
        step = str(scope.step_key(call))
        # A step that has asked waits for its own answer, and leaves a parallel twin's alone.
        if not await approvals.find(scope.db, self._key(action, call)):
            # Spent even if it is not needed: an edit may have taken the action out of `when`.
            spent = await approvals.use(scope.db, run, action, self.policy, step)
            if spent or not self.holds(action):
                return action
        approval = await self.ask(action, call)
        if approval.status != "approved":
            return approval
        if not await approvals.use(scope.db, run, approval.action, self.policy, step):
            raise ConflictError(f"The approval {approval.id} is not this step's to use.")
        return approval.action


def _require_saved_steps() -> None:
    """An action's idempotency key comes from its checkpoint: were that lost, it would repeat."""
    run = current_scope().run
    if not run.target.agents and run.request.durability != "sync":
        raise InvalidError("durability", 'a gated action runs only under "sync", the default')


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
    if gate.args_schema and (problem := misfit(action["args"], gate.args_schema)):
        raise InvalidError("action.args", problem)
    prepared: Action = {"name": action["name"], "args": action["args"]}
    if isinstance(context := action.get("context"), dict):
        if gate.context is None:
            prepared["context"] = context
        elif kept := {key: value for key, value in context.items() if key in gate.context}:
            prepared["context"] = kept
    return prepared


def asking(gate: Gate) -> Node:
    async def approve(state: Any) -> dict[str, Any]:
        action = _prepared(state, gate)
        if action is None or not gate.holds(action):
            return {}
        approval = await gate.ask(action)
        if approval.status == "approved":
            return {"action": approval.action}
        return {"action": None, "messages": [instead(approval)]}

    return approve


def performing(gate: Gate, perform: Perform, *, idempotent: bool) -> Node:
    async def act(state: Any) -> dict[str, Any]:
        prepared = _prepared(state, gate)
        if prepared is None:
            return {}
        action = await gate.release(prepared)
        if isinstance(action, Approval):
            return {"action": None, "messages": [instead(action)]}
        key = current_scope().step_key("effect", digest(action, None))
        try:
            result = await once(
                key,
                action,
                lambda: perform(action, key),
                idempotent=idempotent,
                policy=gate.policy,
                agent=gate.agent,
                preview=gate.preview,
            )
        except SkippedError as skipped:
            return {"action": None, "messages": [instead(skipped.approval)]}
        return {"action": None, "result": result, "messages": [AIMessage(as_text(result))]}

    return act


def reviewed_answer(
    instructions: str, model: ModelSpec | None, policy: ApprovalPolicy, agent: str
) -> Node:
    """Drafts an answer and holds it. The draft lives in the approval, and nowhere else."""

    async def review(state: Any) -> dict[str, Any]:
        scope = current_scope()
        key = scope.step_key("review")
        if approval := await approvals.find(scope.db, key):
            approval = settled(approval)
        else:
            draft = await chat_of(agent, model).answer(prompt(instructions, state), private=True)
            action: Action = {"name": agent, "args": {"text": str(draft.text)}}
            if not policy.holds(action["args"], scope.run.caller):
                return {"messages": [draft]}
            approval = await ask(
                key, "review", action, policy, agent=agent, args_schema=_DRAFT_SCHEMA
            )
        if approval.status == "approved":
            return {"messages": [AIMessage(approval.action["args"]["text"])]}
        return {"messages": [instead(approval)]}

    return review


def ask_approval(policy: ApprovalPolicy | None) -> Node:
    """A node that pauses until the policy is met for the state's `action`.

    It leaves the action as approved, edits included. Otherwise it clears the action and appends
    the reason to `messages`.
    """
    return asking(Gate(policy))


def gated(
    policy: ApprovalPolicy | None,
    action: Callable[..., Any],
    *,
    name: str | None = None,
    idempotent: bool = False,
) -> Node:
    """A node that calls `action(args)` for the state's `action`, once, and only if approved.

    The state's action must bear `name`, by default the function's own. A function that has a
    parameter `idempotency_key` gets a string there, which is the same on every try of one call.
    What it returns goes to `result`, and as text to `messages`, if the state has those keys.
    """
    name = name or getattr(action, "__name__", "<unnamed>")
    if name.startswith("<"):
        raise InvalidError("name", "this function has none, so pass the action's name")
    takes_key = "idempotency_key" in inspect.signature(action).parameters

    async def perform(released: Action, key: UUID) -> Any:
        extra = {"idempotency_key": str(key)} if takes_key else {}
        if inspect.iscoroutinefunction(action):
            return await action(released["args"], **extra)
        result = await asyncio.to_thread(action, released["args"], **extra)
        return await result if inspect.isawaitable(result) else result

    return performing(Gate(policy, name=name), perform, idempotent=idempotent)
