"""The two nodes of a tool loop: the model thinks, and each of its calls is checked and run."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.types import Send

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.ledger import CompletedAction
from interlock.nodes.actions.perform import perform_action
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.server_loop import on_server_loop
from interlock.nodes.clients.models.chat import REPAIRS, Offer
from interlock.nodes.clients.models.failures import NO_ANSWER
from interlock.nodes.prompts.conversation import conversation_prompt
from interlock.nodes.prompts.earlier_calls import keep_calls_behind
from interlock.nodes.prompts.output import held_to_schema, output_task
from interlock.nodes.prompts.reminder import with_reminder_if_built_in
from interlock.nodes.prompts.system_prompt import SystemPrompt
from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.built_in import BuiltInTools
from interlock.nodes.tools.conversation import (
    conversation_tools,
    resume_withdrawal,
    use_conversation_tool,
)
from interlock.nodes.tools.members import (
    HOW_TO_USE_MEMBERS,
    MemberTool,
    member_call,
    members_to_offer,
    with_unanswered_calls_closed,
)
from interlock.nodes.tools.results import (
    ToolResult,
    call_key,
    failure_message,
    note_edit,
    refusal_message,
    result_message,
    with_a_result_for_every_call,
)
from interlock.nodes.tools.tool import Tool, Toolbox, arguments_and_place
from interlock.state.base.errors import ActionError, InvalidError, ModelError, NotSentError
from interlock.state.base.json_data import check_storable, clean_text
from interlock.state.base.json_schema import schema_error
from interlock.state.graph import MEMBER_PREFIX, AgentState, Node, PendingCall, messages_of
from interlock.state.records.marks import AnswerMarks, CallMarks, ToolStepMarks
from interlock.state.specs.agents import DEFAULT_MAX_STEPS, Duplicates
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.policy import Action, ApprovalPolicy
from interlock.state.stores.actions import ledger

MAX_CALLS_AT_ONCE = 16

_UNREADABLE = "(not JSON)"
"""The one argument of a call whose own could not be read. Its value says why."""
_NOT_AN_OBJECT = "its arguments are not a JSON object"
_OUT_OF_STEPS = "You can call no more tools for this message. Say what is done, and what is not."


@dataclass(frozen=True, kw_only=True)
class ToolLoop:
    """The prompt, tools and limits of one agent's tool loop."""

    agent: str
    system_prompt: SystemPrompt
    built_in_tools: BuiltInTools
    toolbox: Toolbox
    """All of its tools, the built-in ones included."""
    members: Mapping[str, MemberTool] = field(default_factory=dict)
    """The agents that it can call, by name."""
    model: ModelSpec | None = None
    policy: ApprovalPolicy | None = None
    output: dict[str, Any] | None = None
    """The JSON Schema that its answer is held to."""
    max_steps: int = DEFAULT_MAX_STEPS
    max_result_characters: int = 16_000
    duplicates: Duplicates = "ask"

    def policy_for(self, tool: str) -> ApprovalPolicy | None:
        """Return the agent's approval policy if that covers the tool or member."""
        is_covered = self.policy and (self.policy.tools is None or tool in self.policy.tools)
        return self.policy if is_covered else None


def think_node(loop: ToolLoop) -> Node[AgentState, AgentState]:
    """Return a node that appends the model's next message: calls to tools, or the answer."""

    @on_server_loop
    async def think(state: AgentState) -> AgentState:
        has_built_in_tools = bool(loop.built_in_tools.for_this_run())
        instructions = await loop.system_prompt.build(state, memory_keys=has_built_in_tools)
        reply = await _next_message(loop, instructions, state)
        if not reply.tool_calls:
            await keep_calls_behind(reply, loop.agent, state)
        return {"messages": [await with_reminder_if_built_in(reply, loop.agent, loop.model)]}

    return think


