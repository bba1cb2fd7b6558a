"""The two steps of a tool loop: the model thinks, and each of its calls is checked and run."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.types import Send
from typing_extensions import TypedDict

from interlock.nodes.approve import Gate, Perform
from interlock.nodes.ask import instead
from interlock.nodes.clients.fitting import capped
from interlock.nodes.clients.models import REPAIRS
from interlock.nodes.effect import SkippedError, once
from interlock.nodes.model import briefed, chat_of
from interlock.nodes.scope import Node, current_scope
from interlock.state.approvals import Approval
from interlock.state.errors import ActionError, InvalidError, ModelError, NotSentError
from interlock.state.graph import messages_of
from interlock.state.model_specs import ModelSpec
from interlock.state.plain import as_text, check_storable, clean_text
from interlock.state.policy import Action, ApprovalPolicy, digest
from interlock.state.schemas import misfit
from interlock.state.stores import effects

MAX_CALLS_AT_ONCE = 16


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    perform: Perform
    """Returns a `Result`, or any value as a success."""
    idempotent: bool = False
    gated: bool = True
    """False for a tool that touches nothing outside, which no approval policy holds."""
    read_only: bool = False
    """A rewind may call it again without asking for consent."""
    context: dict[str, Any] = field(default_factory=dict)
    """Where it acts, for approvers to see."""
    fault: str | None = None
    """Why it cannot be called just now. A call that began earlier must still be settled."""


class Result(TypedDict, total=False):
    tool_output: str
    failed: bool
    connection: str
    session: str


Toolbox = Callable[[str | None], Awaitable[dict[str, Tool]]]
"""The tools at hand, by the names that a model uses. Given a name, only that one is needed."""


@dataclass(frozen=True)
class ToolLoop:
    agent: str
    toolbox: Toolbox
    model: ModelSpec | None = None
    policy: ApprovalPolicy | None = None
    max_steps: int = 10
    max_result_characters: int = 16_000


class Pending(TypedDict):
    call: ToolCall
    message_id: str


def think(loop: ToolLoop, instructions: str) -> Node:
    async def step(state: Any) -> dict[str, Any]:
        messages = messages_of(state)
        turn = _this_turn(messages)
        steps = next(
            (m.response_metadata.get("step", 0) for m in turn[::-1] if isinstance(m, AIMessage)), 0
        )
        _check_progress(loop, turn)
        tools = await _on_offer(loop, steps)
        told = [*briefed(instructions), *await _paired(loop, messages)]
        reply = await chat_of(loop.agent, loop.model).act(told, tools)
        calls = _calls_of(reply) if tools else []
        marks = {mark for message in turn for mark in message.response_metadata}
        facts: dict[str, Any] = {"step": steps + 1} if calls else {}
        if not calls and "rejected" in marks and "approved" not in marks:
            facts["rejected"] = True
        update = {"tool_calls": calls, "invalid_tool_calls": []}
        reply = reply.model_copy(update=update | {"id": reply.id or str(uuid.uuid4())})
        reply.response_metadata |= facts
        return {"messages": [reply]}

    return step


async def _on_offer(loop: ToolLoop, steps: int) -> dict[str, Tool]:
    """With no tools, after its last step or once they are gone, a model says what it has found."""
    try:
        return await loop.toolbox(None) if steps < loop.max_steps else {}
    except NotSentError:
        if not steps:
            raise
        return {}


def each_call(state: Any) -> list[Send]:
    """Every call is a step of its own, so that one's pause or failure repeats no other."""
    last = messages_of(state)[-1]
    calls = last.tool_calls if isinstance(last, AIMessage) else []
    return [Send("tool", Pending(call=call, message_id=str(last.id))) for call in calls]


def use_tool(loop: ToolLoop) -> Node:
    async def step(state: Pending) -> dict[str, Any]:
        call = state["call"]
        try:
            message = await _use(loop, call, _key(state["message_id"], call))
        except ActionError as error:
            message = _told(loop, call, {"tool_output": str(error), "failed": True})
        return {"messages": [message]}

    return step


