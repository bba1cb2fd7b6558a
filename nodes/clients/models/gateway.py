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
from typing import Any, NamedTuple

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

_FAILURE_COOLDOWN_SECONDS = 30
# A provider that reports more for one call is wrong.
_MAX_TOKENS = 10**9
# Without a cap, a small model that starts to repeat itself fills its whole context.
_LOCAL_REPLY_TOKENS = 400


def usual_facts(name: str) -> ModelFacts:
    """Return the facts assumed of a model for which no admin has recorded any."""
    if name.startswith("local:"):
        return ModelFacts(tool_calls="schema", price=Price(input=0, output=0), tags=["local"])
    return ModelFacts()


class Meter:
    """Is told of each model call, and may refuse it.

    This base class is for calls outside a run. It admits all of them and keeps nothing.
    """

    def notice(self, text: str, detail: str = "") -> None:
        """Show a notice to the person who waits. Only a builder also reads the detail."""

    async def admit(self, estimate: ModelCall) -> None:
        """Return if a call with this estimated usage may be made, and raise otherwise."""

    async def record(self, call: ModelCall) -> None:
        """Record what an admitted call used, once it is done."""

    async def release(self, estimate: ModelCall) -> None:
        """Let go of the estimate of an admitted call that failed."""


class Models:
    """Opens models for calls, and tracks which of them are busy and which have just failed."""

    def __init__(self, providers: Providers, db: Database, metrics: Metrics) -> None:
        self.providers = providers
        self.default = default_model(providers.settings)
        self._db = db
        self._metrics = metrics
        self._build_client = lru_cache(maxsize=256)(_build_client)
        self._imported = False
        self._in_flight: Counter[tuple[str, str]] = Counter()
        self._last_started_at: dict[tuple[str, str], float] = {}
        self._last_failed_at: dict[tuple[str, str], float] = {}

    def in_order(self, org: str, spec: ModelSpec) -> list[str]:
        """Return the names of the spec's models, in the order in which to try them.

        The pool comes first, starting with the least busy and then the least recently used. The
        fallbacks follow. A model that has just failed comes last.
        """
        pool = sorted(
            spec.pool or [spec.name or self.default],
            key=lambda name: (
                self._in_flight[org, name],
                self._last_started_at.get((org, name), 0),
            ),
        )
        cutoff = time.monotonic() - _FAILURE_COOLDOWN_SECONDS
        names = dict.fromkeys([*pool, *spec.fallbacks])
        return sorted(
            names, key=lambda name: self._last_failed_at.get((org, name), cutoff) > cutoff
        )

    @contextmanager
    def using(self, org: str, name: str) -> Iterator[None]:
        """Count the model as busy within the block, and note whether it fails there."""
        self._in_flight[org, name] += 1
        self._last_started_at[org, name] = time.monotonic()
        try:
            yield
            self._last_failed_at.pop((org, name), None)
        except ModelError:
            self._last_failed_at[org, name] = time.monotonic()
            raise
        finally:
            self._in_flight[org, name] -= 1

    async def open(
        self, org: str, name: str, spec: ModelSpec, meter: Meter, *, last: bool
    ) -> "Model":
        """Return the named model, ready to be called with the agent's settings.

        `last` says that no other model is left to try. Only then are its retries worth waiting for.
        """
        endpoint = await self.providers.endpoint(org, name)
        if not self._imported:  # it takes seconds, which must not stall the event loop
            await asyncio.to_thread(
                importlib.import_module, "interlock.nodes.clients.models.compatible"
            )
            self._imported = True
        facts = (await model_facts.by_name(self._db, org, name)).get(name) or usual_facts(name)
        retries = 2 if last else 0
        client = self._build_client(endpoint, spec.timeout_seconds, retries)
        return Model(endpoint, client, spec, facts, meter, self._metrics)


