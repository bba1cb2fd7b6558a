"""Rewriting a conversation into a form that a provider accepts. Nothing here changes the state."""

import hashlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from interlock.nodes.clients.models.user_images import images_of
from interlock.state.base.json_data import as_text
from interlock.state.records.marks import AnswerMarks

Messages = Sequence[BaseMessage]

PROVIDER_STATE = "provider_state"
"""The key in a reply's `additional_kwargs` for what its provider wants back with its tool calls.

That is signatures and reasoning. Its `model` says who sent it, and no other model gets it.
"""
DATE_AND_USER = "Today is"
"""Opens the last paragraph of a system message, which differs between users and days."""
CALL_ID_LENGTH = 9  # Mistral takes no other length, and the others take any

_WITHHELD = "(Withheld by a content filter.)"


def calls_of(message: BaseMessage) -> list[ToolCall]:
    """Return the tool calls that a message makes. Only a model's message makes any."""
    return message.tool_calls if isinstance(message, AIMessage) else []


def provider_state_of(message: BaseMessage) -> dict[str, Any]:
    """Return what the message's provider wants back with it, which may be nothing."""
    state = message.additional_kwargs.get(PROVIDER_STATE)
    return state if isinstance(state, dict) else {}


def for_model(messages: Messages, sender: str) -> list[BaseMessage]:
    """Return the messages as every provider takes them, with only what `sender` itself sent.

    Empty answers are left out, and other models' calls get ids that every provider accepts.
    """
    prepared: list[BaseMessage] = []
    new_ids: dict[str | None, str] = {}
    for message in _without_filtered_text(messages):
        if isinstance(message, ToolMessage):
            call_id = new_ids.get(message.tool_call_id, message.tool_call_id)
            prepared.append(message.model_copy(update={"tool_call_id": call_id}))
        elif not isinstance(message, AIMessage):
            if message.text.strip() or not isinstance(message.content, str):
                prepared.append(message)
            elif isinstance(message, HumanMessage):
                prepared.append(HumanMessage("(An empty message.)"))
        elif provider_state_of(message).get("model") == sender or _is_only_text(message):
            new_ids = {}
            prepared.append(message)
        elif message.tool_calls or message.text.strip():
            new_ids = {call["id"]: _portable_id(len(prepared), call) for call in message.tool_calls}
            calls = [{**call, "id": new_ids[call["id"]]} for call in message.tool_calls]
            prepared.append(AIMessage(message.text, tool_calls=calls))
    return prepared


def _is_only_text(message: AIMessage) -> bool:
    """Return whether an answer has words, and nothing else that an integration would send."""
    extras = (message.tool_calls, message.invalid_tool_calls, message.additional_kwargs)
    if any(extras) or message.response_metadata or message.name or message.id:
        return False
    return isinstance(message.content, str) and bool(message.content.strip())


def _portable_id(position: int, call: ToolCall) -> str:
    """Return an id that is unique in the prompt, and the same in the next, so that it is cached."""
    return hashlib.sha256(f"{position} {call['id']}".encode()).hexdigest()[:CALL_ID_LENGTH]


def _without_filtered_text(messages: Messages) -> list[BaseMessage]:
    """Return the messages with the text withheld of each turn that a content filter stopped.

    The filter would stop every later request that held it.
    """
    kept = list(messages)
    turn_start = 0
    for index, message in enumerate(messages):
        if isinstance(message, HumanMessage):
            turn_start = index
        elif message.response_metadata and AnswerMarks.of(message).incomplete == "content_filter":
            for at in range(turn_start, index + 1):
                if not isinstance(kept[at], SystemMessage):
                    withheld = {"content": _WITHHELD, "additional_kwargs": {}}
                    kept[at] = kept[at].model_copy(update=withheld)
    return kept


def alternating(messages: Messages) -> list[BaseMessage]:
    """Return the messages in the strictest order that providers ask for.

    There is one system message, at the start. Then the user and the model take turns, and the
    user speaks first and last.
    """
    system = [message for message in messages if isinstance(message, SystemMessage)]
    ordered: list[BaseMessage] = []
    for message in messages:
        if isinstance(message, SystemMessage):
            continue
        previous = ordered[-1] if ordered else None
        if isinstance(message, HumanMessage) and isinstance(previous, HumanMessage):
            message = _joined(ordered.pop(), message)
        elif isinstance(message, HumanMessage) and isinstance(previous, ToolMessage):
            ordered.append(AIMessage("(No answer was given.)"))
        elif isinstance(message, AIMessage) and isinstance(previous, AIMessage | None):
            ordered.append(HumanMessage("(No message.)"))
        ordered.append(message)
    if not ordered or isinstance(ordered[-1], AIMessage):
        ordered.append(HumanMessage("Go on."))
    if len(system) > 1:
        system = [SystemMessage("\n\n".join(message.text for message in system))]
    return [*system, *ordered]


def _joined(first: BaseMessage, second: BaseMessage) -> HumanMessage:
    """Return one message of the user's that holds the content of both."""
    if isinstance(first.content, str) and isinstance(second.content, str):
        return HumanMessage(f"{first.content}\n\n{second.content}")
    return HumanMessage(content_blocks=[*first.content_blocks, *second.content_blocks])


def without_system_role(messages: Messages) -> list[BaseMessage]:
    """Return the messages with the system message put before the user's first words."""
    if not any(isinstance(message, SystemMessage) for message in messages):
        return list(messages)
    system, first, *rest = alternating(messages)
    return [_joined(system, first), *rest]


def without_unanswered(messages: Messages) -> list[BaseMessage]:
    """Return the messages without those of the user's that another follows with no answer between.

    Such a message failed, perhaps because the provider refuses something in it.
    """
    followers = [*messages[1:], None]
    return [
        message
        for message, follower in zip(messages, followers, strict=True)
        if not (isinstance(message, HumanMessage) and isinstance(follower, HumanMessage))
    ]


def with_instruction(messages: Messages, instruction: str) -> list[BaseMessage]:
    """Return the messages with the instruction at the end of their system message."""
    if messages and isinstance(messages[0], SystemMessage):
        return [SystemMessage(f"{messages[0].text}\n\n{instruction}".strip()), *messages[1:]]
    return [SystemMessage(instruction), *messages]


def tool_calls_as_text(messages: Messages) -> list[BaseMessage]:
    """Return the messages with tool calls and their results written into the user's message.

    It is for a request that offers no tools. In a message of its own, a call would be taken for an
    example of how to answer.
    """
    rewritten: list[BaseMessage] = []
    args_by_call_id: dict[str | None, str] = {}
    for message in messages:
        if calls := calls_of(message):
            args_by_call_id = {call["id"]: as_text(call["args"]) for call in calls}
        elif isinstance(message, ToolMessage):
            request: BaseMessage = HumanMessage("")
            if rewritten and isinstance(rewritten[-1], HumanMessage):
                request = rewritten.pop()
            call = f"{message.name} was called with {args_by_call_id.get(message.tool_call_id)}"
            text = f"{request.text}\n\nThe tool {call} and returned:\n{message.text}"
            images = images_of(request)
            rewritten.append(
                HumanMessage([{"type": "text", "text": text}, *images] if images else text)
            )
        else:
            rewritten.append(message)
    return rewritten
