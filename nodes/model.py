"""Nodes that call the chat model."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from interlock.nodes.budget import RunMeter
from interlock.nodes.clients.models import Chat
from interlock.nodes.scope import Node, current_brief, current_scope
from interlock.state.graph import messages_of
from interlock.state.memory import as_prompt
from interlock.state.model_specs import ModelSpec


def chat_of(agent: str | None, spec: ModelSpec | None) -> Chat:
    """The agent's model, with its calls counted against the run's task and budgets."""
    scope = current_scope()
    meter = RunMeter(scope, agent or scope.run.target.name)
    return Chat(scope.clients.models, scope.run.caller.org, spec or ModelSpec(), meter)


def prompt(instructions: str, state: Any, task: str = "") -> list[BaseMessage]:
    """The instructions, then what was said. Other agents' tool calls are no part of that."""
    said: list[BaseMessage] = [
        AIMessage(message.text) if isinstance(message, AIMessage) else message
        for message in messages_of(state)
        if isinstance(message, HumanMessage | SystemMessage)
        or (isinstance(message, AIMessage) and message.text)
    ]
    return [*briefed(instructions, task), *said]


def briefed(instructions: str, task: str = "") -> list[BaseMessage]:
    """The system message: an agent's instructions, what the mode asks, then this call's task."""
    text = "\n\n".join(filter(None, [instructions, current_brief(), task])).strip()
    return [SystemMessage(text)] if text else []


def answer(instructions: str, model: ModelSpec | None, agent: str | None) -> Node:
    async def call(state: Any) -> dict[str, Any]:
        chat = chat_of(agent, model)
        return {"messages": [await chat.answer(prompt(instructions, state))]}

    return call


def call_model(instructions: str = "", *, model: str | None = None) -> Node:
    """A node that streams the model's answer to `messages` and appends it there.

    `model` is a `provider:name`; the default is the server's. The model also sees what
    `recall` has put in the state.
    """
    spec = ModelSpec.parse({"name": model})

    async def call(state: Any) -> Any:
        held = state.get("recalled") if isinstance(state, dict) else getattr(state, "recalled", ())
        recalled = as_prompt(held or ())
        return await answer(f"{instructions}\n\n{recalled}".strip(), spec, None)(state)

    return call
