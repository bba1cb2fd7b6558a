"""OpenAI's Responses API, at OpenAI and at Azure. Newer models take tools only through it."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import ChatOpenAI
from openai._streaming import ServerSentEvent, SSEDecoder
from pydantic import SecretStr

from interlock.nodes.clients.models.adapters.base import Adapter, merged, merged_blocks
from interlock.nodes.clients.models.adapters.joined_events import TextPlace, with_text_joined
from interlock.nodes.clients.models.adapters.posting import read_out
from interlock.nodes.clients.models.endpoint import NO_KEY, Endpoint
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.request import Request


class ResponsesAdapter(Adapter):
    """The Responses API, with nothing stored at the provider."""

    @staticmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        chat = ChatOpenAI(
            model=endpoint.model,
            base_url=endpoint.base_url,
            api_key=SecretStr(NO_KEY),
            openai_proxy=None,
            http_async_client=endpoint.http_client(),
            http_socket_options=(),
            timeout=timeout,
            stream_chunk_timeout=None,  # the adapter bounds the wait for each chunk
            max_retries=retries,
            use_responses_api=True,
            output_version="responses/v1",
        )
        chat.root_async_client._make_sse_decoder = _EventDecoder
        return chat

    def arguments(self, request: Request) -> dict[str, Any]:
        # LangChain would drop a temperature for every gpt-5 model, and some of them take one.
        body: dict[str, Any] = dict(request.sampling)
        body.pop("seed", None)  # this API has none
        if request.max_tokens:
            body["max_output_tokens"] = request.max_tokens
        if request.reasoning_effort:
            body["reasoning"] = {"effort": request.reasoning_effort}
        if request.output and not request.concessions & {"no_json_schema", "schema_in_prompt"}:
            # A strict schema must require every property, which users' schemas do not.
            schema = {"name": request.output.name, "schema": request.output.schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        body["store"] = False  # if LangChain saw this, it would send no plain reasoning back
        arguments: dict[str, Any] = {"extra_body": merged(body, request.extra)}
        if request.tools:
            # Unless told not to, this API makes every optional argument a required one.
            arguments["tools"] = [
                {"type": "function", **tool, "strict": False} for tool in request.tools
            ]
            if self._may_reason and "no_provider_state" not in request.concessions:
                arguments["include"] = ["reasoning.encrypted_content"]
        return arguments

    @property
    def _may_reason(self) -> bool:
        """Whether the model may have reasoning to hand over. The others refuse to be asked."""
        return (self.integration.profile or {}).get("reasoning_output") is not False

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        return {"blocks": merged_blocks(chunks, without="function_call")}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        blocks = _self_contained(state.get("blocks", []))
        if not blocks and message.text:
            return message
        # Given a string, even an empty one, LangChain would send it as a message.
        return AIMessage(list(blocks), tool_calls=message.tool_calls)


def _self_contained(blocks: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a reply's blocks without what refers to a copy at the provider, which keeps none."""
    kept = []
    for block in blocks:
        if block["type"] != "reasoning":
            kept.append({key: value for key, value in block.items() if key != "id"})
        elif block.get("encrypted_content") or block.get("content"):
            kept.append({key: value for key, value in block.items() if key != "status"})
    return kept


class _EventDecoder(SSEDecoder):
    """Reads server-sent events, raises the error in one, and keeps plain reasoning from being lost.

    DeepSeek and open models send their reasoning as text, and want it back with their calls.
    LangChain reads it only from the event that announces an item, so that is sent again at its end.
    """

    async def aiter_bytes(self, iterator: AsyncIterator[bytes]) -> AsyncIterator[ServerSentEvent]:
        sent = cast("AsyncGenerator[ServerSentEvent]", super().aiter_bytes(iterator))
        async with aclosing(with_text_joined(_parsed(sent), _text_in)) as events:
            async for event in events:
                match event:
                    case {"type": "response.failed", "response": {"error": dict(error)}}:
                        raise ProviderError(json.dumps(error), in_reply=True)
                    case {"type": "error"}:
                        raise ProviderError(json.dumps(event), in_reply=True)
                    case {
                        "type": "response.output_item.done",
                        "item": {"type": "reasoning", "id": item_id, "content": content},
                    }:
                        item = {"type": "reasoning", "id": item_id, "content": content}
                        added = event | {"type": "response.output_item.added", "item": item}
                        yield ServerSentEvent(data=json.dumps(added))
                yield ServerSentEvent(data=json.dumps(event))


async def _parsed(events: AsyncGenerator[ServerSentEvent]) -> AsyncGenerator[Any]:
    """Yield the data of each event, up to the `[DONE]` that some servers end with."""
    async with aclosing(events):
        async for event in events:
            if event.data.startswith("[DONE]"):
                await read_out(events)
                return
            yield event.json()


def _text_in(event: Any) -> TextPlace | None:
    """Return where an event has its text, or None if it says anything else."""
    match event:
        case {"type": "response.output_text.delta", "delta": str()}:
            place = (event.get("output_index"), event.get("content_index"))
            return TextPlace(place, event, "delta")
    return None
