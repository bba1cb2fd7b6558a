"""Embeddings from a provider's API.

Each API is one plain request. LangChain's integrations would load a maker's whole SDK for it.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2
import orjson

from interlock.nodes.clients.models.embedding_usage import Embedded, EmbeddingUsage, PausingClock
from interlock.nodes.clients.models.endpoint import MAX_LISTED_VALUES, Endpoint
from interlock.nodes.clients.models.failures import ProviderError
from interlock.state.base.errors import BudgetError, InterlockError, ModelError

UNAVAILABLE = "The embedding model is not available."

_BATCH_SIZE = 64  # Google takes at most 100
# How much of a text is sent, from the first try to the last. A token is a byte or more, so 8,000
# bytes fit a model that reads 8,192 tokens, and 500 fit one that reads 512.
_MESSAGE_BYTES = (8000, 2000, 500)
_DOCUMENT_BYTES = (64_000, 24_000, *_MESSAGE_BYTES)
_REQUEST_SECONDS = 60
_RETRY_WAITS = (0.5, 1.5)
_PAUSE_SECONDS = 30
_REFUSED_INPUT = frozenset({400, 413, 422})
_MOST_TOKENS = 2**31 - 1  # that a call's record holds
_UNCOUNTED = EmbeddingUsage()

_Vectors = list[list[float]]
_Result = _Vectors | ProviderError | BudgetError


class HostedEmbeddings:
    """One embedding model at OpenAI, Azure, Google, Ollama or a server compatible with OpenAI."""

    def __init__(self, endpoint: Endpoint) -> None:
        if endpoint.api == "anthropic":
            raise ModelError(f"{endpoint.label} is at Anthropic, which has no embedding models.")
        self.endpoint = endpoint
        self._client = endpoint.http_client(MAX_LISTED_VALUES)
        self._outage: ProviderError | None = None
        self._retry_at = 0.0
        self._attempts: set[asyncio.Task[_Result]] = set()

    async def aembed_documents(
        self, texts: list[str], usage: EmbeddingUsage = _UNCOUNTED
    ) -> _Vectors:
        """Return a vector for as much of each text as the model takes, or raise ModelError."""
        try:
            return await self._embed(texts, _DOCUMENT_BYTES, usage)
        except ProviderError as error:
            raise self._explained(error) from None

    async def embed_or_give_up(
        self, texts: list[str], seconds: float, usage: EmbeddingUsage = _UNCOUNTED
    ) -> _Vectors:
        """Return a vector for the start of each text within `seconds`, or raise ModelError.

        It is for callers that can do without. After an outage, calls fail at once for a while, and
        then one of them finds out whether the provider is back.
        """
        if self._outage:
            if time.monotonic() < self._retry_at:
                raise self._explained(self._outage)
            self._pause(self._outage)
        usage = replace(usage, clock=PausingClock())
        # A late request goes on, because Ollama stops loading a model when its client hangs up.
        attempt = asyncio.create_task(self._attempt(texts, usage))
        self._attempts.add(attempt)
        attempt.add_done_callback(self._attempts.discard)
        while not attempt.done() and (seconds_left := seconds - usage.clock.seconds) > 0:
            await asyncio.wait([attempt], timeout=seconds_left)
        if attempt.done():
            result = attempt.result()
        else:
            result = ProviderError(f"no answer within {seconds:g} seconds")
            self._pause(result)
        if isinstance(result, BudgetError):
            raise result
        if isinstance(result, ProviderError):
            raise self._explained(result)
        return result

    async def _attempt(self, texts: list[str], usage: EmbeddingUsage) -> _Result:
        """Embed the texts, and note whether the provider is up."""
        try:
            vectors = await self._embed(texts, _MESSAGE_BYTES, usage)
        except BudgetError as refusal:
            return refusal
        except ProviderError as error:
            # One user's text must not switch embeddings off for everyone.
            if not _is_about_the_text(error):
                self._pause(error)
            return error
        self._outage = None
        return vectors

    def _pause(self, outage: ProviderError) -> None:
        """Have the calls that can give up do so at once, for a while."""
        self._outage = outage
        self._retry_at = time.monotonic() + _PAUSE_SECONDS

    async def _embed(
        self, texts: list[str], sizes: Sequence[int], usage: EmbeddingUsage
    ) -> _Vectors:
        """Embed the texts in batches. Raise ProviderError if one fails."""
        vectors = []
        for start in range(0, len(texts), _BATCH_SIZE):
            vectors += await self._embed_what_fits(texts[start : start + _BATCH_SIZE], sizes, usage)
        return vectors

    async def _embed_what_fits(
        self, texts: list[str], sizes: Sequence[int], usage: EmbeddingUsage
    ) -> _Vectors:
        """Embed the texts cut to the first of `sizes`, in bytes, that the provider accepts."""
        starts = [_first_bytes(text, sizes[0]) for text in texts]
        try:
            return await self._request_with_retries(starts, usage)
        except ProviderError as error:
            longest = max(len(text.encode()) for text in starts)
            smaller = [size for size in sizes[1:] if size < longest]
            if not (smaller and _is_about_the_text(error)):
                raise
        return await self._embed_what_fits(starts, smaller, usage)

    async def _request_with_retries(self, texts: list[str], usage: EmbeddingUsage) -> _Vectors:
        """Make a request, and make it again after a failure that may pass."""
        send = partial(usage.count, self.endpoint.label, texts, partial(self._request, texts))
        for wait in _RETRY_WAITS:
            try:
                return (await send()).vectors
            except ProviderError as error:
                if not _may_pass(error):
                    raise
            await asyncio.sleep(wait)
        return (await send()).vectors

    async def _request(self, texts: list[str]) -> Embedded:
        """Make one request, and return a vector for each text."""
        path, body = _path_and_body(self.endpoint, texts)
        try:
            response = await self._client.post(
                self.endpoint.base_url + path, json=body, timeout=_REQUEST_SECONDS
            )
        except (httpx2.HTTPError, InterlockError) as error:
            raise ProviderError.of(error) from None
        if not response.is_success:
            raise ProviderError(response.text, response.status_code)
        try:
            answer = orjson.loads(response.content)
            vectors = _vectors_in(self.endpoint, answer)
        except (ValueError, LookupError, TypeError):
            vectors = []
        if len(vectors) != len(texts) or not _are_usable(vectors):
            raise ProviderError("the answer has no vector for each text", response.status_code)
        return Embedded(vectors, _tokens_in(answer))

    def _explained(self, error: ProviderError) -> ModelError:
        """Return the error for people. Its detail says what the provider said."""
        return ModelError(
            UNAVAILABLE,
            detail=f"{error.what_happened(self.endpoint)} "
            f"See INTERLOCK_EMBEDDINGS, and {self.endpoint.setting}.",
        )


def _path_and_body(endpoint: Endpoint, texts: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the request for these texts in the endpoint's own API."""
    body = {"model": endpoint.model, "input": texts}
    match endpoint.api:
        case "google":
            model = f"models/{endpoint.model.removeprefix('models/')}"
            requests = [{"model": model, "content": {"parts": [{"text": text}]}} for text in texts]
            return f"/v1beta/{model}:batchEmbedContents", {"requests": requests}
        case "ollama":
            return "/api/embed", body
        case "azure" if not endpoint.base_url.endswith("/v1"):  # it has a dated `api-version`
            return f"/deployments/{endpoint.model}/embeddings", body
    return "/embeddings", body


