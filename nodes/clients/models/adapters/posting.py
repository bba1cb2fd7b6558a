"""Posting a request to a model's API, and again if its failure may pass, as the makers' SDKs do."""

import asyncio
import random
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2

from interlock.nodes.clients.http import retry_after
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.failures import ProviderError

_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip, deflate",
    "content-type": "application/json",
    "user-agent": "Interlock",
}
_PASSING_STATUSES = frozenset({408, 409, 429})
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 120
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
# How long the end of a reply's body is awaited.
_CLOSING_SECONDS = 0.1


async def post(
    endpoint: Endpoint,
    url: httpx2.URL,
    body: bytes,
    *,
    timeout_seconds: float,
    retries: int,
    is_streamed: bool,
) -> httpx2.Response:
    """Return a successful response. If it is streamed, it is still to be read and must be closed.

    It raises ProviderError for any other, and httpx2.RequestError if none comes whole.
    """
    timeouts = dict.fromkeys(["read", "write", "pool"], timeout_seconds)
    failures = 0
    while True:
        pause = _FIRST_PAUSE_SECONDS * 2**failures * random.uniform(0.75, 1)  # noqa: S311
        try:
            response = await endpoint.send("POST", url, _HEADERS, timeouts, content=body)
            if response.is_success and is_streamed:
                return response
            try:
                await response.aread()
            finally:
                await response.aclose()
        except httpx2.RequestError:
            if failures == retries:
                raise
        else:
            if response.is_success:
                return response
            pause = _pause_asked_for(response) or pause
            if failures == retries or not _may_pass(response) or pause > _LONGEST_PAUSE_SECONDS:
                raise _failure_in(response)
        failures += 1
        await asyncio.sleep(pause)


async def read_out(events: AsyncIterator[object]) -> None:
    """Read what follows a reply's last event, so that its connection can be used again."""
    with suppress(TimeoutError, httpx2.HTTPError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            async for _ in events:
                pass


def _failure_in(response: httpx2.Response) -> ProviderError:
    """Return the error for a response. A redirect has no status, as it is the address's fault."""
    if response.has_redirect_location:
        target = response.headers["location"].partition("?")[0]  # a query may hold the key
        return ProviderError(f"it redirects to {target}")
    return ProviderError(response.text or response.reason_phrase, response.status_code)


def _pause_asked_for(response: httpx2.Response) -> float | None:
    """Return how many seconds the server wants us to wait, if it says. Azure gives milliseconds."""
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if _NUMBER.fullmatch(text := response.headers.get(header, "")):
            return float(text) / per_second
    return retry_after(response.headers.get("retry-after", ""))


def _may_pass(response: httpx2.Response) -> bool:
    """Return whether the same request may succeed later. The server's own word on that wins."""
    if (advice := response.headers.get("x-should-retry")) in {"true", "false"}:
        return bool(advice == "true")
    return response.status_code in _PASSING_STATUSES or response.is_server_error
