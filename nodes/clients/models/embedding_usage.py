"""Admitting, pricing and recording the requests to a provider's embedding model."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from uuid import uuid4

from interlock.nodes.clients.models.context_window import text_tokens
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import LongestReply
from interlock.state.records.traces import EmbeddingRequest
from interlock.state.specs.models import TokenCounts
from interlock.state.stores.runs.model_calls import ModelCall


@dataclass(frozen=True)
class Embedded:
    """A provider's answer."""

    vectors: list[list[float]]
    tokens: int | None
    """None if it does not say how many it has read."""


class PausingClock:
    """Tells the seconds since it was made, without those for which it was paused."""

    def __init__(self) -> None:
        self._zero = time.monotonic()
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        return (self._paused_at or time.monotonic()) - self._zero

    @contextmanager
    def paused(self) -> Iterator[None]:
        paused_at = self._paused_at = time.monotonic()
        try:
            yield
        finally:
            self._zero += time.monotonic() - paused_at
            self._paused_at = None


@dataclass(frozen=True)
class EmbeddingUsage:
    """Counts one payer's requests to one model. With no arguments it counts nothing."""

    meter: Meter = field(default_factory=Meter)
    cost: Callable[[TokenCounts], float] | None = None
    """Gives US dollars. None if the model has no price."""
    clock: PausingClock = field(default_factory=PausingClock)
    """It stands while a request waits for the meter, which is no fault of the provider's."""

    async def count(
        self, model: str, texts: Sequence[str], send: Callable[[], Awaitable[Embedded]]
    ) -> Embedded:
        """Send one request, if the meter admits it. Raise BudgetError if it does not."""
        expected = sum(max(1, text_tokens(text)) for text in texts)
        estimate = ModelCall(
            id=uuid4(),
            model=model,
            input_tokens=expected,
            output_tokens=0,
            cached_tokens=0,
            reasoning_tokens=0,
            usd=self._usd(expected),
            estimated=True,
            seconds=0,
        )
        with self.clock.paused():
            reservation = await self.meter.admit(estimate, LongestReply())
        with reservation:
            return await self._counted(estimate, len(texts), send)

    async def _counted(
        self, estimate: ModelCall, texts: int, send: Callable[[], Awaitable[Embedded]]
    ) -> Embedded:
        """Send a request that has been admitted, and record it."""
        traced = EmbeddingRequest(id=estimate.id, model=estimate.model, texts=texts)
        started = time.monotonic()
        try:
            answer = await send()
        except ProviderError as error:
            failed = replace(traced, failed=True, http_status=error.status)
            self.meter.trace_embedding(failed, time.monotonic() - started)
            await self.meter.release(estimate)
            raise
        seconds = time.monotonic() - started
        self.meter.trace_embedding(traced, seconds)
        tokens = answer.tokens or estimate.input_tokens
        used = replace(estimate, input_tokens=tokens, usd=self._usd(tokens), seconds=seconds)
        await self.meter.record(replace(used, estimated=not answer.tokens))
        return answer

    def _usd(self, tokens: int) -> float | None:
        return self.cost(TokenCounts(input=tokens, output=0)) if self.cost else None
