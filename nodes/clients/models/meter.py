"""The interface through which a run counts its model calls, and hears about them."""

from collections.abc import Sequence

from interlock.nodes.clients.models.reservations import LongestReply, Reservation
from interlock.state.records.traces import EmbeddingRequest, Exchange, ModelReply, ModelRequest
from interlock.state.stores.runs.model_calls import ModelCall


class Meter:
    """Is told of each model call, and may refuse it.

    This base class is for calls outside a run. It admits all of them and keeps nothing.
    """

    needs_whole_replies = False
    """A reply that a budget has cut is of no use to the caller."""

    def notice(self, text: str, detail: str = "") -> None:
        """Show a notice to the person who waits. Only a builder also reads the detail."""

    def known_reply(self, request: ModelRequest, pool: Sequence[str]) -> ModelReply | None:
        """Return what the model, or another of its pool, has already said to this request."""

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        """Wait until a call with this prompt may begin, or refuse it."""
        return Reservation()

    def note_cut(self, why: str) -> None:
        """Hear that a reply was cut off, because it had used all that `admit` left for it."""
        self.notice(why)

    async def record(self, call: ModelCall) -> None:
        """Record what an admitted call used, once it has ended or been broken off."""

    async def record_failure(self, model: str, http_status: int | None, seconds: float) -> None:
        """Record that a call gave no reply."""

    def trace(self, exchange: Exchange) -> None:
        """Keep what a model was sent and what it said."""

    def trace_embedding(self, request: EmbeddingRequest, seconds: float) -> None:
        """Keep the fact of a request to an embedding model."""

    def for_embeddings(self) -> "Meter":
        """Return the meter for the same payer's calls to embedding models."""
        return self

    async def release(self, estimate: ModelCall) -> None:
        """Let go of the estimate of an admitted call that failed before its reply began."""
