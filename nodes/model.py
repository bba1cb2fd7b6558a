"""Nodes that call the chat model."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from interlock.nodes.budget import RunMeter
from interlock.nodes.clients.models import Chat
from interlock.nodes.conversation_tools import (
    answered_withdrawal,
    conversation_tools,
    use_conversation_tool,
)
from interlock.nodes.handover import current_handover
from interlock.nodes.reminder import with_reminder, without_reminder
from interlock.nodes.scope import Node, current_brief, current_scope, scope_if_any
from interlock.state.graph import messages_of
from interlock.state.records import sentences
from interlock.state.specs.memory import as_prompt
from interlock.state.specs.models import ModelSpec


def chat_of(agent: str | None, spec: ModelSpec | None) -> Chat:
    """The agent's model, with its calls counted against the run's task and budgets."""
    scope = current_scope()
    meter = RunMeter(scope, agent or scope.run.target.name)
    return Chat(scope.clients.models, scope.run.caller.org, spec or ModelSpec(), meter)


def prompt(instructions: str, state: Any, task: str = "") -> list[BaseMessage]:
    """The instructions, then what was said. Other agents' tool calls are no part of that."""
    said: list[BaseMessage] = [
        AIMessage(words_of(message)) if isinstance(message, AIMessage) else message
        for message in messages_of(state)
        if isinstance(message, HumanMessage | SystemMessage)
        or (isinstance(message, AIMessage) and message.text)
    ]
    return [*briefed(instructions, task), *said]


def words_of(message: AIMessage) -> str:
    """Its text. An answer that came after later messages also says which request it is about."""
    about = message.response_metadata.get("about")
    text = without_reminder(message)
    return f"(About the earlier request {about}) {text}" if about else text


def briefed(instructions: str, task: str = "") -> list[BaseMessage]:
    """The system message: the instructions, what the mode asks, what waits, this call's task."""
    text = "\n\n".join(filter(None, [instructions, current_brief(), _what_waits(), task])).strip()
    return [SystemMessage(text)] if text else []


def _what_waits() -> str:
    scope = scope_if_any()
    if not (scope and scope.waiting):
        return ""
    return (
        "These earlier requests of the user still wait, and go on by themselves once they are "
        f"decided. Do not make them again.\n{sentences.what_waits(scope.waiting)}"
    )


def answer(instructions: str, model: ModelSpec | None, agent: str) -> Node:
    """A stored agent's node that answers, hands the message back or withdraws a request."""

    async def call(state: Any) -> dict[str, Any]:
        if withdrawn := await answered_withdrawal():
            return {"messages": [withdrawn]}
        chat, told = chat_of(agent, model), prompt(instructions, state)
        # A member that was just judged to fit best is offered nothing, and only has to talk.
        tools = conversation_tools(chat, hand_back=current_handover().by_default)
        reply = await chat.act(told, tools)
        if reply.tool_calls or reply.invalid_tool_calls:
            is_offered = all(each["name"] in tools for each in reply.tool_calls)
            used = await use_conversation_tool(reply, agent) if is_offered else None
            reply = used or await chat.answer(told)
        return {"messages": [reply]}

    return reminding(call, agent, model)


def reminding(node: Node, agent: str, model: ModelSpec | None) -> Node:
    """Wrap a node so that, on the built-in model, its answer says if a request still waits.

    That model overlooks the request in its prompt and cannot withdraw it, so a user who writes
    "cancel that" would believe it gone.
    """

    async def step(state: Any) -> Any:
        update = await node(state)
        if current_scope().waiting and update.get("messages") and chat_of(agent, model).is_built_in:
            *earlier, reply = update["messages"]
            return update | {"messages": [*earlier, await with_reminder(reply)]}
        return update

    return step


def call_model(instructions: str = "", *, model: str | None = None) -> Node:
    """A node that streams the model's answer to `messages` and appends it there.

    `model` is a `provider:name`; the default is the server's. The model also sees what
    `recall` has put in the state.
    """
    spec = ModelSpec.parse({"name": model})

    async def call(state: Any) -> Any:
        held = state.get("recalled") if isinstance(state, dict) else getattr(state, "recalled", ())
        recalled = as_prompt(held or ())
        told = prompt(f"{instructions}\n\n{recalled}".strip(), state)
        return {"messages": [await chat_of(None, spec).answer(told)]}

    return call
