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

from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL, LocalEmbeddings
from interlock.nodes.clients.models.providers import Endpoint, Providers
from interlock.nodes.clients.outbound import redact
from interlock.state.base.errors import ModelError
from interlock.state.db.pool import Database
from interlock.state.stores.agents import spec_texts

log = logging.getLogger(__name__)

Vectors = NDArray[np.float32]

_BATCH = 64
_STORED = "<f4"
_RETRY_SECONDS = 300
_UNAVAILABLE = "The embedding model is not available."


class Embedder:
    def __init__(self, providers: Providers, db: Database) -> None:
        self._db = db
        self._providers = providers
        self._chosen = providers.settings.embeddings
        self.name = self._chosen or f"local:{DEFAULT_EMBEDDING_MODEL}"
        self._models: dict[Endpoint | str, Embeddings] = {}
        self._loading = asyncio.Lock()
        self._retry_at = 0.0

    async def available(self, org: str) -> bool:
        """False when there is none to be had. One that the operator chose must load."""
        if self._chosen == "none" or time.monotonic() < self._retry_at:
            return False
        try:
            await self.model(org)
        except ModelError as error:
            if self._chosen:
                raise
            log.warning("Going on without embeddings. %s", error.in_full)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True

    async def model(self, org: str, name: str | None = None) -> Embeddings:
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
        """Stored vectors can be compared with these only if they were stored under this name."""
        return f"{self.name}/{vectors.shape[-1]}"

    async def embed(self, org: str, texts: Sequence[str]) -> Vectors:
        """Unit vectors, a row per text."""
        model = await self.model(org)
        try:
            return unit(np.asarray(await model.aembed_documents(list(texts)), dtype=np.float32))
        except Exception as error:
            secrets = (s for k in self._models if isinstance(k, Endpoint) for s in k.secrets)
            text = f"The embedding model {self.name} failed: {error} See INTERLOCK_EMBEDDINGS."
            raise ModelError(_UNAVAILABLE, detail=redact(text, secrets)) from None

    async def embed_once(self, org: str, space: str, texts: Sequence[str]) -> Vectors:
        """For the texts of specs. Postgres keeps them for every process and every version."""
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        known = await spec_texts.vectors(self._db, org, space, digests)
        missing = [*{d: t for d, t in zip(digests, texts, strict=True) if d not in known}.items()]
        for start in range(0, len(missing), _BATCH):
            keys, batch = zip(*missing[start : start + _BATCH], strict=True)
            vectors = (await self.embed(org, batch)).astype(_STORED)
            fresh = {key: vector.tobytes() for key, vector in zip(keys, vectors, strict=True)}
            await spec_texts.keep(self._db, org, space, fresh)
            known |= fresh
        return np.stack([np.frombuffer(known[digest], _STORED) for digest in digests])


def dots(rows: Vectors, vector: Vectors) -> Vectors:
    """Not `@`: that wakes BLAS's threads, which costs more than the work on a busy machine."""
    return np.asarray(np.einsum("ij,j->i", rows, vector), dtype=np.float32)


def unit(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), dtype=np.float32)


def _load(source: Endpoint | str) -> Embeddings:
    if isinstance(source, str):
        return LocalEmbeddings(source)
    from langchain_openai import OpenAIEmbeddings

    options: dict[str, Any] = {
        "model": source.model,
        "base_url": source.base_url,
        "api_key": source.api_key,
        "default_headers": dict(source.headers),
        "http_async_client": source.client,
        "timeout": 60,
        "check_embedding_ctx_length": False,  # it would download a tokenizer and send token ids
    }
    return OpenAIEmbeddings(**options)
