"""What every adapter does: send a request through an integration, and even out its reply."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from pydantic import Field, SkipValidation

from interlock.nodes.clients.models import concessions, history, replies, tool_names
from interlock.nodes.clients.models.adapters.chunks import ReplyReader
from interlock.nodes.clients.models.adapters.reply_limit import MAX_REPLY_TOKENS, ReplyLimit
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.request import Request
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import clean_text

T = TypeVar("T")

BROKEN_OFF = "its stream closed before the answer was complete"


class Adapter(BaseChatModel):
    """A chat model whose replies have one form, whichever provider gave them.

    A run's streams see this model, and never the integration inside it. So content is always
    text, reasoning is kept apart, calls are numbered in order, and usage comes once.
    """

    needs_alternating_roles: ClassVar[bool] = False
    always_gives_finish_reason: ClassVar[bool] = True

    integration: SkipValidation[BaseChatModel] = Field(exclude=True, repr=False)
    endpoint: SkipValidation[Endpoint] = Field(exclude=True, repr=False)
    timeout_seconds: float

    @classmethod
    def connect(cls, endpoint: Endpoint, timeout_seconds: float, retries: int) -> Self:
        """Return the adapter for the model at an endpoint. Nothing is sent yet."""
        integration = cls.build_integration(endpoint, timeout_seconds, retries)
        return cls(integration=integration, endpoint=endpoint, timeout_seconds=timeout_seconds)

    @staticmethod
    @abstractmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        """Return LangChain's client for the API, sending through the endpoint's HTTP client."""

    @abstractmethod
    def arguments(self, request: Request) -> dict[str, Any]:
        """Return everything in the request but its messages, as the integration takes it."""

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        """Return what the provider wants back with this reply's calls, from the raw chunks."""
        return {}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        """Return a message that makes calls, with what `state_to_keep` kept of it put back.

        The state is empty if another model made the calls.
        """
        return message

    def messages_to_send(self, request: Request) -> list[BaseMessage]:
        """Return the request's messages, with the provider's own state put back into them."""
        sent = []
        for message in request.messages:
            if isinstance(message, AIMessage) and message.tool_calls:
                is_refused = "no_provider_state" in request.concessions
                state = {} if is_refused else history.provider_state_of(message)
                plain = AIMessage(message.text, tool_calls=message.tool_calls)
                message = self.with_state(plain, state, request)
            sent.append(message)
        return sent

    async def window(self) -> int | None:
        """Return how many tokens the model reads, if the integration's profile of it says so."""
        return (self.integration.profile or {}).get("max_input_tokens") or None

    @property
    def longest_reply(self) -> int:
        """How many tokens a reply can have if its request sets no `max_tokens`."""
        return (self.integration.profile or {}).get("max_output_tokens") or MAX_REPLY_TOKENS

    async def may_see_images(self) -> bool:
        """Return False if the model is known to take no images. Most only say so by refusing."""
        return self.endpoint.provider != "local"

    async def reply_to(
        self, request: Request, config: RunnableConfig, limit: ReplyLimit
    ) -> AIMessage:
        """Send the request, and return the reply with its calls checked."""
        request = replace(request, messages=history.for_model(request.messages, self._sender))
        if self.needs_alternating_roles:
            request = replace(request, concessions=request.concessions | {"alternating_roles"})
        own_names = tool_names.own_names(request.tools)
        request = tool_names.with_acceptable_names(concessions.conceded(request))
        messages = self.messages_to_send(request)
        arguments = self.arguments(request)
        if request.output:
            whole = await self.ainvoke(messages, config, stream=False, **arguments)
            return replies.from_whole(whole)
        arguments |= {"own_names": own_names, "reply_limit": limit}
        chunks = self.astream(messages, config, **arguments)
        reply = replies.from_chunks([chunk async for chunk in chunks])
        tool_names.restore_names(reply, own_names)  # a name that came in pieces is only now whole
        return reply

    @property
    def _sender(self) -> str:
        """What marks a message as this model's, through this API."""
        return f"{self.endpoint.label} ({self._llm_type})"

    @property
    def _llm_type(self) -> str:
        return type(self).__name__.removesuffix("Adapter").lower()

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.endpoint.label}

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **arguments: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        """Yield the reply's chunks, and last one with its usage, its ending and its state."""
        own_names = arguments.pop("own_names")
        limit: ReplyLimit = arguments.pop("reply_limit")
        reader = ReplyReader(
            trusts_normalized_reason=self.always_gives_finish_reason,
            may_circle=self.endpoint.provider == "local",
        )
        raw_chunks: list[AIMessageChunk] = []
        stream = self.integration._astream(messages, **arguments)
        async with aclosing(cast("AsyncGenerator[ChatGenerationChunk]", stream)) as parts:
            while (part := await self._in_time(anext(parts, None))) is not None:
                raw_chunks.append(cast("AIMessageChunk", part.message))
                chunk = reader.read(part)
                is_too_long = limit.is_passed_by(chunk)
                if chunk:
                    if is_too_long:  # one chunk can hold megabytes
                        chunk.content = chunk.content[: limit.most_characters]
                    tool_names.restore_names(chunk, own_names)
                    yield ChatGenerationChunk(message=chunk)
                if is_too_long:
                    reader.cut_off()
                if is_too_long or reader.is_circling:
                    break
        if self.always_gives_finish_reason and not reader.has_ended:
            raise ModelError(BROKEN_OFF)
        last = reader.finish()
        last.usage_metadata = self.usage_of(raw_chunks)
        if reader.has_calls:
            state = {"model": self._sender, **_storable(self.state_to_keep(raw_chunks))}
            last.additional_kwargs[history.PROVIDER_STATE] = state
        yield ChatGenerationChunk(message=last)

    def usage_of(self, chunks: Sequence[AIMessageChunk]) -> Any:
        """Return a streamed reply's usage. Some servers give the total so far in every chunk."""
        usages = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata]
        return max(usages, key=lambda usage: usage["total_tokens"], default=None)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **arguments: Any,
    ) -> ChatResult:
        """Return a reply that is not streamed. Such a request offers no tools."""
        arguments.pop("stream", None)
        result = await self._in_time(self.integration._agenerate(messages, **arguments))
        generation = result.generations[0]
        reader = ReplyReader(trusts_normalized_reason=self.always_gives_finish_reason)
        message = reader.read_whole(generation, result.llm_output or {})
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("Models are only called from the event loop.")

    async def _in_time(self, waiting: Awaitable[T]) -> T:
        """Await the next part of a reply, and raise ModelError if it takes too long.

        LangChain's own limit uses `asyncio.wait_for`, which on Python 3.11 swallows a cancel that
        arrives together with a chunk.
        """
        try:
            async with asyncio.timeout(self.timeout_seconds):
                return await waiting
        except TimeoutError:
            raise ModelError(f"it said nothing for {self.timeout_seconds:g} s") from None


def _storable(value: Any) -> Any:
    """Return JSON data without the characters that Postgres cannot store."""
    if isinstance(value, dict):
        return {key: _storable(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_storable(child) for child in value]
    return clean_text(value) if isinstance(value, str) else value


def merged_blocks(chunks: Sequence[AIMessageChunk], *, without: str) -> list[dict[str, Any]]:
    """Return a streamed reply's content blocks, each in one piece, but for those of one type."""
    blocks = [
        AIMessageChunk(content=chunk.content) for chunk in chunks if isinstance(chunk.content, list)
    ]
    content = (AIMessageChunk(content=[]) + blocks).content
    return [
        {key: value for key, value in block.items() if key != "index"}
        for block in content
        if isinstance(block, dict) and block.get("type") != without
    ]


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request's body with a builder's `extra` fields added, inside its objects too."""
    result = dict(body)
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            value = merged(result[name], value)
        result[name] = value
    return result
