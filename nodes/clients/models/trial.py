"""Trying a model out with the calls that agents make, for `interlock doctor`.

The tool on offer is not real, so nothing acts.
"""

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from interlock.nodes.clients.models.chat import Chat, ToolOffer
from interlock.state.base.errors import ModelError
from interlock.state.records.marks import AnswerMarks

_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOLS = {"get_weather": ToolOffer("Gets the current weather in a city.", _CITY)}


async def try_answer(chat: Chat) -> str:
    """Check that the model answers in words, or raise ModelError."""
    reply = await chat.answer([HumanMessage("Say OK.")])
    if fault := AnswerMarks.of(reply).failed_call:
        raise ModelError(fault)
    return "it answers"


async def try_tool_call(chat: Chat) -> str:
    """Check that the model calls a tool and takes its result, or raise ModelError.

    Some providers refuse only the second request, when the action has already happened.
    """
    messages: list[BaseMessage] = [HumanMessage("Use get_weather for the weather in Paris.")]
    reply = await chat.act(messages, _TOOLS)
    if reply.invalid_tool_calls:
        raise ModelError(f"Its tool call cannot be used: {reply.invalid_tool_calls[0]['error']}.")
    if not reply.tool_calls:
        raise ModelError(
            "It answered without calling the tool that it was asked to. Turn on tool calls at its "
            "server, record `tool_calls: schema` for it, or use another model."
        )
    results = [ToolMessage("Sunny.", tool_call_id=call["id"]) for call in reply.tool_calls]
    await chat.act([*messages, reply, *results], _TOOLS, may_be_empty=True)
    return "it calls a tool"


async def try_structured_call(chat: Chat) -> str:
    """Check that the model gives an object that fits a schema, or raise ModelError."""
    await chat.structured([HumanMessage("Give the capital of France as JSON.")], "capital", _CITY)
    return "it gives structured output"
