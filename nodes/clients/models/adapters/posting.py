"""Posting a request to a model's API, and again if its failure may pass, as the makers' SDKs do."""

import asyncio
import random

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


async def post(
    endpoint: Endpoint, url: httpx2.URL, body: bytes, *, timeout_seconds: float, retries: int
) -> httpx2.Response:
    """Return a successful response whose body is still to be read, and which must be closed.

    It raises ProviderError for any other, and httpx2.TransportError if none comes.
    """
    timeouts = dict.fromkeys(["read", "write", "pool"], timeout_seconds)
    failures = 0
    while True:
        pause = _FIRST_PAUSE_SECONDS * 2**failures * random.uniform(0.75, 1)  # noqa: S311
        try:
            response = await endpoint.send("POST", url, _HEADERS, timeouts, content=body)
            if response.is_success:
                return response
            try:
                await response.aread()
            finally:
                await response.aclose()
        except httpx2.TransportError:
            if failures == retries:
                raise
        else:
            pause = _pause_asked_for(response) or pause
            if failures == retries or not _may_pass(response) or pause > _LONGEST_PAUSE_SECONDS:
                raise ProviderError(response.text or response.reason_phrase, response.status_code)
        failures += 1
        await asyncio.sleep(pause)


def _pause_asked_for(response: httpx2.Response) -> float | None:
    """Return how many seconds the server wants us to wait, if it says. Azure gives milliseconds."""
    if milliseconds := retry_after(response.headers.get("retry-after-ms", "")):
        return milliseconds / 1000
    return retry_after(response.headers.get("retry-after", ""))


def _may_pass(response: httpx2.Response) -> bool:
    """Return whether the same request may succeed later. The server's own word on that wins."""
    if (advice := response.headers.get("x-should-retry")) in {"true", "false"}:
        return bool(advice == "true")
    return response.status_code in _PASSING_STATUSES or response.is_server_error