def _build_client(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
    """Return LangChain's chat client for an endpoint."""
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


class _Usage(NamedTuple):
    """The tokens of one call."""

    input_tokens: int
    output_tokens: int
    estimated: bool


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
        """Whether tools are offered through the provider's own API, and not through schemas."""
        return (self.spec.tool_calls or self.facts.tool_calls) == "native"

    @property
    def window(self) -> int | None:
        """The size of the context window in tokens, if it is known."""
        return self.spec.context_tokens or self.facts.context_tokens or self.endpoint.context_tokens

    @property
    def _reply_tokens(self) -> int | None:
        """The cap on a reply's tokens: the spec's, or else a small one for a local model."""
        return self.spec.max_tokens or (self.endpoint.context_tokens and _LOCAL_REPLY_TOKENS)

    def fit(self, messages: Sequence[BaseMessage], beside: Any = None) -> Sequence[BaseMessage]:
        """Return the messages, cut to leave room for a reply and the JSON sent `beside` them."""
        if window := self.window:
            taken = (self._reply_tokens or window // 8) + _json_tokens(beside)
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
        """Make one call and return the reply, or raise ModelError.

        The messages are cut to fit the window, the meter must admit the call, and its tokens are
        counted. `body` holds further fields of the request, such as `tools`.
        """
        messages = self.fit(messages, body.get("tools"))
        body |= self.spec.model_dump(include={"temperature", "top_p", "seed"}, exclude_none=True)
        if self._reply_tokens:
            at_openai = self.endpoint.base_url == OPENAI_URL
            body["max_completion_tokens" if at_openai else "max_tokens"] = self._reply_tokens
        prompt_tokens = count_tokens_approximately(messages) + _json_tokens(body.get("tools"))
        expected = _Usage(input_tokens=prompt_tokens, output_tokens=0, estimated=True)
        estimate = self._call_record(uuid.uuid4(), expected, seconds=0)
        await self.meter.admit(estimate)
        label = self.endpoint.label
        started = time.monotonic()
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": label}
        with span(f"chat {label}", attributes, kind=SpanKind.CLIENT) as call_span:
            try:
                reply = await self._reply(messages, config, body, stream=stream)
            except Exception as error:
                self.metrics.model_calls.labels(label, "error").observe(time.monotonic() - started)
                await self.meter.release(estimate)
                raise _as_model_error(self.endpoint, error) from None
            seconds = time.monotonic() - started
            usage = _usage_of(reply, prompt_tokens)
            self.metrics.model_calls.labels(label, "success").observe(seconds)
            counts = {"input": usage.input_tokens, "output": usage.output_tokens}
            for direction, count in counts.items():
                self.metrics.tokens.labels(label, direction).inc(count)
                call_span.set_attribute(f"gen_ai.usage.{direction}_tokens", count)
        await self.meter.record(self._call_record(estimate.id, usage, seconds))
        return reply

    async def _reply(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        body: dict[str, Any],
        *,
        stream: bool,
    ) -> AIMessage:
        """Send the request and read the reply. Only a stream holds tool calls' raw text."""
        if not stream:
            whole = await self.client.ainvoke(messages, config, stream=False, extra_body=body)
            return replies.from_whole(whole)
        chunks = self.client.astream(messages, config, extra_body=body)
        return replies.from_chunks([chunk async for chunk in chunks])

    def _call_record(self, call_id: uuid.UUID, usage: _Usage, seconds: float) -> ModelCall:
        """Return the record of a call, with its cost if the model has a price."""
        price = self.facts.price
        usd = price.of(usage.input_tokens, usage.output_tokens) if price else None
        return ModelCall(
            call_id,
            self.endpoint.label,
            usage.input_tokens,
            usage.output_tokens,
            usd,
            usage.estimated,
            seconds,
        )


def _usage_of(reply: AIMessage, prompt_tokens: int) -> _Usage:
    """Return the usage that the provider reports, or an estimate if that is missing or absurd."""
    if reported := reply.usage_metadata:
        input_tokens = reported["input_tokens"]
        output_tokens = reported["output_tokens"]
        total = input_tokens + output_tokens
        if min(input_tokens, output_tokens) >= 0 and 0 < total <= _MAX_TOKENS:
            return _Usage(input_tokens, output_tokens, estimated=False)
    return _Usage(prompt_tokens, count_tokens_approximately([reply]), estimated=True)


def _json_tokens(value: Any) -> int:
    """Estimate the tokens of a value as JSON, at four characters each."""
    return len(json.dumps(value)) // 4 if value else 0


def _as_model_error(endpoint: Endpoint, error: Exception) -> ModelError:
    """Return a ModelError for a failed call. Its detail names the cause, without secrets."""
    # An error of ours, such as the outbound guard's refusal, may come wrapped in the SDK's.
    own_error = error if isinstance(error, InterlockError) else error.__cause__
    message = own_error.in_full if isinstance(own_error, InterlockError) else str(error)
    cause = redact(message, endpoint.secrets)
    address = endpoint.base_url.rpartition("@")[2]  # without a user and password
    return ModelError(
        NO_ANSWER,
        detail=f"The model {endpoint.label} at {address} failed: {cause[:500].rstrip('.')}. "
        "Check that it is running, or set INTERLOCK_MODEL to another.",
    )
