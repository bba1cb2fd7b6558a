"""The model gateway: every chat call goes through here, and is balanced and counted."""

import asyncio
import importlib
import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import RunnableConfig
from opentelemetry.trace import SpanKind

from interlock.nodes.clients.models import replies
from interlock.nodes.clients.models.context_window import fit_to_window
from interlock.nodes.clients.models.providers import OPENAI_URL, Endpoint, Providers, default_model
from interlock.nodes.clients.outbound import redact
from interlock.state.base.errors import InterlockError, ModelError
from interlock.state.base.metrics import Metrics
from interlock.state.base.tracing import span
from interlock.state.db.pool import Database
from interlock.state.specs.models import ModelFacts, ModelSpec, Price
from interlock.state.stores.agents import model_facts
from interlock.state.stores.runs.model_calls import ModelCall

NO_ANSWER = "The model gave no usable answer. Please try again later."

_REST_SECONDS = 30
# A provider that reports more for one call is wrong.
_MAX_TOKENS = 10**9
# Without a cap, a small model that starts to repeat itself fills its whole context.
_LOCAL_REPLY_TOKENS = 400


def usual_facts(name: str) -> ModelFacts:
    """For a model of which no admin has recorded any."""
    if name.startswith("local:"):
        return ModelFacts(tool_calls="schema", price=Price(input=0, output=0), tags=["local"])
    return ModelFacts()


class Meter:
    """Hears of each call. This one, for calls outside a run, admits all and keeps nothing."""

    def notice(self, text: str, detail: str = "") -> None:
        """Tell the person who waits something. Only a builder also reads the detail."""

    async def admit(self, estimate: ModelCall) -> None:
        """Return if the call may be made."""

    async def record(self, call: ModelCall) -> None:
        """The admitted call is done."""

    async def release(self, estimate: ModelCall) -> None:
        """The admitted call failed."""


class Models:
    """What a process knows of its models: which are busy, and which have just failed."""

    def __init__(self, providers: Providers, db: Database, metrics: Metrics) -> None:
        self.providers = providers
        self.default = default_model(providers.settings)
        self._db = db
        self._metrics = metrics
        self._build = lru_cache(maxsize=256)(_build)
        self._imported = False
        self._in_flight: Counter[tuple[str, str]] = Counter()
        self._begun: dict[tuple[str, str], float] = {}
        self._failed: dict[tuple[str, str], float] = {}

    def in_order(self, org: str, spec: ModelSpec) -> list[str]:
        """The models to try. One that has just failed comes last."""
        equals = sorted(
            spec.pool or [spec.name or self.default],
            key=lambda name: (self._in_flight[org, name], self._begun.get((org, name), 0)),
        )
        since = time.monotonic() - _REST_SECONDS
        names = dict.fromkeys([*equals, *spec.fallbacks])
        return sorted(names, key=lambda name: self._failed.get((org, name), since) > since)

    @contextmanager
    def using(self, org: str, name: str) -> Iterator[None]:
        self._in_flight[org, name] += 1
        self._begun[org, name] = time.monotonic()
        try:
            yield
            self._failed.pop((org, name), None)
        except ModelError:
            self._failed[org, name] = time.monotonic()
            raise
        finally:
            self._in_flight[org, name] -= 1

    async def open(
        self, org: str, name: str, spec: ModelSpec, meter: Meter, *, last: bool
    ) -> "Model":
        """Only the last model to try is worth waiting for through its retries."""
        endpoint = await self.providers.endpoint(org, name)
        if not self._imported:  # it takes seconds, which must not stall the event loop
            await asyncio.to_thread(
                importlib.import_module, "interlock.nodes.clients.models.compatible"
            )
            self._imported = True
        facts = (await model_facts.known(self._db, org, name)).get(name) or usual_facts(name)
        client = self._build(endpoint, spec.timeout_seconds, 2 if last else 0)
        return Model(endpoint, client, spec, facts, meter, self._metrics)


