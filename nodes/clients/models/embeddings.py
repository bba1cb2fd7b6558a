"""The embedding model, loaded on first use."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from interlock.nodes.clients.models.endpoint import NO_KEY, Endpoint
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL, LocalEmbeddings
from interlock.nodes.clients.models.providers import Providers
from interlock.nodes.clients.outbound import redact
from interlock.state.base.errors import ModelError
from interlock.state.db.pool import Database
from interlock.state.stores.agents import spec_texts

log = logging.getLogger(__name__)

Vectors = NDArray[np.float32]

_BATCH_SIZE = 64
_STORED_DTYPE = "<f4"  # little-endian float32
_RETRY_SECONDS = 300
_UNAVAILABLE = "The embedding model is not available."


class Embedder:
    """Turns texts into vectors with the model that INTERLOCK_EMBEDDINGS names, or the default."""

    def __init__(self, providers: Providers, db: Database) -> None:
        self._db = db
        self._providers = providers
        self._configured = providers.settings.embeddings
        self.name = self._configured or f"local:{DEFAULT_EMBEDDING_MODEL}"
        self._models: dict[Endpoint | str, Embeddings] = {}
        self._loading = asyncio.Lock()
        self._retry_at = 0.0

    async def available(self, org: str) -> bool:
        """Return whether there is an embedding model, and load it if need be.

        One that the operator chose must load, or this raises ModelError. If the default one fails
        to, it is not tried again for five minutes.
        """
        if self._configured == "none" or time.monotonic() < self._retry_at:
            return False
        try:
            await self.model(org)
        except ModelError as error:
            if self._configured:
                raise
            log.warning("Going on without embeddings. %s", error.in_full)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True

    async def model(self, org: str, name: str | None = None) -> Embeddings:
        """Return the configured embedding model, or the one with this name. Each loads once."""
        name = name or self.name
        provider, _, model = name.partition(":")
        try:
            key = model if provider == "local" else await self._providers.endpoint(org, name)
            async with self._loading:
                if key not in self._models:
                    self._models[key] = await asyncio.to_thread(_load, key)
        except ModelError as error:
            raise ModelError(_UNAVAILABLE, detail=error.in_full) from None
        return self._models[key]

    def space_of(self, vectors: Vectors) -> str:
        """Return the name of these vectors' space: the model and the number of dimensions.

        Stored vectors can be compared with these only if they were stored under the same name.
        """
        return f"{self.name}/{vectors.shape[-1]}"

    async def embed(self, org: str, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, one a row."""
        model = await self.model(org)
        try:
            return unit(np.asarray(await model.aembed_documents(list(texts)), dtype=np.float32))
        except Exception as error:
            endpoints = [source for source in self._models if isinstance(source, Endpoint)]
            secrets = [secret for endpoint in endpoints for secret in endpoint.secrets]
            text = f"The embedding model {self.name} failed: {error} See INTERLOCK_EMBEDDINGS."
            raise ModelError(_UNAVAILABLE, detail=redact(text, secrets)) from None

    async def embed_once(self, org: str, space: str, texts: Sequence[str]) -> Vectors:
        """Return vectors like `embed`, but compute only those that Postgres does not hold yet.

        It is for the texts of specs. Postgres keeps their vectors for every process and version.
        """
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        known = await spec_texts.vectors(self._db, org, space, digests)
        by_digest = dict(zip(digests, texts, strict=True))
        missing = [(digest, text) for digest, text in by_digest.items() if digest not in known]
        for start in range(0, len(missing), _BATCH_SIZE):
            keys, batch = zip(*missing[start : start + _BATCH_SIZE], strict=True)
            vectors = (await self.embed(org, batch)).astype(_STORED_DTYPE)
            fresh = {key: vector.tobytes() for key, vector in zip(keys, vectors, strict=True)}
            await spec_texts.save_vectors(self._db, org, space, fresh)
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


def _load(source: Endpoint | str) -> Embeddings:
    """Build the client for an endpoint, or load the local model with this name. It blocks."""
    if isinstance(source, str):
        return LocalEmbeddings(source)
    from langchain_openai import OpenAIEmbeddings

    options: dict[str, Any] = {
        "model": source.model,
        "base_url": source.base_url + ("/v1" if source.api == "ollama" else ""),
        "api_key": NO_KEY,
        "openai_proxy": None,
        "http_async_client": source.http_client(),
        "timeout": 60,
        "check_embedding_ctx_length": False,  # it would download a tokenizer and send token ids
    }
    return OpenAIEmbeddings(**options)
