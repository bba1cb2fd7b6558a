"""Nodes that call the chat model."""

from typing import Any

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.prompts.messages import prompt
from interlock.nodes.prompts.reminder import with_reminder
from interlock.nodes.run_context import Node, current_handover, current_run_context
from interlock.nodes.tools.conversation import (
    answered_withdrawal,
    conversation_tools,
    use_conversation_tool,
)
from interlock.state.specs.memory import as_prompt
from interlock.state.specs.models import ModelSpec


def answer(instructions: str, model: ModelSpec | None, agent: str) -> Node:
    """A stored agent's node that answers, hands the message back or withdraws a request."""

    async def call(state: Any) -> dict[str, Any]:
        if withdrawn := await answered_withdrawal():
            return {"messages": [withdrawn]}
        chat, told = metered_chat(agent, model), prompt(instructions, state)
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
        if (
            current_run_context().waiting
            and update.get("messages")
            and metered_chat(agent, model).is_built_in
        ):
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
        return {"messages": [await metered_chat(None, spec).answer(told)]}

    return call
