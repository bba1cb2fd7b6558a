"""A client for chat completions as compatible servers speak them, with their reasoning.

LangChain's own knows only OpenAI's fields. With the SDK below it, it also takes seconds to import,
and costs more for each request and each chunk than all the rest of the call.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, cast

import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field, SkipValidation

from interlock.nodes.clients.models.adapters.base import BROKEN_OFF
from interlock.nodes.clients.models.adapters.chunks import REASONING
from interlock.nodes.clients.models.adapters.joined_events import TextPlace, with_text_joined
from interlock.nodes.clients.models.adapters.posting import post
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.failures import ProviderError
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import dumps

REASONING_FIELDS = (REASONING, "reasoning")
DETAIL_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}
"""Where each kind of OpenRouter's `reasoning_details` has its text."""
# Keys in `additional_kwargs`: of a chunk that has come, and of a message with calls to be sent.
RAW_DELTA = "raw_delta"
MESSAGE_FIELDS = "message_fields"
SIGNATURES = "signatures"

_TEXT_FIELDS = ("content", *REASONING_FIELDS)
_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_WANTS_DEVELOPER_ROLE = re.compile(r"o\d")
# How long the end of a reply's body is awaited, which lets its connection be used again.
_CLOSING_SECONDS = 0.1


class ChatCompletions(BaseChatModel):
    """Sends messages with the other fields of a `body`, and gives back the reply unchecked."""

    endpoint: SkipValidation[Endpoint] = Field(exclude=True, repr=False)
    url: SkipValidation[httpx2.URL] = Field(exclude=True, repr=False)
    timeout_seconds: float
    retries: int

    @property
    def _llm_type(self) -> str:
        return "chat-completions"

    async def _post(self, messages: list[BaseMessage], body: dict[str, Any]) -> httpx2.Response:
        model = self.endpoint.model
        system_role = "developer" if _WANTS_DEVELOPER_ROLE.match(model) else "system"
        sent = [_as_sent(message, system_role) for message in messages]
        return await post(
            self.endpoint,
            self.url,
            dumps({"model": model, "messages": sent, **body}),
            timeout_seconds=self.timeout_seconds,
            retries=self.retries,
        )

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **arguments: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        response = await self._post(messages, arguments["body"] | {"stream": True})
        async with aclosing(response), aclosing(streamed_chunks(response)) as chunks:
            async for chunk in chunks:
                yield _generation(chunk, "delta")

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **arguments: Any,
    ) -> ChatResult:
        response = await self._post(messages, arguments["body"] | {"stream": False})
        async with aclosing(response):
            await response.aread()
        reply = _parsed(response.text)
        if not reply.get("choices"):
            raise ProviderError(f"its reply is no chat completion: {response.text}")
        generation = _generation(reply, "message")
        return ChatResult(generations=[generation], llm_output={"model_name": reply.get("model")})

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("Models are only called from the event loop.")


def _as_sent(message: BaseMessage, system_role: str) -> dict[str, Any]:
    """Return a message in the API's form, with what its provider wants back with its calls."""
    role = _ROLES.get(message.type)
    if role and isinstance(message.content, str):
        sent: dict[str, Any] = {"role": role, "content": message.content}
    else:
        sent = convert_to_openai_messages(message, text_format="block")
    if sent["role"] == "system":
        sent["role"] = system_role
    if isinstance(message, ToolMessage):
        return {"role": "tool", "content": sent["content"], "tool_call_id": message.tool_call_id}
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
        sent |= {"content": sent["content"] or None, "tool_calls": calls}
        sent |= message.additional_kwargs[MESSAGE_FIELDS]
    return sent


def _parsed(text: str) -> dict[str, Any]:
    """Return a reply or a chunk. Raise ProviderError if it reports an error, or is no object."""
    try:
        data = json.loads(text)
    except ValueError:
        data = None
    if not isinstance(data, dict):
        raise ProviderError(f"its reply is no chat completion: {text}")
    if error := data.get("error"):
        said = json.dumps(error) if isinstance(error, dict) else str(error)
        raise ProviderError(said, in_reply=True)
    return data


def streamed_chunks(response: httpx2.Response) -> AsyncGenerator[dict[str, Any]]:
    """Yield a streamed reply's chunks, with text that has arrived together as one."""
    return with_text_joined(_chunks_as_sent(response), _text_in)


