"""Anthropic's Messages API, with prompt caching."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import anthropic
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from interlock.nodes.clients.models.adapters.base import Adapter, merged, merged_blocks
from interlock.nodes.clients.models.adapters.reply_limit import ReplyLimit
from interlock.nodes.clients.models.endpoint import NO_KEY, Endpoint
from interlock.nodes.clients.models.history import DATE_AND_USER
from interlock.nodes.clients.models.request import Request
from interlock.nodes.clients.models.tool_schemas import has_open_object

_CACHED = {"type": "ephemeral"}
# The API needs a cap, and counts it against the window. Thinking counts against the cap.
_USUAL_MAX_TOKENS = 24_000
_MAX_TOKENS_IF_UNKNOWN = 8192


class AnthropicAdapter(Adapter):
    """The Messages API. Signed thinking goes back with the calls that it led to."""

    needs_alternating_roles = True

    @staticmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        options: dict[str, Any] = {
            "model": endpoint.model,
            "base_url": endpoint.base_url,
            "api_key": NO_KEY,
            "anthropic_proxy": None,
            "http_async_client": endpoint.http_client(),
            "timeout": timeout,
            "stream_chunk_timeout": None,  # the adapter bounds the wait for each chunk
            "max_retries": retries,
        }
        return ChatAnthropic(**options)

    async def reply_to(
        self, request: Request, config: RunnableConfig, limit: ReplyLimit
    ) -> AIMessage:
        if request.output and _enforceable(request.output.schema) is None:
            request = replace(request, concessions=request.concessions | {"schema_in_prompt"})
        return await super().reply_to(request, config, limit)

    @property
    def longest_reply(self) -> int:
        largest = (self.integration.profile or {}).get("max_output_tokens", _MAX_TOKENS_IF_UNKNOWN)
        return min(largest, _USUAL_MAX_TOKENS)

    def arguments(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = dict(request.sampling)
        body.pop("seed", None)  # this API has none
        output_config: dict[str, Any] = {}
        if request.reasoning_effort == "none":  # not one of its levels
            body["thinking"] = {"type": "disabled"}
        elif request.reasoning_effort:
            output_config["effort"] = request.reasoning_effort
        if request.output and not request.concessions & {"no_json_schema", "schema_in_prompt"}:
            schema = _enforceable(request.output.schema)
            output_config["format"] = {"type": "json_schema", "schema": schema}
        if output_config:
            body["output_config"] = output_config
        if request.output is None and "no_cache_control" not in request.concessions:
            body["cache_control"] = _CACHED  # the conversation so far, for its next turn
        arguments = {
            "max_tokens": request.max_tokens or self.longest_reply,
            "extra_body": merged(body, request.extra),
        }
        if request.tools:
            arguments["tools"] = [
                {
                    "name": tool["name"],
                    "description": tool["description"],
                    "input_schema": tool["parameters"],
                }
                for tool in request.tools
            ]
        return arguments

    def messages_to_send(self, request: Request) -> list[BaseMessage]:
        """Return the messages, with the tools and instructions cached for other conversations."""
        first, *rest = super().messages_to_send(request)
        if isinstance(first, SystemMessage) and "no_cache_control" not in request.concessions:
            shared, opening, own = first.text.rpartition(f"\n\n{DATE_AND_USER}")
            cached = shared or first.text
            blocks: list[Any] = [{"type": "text", "text": cached, "cache_control": _CACHED}]
            if shared:
                blocks.append({"type": "text", "text": opening + own})
            first = SystemMessage(blocks)
        return [first, *rest]

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        blocks = merged_blocks(chunks, without="tool_use")
        has_thinking = any("thinking" in block["type"] for block in blocks)
        return {"blocks": blocks} if has_thinking else {}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        return AIMessage(
            state.get("blocks") or message.text,
            tool_calls=message.tool_calls,
            response_metadata={"model_provider": "anthropic"},
        )


def _enforceable(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the schema in the form that Anthropic enforces, or None if it has no such form.

    That form closes every object, so one with free keys could only come back empty.
    """
    if has_open_object(schema):
        return None
    try:
        return anthropic.transform_schema(schema)
    except (ValueError, TypeError, AssertionError):
        return None
