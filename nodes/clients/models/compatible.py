"""The chat client for OpenAI and for the servers that are compatible with it.

Importing this takes seconds, so the gateway does it on first use.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Self, cast

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai._streaming import ServerSentEvent, SSEDecoder
from pydantic import model_validator

from interlock.nodes.clients.models.think_tags import ThinkTagSplitter
from interlock.state.base.errors import ModelError

REASONING = "reasoning_content"
_END_MARK = re.compile(r'^\[DONE\]|"finish_reason"\s*:\s*"[^"]')


class _EndCheckingDecoder(SSEDecoder):
    """Decodes a reply's stream, and raises ModelError if it closes without an end mark.

    Servers mark the end with a `finish_reason`, with `[DONE]` or with both. The SDK takes any clean
    close for the end, and shows nobody else whether `[DONE]` came.
    """

    async def aiter_bytes(self, iterator: AsyncIterator[bytes]) -> AsyncIterator[ServerSentEvent]:
        ended = False
        async with aclosing(cast("Any", super().aiter_bytes(iterator))) as events:
            async for event in events:
                ended = ended or bool(_END_MARK.search(event.data))
                yield event
        if not ended:
            raise ModelError("its stream closed before the answer was complete")


def _add_reasoning(message: BaseMessage, thought: Any) -> None:
    """Append a model's reasoning text to the message's `reasoning_content`, not to its answer."""
    if thought and isinstance(thought, str):
        message.additional_kwargs[REASONING] = (
            message.additional_kwargs.get(REASONING, "") + thought
        )


def _with_missing_fields(choice: dict[str, Any]) -> dict[str, Any]:
    """Return a chunk's choice with the fields that some servers leave out.

    LangChain drops a choice without a `delta`, and its `finish_reason` with it. It also drops a
    piece of a call that has no `index`, and what is left of the arguments may still be JSON.
    """
    delta = choice.get("delta") or {}
    if calls := delta.get("tool_calls"):
        filled = [
            call | {"index": call.get("index") or 0, "function": call.get("function") or {}}
            for call in calls
        ]
        delta = delta | {"tool_calls": filled}
    return choice | {"delta": delta}


class CompatibleChat(ChatOpenAI):
    """ChatOpenAI, adapted to how compatible servers send reasoning text and end a stream."""

    @model_validator(mode="after")
    def _install_end_check(self) -> Self:
        """Have the SDK's client read streams with `_EndCheckingDecoder`."""
        self.root_async_client._make_sse_decoder = _EndCheckingDecoder
        return self

    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        """Convert a raw chunk as LangChain does, and also keep its reasoning and its refusal."""
        choices = [_with_missing_fields(choice) for choice in chunk.get("choices") or []]
        part = super()._convert_chunk_to_generation_chunk(
            {**chunk, "choices": choices},
            default_chunk_class,
            base_generation_info,
        )
        if part and choices:
            delta = choices[0]["delta"]
            _add_reasoning(part.message, delta.get(REASONING) or delta.get("reasoning"))
            if isinstance(refusal := delta.get("refusal"), str):  # it comes in place of content
                part.message.content = part.text = part.text + refusal
        return part

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        """Yield the reply's chunks, with a leading `<think>` block moved to their reasoning."""
        splitter = ThinkTagSplitter()
        parts = cast("AsyncGenerator[ChatGenerationChunk]", super()._astream(*args, **kwargs))
        async with aclosing(parts):
            while (part := await self._next_in_time(parts)) is not None:
                split = splitter.feed(part.text)
                part.message.content = part.text = split.answer
                _add_reasoning(part.message, split.thought)
                yield part
        held_back = splitter.end()
        if held_back.thought or held_back.answer:
            rest = AIMessageChunk(content=held_back.answer)
            _add_reasoning(rest, held_back.thought)
            yield ChatGenerationChunk(message=rest)

    async def _next_in_time(
        self, parts: AsyncIterator[ChatGenerationChunk]
    ) -> ChatGenerationChunk | None:
        """Return the next chunk, or None at the end. Raise ModelError if it takes too long.

        LangChain's own limit uses `asyncio.wait_for`, which on Python 3.11 swallows a cancel that
        arrives together with a chunk.
        """
        seconds = cast("float", self.request_timeout)
        try:
            async with asyncio.timeout(seconds):
                return await anext(parts, None)
        except TimeoutError:
            raise ModelError(f"it said nothing for {seconds:g} s") from None

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        """Convert a reply that was not streamed, with its `<think>` block moved to reasoning."""
        result = super()._create_chat_result(response, generation_info)
        for generation in result.generations:
            splitter = ThinkTagSplitter()
            split = splitter.feed(generation.text)
            held_back = splitter.end()
            generation.message.content = generation.text = split.answer + held_back.answer
            _add_reasoning(generation.message, split.thought + held_back.thought)
        return result
