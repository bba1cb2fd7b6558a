"""One request through a proxy, by httpx's own support: HTTPS in a tunnel, plain HTTP forwarded."""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator
from typing import Any, cast
from urllib.parse import quote

import httpx2

from interlock.nodes.clients.guard import host_and_port
from interlock.nodes.clients.proxy.failures import FORWARDED_BY, ProxyConnectError

_MASKED_BYTES = 65_536


class _Progress:
    """How far a request has come, by what httpcore tells its `trace` hook."""

    def __init__(self) -> None:
        self.asked_for_tunnel = False
        self.is_leaving = False
        """The request itself is about to be written, or has been."""
        self.is_forwarded = False
        """It goes to a proxy to be passed on."""

    def note(self, event: str, details: dict[str, Any]) -> None:
        """Take in one event."""
        if event != "http11.send_request_headers.started":
            return
        request = details["request"]
        if request.method == b"CONNECT":
            self.asked_for_tunnel = True
        else:
            self.is_leaving = True
            self.is_forwarded = request.url.target.startswith(b"http://")


async def send_through(
    proxy: httpx2.Proxy, request: httpx2.Request, *, tls: ssl.SSLContext, connect_by: float
) -> httpx2.Response:
    """Send a request through a proxy. Raise ProxyConnectError if the service cannot have got it.

    httpx reports a proxy that hangs up or stalls over a tunnel as a failure to read, as it does a
    service that has got the request. So the request's progress decides, and not the error's type.
    """
    host, port = host_and_port(request.url)
    if ":" in host:  # httpcore leaves out the brackets, so the proxy would read another address
        raise ProxyConnectError(proxy, "cannot be asked for an IPv6 address; use a host name")
    target = f"{host}:{port}"
    progress = _Progress()
    deadline = asyncio.timeout_at(connect_by)

    async def trace(event: str, details: dict[str, Any]) -> None:
        if not progress.is_leaving:
            progress.note(event, details)
            if progress.is_leaving:
                deadline.reschedule(None)
        if callers_trace := request.extensions.get("trace"):
            await callers_trace(event, details)

    traced = httpx2.Request(
        request.method,
        request.url,
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "trace": trace},
    )
    try:
        async with deadline:
            response = await _single_use_transport(proxy, tls).handle_async_request(traced)
    except (httpx2.TransportError, TimeoutError) as error:
        if progress.is_leaving:
            raise
        raise _not_connected(proxy, target, error, progress) from None
    if progress.is_forwarded:
        await _check_forwarded(proxy, target, response)
    return response


def _single_use_transport(proxy: httpx2.Proxy, tls: ssl.SSLContext) -> httpx2.AsyncHTTPTransport:
    """Return a transport that closes its connection with the response.

    A shared pool would keep each tunnel whose TLS handshake has failed. And a proxy may close an
    idle connection unannounced, which would leave the outcome of the next write unknown.
    """
    tls_to_proxy = tls if proxy.url.scheme == "https" else None
    return httpx2.AsyncHTTPTransport(
        proxy=httpx2.Proxy(proxy.url, auth=proxy.auth, ssl_context=tls_to_proxy),
        verify=tls,
        limits=httpx2.Limits(max_keepalive_connections=0),
    )


def _not_connected(
    proxy: httpx2.Proxy, target: str, error: Exception, progress: _Progress
) -> ProxyConnectError:
    """Return the error for a request that never left."""
    if isinstance(error, httpx2.ProxyError):  # its message is the status and the reason phrase
        return ProxyConnectError.for_status(proxy, int(str(error).split()[0]), target)
    is_late = isinstance(error, TimeoutError | httpx2.TimeoutException)
    cause = "timed out" if is_late else str(error).rstrip(".") or "it hung up"
    what = f"gave no connection to {target}" if progress.asked_for_tunnel else "is out of reach"
    return ProxyConnectError(proxy, f"{what} ({cause})")


async def _check_forwarded(proxy: httpx2.Proxy, target: str, response: httpx2.Response) -> None:
    """Raise if the proxy wants other credentials. Else mark the response, and mask them in it."""
    if response.status_code == 407:
        await response.aclose()
        raise ProxyConnectError.for_status(proxy, 407, target)
    response.extensions[FORWARDED_BY] = str(proxy.url)
    if response.is_error and proxy.raw_auth:
        token = b64encode(b":".join(proxy.raw_auth)).decode().rstrip("=")
        response.stream = _MaskedBody(cast("httpx2.AsyncByteStream", response.stream), token)


class _MaskedBody(httpx2.AsyncByteStream):
    """A body with a secret masked in its first part, which is all that an error quotes.

    A proxy's error page may repeat the request's headers, and its own credentials among them.
    """

    def __init__(self, body: httpx2.AsyncByteStream, secret: str) -> None:
        self._body = body
        self._forms = [secret.encode(), quote(secret, safe="").encode()]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._body)
        start = b""
        async for chunk in chunks:
            start += chunk
            if len(start) >= _MASKED_BYTES:
                break
        for form in self._forms:
            start = start.replace(form, b"*" * len(form))
        yield start
        async for chunk in chunks:
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
