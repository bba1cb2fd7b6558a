"""The model gateway: every chat call goes through here, and is counted."""

import asyncio
import importlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from interlock.nodes.clients.outbound import redact
from interlock.nodes.clients.providers import (
    BUILT_IN_MODEL,
    OPENAI_URL,
    SMALL_MODEL_NOTICE,
    Endpoint,
    Providers,
    default_model,
)
from interlock.state.errors import InterlockError, InvalidError, ModelError
from interlock.state.plain import check_storable, clean_text
from interlock.state.schemas import misfit
from interlock.state.specs import ModelSpec

_REPAIRS = 2
_TIMEOUT_SECONDS = 300
# Without a cap, a small model that starts to repeat itself fills its whole context.
_LOCAL_REPLY_TOKENS = 400


@dataclass(frozen=True)
class ModelCall:
    model: str
    input_tokens: int
    output_tokens: int
    estimated: bool
    seconds: float


class Models:
    def __init__(self, providers: Providers) -> None:
        self.providers = providers
        self.default = default_model(providers.settings)
        self._build = lru_cache(maxsize=256)(_build)
        self._imported = False

    async def load(self, endpoint: Endpoint) -> BaseChatModel:
        if not self._imported:  # it takes seconds, which must not stall the event loop
            await asyncio.to_thread(importlib.import_module, "langchain_openai")
            self._imported = True
        return self._build(endpoint)


def _build(endpoint: Endpoint) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    options: dict[str, Any] = {
        "model": endpoint.model,
        "base_url": endpoint.base_url,
        "api_key": endpoint.api_key,
        "default_headers": dict(endpoint.headers),
        "http_async_client": endpoint.client,
        "timeout": _TIMEOUT_SECONDS,
        "stream_chunk_timeout": _TIMEOUT_SECONDS,
        "stream_usage": True,
        "use_responses_api": False,
    }
    return ChatOpenAI(**options)


@dataclass(frozen=True)
class Chat:
    """One agent's use of its model, for one organisation."""

    models: Models
    org: str
    spec: ModelSpec
    record: Callable[[ModelCall], None] = lambda _: None
    notice: Callable[[str], None] = lambda _: None

    @property
    def names(self) -> list[str]:
        return [self.spec.name or self.models.default, *self.spec.fallbacks]

    @property
    def is_built_in(self) -> bool:
        return self.names[0] == BUILT_IN_MODEL

    async def answer(self, messages: Sequence[BaseMessage], *, private: bool = False) -> AIMessage:
        """Streamed to the run's clients, unless it is private: then no stream mode shows it."""
        return await self._call(messages, {"callbacks": []} if private else {}, {"stream": True})

    async def structured(
        self, messages: Sequence[BaseMessage], name: str, schema: dict[str, Any]
    ) -> dict[str, Any]:
        """An object that fits the schema. Providers only claim to enforce it, so we check."""
        form = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
        options = {"extra_body": {"response_format": form}, "stream": False}
        messages = list(messages)
        for _ in range(_REPAIRS + 1):
            text = (await self._call(messages, {"tags": [TAG_NOSTREAM]}, options)).text
            value = _first_object(text)
            problem = "it holds no JSON object" if value is None else misfit(value, schema)
            if value is not None and problem is None:
                return value
            retry = f"That is not valid: {problem}. Reply with only JSON for {json.dumps(schema)}"
            messages += [AIMessage(text), HumanMessage(retry)]
        raise ModelError(
            f"The model {self.names[0]} gave no valid {name} in {_REPAIRS + 1} tries: {problem}. "
            "Use a model that supports structured output."
        )

    async def _call(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, options: dict[str, Any]
    ) -> AIMessage:
        failures = []
        for name in self.names:
            if self.models.providers.is_starting(name):
                self.notice(SMALL_MODEL_NOTICE if name == BUILT_IN_MODEL else f"Starting {name}.")
            try:
                endpoint = await self.models.providers.endpoint(self.org, name)
                return await self._ask(endpoint, messages, config, options)
            except ModelError as error:
                failures.append(str(error))
        raise ModelError(" ".join(failures))

    async def _ask(
        self,
        endpoint: Endpoint,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        options: dict[str, Any],
    ) -> AIMessage:
        model = await self.models.load(endpoint)
        cap = self.spec.max_tokens or (endpoint.context_tokens and _LOCAL_REPLY_TOKENS)
        body = dict(options.get("extra_body", {}))
        if cap:
            body["max_completion_tokens" if endpoint.base_url == OPENAI_URL else "max_tokens"] = cap
        if self.spec.temperature is not None:
            body["temperature"] = self.spec.temperature
        if endpoint.context_tokens and cap:
            messages = _fitting(messages, endpoint.context_tokens - cap)
        started = time.monotonic()
        try:
            reply = await model.ainvoke(messages, config, stream=options["stream"], extra_body=body)
        except Exception as error:
            raise _explained(endpoint, error) from None
        usage = reply.usage_metadata
        if usage and usage["total_tokens"]:
            counts = usage["input_tokens"], usage["output_tokens"], False
        else:
            counts = count_tokens_approximately(messages), count_tokens_approximately([reply]), True
        self.record(ModelCall(endpoint.label, *counts, time.monotonic() - started))
        return reply.model_copy(update={"content": clean_text(reply.text)})


def _fitting(messages: Sequence[BaseMessage], tokens: int) -> Sequence[BaseMessage]:
    """Drop the oldest turns. The count is rough, hence the margin."""
    kept = trim_messages(
        messages,
        max_tokens=int(tokens * 0.8),
        token_counter=count_tokens_approximately,
        include_system=True,
        start_on="human",
    )
    return kept if any(isinstance(message, HumanMessage) for message in kept) else messages


def _explained(endpoint: Endpoint, error: Exception) -> ModelError:
    guard = error if isinstance(error, InterlockError) else error.__cause__
    cause = str(guard if isinstance(guard, InterlockError) else error)[:500].rstrip(".")
    where = endpoint.base_url.rpartition("@")[2]
    text = (
        f"The model {endpoint.label} at {where} failed: {cause}. "
        "Check that it is running, or set INTERLOCK_MODEL to another."
    )
    return ModelError(redact(text, endpoint.secrets))


def _first_object(text: str) -> dict[str, Any] | None:
    """Models wrap their JSON in prose, fences and thoughts."""
    text = text.rpartition("</think>")[2]
    try:
        value, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        check_storable(value)
    except (ValueError, RecursionError, InvalidError):
        return None
    return dict(value)
