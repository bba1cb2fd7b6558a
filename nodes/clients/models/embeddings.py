"""Choosing the embedding model for a text, and loading it on first use."""

import asyncio
import copy
import hashlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from interlock.nodes.clients.models.embedding_usage import EmbeddingUsage
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.hosted_embeddings import UNAVAILABLE, HostedEmbeddings
from interlock.nodes.clients.models.known_model import listing_of
from interlock.nodes.clients.models.local.embeddings import (
    DEFAULT_EMBEDDING_MODEL,
    MULTILINGUAL_EMBEDDING_MODEL,
    LocalEmbeddings,
)
from interlock.nodes.clients.models.local.english import is_english
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.providers import Providers
from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import ModelError
from interlock.state.db.pool import Database
from interlock.state.stores.agents import model_facts, spec_texts

if TYPE_CHECKING:
    from interlock.nodes.clients.models.published import Listing

log = logging.getLogger(__name__)

Vectors = NDArray[np.float32]
EmbeddingModel = LocalEmbeddings | HostedEmbeddings

MULTILINGUAL = f"local:{MULTILINGUAL_EMBEDDING_MODEL}"

_BATCH_SIZE = 64
_STORED_DTYPE = "<f4"  # little-endian float32
_RETRY_SECONDS = 300
# How long a provider has for what a user has just said, and for a batch of a spec's texts.
MESSAGE_SECONDS = 5
_BATCH_SECONDS = 60


