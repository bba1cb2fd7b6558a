"""One try of an HTTP call through a connection, with a deadline and a size cap."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import parse_qsl, quote_plus, urlsplit

import httpx2

from interlock.nodes.clients.outbound import redact
from interlock.nodes.clients.proxy.failures import ProxyConnectError, proxy_note
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    NotSentError,
    OutcomeUnknownError,
    failure_for_status,
)
from interlock.state.base.json_sizes import MAX_BYTES
from interlock.state.base.url_encoding import Pairs
from interlock.state.base.urls import SECRET_PARAMETER
from interlock.state.specs.http_call import HttpCall
from interlock.state.stores.access.connections import Connection

_PART_BYTES = 1_000_000
_MAX_REDIRECTS = 5
_QUOTED_CHARACTERS = 1500  # enough for a list of what is wrong, by which a model can mend its call
# Headers that say how to talk, as opposed to who is talking.
_NON_SECRET_HEADERS = frozenset({"accept", "accept-language", "content-type", "user-agent"})
_CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_TRANSIENT_STATUSES = frozenset({429, 502, 503, 504})
_SEE_OTHER = 303
_SAME_REQUEST_ELSEWHERE = frozenset({307, 308})
_SERVICE_OR_PROXY_FAILED = "The service, or the proxy on the way to it, answered with an error."


@dataclass
class PassingError(Exception):
    """Wraps a transient failure: one that may be gone on another try."""

    failure: ActionError
    retry_after: float | None = None
    """How many seconds the service asks us to wait, if it says."""


class TokenRefusedError(DeclinedError):
    """The service has answered 401 to an access token that can be renewed."""


def build_url(connection_url: str, path: str, query: Pairs, base: str = "") -> httpx2.URL:
    """Return the URL of an encoded path below a connection's. `base` is for one without a path."""
    url = httpx2.URL(connection_url)
    prefix = url.raw_path.decode().partition("?")[0]
    url = url.copy_with(path=(prefix.rstrip("/") or base) + path if path else prefix)
    params = [*url.params.multi_items(), *query]
    return url.copy_with(params=tuple(params)) if params else url


