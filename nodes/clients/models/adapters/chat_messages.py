"""Writing LangChain's messages in the form that chat completions take."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_openai_data_block,
    convert_to_openai_messages,
    is_data_content_block,
)

from interlock.nodes.clients.models.user_images import image_block

# Keys in the `additional_kwargs` of a message with calls, for what its provider wants back.
MESSAGE_FIELDS = "message_fields"
SIGNATURES = "signatures"

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
# Strict servers refuse the other keys that LangChain puts on a block of text, such as `id`.
_RESULT_TEXT_KEYS = ("type", "text", "prompt_cache_breakpoint")
_TEXT_KEYS = (*_RESULT_TEXT_KEYS, "cache_control")


def as_sent(message: BaseMessage, system_role: str) -> dict[str, Any]:
    """Return a message in the API's form, with what its provider wants back with its calls."""
    content = message.content
    if not isinstance(content, str):
        keys = _RESULT_TEXT_KEYS if isinstance(message, ToolMessage) else _TEXT_KEYS
        content = [part for block in content if (part := _block_as_sent(block, keys))]
    if isinstance(message, ToolMessage):
        return {"role": "tool", "content": content, "tool_call_id": message.tool_call_id}
    role = _ROLES.get(message.type) or _unusual_role(message)
    sent: dict[str, Any] = {"role": system_role if role == "system" else role, "content": content}
    if message.name:
        sent["name"] = message.name
    if isinstance(message, AIMessage) and message.tool_calls:
        calls: list[dict[str, Any]] = []
        for call in message.tool_calls:
            arguments = json.dumps(call["args"], ensure_ascii=False)
            function = {"name": call["name"], "arguments": arguments}
            calls.append({"type": "function", "id": call["id"], "function": function})
            if signature := message.additional_kwargs[SIGNATURES].get(call["id"]):
                calls[-1]["extra_content"] = signature
        sent |= {"content": content or None, "tool_calls": calls}
        sent |= message.additional_kwargs[MESSAGE_FIELDS]
    return sent


def _unusual_role(message: BaseMessage) -> str:
    """Return the role of a chunk, or of a message that names its own."""
    return str(convert_to_openai_messages(message.model_copy(update={"content": ""}))["role"])


def _block_as_sent(block: str | dict[str, Any], text_keys: Sequence[str]) -> dict[str, Any] | None:
    """Return a block of content in the API's form, or None if only another API has its kind.

    One that is not known here is sent as it is, since servers have kinds of their own.
    """
    match block:
        case str():
            return {"type": "text", "text": block}
        case {"type": "text"}:
            return {key: block[key] for key in text_keys if key in block}
        case {"type": "thinking" | "reasoning_content" | "tool_use" | "function_call"}:
            return None
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            return image_block(media_type, data)
        case {"type": "image", "source": {"url": str(url)}}:
            return {"type": "image_url", "image_url": {"url": url}}
    return convert_to_openai_data_block(block) if is_data_content_block(block) else block