class Embedder:
    """Turns texts into vectors with the model that INTERLOCK_EMBEDDINGS names.

    By default there are two local models: a small one for English, and a multilingual one that is
    loaded only when a text needs it. Their vectors cannot be compared, so `model_for` names one
    for a whole comparison. A method that is given no model's `name` uses `self.name`.
    """

    def __init__(self, providers: Providers, db: Database) -> None:
        self.db = db
        self._providers = providers
        self._configured = providers.settings.embeddings
        self.name = self._configured or f"local:{DEFAULT_EMBEDDING_MODEL}"
        self.is_off = self._configured == "none"
        self.has_two_models = not self._configured
        self._models: dict[Endpoint | str, EmbeddingModel] = {}
        self._loading: dict[Endpoint | str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed_loads: dict[Endpoint | str, tuple[float, ModelError]] = {}
        """When a local model may be tried again, and why it failed."""
        self._listings: dict[Endpoint, Listing | None] = {}
        self._meter = Meter()

    def metered(self, meter: Meter) -> Self:
        """Return an embedder with the same models, whose calls to a provider this meter counts.

        Its methods raise BudgetError if the meter refuses a call. Local models cost nothing.
        """
        counted = copy.copy(self)
        counted._meter = meter
        return counted

    async def _usage_of(self, org: str, model: HostedEmbeddings) -> EmbeddingUsage:
        """Return what counts the organisation's calls to a model, at its price for that."""
        endpoint = model.endpoint
        meter = self._meter.for_embeddings()
        facts = (await model_facts.by_name(self.db, org, endpoint.label)).get(endpoint.label)
        if facts and facts.price:
            return EmbeddingUsage(meter, facts.price.of)
        if listing := self._listings[endpoint]:
            return EmbeddingUsage(meter, listing.cost)
        return EmbeddingUsage(meter, (lambda _: 0.0) if endpoint.is_self_hosted else None)

    async def available(self, org: str) -> bool:
        """Return whether there is an embedding model, and load it if need be.

        One that the operator chose must load, or this raises ModelError.
        """
        if self.is_off:
            return False
        try:
            await self.model(org)
        except ModelError:
            if self._configured:
                raise
            return False
        return True

    async def needs_multilingual(self, org: str, *groups: Sequence[str]) -> bool:
        """Return whether no model is configured, and some group of texts is not in English."""
        if not self.has_two_models:
            return False
        english_model = await self.model(org)
        assert isinstance(english_model, LocalEmbeddings)  # noqa: S101 (the default is local)
        return not all(_is_mostly_english(texts, english_model) for texts in groups)

    async def model_for(self, org: str, texts: Sequence[str], multilingual: bool = False) -> str:
        """Return the name of the model that can read these texts.

        `multilingual` says that what they will be compared with needs the multilingual model. While
        that cannot be loaded, the English one stands in.
        """
        if multilingual or await self.needs_multilingual(org, texts):
            with suppress(ModelError):
                await self.model(org, MULTILINGUAL)
                return MULTILINGUAL
        return self.name

    async def model(self, org: str, name: str | None = None) -> EmbeddingModel:
        """Return the embedding model with this name. Each loads once."""
        name = name or self.name
        provider, _, model = name.partition(":")
        try:
            source = model if provider == "local" else await self._providers.endpoint(org, name)
            async with self._loading[source]:
                if source not in self._models:
                    self._models[source] = await self._load(source)
        except ModelError as error:
            raise ModelError(UNAVAILABLE, detail=error.in_full) from None
        return self._models[source]

    async def _load(self, source: Endpoint | str) -> EmbeddingModel:
        """Build the client for an endpoint, or load the local model with this name.

        A local model that fails to load is not tried again for five minutes.
        """
        if isinstance(source, Endpoint):
            self._listings[source] = await listing_of(source, source.model)
            return HostedEmbeddings(source)
        retry_at, failure = self._failed_loads.get(source, (0, None))
        if failure and time.monotonic() < retry_at:
            raise failure.with_traceback(None)
        try:
            return await asyncio.to_thread(LocalEmbeddings, source)
        except ModelError as error:
            log.warning("Going on without an embedding model. %s", error.in_full)
            self._failed_loads[source] = (time.monotonic() + _RETRY_SECONDS, error)
            raise

    def space_of(self, vectors: Vectors, name: str | None = None) -> str:
        """Return the name of these vectors' space: the model and the number of dimensions.

        Stored vectors can be compared with these only if they were stored under the same name.
        """
        name = name or self.name
        # Release 0.1.0 stored this model's vectors with their shared direction still in them.
        variant = "-centred" if name == MULTILINGUAL else ""
        return f"{name}/{vectors.shape[-1]}{variant}"

    async def embed(
        self,
        org: str,
        texts: Sequence[str],
        name: str | None = None,
        seconds: float = MESSAGE_SECONDS,
    ) -> Vectors:
        """Return a unit vector for the start of each text, one a row, or raise ModelError."""
        model = await self.model(org, name)
        if isinstance(model, HostedEmbeddings):
            usage = await self._usage_of(org, model)
            vectors = await model.embed_or_give_up(list(texts), seconds, usage)
        else:
            try:
                vectors = await model.aembed_documents(list(texts))
            except Exception as error:  # the native libraries share no narrower class
                detail = f"The embedding model {name or self.name} failed: {error}"
                raise ModelError(UNAVAILABLE, detail=detail) from None
        return unit(np.asarray(vectors, dtype=np.float32))

    async def embed_whole(self, org: str, texts: list[str], name: str) -> list[list[float]]:
        """Return a vector for as much of each text as one of the operator's models takes."""
        model = await self.model(GLOBAL, name)
        if isinstance(model, HostedEmbeddings):
            return await model.aembed_documents(texts, await self._usage_of(org, model))
        return await model.aembed_documents(texts)

    async def embed_once(self, org: str, space: str, texts: Sequence[str]) -> Vectors:
        """Return vectors in a space that `space_of` named, computing only those not stored yet.

        It is for the texts of specs. Postgres keeps their vectors for every process and version.
        """
        name = space.rpartition("/")[0]
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        known = await spec_texts.vectors(self.db, org, space, digests)
        by_digest = dict(zip(digests, texts, strict=True))
        missing = [(digest, text) for digest, text in by_digest.items() if digest not in known]
        for start in range(0, len(missing), _BATCH_SIZE):
            keys, batch = zip(*missing[start : start + _BATCH_SIZE], strict=True)
            vectors = (await self.embed(org, batch, name, _BATCH_SECONDS)).astype(_STORED_DTYPE)
            fresh = {key: vector.tobytes() for key, vector in zip(keys, vectors, strict=True)}
            await spec_texts.save_vectors(self.db, org, space, fresh)
            known |= fresh
        return np.stack([np.frombuffer(known[digest], _STORED_DTYPE) for digest in digests])


def dots(rows: Vectors, vector: Vectors) -> Vectors:
    """Return the dot product of each row with the vector.

    It avoids `@`, which wakes BLAS's threads. On a busy machine that costs more than the work.
    """
    return np.asarray(np.einsum("ij,j->i", rows, vector), dtype=np.float32)


def unit(vectors: Vectors) -> Vectors:
    """Return the vectors scaled to a length of 1."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), dtype=np.float32)


def _is_mostly_english(texts: Sequence[str], model: LocalEmbeddings) -> bool:
    """Return whether more than two thirds of the texts are English, judging by about 30 of them."""
    sample = texts[:: max(1, len(texts) // 30)]
    others = sum(not is_english(text, model.has_word) for text in sample)
    return not others or 3 * others < len(sample)
