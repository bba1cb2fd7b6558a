"""The first step of an API agent: decide whether to make its call, and with which arguments."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.clients.models.chat import REPAIRS, ToolOffer
from interlock.nodes.prompts.messages import prompt
from interlock.nodes.run_context import Node, current_run_context
from interlock.nodes.tools.api_call import workflow_values
from interlock.nodes.tools.conversation import (
    answered_withdrawal,
    conversation_tools,
    use_conversation_tool,
)
from interlock.state.base.errors import ModelError, StepError
from interlock.state.base.json_schema import schema_error
from interlock.state.graph import last_request
from interlock.state.records import sentences
from interlock.state.specs.agents import ApiAgent, wire_name
from interlock.state.specs.policy import Action
from interlock.state.stores.access import connections
from interlock.state.workflows.values import MAY_ASK, QUESTION

_TASK = (
    "Call {tool} only if the user's latest message asks for that, or completes such a request. "
    "If a value is missing, ask for it, and never make one up. Otherwise answer in words. "
    "Nothing happens unless you call it."
)


def prepare_request(agent: str, spec: ApiAgent) -> Node:
    """A node that leaves an `action`, or else an answer in `messages`.

    Without `parameters` no model is asked, and the one argument is the message itself.
    """
    schema, read_workflow = spec.http.parameters, workflow_values(spec.http)

    async def prepare(state: Any) -> dict[str, Any]:
        scope, message = current_run_context(), last_request(state)
        # Nobody should be asked to approve a call that has nowhere to go.
        await connections.summary(scope.db, scope.run.caller.org, spec.http.connection)
        action: Action = {"name": agent, "args": {"message": message}}
        context = await read_workflow()
        if schema is not None:
            choice = await answered_withdrawal() or await _choose(agent, spec, schema, state)
            if isinstance(choice, AIMessage):
                _check_not_a_step(choice)
                return {"action": None, "messages": [choice]}
            action["args"] = choice
            context["message"] = message
        if context:
            action["context"] = context
        return {"action": action}

    return prepare


async def _choose(
    agent: str, spec: ApiAgent, schema: dict[str, Any], state: Any
) -> dict[str, Any] | AIMessage:
    """The arguments of the call that the model makes, or what it says instead."""
    chat, name = metered_chat(agent, spec.model), wire_name(agent)
    own = {name: ToolOffer(spec.description or f"Call {agent}.", {"type": "object"} | schema)}
    others = {k: tool for k, tool in conversation_tools(chat, hand_back=True).items() if k != name}
    told = prompt(spec.instructions or spec.description, state, _TASK.format(tool=name))
    for _ in range(REPAIRS + 1):
        reply = await chat.act(told, own | others)
        if not (reply.tool_calls or reply.invalid_tool_calls) and reply.text.strip():
            return reply
        if reply.tool_calls and reply.tool_calls[0]["name"] in others:
            if answer := await use_conversation_tool(reply, agent):
                return answer
        problem = _fault_in(reply, name, schema)
        if problem is None:
            return _only_call(agent, reply)
        told = _with_correction(told, problem)
    raise ModelError(
        f"{agent} could not work out what to send, and has sent nothing.",
        detail=f"Its model made no valid call in {REPAIRS + 1} tries: {problem}.",
    )


def _fault_in(reply: AIMessage, name: str, schema: Mapping[str, Any]) -> str | None:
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


def _with_correction(told: list[BaseMessage], problem: str) -> list[BaseMessage]:
    correction = f"(Your last reply was not valid, and nothing was sent: {problem}. Try again.)"
    return [*told, HumanMessage(correction)]


def _only_call(agent: str, reply: AIMessage) -> dict[str, Any] | AIMessage:
    """An API agent makes one call a message. To pick one of several would drop the rest unsaid."""
    distinct = {json.dumps(call["args"], sort_keys=True): call["args"] for call in reply.tool_calls}
    if len(distinct) == 1:
        return reply.tool_calls[0]["args"]
    names = " or ".join(sentences.name_of({"name": agent, "args": a}) for a in distinct.values())
    return AIMessage(f"I can do one at a time, and have done none yet. Which comes first: {names}?")


def _check_not_a_step(answer: AIMessage) -> None:
    """A workflow would take the words for the call's result, and go on as if it had been made."""
    request = current_run_context().run.request
    is_question = MAY_ASK in request.brief and answer.text.lstrip().startswith(QUESTION)
    if request.step_of and answer.text and not is_question:
        raise StepError(f"It made no call, and said: {answer.text}")
