"""Nodes that answer with the chat model."""

from langchain_core.messages import AIMessage

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.server_loop import on_server_loop
from interlock.nodes.prompts.attachments import ConversationFiles
from interlock.nodes.prompts.citations import with_source_if_built_in
from interlock.nodes.prompts.conversation import conversation_prompt
from interlock.nodes.prompts.memory import AgentMemory
from interlock.nodes.prompts.messages import prompt_messages
from interlock.nodes.prompts.reminder import with_reminder_if_built_in
from interlock.nodes.prompts.system_prompt import SystemPrompt
from interlock.nodes.run_context import current_handover
from interlock.nodes.tools.conversation import (
    conversation_tools,
    resume_withdrawal,
    use_conversation_tool,
)
from interlock.state.graph import AgentState, Node, UserState
from interlock.state.specs.agents import ContextAgent, Orchestrator
from interlock.state.specs.memory import as_prompt
from interlock.state.specs.models import ModelSpec


def answer_node(slug: str, spec: ContextAgent | Orchestrator) -> Node[AgentState, AgentState]:
    """Return a stored agent's node that answers, hands the message back or withdraws a request."""
    system_prompt = SystemPrompt(slug, spec)

    @on_server_loop
    async def answer(state: AgentState) -> AgentState:
        instructions = await system_prompt.build(state)
        reply = await resume_withdrawal() or await _ask_model(
            slug, spec.model, instructions, state, system_prompt.memory
        )
        if spec.documents:
            chat = metered_chat(slug, spec.model)
            reply = await with_source_if_built_in(reply, state, spec.documents, chat)
        return {"messages": [await with_reminder_if_built_in(reply, slug, spec.model)]}

    return answer


async def _ask_model(
    slug: str,
    model: ModelSpec | None,
    instructions: str,
    state: AgentState,
    memory: AgentMemory | None,
) -> AIMessage:
    """Return the model's answer, or the outcome of the conversation tool that it called."""
    chat = metered_chat(slug, model)
    # A member that was just judged to fit best is offered nothing, and only has to talk.
    tools = conversation_tools(chat, hand_back=current_handover().by_default)
    prompt = await conversation_prompt(chat, state, instructions, tools=tools, memory=memory)
    reply = await chat.act(prompt, tools)
    if not (reply.tool_calls or reply.invalid_tool_calls):
        return reply
    if all(call["name"] in tools for call in reply.tool_calls):
        if outcome := await use_conversation_tool(reply, slug):
            return outcome
    return await chat.answer(prompt)  # its call was of no use, so ask again without tools


def call_model(instructions: str = "", *, model: str | None = None) -> Node[UserState, AgentState]:
    """Return a node that streams the model's answer to `messages` and appends it there.

    `model` is a `provider:name`; the default is the server's. The model also sees what
    `recall` has put in the state.
    """
    spec = ModelSpec.parse({"name": model})

    @on_server_loop
    async def call(state: UserState) -> AgentState:
        if isinstance(state, dict):
            recalled = state.get("recalled")
        else:
            recalled = getattr(state, "recalled", ())
        prompt = prompt_messages(f"{instructions}\n\n{as_prompt(recalled or ())}".strip(), state)
        prompt = await (await ConversationFiles.load(prompt)).added_to(prompt)
        return {"messages": [await metered_chat(None, spec).answer(prompt)]}

    return call
