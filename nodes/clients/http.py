"""One try of an HTTP call through a connection, with a deadline and a size cap."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from interlock.nodes.clients.outbound import redact
from interlock.state.base.errors import (
    ActionError,
    NotSentError,
    OutcomeUnknownError,
    failure_for_status,
)
from interlock.state.specs.agents import HttpCall
from interlock.state.stores.access.connections import Connection

_MAX_REDIRECTS = 5
_QUOTED_CHARACTERS = 300
# Headers that say how to talk, as opposed to who is talking.
_HARMLESS = frozenset({"accept", "accept-language", "content-type", "user-agent"})
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_BUSY = frozenset({429, 502, 503, 504})
_SEE_OTHER = 303
_SAME_REQUEST_ELSEWHERE = frozenset({307, 308})


@dataclass
class PassingError(Exception):
    """Wraps a failure that may be gone on another try."""

    failure: ActionError
    retry_after: float | None = None


async def send(
    client: httpx2.AsyncClient, request: httpx2.Request, connection: Connection, call: HttpCall
) -> str:
    """Return the body of the reply to a call that has succeeded.

    A write that the service has accepted has succeeded, even if its body then cannot be read.
    """
    exchange = _Exchange(client, connection, call, request.method)
    try:
        async with asyncio.timeout(call.timeout_seconds + 1):
            return await exchange.follow(request)
    except (httpx2.HTTPError, TimeoutError, ActionError, PassingError) as error:
        if exchange.accepted and not call.only_reads:
            return ""
        raise exchange.explained(error) from None


@dataclass
class _Exchange:
    """A request and the redirects that follow it."""

    client: httpx2.AsyncClient
    connection: Connection
    call: HttpCall
    method: str
    redirected: bool = False
    accepted: bool = False
    """The service has said that it has done what was asked."""

    @property
    def _what(self) -> str:
        return f"{self.method} to the connection {self.connection.name!r}"

    async def follow(self, request: httpx2.Request) -> str:
        origin = request.url.scheme, request.url.netloc
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self.client.send(request, stream=True)
            try:
                self.accepted |= response.is_success or response.status_code == _SEE_OTHER
                if response.next_request is None or not self._may_follow(response):
                    return await self._read(response)
            finally:
                await response.aclose()
            request, self.redirected = response.next_request, True
            if (request.url.scheme, request.url.netloc) != origin:
                raise OutcomeUnknownError(
                    "The service sent the request on to another address.",
                    detail=f"{self._what} was redirected to {request.url.host}. Its credentials "
                    "go to no other origin: point the connection at the new address.",
                )
        raise OutcomeUnknownError(
            "The service gave no answer.", detail=f"{self._what} was redirected too many times."
        )

    def _may_follow(self, response: httpx2.Response) -> bool:
        """After a 301 or a 302, nothing says whether a write was made."""
        is_harmless = self.call.only_reads or self.accepted
        return is_harmless or response.status_code in _SAME_REQUEST_ELSEWHERE

    async def _read(self, response: httpx2.Response) -> str:
        status = response.status_code
        if response.is_success:
            return await self._text(response)
        try:
            quoted = (await self._text(response))[:_QUOTED_CHARACTERS]
        except (httpx2.HTTPError, ActionError):
            quoted = "(unreadable)"
        failure = failure_for_status(status)(
            _in_a_sentence(status), detail=f"{self._what} got {status}: {quoted}"
        )
        if status in _BUSY:
            raise PassingError(failure, retry_after(response.headers.get("retry-after", "")))
        raise failure

    async def _text(self, response: httpx2.Response) -> str:
        body, cap = bytearray(), self.call.max_response_bytes
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > cap:
                raise ActionError(
                    "The service's answer was too large to read.",
                    detail=f"{self._what} got more than {cap} bytes. Ask for less, or raise "
                    "http.max_response_bytes.",
                )
        text = body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
        return redact(text, secrets_of(self.connection))

    def explained(self, error: Exception) -> Exception:
        """The error in our own terms. After a redirect, the first request did go out."""
        if isinstance(error, (*_NEVER_SENT, NotSentError)):
            cause = getattr(error, "detail", "") or str(error) or "timed out"
            failure = (OutcomeUnknownError if self.redirected else NotSentError)(
                "The service could not be reached.",
                detail=f"{self._what} could not connect: {cause.rstrip('.')}. Check its URL.",
            )
            return failure if isinstance(error, NotSentError) else PassingError(failure)
        if isinstance(error, ActionError | PassingError):
            return error
        late = isinstance(error, TimeoutError | httpx2.TimeoutException)
        cause = f"within {self.call.timeout_seconds:g} s" if late else f"({type(error).__name__})"
        detail = f"{self._what} got no answer {cause}."
        return PassingError(OutcomeUnknownError("The service gave no answer.", detail=detail))


def _in_a_sentence(status: int) -> str:
    if status in {404, 410}:
        return "The service could not find what was asked for."
    if status == 429:
        return "The service is too busy just now."
    if 400 <= status < 500:
        return "The service turned the request down."
    return "The service answered with an error."


def secrets_of(connection: Connection) -> list[str]:
    return [value for name, value in connection.headers.items() if name.lower() not in _HARMLESS]


def retry_after(header: str) -> float | None:
    """The header's seconds or date, as seconds from now."""
    if header.isdecimal():
        return float(header)
    try:
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