def _vectors_in(endpoint: Endpoint, answer: Any) -> _Vectors:
    """Return the vectors in an answer of the endpoint's own API."""
    match endpoint.api:
        case "google":
            vectors = [embedding["values"] for embedding in answer["embeddings"]]
        case "ollama":
            vectors = answer["embeddings"]
        case _:
            vectors = [item["embedding"] for item in answer["data"]]
    return [[float(number) for number in vector] for vector in vectors]


def _tokens_in(answer: Any) -> int | None:
    """Return how many tokens an answer says were read, in OpenAI's or in Ollama's words."""
    match answer:
        case (
            {"usage": {"prompt_tokens": int(tokens)}}
            | {"usage": {"total_tokens": int(tokens)}}
            | {"prompt_eval_count": int(tokens)}
        ) if 0 < tokens <= _MOST_TOKENS:
            return tokens
    return None


def _are_usable(vectors: _Vectors) -> bool:
    """Return whether the vectors are of one length, not empty, and hold only finite numbers."""
    lengths = {len(vector) for vector in vectors}
    return len(lengths) == 1 and 0 not in lengths and math.isfinite(sum(map(sum, vectors)))


def _may_pass(error: ProviderError) -> bool:
    """Return whether the same request may work a moment later."""
    if error.status is None:
        return True
    return (error.status in {408, 429} or error.status >= 500) and not _is_about_the_text(error)


def _is_about_the_text(error: ProviderError) -> bool:
    """Return whether the provider refused these texts, and may well take others."""
    # llama.cpp answers 500 to a text that is longer than its batch.
    if error.is_too_long or "too large to process" in error.body:
        return True
    return error.status in _REFUSED_INPUT and not error.is_about_account


def _first_bytes(text: str, size: int) -> str:
    """Return the start of a text that fits `size` bytes. It is never empty, which some refuse."""
    return text.encode(errors="replace")[:size].decode(errors="ignore") or " "
