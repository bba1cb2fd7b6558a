"""The embedding model, loaded on first use."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from interlock.nodes.clients.local.embeddings import DEFAULT_EMBEDDING_MODEL, LocalEmbeddings
from interlock.nodes.clients.outbound import redact
from interlock.nodes.clients.providers import Endpoint, Providers
from interlock.state.errors import ModelError

log = logging.getLogger(__name__)

Vectors = NDArray[np.float32]

_CACHED_TEXTS = 20_000
_RETRY_SECONDS = 300


class Embedder:
    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._chosen = providers.settings.embeddings
        self.name = self._chosen or f"local:{DEFAULT_EMBEDDING_MODEL}"
        self._models: dict[Endpoint | str, Embeddings] = {}
        self._loading = asyncio.Lock()
        self._retry_at = 0.0
        self._cache: OrderedDict[tuple[int, str], Vectors] = OrderedDict()

    async def available(self, org: str) -> bool:
        """False when there is none to be had. One that the operator chose must load."""
        if self._chosen == "none" or time.monotonic() < self._retry_at:
            return False
        try:
            await self.model(org)
        except ModelError as error:
            if self._chosen:
                raise
            log.warning("Going on without embeddings. %s", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True

    async def model(self, org: str, name: str | None = None) -> Embeddings:
        name = name or self.name
        provider, _, model = name.partition(":")
        key = model if provider == "local" else await self._providers.endpoint(org, name)
        async with self._loading:
            if key not in self._models:
                self._models[key] = await asyncio.to_thread(_load, key)
        return self._models[key]

    def space_of(self, vectors: Vectors) -> str:
        """Stored vectors can be compared with these only if they were stored under this name."""
        return f"{self.name}/{vectors.shape[-1]}"

    async def embed(self, org: str, texts: Sequence[str], *, keep: bool = False) -> Vectors:
        """Unit vectors, a row per text. `keep` caches them, for texts that will come again."""
        model = await self.model(org)
        known = {text: self._cache.get((id(model), text)) for text in texts}
        if missing := [text for text, vector in known.items() if vector is None]:
            try:
                fresh = np.asarray(await model.aembed_documents(missing), dtype=np.float32)
            except Exception as error:
                secrets = (s for k in self._models if isinstance(k, Endpoint) for s in k.secrets)
                text = f"The embedding model {self.name} failed: {error} See INTERLOCK_EMBEDDINGS."
                raise ModelError(redact(text, secrets)) from None
            known.update(zip(missing, unit(fresh), strict=True))
        vectors = [vector for text in texts if (vector := known[text]) is not None]
        if keep:
            self._cache.update(zip(((id(model), text) for text in texts), vectors, strict=True))
            while len(self._cache) > _CACHED_TEXTS:
                self._cache.popitem(last=False)
        return np.stack(vectors)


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