async def _use(loop: ToolLoop, call: ToolCall, key: uuid.UUID) -> ToolMessage:
    effect = await effects.get(current_scope().db, key)
    if effect.done:
        return _told(loop, call, effect.result)
    tool = (await loop.toolbox(call["name"])).get(call["name"])
    if tool and tool.fault and not effect.tries:
        raise NotSentError(tool.fault)
    problem = misfit(call["args"], tool.parameters) if tool else "there is no such tool"
    if _UNREADABLE in call["args"]:
        problem = "its arguments are not a JSON object"
    if tool is None or problem:
        result: Result = {"tool_output": f"The call is not valid: {problem}.", "failed": True}
        return _told(loop, call, result, invalid=True)
    listed = loop.policy and (loop.policy.tools is None or tool.name in loop.policy.tools)
    gate = Gate(
        loop.policy if listed and tool.gated else None,
        loop.agent,
        tool.parameters,
        outward=tool.gated,
    )
    asked: Action = {"name": tool.name, "args": call["args"]}
    if tool.context:
        asked["context"] = tool.context
    action = await gate.release(asked)
    if isinstance(action, Approval):
        return _refused(loop, call, action)
    try:
        output = await once(
            key,
            action,
            lambda: tool.perform(action, key),
            idempotent=tool.idempotent,
            policy=gate.policy,
            agent=loop.agent,
        )
    except SkippedError as skipped:
        return _refused(loop, call, skipped.approval)
    message = _told(loop, call, output, **({"approved": True} if gate.holds(asked) else {}))
    if action["args"] != asked["args"]:
        edited = f"An approver changed the arguments to {as_text(action['args'])}."
        message.content = f"{edited}\n{message.text}"
    return message


def _key(message_id: str, call: ToolCall) -> uuid.UUID:
    """Made from the message, so that a later turn can still find what became of the call."""
    what = digest({"name": call["name"], "args": call["args"]}, None)
    return uuid.uuid5(current_scope().run.thread_id, f"tool {message_id} {call['id']} {what}")


def _told(loop: ToolLoop, call: ToolCall, output: Any, **marks: bool) -> ToolMessage:
    result = (
        output if isinstance(output, dict) and "tool_output" in output else {"tool_output": output}
    )
    return ToolMessage(
        capped(clean_text(as_text(result["tool_output"])), loop.max_result_characters) or "Done.",
        name=call["name"],
        tool_call_id=call["id"],
        status="error" if result.get("failed") else "success",
        response_metadata=marks,
    )


def _refused(loop: ToolLoop, call: ToolCall, approval: Approval) -> ToolMessage:
    said = instead(approval)
    result = {"tool_output": said.text, "failed": bool(said.response_metadata)}
    return _told(loop, call, result, **said.response_metadata)


_UNREADABLE = "(not JSON)"


def _calls_of(reply: AIMessage) -> list[ToolCall]:
    """Each with an id of its own, which small servers do not always give."""
    broken = [{**call, "args": None} for call in reply.invalid_tool_calls]
    calls: dict[str, ToolCall] = {}
    for call in [*reply.tool_calls, *broken][:MAX_CALLS_AT_ONCE]:
        args: Any = call["args"]
        try:
            check_storable(args)
        except InvalidError:
            args = None
        given = str(call["id"] or "")
        call_id = given if given and given not in calls else f"call_{uuid.uuid4().hex[:24]}"
        name = clean_text(str(call["name"] or "unnamed"))
        calls[call_id] = ToolCall(
            name=name,
            args={_UNREADABLE: True} if args is None else args,
            id=call_id,
            type="tool_call",
        )
    return list(calls.values())


def _this_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    asked = [i for i, message in enumerate(messages) if isinstance(message, HumanMessage)]
    return messages[asked[-1] + 1 if asked else 0 :]


def _check_progress(loop: ToolLoop, turn: Sequence[BaseMessage]) -> None:
    """Give up on a model whose last steps have made no valid call."""
    wasted = 0
    for message in reversed(turn):
        if isinstance(message, AIMessage):
            wasted += 1
        elif not message.response_metadata.get("invalid"):
            break
    if wasted > REPAIRS and isinstance(turn[-1], ToolMessage):
        raise ModelError(
            f"The model of {loop.agent} made no valid call in {wasted} tries. "
            f"{turn[-1].name}: {turn[-1].text}"
        )


async def _paired(loop: ToolLoop, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Providers want each call followed by its result. A cancel leaves calls without one."""
    paired: list[BaseMessage] = []
    for index, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            continue
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        paired.append(
            AIMessage(message.text, tool_calls=calls) if isinstance(message, AIMessage) else message
        )
        results = {
            each.tool_call_id: each
            for each in reversed(messages[index + 1 : index + 1 + len(calls)])
            if isinstance(each, ToolMessage)
        }
        for call in calls:
            paired.append(results.get(str(call["id"])) or await _fate(loop, str(message.id), call))
    return paired


async def _fate(loop: ToolLoop, message_id: str, call: ToolCall) -> ToolMessage:
    effect = await effects.get(current_scope().db, _key(message_id, call))
    if effect.done:
        return _told(loop, call, effect.result)
    fate = "while it ran, and may or may not have happened" if effect.tries else "before it ran"
    return _told(loop, call, {"tool_output": f"The call was cancelled {fate}.", "failed": True})
