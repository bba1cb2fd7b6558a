"""A client for chat completions as compatible servers speak them, with their reasoning.

LangChain's own knows only OpenAI's fields. With the SDK below it, it also takes seconds to import,
and costs more for each request and each chunk than all the rest of the call.
"""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, cast

import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field, SkipValidation

from interlock.nodes.clients.models.adapters.base import BROKEN_OFF
from interlock.nodes.clients.models.adapters.chat_messages import as_sent
from interlock.nodes.clients.models.adapters.chunks import REASONING
from interlock.nodes.clients.models.adapters.joined_events import TextPlace, with_text_joined
from interlock.nodes.clients.models.adapters.posting import post, read_out
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.failures import ProviderError
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import dumps

REASONING_FIELDS = (REASONING, "reasoning")
DETAIL_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}
"""Where each kind of OpenRouter's `reasoning_details` has its text."""
RAW_DELTA = "raw_delta"
"""The key in a chunk's `additional_kwargs` for its delta as it came."""

_TEXT_FIELDS = ("content", *REASONING_FIELDS)
_WANTS_DEVELOPER_ROLE = re.compile(r"o\d")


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
        sent = [as_sent(message, system_role) for message in messages]
        response = await post(
            self.endpoint,
            self.url,
            dumps({"model": model, "messages": sent, **body}),
            timeout_seconds=self.timeout_seconds,
            retries=self.retries,
            is_streamed=body["stream"],
        )
        response.encoding = "utf-8-sig"  # whichever charset the server names, and less a BOM
        return response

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
                yield _generation(chunk, _choice_in(chunk).get("delta") or {})

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **arguments: Any,
    ) -> ChatResult:
        response = await self._post(messages, arguments["body"] | {"stream": False})
        reply = _parsed(response.text)
        if not reply.get("choices"):
            raise ProviderError(f"its reply is no chat completion: {response.text}")
        # No tools were offered and no reasoning is kept, so the form of those does not matter.
        message = _choice_in(reply).get("message") or {}
        words = {key: message.get(key) for key in ("content", "refusal")}
        generation = _generation(reply, words)
        return ChatResult(generations=[generation], llm_output={"model_name": reply.get("model")})

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("Models are only called from the event loop.")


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
                await read_out(events)
                return
            if event.data:
                chunk = _parsed(event.data)
                has_ended = has_ended or bool(_choice_in(chunk).get("finish_reason"))
                yield chunk
    if not has_ended:
        raise ModelError(BROKEN_OFF)


def _choice_in(reply: dict[str, Any]) -> dict[str, Any]:
    """Return the first choice of a reply or a chunk, which is empty if there is none."""
    choices = reply.get("choices")
    if not choices:
        return {}
    if isinstance(choices, list) and isinstance(choices[0], dict):
        return choices[0]
    raise ProviderError(f"its reply is no chat completion: {json.dumps(reply)}")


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


def _generation(reply: dict[str, Any], delta: dict[str, Any]) -> ChatGenerationChunk:
    """Convert a chunk or a whole reply, of whose choice `delta` holds the words."""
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
    reason = _choice_in(reply).get("finish_reason")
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
    try:
        return _read_usage(usage)
    except (AttributeError, OverflowError, TypeError, ValueError):
        return None  # the answer is still good, and its tokens are estimated


def _read_usage(usage: dict[str, Any]) -> UsageMetadata:
    prompt = int(usage.get("prompt_tokens") or 0)
    completion = int(usage.get("completion_tokens") or 0)
    of_prompt = usage.get("prompt_tokens_details") or {}
    of_completion = usage.get("completion_tokens_details") or {}
    cached = usage.get("num_cached_tokens") or of_prompt.get("cached_tokens")
    return UsageMetadata(
        input_tokens=prompt,
        output_tokens=completion,
        total_tokens=int(usage.get("total_tokens") or prompt + completion),
        input_token_details={
            "cache_read": int(cached or 0),
            "cache_creation": int(of_prompt.get("cache_write_tokens") or 0),
        },
        output_token_details={"reasoning": int(of_completion.get("reasoning_tokens") or 0)},
    )