def _build(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
    from interlock.nodes.clients.models.compatible import CompatibleChat

    options: dict[str, Any] = {
        "model": endpoint.model,
        "base_url": endpoint.base_url,
        "api_key": endpoint.api_key,
        "default_headers": dict(endpoint.headers),
        "http_async_client": endpoint.client,
        "timeout": timeout,
        "stream_chunk_timeout": None,  # CompatibleChat bounds the wait for each chunk itself
        "max_retries": retries,
        "stream_usage": True,
        "use_responses_api": False,
    }
    return CompatibleChat(**options)


@dataclass(frozen=True)
class Model:
    """One model, with one agent's settings."""

    endpoint: Endpoint
    client: BaseChatModel
    spec: ModelSpec
    facts: ModelFacts
    meter: Meter
    metrics: Metrics

    @property
    def has_native_tools(self) -> bool:
        return (self.spec.tool_calls or self.facts.tool_calls) == "native"

    @property
    def window(self) -> int | None:
        return self.spec.context_tokens or self.facts.context_tokens or self.endpoint.context_tokens

    @property
    def _reply_tokens(self) -> int | None:
        return self.spec.max_tokens or (self.endpoint.context_tokens and _LOCAL_REPLY_TOKENS)

    def fit(self, messages: Sequence[BaseMessage], beside: Any = None) -> Sequence[BaseMessage]:
        """The messages that leave room for a reply, and for what is sent `beside` them."""
        if window := self.window:
            taken = (self._reply_tokens or window // 8) + _tokens_of(beside)
            return fit_to_window(messages, window - taken)
        return messages

    async def ask(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        *,
        stream: bool,
        **body: Any,
    ) -> AIMessage:
        messages = self.fit(messages, body.get("tools"))
        body |= self.spec.model_dump(include={"temperature", "top_p", "seed"}, exclude_none=True)
        if self._reply_tokens:
            at_openai = self.endpoint.base_url == OPENAI_URL
            body["max_completion_tokens" if at_openai else "max_tokens"] = self._reply_tokens
        prompt = count_tokens_approximately(messages) + _tokens_of(body.get("tools"))
        estimate = self._call(uuid.uuid4(), prompt, 0, estimated=True, seconds=0)
        await self.meter.admit(estimate)
        label, started = self.endpoint.label, time.monotonic()
        about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": label}
        with span(f"chat {label}", about, kind=SpanKind.CLIENT) as current:
            try:
                reply = await self._reply(messages, config, body, stream=stream)
            except Exception as error:
                self.metrics.model_calls.labels(label, "error").observe(time.monotonic() - started)
                await self.meter.release(estimate)
                raise _explained(self.endpoint, error) from None
            usage, seconds = reply.usage_metadata, time.monotonic() - started
            counts = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
            if estimated := not (min(counts) >= 0 and 0 < sum(counts) <= _MAX_TOKENS):
                counts = prompt, count_tokens_approximately([reply])
            self.metrics.model_calls.labels(label, "success").observe(seconds)
            for direction, count in zip(("input", "output"), counts, strict=True):
                self.metrics.tokens.labels(label, direction).inc(count)
                current.set_attribute(f"gen_ai.usage.{direction}_tokens", count)
        await self.meter.record(self._call(estimate.id, *counts, estimated, seconds))
        return reply

    async def _reply(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        body: dict[str, Any],
        *,
        stream: bool,
    ) -> AIMessage:
        """Make the call. Only a stream's chunks hold the raw text of its tool calls."""
        if not stream:
            whole = await self.client.ainvoke(messages, config, stream=False, extra_body=body)
            return replies.from_whole(whole)
        chunks = self.client.astream(messages, config, extra_body=body)
        return replies.from_chunks([chunk async for chunk in chunks])

    def _call(
        self, call_id: uuid.UUID, read: int, written: int, estimated: bool, seconds: float
    ) -> ModelCall:
        usd = self.facts.price.of(read, written) if self.facts.price else None
        return ModelCall(call_id, self.endpoint.label, read, written, usd, estimated, seconds)


def _tokens_of(value: Any) -> int:
    return len(json.dumps(value)) // 4 if value else 0


def _explained(endpoint: Endpoint, error: Exception) -> ModelError:
    guard = error if isinstance(error, InterlockError) else error.__cause__
    said = guard.in_full if isinstance(guard, InterlockError) else str(error)
    cause = redact(said, endpoint.secrets)
    where = endpoint.base_url.rpartition("@")[2]
    return ModelError(
        NO_ANSWER,
        detail=f"The model {endpoint.label} at {where} failed: {cause[:500].rstrip('.')}. "
        "Check that it is running, or set INTERLOCK_MODEL to another.",
    )