def calls_edge(loop: ToolLoop) -> Callable[[AgentState], list[Send]]:
    """Return an edge that starts a node for each call in the last message. None ends the loop.

    Every call is a step of its own, so that one's pause or failure repeats no other. A valid call
    to a member goes to that member's node, and any other to `tool`.
    """

    def send_each_call(state: AgentState) -> list[Send]:
        messages = messages_of(state)
        last = messages[-1]
        sends = []
        for position, call in enumerate(last.tool_calls if isinstance(last, AIMessage) else []):
            member = loop.members.get(call["name"])
            if member and not schema_error(call["args"], member.parameters):
                sends.append(Send(MEMBER_PREFIX + member.name, member_call(messages, position)))
            else:
                sends.append(Send("tool", PendingCall(call=call, message_id=str(last.id))))
        return sends

    return send_each_call


def tool_node(loop: ToolLoop) -> Node[PendingCall, AgentState]:
    """Return a node that runs one call, pausing if it needs approval, and appends its result."""

    @on_server_loop
    async def use_tool(state: PendingCall) -> AgentState:
        call = state["call"]
        return {"messages": [await _run_call(loop, call, call_key(state["message_id"], call))]}

    return use_tool


async def _next_message(loop: ToolLoop, instructions: str, state: AgentState) -> AIMessage:
    """Return the model's next calls, or else the turn's answer."""
    turn = _since_last_request(messages_of(state))
    steps = _steps_taken(turn)
    _check_progress(loop, turn)
    if current_run_context().run.request.stopping:
        text = _text_about_calls(turn, "The task was cancelled, so nothing more was done.")
        return _marked_with_outcome(AIMessage(text), turn)
    if not steps and (outcome := await resume_withdrawal()):
        return outcome

    chat = metered_chat(loop.agent, loop.model)
    tools = await _tools_to_offer(loop, steps)
    # An agent that has called a tool in this turn can no longer hand back or withdraw a request.
    extra_tools = {} if steps else conversation_tools(chat, hand_back=True)
    extra_tools = {name: tool for name, tool in extra_tools.items() if name not in tools}
    offered: dict[str, Offer] = {**tools, **extra_tools}
    prompt = await conversation_prompt(
        chat,
        state,
        instructions,
        task=_task_of_step(loop, tools, steps),
        tools=offered,
        add_results=partial(_with_results, loop),
        calls_of=loop.agent,
        memory=loop.system_prompt.memory,
    )
    has_schema = loop.output is not None
    may_be_empty = has_schema or bool(steps and _has_acted(turn))
    # A call that was cut off in mid-reply is caught in `clients/models/replies.py`.
    reply = await chat.act(
        prompt, offered, private=has_schema, may_be_empty=may_be_empty, must_be_whole=has_schema
    )
    if reply.tool_calls and reply.tool_calls[0]["name"] in extra_tools:
        if outcome := await use_conversation_tool(reply, loop.agent):
            return outcome

    calls = _storable_calls(reply) if tools or extra_tools else []
    message_id = reply.id or str(uuid.uuid4())
    reply = reply.model_copy(
        update={"tool_calls": calls, "invalid_tool_calls": [], "id": message_id}
    )
    if not calls:
        if loop.output is not None:
            reply = await held_to_schema(chat, prompt, reply, loop.output)
        elif not reply.text.strip():
            if not may_be_empty:  # it made calls, though it was offered none
                raise ModelError(NO_ANSWER, detail="The model called a tool, and did not answer.")
            text = _text_about_calls(turn, "The model gave no answer after that.")
            reply = AIMessage(text, response_metadata=reply.response_metadata)
        return _marked_with_outcome(reply, turn)
    ToolStepMarks(number=steps + 1, earlier_calls=_marks_of_all_calls(turn)).add_to(reply)
    return reply


def _task_of_step(loop: ToolLoop, tools: Mapping[str, Offer], steps: int) -> str:
    """Return what the model is told about its tools and its answer, beside its instructions."""
    parts = []
    if names := ", ".join(name for name in tools if name in loop.members):
        parts.append(HOW_TO_USE_MEMBERS.format(names=names))
    if steps >= loop.max_steps:
        parts.append(_OUT_OF_STEPS)
    if loop.output is not None:
        parts.append(output_task(loop.output))
    return "\n\n".join(parts)