def just_before_headers(check: Callable[[], Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Return a request's `trace` hook that awaits `check` at the last moment before sending.

    Reading a connection and connecting can take long enough for a write to become unwanted.
    """

    async def trace(event: str, _: object) -> None:
        if event.endswith(".send_request_headers.started"):
            await check()

    return trace


async def send(
    client: httpx2.AsyncClient,
    request: httpx2.Request,
    connection: Connection,
    call: HttpCall,
    check_redirect: Callable[[str], None],
    *,
    is_kept_whole: bool = False,
) -> str:
    """Send the request once, and return the body of the reply if the call has succeeded.

    A write that the service has accepted has succeeded, even if its body then cannot be read. A
    failure is an ActionError, which is wrapped in a PassingError if another try may help.
    `check_redirect` is given each path that the request is to be sent on to, and may raise.
    A body that `is_kept_whole`, as a result, is held to the size of a request's.
    """
    exchange = _Exchange(client, connection, call, request.method, check_redirect, is_kept_whole)
    try:
        async with asyncio.timeout(call.timeout_seconds + 1):
            return await exchange.follow(request)
    except (httpx2.HTTPError, TimeoutError, ActionError, PassingError) as error:
        if exchange.accepted and not call.only_reads:
            return ""
        raise exchange.translate_error(error) from None


@dataclass
class _Exchange:
    """A request and the redirects that follow it."""

    client: httpx2.AsyncClient
    connection: Connection
    call: HttpCall
    method: str
    check_redirect: Callable[[str], None]
    is_kept_whole: bool
    redirected: bool = False
    accepted: bool = False
    """The service has said that it has done what was asked."""

    @property
    def _label(self) -> str:
        """The call, as an error's detail names it."""
        return f"{self.method} to the connection {self.connection.name!r}"

    async def follow(self, request: httpx2.Request) -> str:
        """Send the request, follow redirects within its origin, and return the final body."""
        origin = request.url.scheme, request.url.netloc
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self.client.send(request, stream=True)
            try:
                self.accepted |= response.is_success or response.status_code == _SEE_OTHER
                if response.next_request is None or not self._may_follow(response):
                    return await self._body_or_raise(response)
            finally:
                await response.aclose()
            request = response.next_request
            self.redirected = True
            if (request.url.scheme, request.url.netloc) != origin:
                raise OutcomeUnknownError(
                    "The service sent the request on to another address.",
                    detail=f"{self._label} was redirected to {request.url.host}. Its credentials "
                    "go to no other origin: point the connection at the new address.",
                )
            if not self.accepted:
                self.check_redirect(request.url.raw_path.decode().partition("?")[0])
        raise OutcomeUnknownError(
            "The service gave no answer.",
            detail=f"{self._label} was redirected too many times.",
        )

    def _may_follow(self, response: httpx2.Response) -> bool:
        """Return whether it is safe to follow this redirect.

        After a 301 or a 302, nothing says whether a write was made.
        """
        is_harmless = self.call.only_reads or self.accepted
        return is_harmless or response.status_code in _SAME_REQUEST_ELSEWHERE

    async def _body_or_raise(self, response: httpx2.Response) -> str:
        """Return the body of a successful response, or raise the failure that its status means."""
        status = response.status_code
        if response.is_success:
            return await self._read_text(response)
        try:
            quoted = (await self._read_text(response))[:_QUOTED_CHARACTERS]
        except (httpx2.HTTPError, ActionError):
            quoted = "(unreadable)"
        note = proxy_note(response)
        message = _SERVICE_OR_PROXY_FAILED if note else _message_for_status(status)
        is_about_token = status == 401 and self.connection.oauth2
        error_type = TokenRefusedError if is_about_token else failure_for_status(status)
        failure = error_type(message, detail=f"{self._label} got {status}{note}: {quoted}")
        if status in _TRANSIENT_STATUSES:
            raise PassingError(failure, retry_after(response.headers.get("retry-after", "")))
        raise failure

    async def _read_text(self, response: httpx2.Response) -> str:
        """Return the body as text without credentials, or raise if it exceeds the size cap."""
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self.call.max_response_bytes:
                raise self._too_large(self.call.max_response_bytes, "raise http.max_response_bytes")
            if self.is_kept_whole and len(body) > MAX_BYTES:
                raise self._too_large(MAX_BYTES, "pick what is needed with http.response")
        is_wide = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_wide else response.encoding or "utf-8"
        secrets = secrets_of(self.connection)
        if len(body) <= _PART_BYTES:
            return _text_of(body, encoding, secrets)
        return await asyncio.to_thread(_text_of, body, encoding, secrets)

    def _too_large(self, cap: int, advice: str) -> ActionError:
        return ActionError(
            "The service's answer was too large to read.",
            detail=f"{self._label} got more than {cap} bytes. Ask for less, or {advice}.",
        )

    def translate_error(self, error: Exception) -> Exception:
        """Return the error as an ActionError, wrapped in a PassingError if it is transient."""
        if isinstance(error, (*_CONNECT_ERRORS, NotSentError)):
            cause = getattr(error, "detail", "") or str(error) or "timed out"
            advice = "" if isinstance(error, ProxyConnectError) else " Check its URL."
            # After a redirect, the first request did go out.
            error_type = OutcomeUnknownError if self.redirected else NotSentError
            failure = error_type(
                "The service could not be reached.",
                detail=f"{self._label} could not connect: {cause.rstrip('.')}.{advice}",
            )
            # A NotSentError is the outbound guard's refusal, which another try would meet too.
            return failure if isinstance(error, NotSentError) else PassingError(failure)
        if isinstance(error, ActionError | PassingError):
            return error
        timed_out = isinstance(error, TimeoutError | httpx2.TimeoutException)
        cause = (
            f"within {self.call.timeout_seconds:g} s" if timed_out else f"({type(error).__name__})"
        )
        detail = f"{self._label} got no answer {cause}."
        return PassingError(OutcomeUnknownError("The service gave no answer.", detail=detail))


def _text_of(body: bytearray, encoding: str, secrets: list[str]) -> str:
    """Return a body as text without the secrets. Other threads can run between its parts."""
    if encoding == "utf-8":  # the usual one, and the slowest
        parts = (bytes(body[at : at + _PART_BYTES]) for at in range(0, len(body), _PART_BYTES))
        text = "".join(codecs.iterdecode(parts, encoding, errors="replace"))
    else:
        text = body.decode(encoding, errors="replace")
    return redact(text.removeprefix("\ufeff"), secrets)


def _message_for_status(status: int) -> str:
    """Return what a failing HTTP status means, in a sentence for the user."""
    if status in {404, 410}:
        return "The service could not find what was asked for."
    if status == 429:
        return "The service is too busy just now."
    if 400 <= status < 500:
        return "The service turned the request down."
    return "The service answered with an error."


def secrets_of(connection: Connection) -> list[str]:
    """Return what may be a credential in the connection's headers and URL, and its secret."""
    secrets = [
        value
        for name, value in connection.headers.items()
        if name.lower() not in _NON_SECRET_HEADERS
    ]
    for name, value in parse_qsl(urlsplit(connection.url).query):
        if SECRET_PARAMETER.search(name):
            secrets += [value, quote_plus(value)]
    return [*secrets, connection.oauth2.client_secret] if connection.oauth2 else secrets


def retry_after(header: str) -> float | None:
    """Return a `Retry-After` header as seconds from now, or None if it cannot be read."""
    if header.isdecimal():
        return float(header)
    try:
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
