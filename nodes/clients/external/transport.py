"""The HTTP transport through which every request to an external agent leaves."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import httpx2

from interlock.nodes.clients.external.interface import (
    RefusedError,
    Standing,
    UnreadableError,
    UnusableError,
)
from interlock.nodes.clients.http import secrets_of
from interlock.nodes.clients.outbound import Outbound, redact
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    InterlockError,
    NotSentError,
    OutcomeUnknownError,
    failure_for_status,
)
from interlock.state.base.json_data import clean_text
from interlock.state.specs.agents import Remote
from interlock.state.stores.access.connections import Connection

_QUOTED_BYTES = 2000

_QUOTED_CHARACTERS = 300


class Link(httpx2.AsyncBaseTransport):
    """Adds the connection's headers to requests for its own origin, and refuses all others."""

    def __init__(
        self,
        outbound: Outbound,
        remote: Remote,
        url: str,
        connect: Callable[[], Awaitable[Connection]],
    ) -> None:
        self._outbound, self._remote, self._connect = outbound, remote, connect
        self.url = httpx2.URL(url)
        self.name = f"The connection {remote.connection!r}"
        self.secrets: set[str] = set()
        """Every credential that has been sent."""
        timeout = httpx2.Timeout(remote.timeout_seconds, connect=min(remote.timeout_seconds, 10))
        self.client = httpx2.AsyncClient(transport=self, timeout=timeout, trust_env=False)

    def at(self, path: str) -> httpx2.URL:
        return self.url.copy_with(path=self.url.path.rstrip("/") + path)

    def owns(self, url: str) -> bool:
        try:
            return _origin(httpx2.URL(url)) == _origin(self.url)
        except httpx2.InvalidURL:
            return False

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)

    def cleaned(self, task: Standing) -> Standing:
        return task.model_copy(update={"text": clean_text(self.redact(task.text))})

    @contextmanager
    def understanding(self) -> Iterator[None]:
        """Turn whatever a parser raises into an UnreadableError."""
        try:
            yield
        except (ValueError, LookupError, TypeError, RecursionError, httpx2.HTTPError) as error:
            cause = self.redact(str(error)).partition("\n")[0][:_QUOTED_CHARACTERS]
            protocol = self._remote.protocol
            raise UnreadableError(
                f"{self.name} gave an answer that cannot be read.",
                detail=f"It does not speak {protocol}: {cause}",
            ) from None

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Read what comes before a message, such as a card. A failure here has sent nothing."""
        try:
            with self.understanding():
                yield
        except UnreadableError as error:
            raise UnusableError(str(error), detail=error.detail) from None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            connection = await self._connect()
        except InterlockError as error:
            raise NotSentError(f"{self.name} cannot be used.", detail=error.in_full) from None
        if _origin(request.url) != _origin(httpx2.URL(connection.url)):
            raise UnusableError(
                f"{self.name} cannot be used.",
                detail=f"It sends nothing to {request.url.host}, another origin.",
            )
        request.headers.update(connection.headers)
        self.secrets.update(secrets_of(connection))
        client = self._outbound.client(trusted=connection.trusted)
        with self._failures(request):
            response = await client.send(request, stream=True)
        if not response.is_success:
            raise await self._failure(request, response)
        # The body is passed on decoded, so that the cap is on what it takes up here.
        kind = {"Content-Type": response.headers.get("content-type", "")}
        body = _Body(self._capped(request, response), response)
        return httpx2.Response(response.status_code, headers=kind, stream=body)

    @contextmanager
    def _failures(self, request: httpx2.Request) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = str(error) or "timed out"
            raise NotSentError(
                f"{self.name} could not connect.", detail=f"{cause}. Check its URL."
            ) from None
        except httpx2.HTTPError as error:
            kind = NotSentError if request.method == "GET" else OutcomeUnknownError
            raise kind(
                f"{self.name} gave no whole answer.", detail=f"{type(error).__name__}."
            ) from None

    async def _failure(self, request: httpx2.Request, response: httpx2.Response) -> ActionError:
        body = b""
        try:
            with suppress(httpx2.HTTPError):  # the status has said what happened
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) > _QUOTED_BYTES:
                        break
        finally:
            await response.aclose()
        status, said = response.status_code, self.redact(body.decode(errors="replace"))
        if response.is_redirect:
            said = "It redirects, and its credentials follow no redirect. Use the new address."
        may_pass = status == 429 or status >= 500
        kind = failure_for_status(status)
        if request.method == "GET":  # it asked for no action
            kind = NotSentError if may_pass else UnusableError
        elif kind is DeclinedError and not may_pass:
            kind = RefusedError
        return kind(f"{self.name} answered {status}.", detail=said[:_QUOTED_BYTES])

    async def _capped(
        self, request: httpx2.Request, response: httpx2.Response
    ) -> AsyncGenerator[bytes]:
        size, cap = 0, self._remote.max_response_bytes
        with self._failures(request):
            async for chunk in response.aiter_bytes():
                if (size := size + len(chunk)) > cap:
                    raise UnreadableError(
                        f"{self.name} sent more than {cap} bytes.",
                        detail="Ask for less, or raise remote.max_response_bytes.",
                    )
                yield chunk


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], response: httpx2.Response) -> None:
        self._chunks, self._response = chunks, response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._response.aclose()


def _origin(url: httpx2.URL) -> tuple[str, bytes, bytes]:
    return url.scheme, url.userinfo, url.netloc