async def _with_results(loop: ToolLoop, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the messages with each call, to a tool or to a member, followed by its result."""
    limit = loop.max_result_characters
    messages = await with_unanswered_calls_closed(messages, loop.members, limit)
    return await with_a_result_for_every_call(messages, limit)


def _since_last_request(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Return the messages after the user's latest: the turn so far."""
    requests = [at for at, message in enumerate(messages) if isinstance(message, HumanMessage)]
    return messages[requests[-1] + 1 :] if requests else messages


def _steps_taken(turn: Sequence[BaseMessage]) -> int:
    """Return how many times the model has called tools in this turn."""
    for message in reversed(turn):
        if isinstance(message, AIMessage):
            return ToolStepMarks.of(message).number
    return 0


def _check_progress(loop: ToolLoop, turn: Sequence[BaseMessage]) -> None:
    """Raise ModelError if the model's last few steps have made no valid call."""
    wasted = 0
    for message in reversed(turn):
        if isinstance(message, AIMessage):
            wasted += 1
        elif not CallMarks.of(message).invalid:
            break
    if wasted > REPAIRS and isinstance(turn[-1], ToolMessage):
        raise ModelError(
            f"{loop.agent} could not work out how to use its tools.",
            detail=f"Its model made no valid call in {wasted} tries. "
            f"{turn[-1].name}: {turn[-1].text}",
        )


async def _tools_to_offer(loop: ToolLoop, steps: int) -> dict[str, Offer]:
    """Return the agent's members and those of its tools that can be reached, until its last step.

    With nothing on offer, a model says what it has found.
    """
    if steps >= loop.max_steps:
        return {}
    try:
        tools = await loop.toolbox(None)
    except NotSentError as error:
        if not (steps or loop.members):
            raise
        notice = {"agent": loop.agent, "node": "tool", "notice": str(error), "detail": error.detail}
        current_run_context().emit("step", notice)
        tools = {}
    return {**tools, **members_to_offer(loop.agent, loop.members, tools)}


def _storable_calls(reply: AIMessage) -> list[ToolCall]:
    """Return the reply's calls, unreadable ones too, in a form that a checkpoint can hold."""
    unreadable = [
        {**call, "args": {_UNREADABLE: call["error"] or _NOT_AN_OBJECT}}
        for call in reply.invalid_tool_calls
    ]
    calls = []
    for call in [*reply.tool_calls, *unreadable][:MAX_CALLS_AT_ONCE]:
        args: Any = call["args"]
        try:
            check_storable(args)
        except InvalidError:
            args = {_UNREADABLE: _NOT_AN_OBJECT}
        name = clean_text(str(call["name"] or "unnamed"))
        calls.append(ToolCall(name=name, args=args, id=str(call["id"]), type="tool_call"))
    return calls


def _marks_of_all_calls(turn: Sequence[BaseMessage]) -> CallMarks:
    """Return what became of the turn's calls, with those whose messages have left the state."""
    marks = CallMarks()
    for message in turn:
        if isinstance(message, ToolMessage):
            marks = marks.followed_by(CallMarks.of(message))
        else:
            marks = marks.followed_by(ToolStepMarks.of(message).earlier_calls)
    return marks


def _latest_results(turn: Sequence[BaseMessage]) -> list[ToolMessage]:
    """Return the results of the calls in the model's latest message."""
    replies = [at for at, message in enumerate(turn) if isinstance(message, AIMessage)]
    start = replies[-1] if replies else 0
    return [message for message in turn[start:] if isinstance(message, ToolMessage)]


def _marked_with_outcome(answer: AIMessage, turn: Sequence[BaseMessage]) -> AIMessage:
    """Mark the answer with how the turn's calls went, whatever the model says of them."""
    calls = _marks_of_all_calls(turn)
    failures = [
        result
        for result in _latest_results(turn)
        if result.status == "error" and not CallMarks.of(result).rejected
    ]
    if calls.rejected and not calls.approved:
        marks = AnswerMarks(rejected=True)
    elif calls.joined_task and not calls.tried_write:
        marks = AnswerMarks(joined_task=calls.joined_task)
    elif failures:
        marks = AnswerMarks(failed_call=str(failures[-1].text))
    else:
        marks = AnswerMarks(failed_call=calls.write_error or None)
    replace(marks, contributors=calls.contributors).add_to(answer)
    return answer


def _has_acted(turn: Sequence[BaseMessage]) -> bool:
    """Return whether the turn has an outcome even with no answer, so it must not be asked again."""
    calls = _marks_of_all_calls(turn)
    return bool(calls.tried_write or calls.rejected or calls.joined_task)


def _text_about_calls(turn: Sequence[BaseMessage], ending: str) -> str:
    """Return what became of the turn's last calls, for when its model does not say."""
    outcomes = (
        f"{result.name} is done." if result.status == "success" else str(result.text)
        for result in _latest_results(turn)
        if not CallMarks.of(result).invalid
    )
    return " ".join([*outcomes, ending])


async def _run_call(loop: ToolLoop, call: ToolCall, key: uuid.UUID) -> ToolMessage:
    """Return the call's recorded result, or why it cannot be made, or else make it."""
    limit = loop.max_result_characters
    entry = await ledger.get(current_run_context().db, key)
    if entry.done:
        return result_message(call, entry.result, limit)
    tool = (await loop.toolbox(call["name"])).get(call["name"])
    if tool and tool.fault and not entry.tries:
        return failure_message(call, str(tool.fault), limit)
    offer = tool or loop.members.get(call["name"])
    problem = schema_error(call["args"], offer.parameters) if offer else "there is no such tool"
    problem = call["args"].get(_UNREADABLE) or problem
    if tool is None or problem:
        message = failure_message(call, f"The call is not valid: {problem}.", limit)
        CallMarks(invalid=True).add_to(message)
        return message
    return await _perform_call(loop, tool, call, key)


async def _perform_call(loop: ToolLoop, tool: Tool, call: ToolCall, key: uuid.UUID) -> ToolMessage:
    """Take a valid call through its gate, and return its result marked with how it went."""
    gate = tool.gate or _tool_gate(loop, tool)
    action: Action = {"name": tool.action_name or tool.name, "args": call["args"]}
    if tool.context:
        action["context"] = tool.context
    try:
        outcome = await perform_action(gate, action, tool.perform, key=key)
    except ActionError as error:
        outcome = CompletedAction(action, ToolResult(tool_output=error.in_full, failed=True))
    if isinstance(outcome, Refusal):
        return refusal_message(call, outcome, loop.max_result_characters)
    message = result_message(call, outcome.result, loop.max_result_characters)
    error_text = message.text if message.status == "error" else None
    is_approved = outcome.was_approved or gate.holds(action)
    marks = CallMarks(approved=is_approved, tried_write=gate.writes, write_error=error_text)
    marks.add_to(message)
    if outcome.action["args"] != action["args"]:
        note_edit(message, outcome.action["args"])
    return message


async def find_call(loop: ToolLoop, action: Action) -> tuple[Gate, Perform] | None:
    """Return the rules and the function of the tool that an action was a call of, or None."""
    wanted = (action["name"], action.get("context", {}))
    for tool in (await loop.toolbox(None)).values():
        if (tool.action_name or tool.name, tool.context) == wanted:
            return tool.gate or _tool_gate(loop, tool), tool.perform
    return None


def _tool_gate(loop: ToolLoop, tool: Tool) -> Gate:
    """Return the rules for calls to one tool, with the agent's policy if that covers the tool."""
    return Gate(
        loop.policy_for(tool.name) if tool.gated else None,
        loop.agent,
        tool.parameters,
        request=tool.request,
        reaches_outside=tool.gated,
        # The ledger would otherwise list a tool that touches nothing outside as a write.
        read_only=tool.read_only or not tool.gated,
        idempotent=tool.idempotent,
        repeat_has_effect=not tool.idempotent,
        duplicates=loop.duplicates,
        identity=arguments_and_place if tool.shares_name else None,
    )