async def _chunks_as_sent(response: httpx2.Response) -> AsyncGenerator[dict[str, Any]]:
    """Yield each event's data, and raise ModelError if the stream closes without an end.

    Servers mark the end with a `finish_reason`, with `[DONE]` or with both.
    """
    response.headers["content-type"] = "text/event-stream"  # some servers call it something else
    stream = aiter(httpx2.EventSource(response, max_event_size=None))  # the endpoint bounds those
    has_ended = False
    async with aclosing(cast("AsyncGenerator[httpx2.ServerSentEvent]", stream)) as events:
        async for event in events:
            if event.data.startswith("[DONE]"):
                with suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(_CLOSING_SECONDS):
                        await anext(events, None)
                return
            if event.data:
                chunk = _parsed(event.data)
                has_ended = has_ended or bool(_choice_in(chunk).get("finish_reason"))
                yield chunk
    if not has_ended:
        raise ModelError(BROKEN_OFF)


def _choice_in(reply: dict[str, Any]) -> dict[str, Any]:
    choices = reply.get("choices")
    return choices[0] if choices else {}


def _text_in(chunk: dict[str, Any]) -> TextPlace | None:
    """Return where a chunk has its text, or None if it says anything else."""
    try:
        [choice] = chunk["choices"]
        delta = choice["delta"]
        [key] = [key for key, value in delta.items() if value and key != "role"]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    says_more = choice.get("finish_reason") or _usage_in(chunk)
    is_text = key in _TEXT_FIELDS and isinstance(delta[key], str)
    return TextPlace(key, delta, key) if is_text and not says_more else None


def _generation(reply: dict[str, Any], holder: str) -> ChatGenerationChunk:
    """Convert a chunk or a whole reply, whose choice has its words in the field `holder`."""
    choice = _choice_in(reply)
    delta = choice.get(holder) or {}
    pieces = []
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        pieces.append(
            tool_call_chunk(
                name=function.get("name"),
                args=function.get("arguments"),
                id=call.get("id"),
                index=call.get("index"),
            )
        )
    refusal = delta.get("refusal")  # it comes in place of content
    message = AIMessageChunk(
        content=delta.get("content") or (refusal if isinstance(refusal, str) else ""),
        id=None,  # making one up takes as long as all the rest
        additional_kwargs={RAW_DELTA: delta, REASONING: _reasoning_in(delta)},
        tool_call_chunks=pieces,
        usage_metadata=_usage_in(reply),
    )
    reason = choice.get("finish_reason")
    ending = {"finish_reason": reason, "model_name": reply.get("model")} if reason else None
    return ChatGenerationChunk(message=message, generation_info=ending)


def _reasoning_in(delta: dict[str, Any]) -> str:
    """Return a delta's reasoning. Some servers give it only in `reasoning_details`."""
    reasoning = delta.get(REASONING) or delta.get("reasoning")
    if reasoning and isinstance(reasoning, str):
        return str(reasoning)
    return "".join(
        detail.get(DETAIL_TEXT_KEYS[detail["type"]]) or ""
        for detail in delta.get("reasoning_details") or ()
        if detail.get("type") in DETAIL_TEXT_KEYS
    )


def _usage_in(reply: dict[str, Any]) -> UsageMetadata | None:
    """Return the usage in a reply or a chunk. Groq and Mistral have places of their own for it."""
    usage = reply.get("usage") or (reply.get("x_groq") or {}).get("usage")
    if not usage:
        return None
    prompt = usage.get("prompt_tokens") or 0
    completion = usage.get("completion_tokens") or 0
    of_prompt = usage.get("prompt_tokens_details") or {}
    of_completion = usage.get("completion_tokens_details") or {}
    return UsageMetadata(
        input_tokens=prompt,
        output_tokens=completion,
        total_tokens=usage.get("total_tokens") or prompt + completion,
        input_token_details={
            "cache_read": usage.get("num_cached_tokens") or of_prompt.get("cached_tokens") or 0,
            "cache_creation": of_prompt.get("cache_write_tokens") or 0,
        },
        output_token_details={"reasoning": of_completion.get("reasoning_tokens") or 0},
    )
