"""The HTTP transport through which every request to an external agent leaves."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import httpx2

from interlock.nodes.clients.bounded_replies import bound_reply
from interlock.nodes.clients.external.interface import (
    RefusedError,
    RemoteTask,
    UnreadableError,
    UnusableError,
)
from interlock.nodes.clients.http import just_before_headers, secrets_of
from interlock.nodes.clients.outbound import Outbound, redact
from interlock.nodes.clients.proxy.failures import ProxyConnectError, proxy_note
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    InterlockError,
    NotSentError,
    OutcomeUnknownError,
    failure_for_status,
)
from interlock.state.base.json_data import clean_text
from interlock.state.base.json_sizes import MAX_BYTES, MAX_VALUES
from interlock.state.base.pace import give_way_if_long
from interlock.state.specs.remote import Remote
from interlock.state.stores.access.connections import Connection

# How much of a failed response, and of a parser's complaint, goes into an error's detail.
_QUOTED_BYTES = 2000
_QUOTED_CHARACTERS = 300
_MAX_A2A_VALUES = 20_000  # the SDK turns each into a message of its own, in Python


class Link(httpx2.AsyncBaseTransport):
    """The HTTP transport to one external agent. Send requests with its `client`.

    It adds the connection's headers to requests for the connection's own origin, and refuses all
    others. Network errors and error statuses are raised as an `ActionError`.
    """

    def __init__(
        self,
        outbound: Outbound,
        remote: Remote,
        url: str,
        connect: Callable[[], Awaitable[Connection]],
    ) -> None:
        """Set up the transport. `connect` is called for each request, for fresh headers."""
        self._outbound = outbound
        self._remote = remote
        self._connect = connect
        self.url = httpx2.URL(url)
        self.name = f"The connection {remote.connection!r}"
        self.secrets: set[str] = set()
        """Every credential that has been sent."""
        self.check_next_post: Callable[[], Awaitable[None]] | None = None
        """Awaited once the next POST has its connection. It raises to keep that from being sent."""
        timeout = httpx2.Timeout(remote.timeout_seconds, connect=min(remote.timeout_seconds, 10))
        self.client = httpx2.AsyncClient(transport=self, timeout=timeout, trust_env=False)

    def url_of(self, path: str) -> httpx2.URL:
        """Return the URL of a path below the connection's URL."""
        return self.url.copy_with(path=self.url.path.rstrip("/") + path)

    def is_own_origin(self, url: str) -> bool:
        """Return whether the URL has the same origin as the connection."""
        try:
            return _origin(httpx2.URL(url)) == _origin(self.url)
        except httpx2.InvalidURL:
            return False

    def redact(self, text: str) -> str:
        """Return the text without any credential that has been sent."""
        return redact(text, self.secrets)

    async def cleaned(self, task: RemoteTask) -> RemoteTask:
        """Return a copy of the task whose text holds no credentials and can be stored."""
        await give_way_if_long(task.text)
        text = clean_text(self.redact(task.text))
        await give_way_if_long(text)
        return task.model_copy(update={"text": text})

    def check_answer_size(self, size: int) -> None:
        """Raise if the pieces of a streamed answer have added up to too many bytes."""
        if size > MAX_BYTES:
            self._refuse(f"its answer is larger than {MAX_BYTES:,} bytes")

    def _refuse(self, excess: str) -> None:
        raise UnreadableError(f"{self.name} sent too much: {excess}.", detail="Ask for less.")

    @contextmanager
    def reading_answer(self) -> Iterator[None]:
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
    def reading_before_send(self) -> Iterator[None]:
        """Turn whatever a parser raises into an UnusableError.

        It is for what is read before the message is sent, such as a card. A failure there has asked
        the agent to do nothing.
        """
        try:
            with self.reading_answer():
                yield
        except UnreadableError as error:
            raise UnusableError(str(error), detail=error.detail) from None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request with the connection's headers, and return its response if it succeeds."""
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
        client = self._outbound.client_for(connection)
        if request.method == "POST" and self.check_next_post:
            request.extensions["trace"] = just_before_headers(self.check_next_post)
            self.check_next_post = None
        with self._network_errors(request):
            response = await client.send(request, stream=True)
        if not response.is_success:
            raise await self._status_error(request, response)
        # Each message is parsed in one call, so `max_response_bytes` can raise only their sum.
        max_values = _MAX_A2A_VALUES if self._remote.protocol == "a2a" else MAX_VALUES
        bound_reply(response, max_values=max_values, max_bytes=MAX_BYTES, on_excess=self._refuse)
        # The body is passed on decoded, so that the cap is on what it takes up here.
        headers = {"Content-Type": response.headers.get("content-type", "")}
        body = _ResponseBody(self._capped_chunks(request, response), response)
        return httpx2.Response(response.status_code, headers=headers, stream=body)

    @contextmanager
    def _network_errors(self, request: httpx2.Request) -> Iterator[None]:
        """Turn a network error into an ActionError that says whether the agent may have acted."""
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = str(error) or "timed out"
            advice = "" if isinstance(error, ProxyConnectError) else " Check its URL."
            raise NotSentError(
                f"{self.name} could not connect.", detail=f"{cause}.{advice}"
            ) from None
        except httpx2.HTTPError as error:
            error_type = NotSentError if request.method == "GET" else OutcomeUnknownError
            raise error_type(
                f"{self.name} gave no whole answer.", detail=f"{type(error).__name__}."
            ) from None

    async def _status_error(
        self, request: httpx2.Request, response: httpx2.Response
    ) -> ActionError:
        """Return the error for a response that is no success, and close that response."""
        body = b""
        try:
            with suppress(httpx2.HTTPError):  # the status has said what happened
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _QUOTED_BYTES:
                        break
        finally:
            await response.aclose()
        status = response.status_code
        detail = self.redact(body.decode(errors="replace"))
        if response.is_redirect:
            detail = "It redirects, and its credentials follow no redirect. Use the new address."
        if note := proxy_note(response):
            detail = f"{status}{note}: {detail}"
        is_transient = status == 429 or status >= 500
        error_type = failure_for_status(status)
        if request.method == "GET":  # it asked for no action
            error_type = NotSentError if is_transient else UnusableError
        elif error_type is DeclinedError and not is_transient:
            error_type = RefusedError
        return error_type(f"{self.name} answered {status}.", detail=detail[:_QUOTED_BYTES])

    async def _capped_chunks(
        self, request: httpx2.Request, response: httpx2.Response
    ) -> AsyncGenerator[bytes]:
        """Yield the response's body, and raise once it exceeds `remote.max_response_bytes`."""
        size = 0
        cap = self._remote.max_response_bytes
        with self._network_errors(request):
            async for chunk in response.aiter_bytes():
                size += len(chunk)
                if size > cap:
                    raise UnreadableError(
                        f"{self.name} sent more than {cap} bytes.",
                        detail="Ask for less, or raise remote.max_response_bytes.",
                    )
                yield chunk


class _ResponseBody(httpx2.AsyncByteStream):
    """A body that reads from `chunks`, and closes the response that they come from."""

    def __init__(self, chunks: AsyncIterator[bytes], response: httpx2.Response) -> None:
        self._chunks = chunks
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._response.aclose()


def _origin(url: httpx2.URL) -> tuple[str, bytes, bytes]:
    """Return the parts of a URL that must be equal for credentials to be sent to it."""
    return url.scheme, url.userinfo, url.netloc
