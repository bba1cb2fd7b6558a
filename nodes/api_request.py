"""The first step of an API agent: decide whether to make its call, and with which arguments."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.clients.models.chat import REPAIRS, ToolOffer
from interlock.nodes.prompts.attachments import request_with_files
from interlock.nodes.prompts.conversation import conversation_prompt
from interlock.nodes.prompts.left_undone import LEFT_UNDONE, may_note_rest, with_extra_argument
from interlock.nodes.prompts.memory import memory_section
from interlock.nodes.prompts.reminder import with_reminder_if_built_in
from interlock.nodes.run_context import current_handover, current_run_context
from interlock.nodes.tools.api_call import context_paths
from interlock.nodes.tools.conversation import (
    conversation_tools,
    resume_withdrawal,
    use_conversation_tool,
)
from interlock.nodes.tools.template_context import read_context
from interlock.state.base.errors import ModelError, StepError
from interlock.state.base.json_schema import schema_error
from interlock.state.graph import ActionState, ApiAgentState, Node, last_request
from interlock.state.records import sentences
from interlock.state.specs.agents import ApiAgent
from interlock.state.specs.policy import Action
from interlock.state.specs.tool_names import wire_name
from interlock.state.workflows.left_out import size_of_list_left_out
from interlock.state.workflows.values import MAY_ASK, QUESTION

_TASK = (
    "Call {tool} only if the user's latest message asks for that, or completes such a request. "
    "If a value is missing, ask for it, and never make one up. Otherwise answer in words. "
    "Nothing happens unless you call it."
)
_ALL_CALLS = " If the message asks for several calls, give them all in this one reply."
_USE_FOR_EACH = "To make one for each item of a list, use a workflow's step with `for_each`."


@dataclass(frozen=True)
class _Call:
    """The call that a model has chosen."""

    args: dict[str, Any]
    left_undone: str
    """What else the message asks for, if anything."""


def prepare_node(agent: str, spec: ApiAgent) -> Node[ActionState, ApiAgentState]:
    """Return a node that leaves an `action`, or else an answer in `messages`.

    Without `parameters` no model is asked, and the one argument is the message itself.
    """
    schema = spec.http.parameters
    paths = context_paths(spec.http)

    async def prepare(state: ActionState) -> ApiAgentState:
        context = current_run_context()
        message = (
            last_request(state) if schema is not None else await request_with_files(state, agent)
        )
        # Nobody should be asked to approve a call that has nowhere to go.
        await context.connection_url(spec.http.connection)
        action: Action = {"name": agent, "args": {"message": message}}
        action_context = await read_context(paths)
        update: ApiAgentState = {"action": action, "left_undone": ""}
        if schema is not None:
            choice = await resume_withdrawal() or await _arguments_or_answer(
                agent, spec, schema, state
            )
            if isinstance(choice, AIMessage):
                _fail_if_workflow_step(choice)
                answer = await with_reminder_if_built_in(choice, agent, spec.model)
                return {"action": None, "messages": [answer]}
            _fail_if_items_left_out(message, choice.args)
            action["args"] = choice.args
            update["left_undone"] = choice.left_undone
            action_context["message"] = message
        if action_context:
            action["context"] = action_context
        return update

    return prepare


async def _arguments_or_answer(
    agent: str, spec: ApiAgent, schema: dict[str, Any], state: ActionState
) -> _Call | AIMessage:
    """Ask the model, and return its call, or else what it says instead."""
    chat = metered_chat(agent, spec.model)
    name = wire_name(agent)
    notes_rest = may_note_rest(schema, chat)
    offered = {"type": "object"} | (with_extra_argument(schema) if notes_rest else schema)
    api_tool = {name: ToolOffer(spec.description or f"Call {agent}.", offered)}
    extra_tools = conversation_tools(chat, hand_back=True)
    extra_tools.pop(name, None)
    tools = api_tool | extra_tools
    sections = [spec.instructions or spec.description, await memory_section(None, state)]
    instructions = "\n\n".join(filter(None, sections))
    task = _TASK.format(tool=name) + (_ALL_CALLS if _is_unattended() else "")
    prompt = await conversation_prompt(chat, state, instructions, task=task, tools=tools)
    for _ in range(REPAIRS + 1):
        reply = await chat.act(prompt, tools, may_be_empty=True)
        if not (reply.tool_calls or reply.invalid_tool_calls) and reply.text.strip():
            return reply
        if reply.tool_calls and reply.tool_calls[0]["name"] in extra_tools:
            if answer := await use_conversation_tool(reply, agent):
                return answer
        notes = [call["args"].pop(LEFT_UNDONE, "") for call in reply.tool_calls if notes_rest]
        problem = _problem_with_reply(reply, name, schema)
        if problem is None:
            return _single_call_or_question(agent, reply, str(next(filter(None, notes), "")))
        prompt = _with_correction(prompt, problem)
    raise ModelError(
        f"{agent} could not work out what to send, and has sent nothing.",
        detail=f"Its model made no valid call in {REPAIRS + 1} tries: {problem}.",
    )


def _problem_with_reply(reply: AIMessage, name: str, schema: Mapping[str, Any]) -> str | None:
    """Return why the reply is not a valid call of the tool `name`, or None if it is one."""
    if reply.invalid_tool_calls:
        return reply.invalid_tool_calls[0]["error"] or "its arguments are not a JSON object"
    if not reply.tool_calls:
        return "it has neither words nor a call"
    for call in reply.tool_calls:
        if call["name"] != name:
            return f"{call['name']} cannot be called like that"
        if problem := schema_error(call["args"], dict(schema)):
            return problem
    return None


def _with_correction(prompt: list[BaseMessage], problem: str) -> list[BaseMessage]:
    """Return the prompt with a message that tells the model what was wrong with its last reply."""
    correction = f"(Your last reply was not valid, and nothing was sent: {problem}. Try again.)"
    return [*prompt, HumanMessage(correction)]


def _single_call_or_question(agent: str, reply: AIMessage, left_undone: str) -> _Call | AIMessage:
    """Return the call, or ask which comes first if the reply has different calls.

    An API agent makes one call a message. To pick one of several would drop the rest unsaid.
    """
    if len(reply.tool_calls) > 1 and _is_unattended():
        cause = f"It was asked for {len(reply.tool_calls)} calls and can make one, so it made none."
        raise StepError(f"{cause} {_USE_FOR_EACH}")
    distinct = {json.dumps(call["args"], sort_keys=True): call["args"] for call in reply.tool_calls}
    if len(distinct) == 1:
        return _Call(reply.tool_calls[0]["args"], left_undone)
    actions: list[Action] = [{"name": agent, "args": args} for args in distinct.values()]
    names = " or ".join(map(sentences.name_of, actions))
    return AIMessage(f"I can do one at a time, and have done none yet. Which comes first: {names}?")


def _is_unattended() -> bool:
    """Return whether a workflow or a trigger wrote the message, so that nobody reads the answer."""
    request = current_run_context().run.request
    is_automatic = bool(request.step_of) or "from_trigger" in request.metadata
    return is_automatic and not current_handover().from_agent


def _fail_if_items_left_out(message: str, args: dict[str, Any]) -> None:
    """Raise StepError if nobody would notice that the call is for only one item of a list."""
    if _is_unattended() and (size := size_of_list_left_out(message, args)):
        cause = f"It was given a list of {size} and can make one call, so it made none."
        raise StepError(f"{cause} {_USE_FOR_EACH}")


def _fail_if_workflow_step(answer: AIMessage) -> None:
    """Raise StepError if a workflow's step answers in words, unless it asks a permitted question.

    The workflow would take the words for the call's result, and go on as if it had been made.
    """
    request = current_run_context().run.request
    is_question = MAY_ASK in request.brief and answer.text.lstrip().startswith(QUESTION)
    is_the_step = request.step_of and not current_handover().from_agent
    if is_the_step and answer.text and not is_question:
        raise StepError(f"It made no call, and said: {answer.text}")
