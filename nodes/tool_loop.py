"""The two steps of a tool loop: the model thinks, and each of its calls is checked and run."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.types import Send
from typing_extensions import TypedDict

from interlock.nodes.actions.asking import Refusal
from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.ledger import Done
from interlock.nodes.actions.path import perform_action
from interlock.nodes.clients.models.chat import REPAIRS
from interlock.nodes.model import reminding
from interlock.nodes.prompts.messages import briefed
from interlock.nodes.run_context import Node, current_run_context
from interlock.nodes.tools.conversation import (
    answered_withdrawal,
    conversation_tools,
    use_conversation_tool,
)
from interlock.nodes.tools.results import (
    Result,
    call_key,
    note_edit,
    paired,
    refusal_message,
    result_message,
)
from interlock.nodes.tools.tool import Tool, Toolbox
from interlock.state.base.errors import (
    ActionError,
    InvalidError,
    ModelError,
    NotSentError,
)
from interlock.state.base.json_data import check_storable, clean_text
from interlock.state.base.json_schema import schema_error
from interlock.state.graph import messages_of
from interlock.state.specs.agents import Duplicates
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.policy import Action, ApprovalPolicy
from interlock.state.stores.approvals import ledger

MAX_CALLS_AT_ONCE = 16


@dataclass(frozen=True)
class ToolLoop:
    agent: str
    toolbox: Toolbox
    model: ModelSpec | None = None
    policy: ApprovalPolicy | None = None
    max_steps: int = 10
    max_result_characters: int = 16_000
    duplicates: Duplicates = "ask"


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
        if current_run_context().run.request.stopping:
            return {"messages": [_closed(AIMessage(_settled_calls(turn)), turn)]}
        if not steps and (withdrawn := await answered_withdrawal()):
            return {"messages": [withdrawn]}
        chat, tools = metered_chat(loop.agent, loop.model), await _on_offer(loop, steps)
        # Once it has made a call, the message is its own to answer.
        others = {} if steps else conversation_tools(chat, hand_back=True)
        others = {name: tool for name, tool in others.items() if name not in tools}
        told = [*briefed(instructions), *await paired(messages, loop.max_result_characters)]
        reply = await chat.act(told, {**tools, **others})
        if reply.tool_calls and reply.tool_calls[0]["name"] in others:
            if answer := await use_conversation_tool(reply, loop.agent):
                return {"messages": [answer]}
        calls = _calls_of(reply) if tools or others else []
        update = {"tool_calls": calls, "invalid_tool_calls": []}
        reply = reply.model_copy(update=update | {"id": reply.id or str(uuid.uuid4())})
        if not calls:
            return {"messages": [_closed(reply, turn)]}
        reply.response_metadata |= {"step": steps + 1, "marks": _marks_of(turn)}
        return {"messages": [reply]}

    return reminding(step, loop.agent, loop.model)


def _marks_of(turn: Sequence[BaseMessage]) -> dict[str, Any]:
    """What became of the turn's calls. Each step carries it on, as old messages leave the state.

    `write` is there once a write was tried, and holds the error of the latest if that failed.
    """
    marks: dict[str, Any] = {}
    for message in turn:
        facts = message.response_metadata
        marks |= facts if isinstance(message, ToolMessage) else facts.get("marks", {})
    return marks


def _last_results(turn: Sequence[BaseMessage]) -> Sequence[ToolMessage]:
    asked = [index for index, message in enumerate(turn) if isinstance(message, AIMessage)]
    return [each for each in turn[asked[-1] if asked else 0 :] if isinstance(each, ToolMessage)]


def _closed(answer: AIMessage, turn: Sequence[BaseMessage]) -> AIMessage:
    """The answer, marked with how the turn's calls went, whatever the model says of them."""
    marks = _marks_of(turn)
    failures = [each for each in _last_results(turn) if each.status == "error"]
    if "rejected" in marks and "approved" not in marks:
        answer.response_metadata["rejected"] = True
    elif "joined" in marks and "write" not in marks:
        answer.response_metadata["joined"] = marks["joined"]
    elif failed := [each for each in failures if "rejected" not in each.response_metadata]:
        answer.response_metadata["failed"] = str(failed[-1].text)
    elif marks.get("write"):
        answer.response_metadata["failed"] = marks["write"]
    return answer


