"""Where a model is, and the HTTP client that signs in there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx2

from interlock.nodes.clients.bounded_replies import bound_reply
from interlock.nodes.clients.models.reservations import reservation_header
from interlock.state.base.hops import header_of_call
from interlock.state.specs.models import Api

NO_KEY = "none"
"""What an SDK is given as its key. The real one is added to each request here."""
MAX_LISTED_VALUES = 600_000
"""In a list of models, or a batch of embeddings, which is 64 lists of up to 8,192 numbers."""

_CONNECT_SECONDS = 10
_MAX_REPLY_VALUES = 100_000  # an SDK walks a chat's reply in Python
# The headers that an SDK may set. The others, such as `OpenAI-Organization`, it takes from the
# operator's environment, and would send to whichever server an organisation has named.
_PROTOCOL_HEADERS = frozenset(
    {
        "accept",
        "accept-encoding",
        "anthropic-beta",
        "anthropic-version",
        "content-length",
        "content-type",
        "host",
        "user-agent",
    }
)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Where a model's API is, which API that is, and how to sign in there."""

    label: str
    """The model's full name, `provider:name`."""
    api: Api
    base_url: str
    """The base URL that the API's own SDK takes. It has no query."""
    query: str = field(default="", repr=False)
    """Added to every request, such as Azure's `api-version`."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Added to every request. They hold the key."""
    outbound: httpx2.AsyncClient = field(repr=False)
    """The guarded client that carries the requests."""
    setting: str
    """Where the address and the key are set, in words for an error message."""
    context_tokens: int | None = None
    """The size of the context window of a `local:` model."""

    @property
    def provider(self) -> str:
        """The first part of the label: a built-in provider, or a connection's name."""
        return self.label.partition(":")[0]

    @property
    def model(self) -> str:
        """The name that the provider knows the model by."""
        return self.label.partition(":")[2]

    @property
    def is_self_hosted(self) -> bool:
        """Whether the model is a `local:` one or runs on the user's own Ollama, and so is free."""
        in_ollamas_cloud = self.model.endswith("cloud") or "//ollama.com" in self.base_url
        return self.provider == "local" or (self.api == "ollama" and not in_ollamas_cloud)

    @property
    def secrets(self) -> list[str]:
        """The values to redact from this endpoint's errors."""
        query = httpx2.QueryParams(self.query)
        query_values = [value for name, value in query.items() if name != "api-version"]
        return [*(value for _, value in self.headers), *query_values]

    def http_client(self, max_values: int = _MAX_REPLY_VALUES) -> httpx2.AsyncClient:
        """Return a client that sends this endpoint's credentials, and no others.

        It holds no connections of its own, so it need not be closed.
        """
        return httpx2.AsyncClient(transport=_SigningTransport(self, max_values), trust_env=False)

    @cached_property
    def _netloc(self) -> bytes:
        return httpx2.URL(self.base_url).netloc

    async def send(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        timeouts: Mapping[str, float | None],
        max_values: int = _MAX_REPLY_VALUES,
        **body: Any,
    ) -> httpx2.Response:
        """Send a request with this endpoint's headers and query, under the outbound guard.

        `body` is httpx's `content` or `stream`. The response is still to be read, within bounds.
        """
        signed = httpx2.Headers(headers)
        signed.update(header_of_call() | reservation_header())
        # An SDK may follow a redirect, and the key must not go along to another server.
        if url.netloc == self._netloc:
            signed.update(self.headers)
            if self.query:
                url = url.copy_merge_params(self.query)
        extensions = {"timeout": {**timeouts, "connect": _CONNECT_SECONDS}}
        request = httpx2.Request(method, url, headers=signed, extensions=extensions, **body)
        response = await self.outbound.send(request, stream=True)
        bound_reply(response, max_values=max_values)
        return response


class _SigningTransport(httpx2.AsyncBaseTransport):
    """Sends an SDK's requests through an endpoint. They stay as they are, as it may log them."""

    def __init__(self, endpoint: Endpoint, max_values: int) -> None:
        self._endpoint = endpoint
        self._max_values = max_values

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = {
            name: text for name, text in request.headers.items() if name in _PROTOCOL_HEADERS
        }
        timeouts = request.extensions.get("timeout", {})
        return await self._endpoint.send(
            request.method, request.url, headers, timeouts, self._max_values, stream=request.stream
        )