def _settled_calls(turn: Sequence[BaseMessage]) -> str:
    """What a cancelled task has to say, without asking its model."""
    fates = (
        f"{each.name} is done." if each.status == "success" else str(each.text)
        for each in _last_results(turn)
        if "invalid" not in each.response_metadata
    )
    return " ".join([*fates, "The task was cancelled, so nothing more was done."])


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
        return {"messages": [await _use(loop, call, call_key(state["message_id"], call))]}

    return step


async def _use(loop: ToolLoop, call: ToolCall, key: uuid.UUID) -> ToolMessage:
    limit = loop.max_result_characters
    effect = await ledger.get(current_run_context().db, key)
    if effect.done:
        return result_message(call, effect.result, limit)
    tool = (await loop.toolbox(call["name"])).get(call["name"])
    if tool and tool.fault and not effect.tries:
        return result_message(call, {"tool_output": str(tool.fault), "failed": True}, limit)
    problem = schema_error(call["args"], tool.parameters) if tool else "there is no such tool"
    problem = call["args"].get(_UNREADABLE) or problem
    if tool is None or problem:
        result: Result = {"tool_output": f"The call is not valid: {problem}.", "failed": True}
        return result_message(call, result, limit, invalid=True)
    gate = _gate_of(loop, tool)
    asked: Action = {"name": tool.name, "args": call["args"]}
    if tool.context:
        asked["context"] = tool.context
    try:
        outcome = await perform_action(gate, asked, tool.perform, key=key)
    except ActionError as error:
        outcome = Done(asked, {"tool_output": error.in_full, "failed": True})
    if isinstance(outcome, Refusal):
        return refusal_message(call, outcome, limit)
    message = result_message(call, outcome.result, limit)
    if gate.holds(asked):
        message.response_metadata["approved"] = True
    if gate.writes:
        message.response_metadata["write"] = message.text if message.status == "error" else None
    if outcome.action["args"] != asked["args"]:
        note_edit(message, outcome.action["args"])
    return message


def _gate_of(loop: ToolLoop, tool: Tool) -> Gate:
    listed = loop.policy and (loop.policy.tools is None or tool.name in loop.policy.tools)
    return Gate(
        loop.policy if listed and tool.gated else None,
        loop.agent,
        tool.parameters,
        outward=tool.gated,
        # The ledger would otherwise list a tool that touches nothing outside as a write.
        read_only=tool.read_only or not tool.gated,
        idempotent=tool.idempotent,
        adds_up=not tool.idempotent,
        duplicates=loop.duplicates,
    )


_UNREADABLE = "(not JSON)"
"""The one argument of a call whose own could not be read. Its value says why."""


def _calls_of(reply: AIMessage) -> list[ToolCall]:
    """Each with an id of its own, which small servers do not always give."""
    broken = [
        {**call, "args": {_UNREADABLE: call["error"] or "its arguments are not a JSON object"}}
        for call in reply.invalid_tool_calls
    ]
    calls: dict[str, ToolCall] = {}
    for call in [*reply.tool_calls, *broken][:MAX_CALLS_AT_ONCE]:
        args: Any = call["args"]
        try:
            check_storable(args)
        except InvalidError:
            args = {_UNREADABLE: "its arguments are not a JSON object"}
        given = str(call["id"] or "")
        call_id = given if given and given not in calls else f"call_{uuid.uuid4().hex[:24]}"
        name = clean_text(str(call["name"] or "unnamed"))
        calls[call_id] = ToolCall(name=name, args=args, id=call_id, type="tool_call")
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
            f"{loop.agent} could not work out how to use its tools.",
            detail=f"Its model made no valid call in {wasted} tries. "
            f"{turn[-1].name}: {turn[-1].text}",
        )
