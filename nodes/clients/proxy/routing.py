"""The HTTP transport that chooses a request's way, and applies the outbound guard on each."""

import asyncio
import ssl
from collections.abc import Sequence

import httpx2

from interlock.nodes.clients import guard
from interlock.nodes.clients.proxy.failures import NOT_SENT_EVENT
from interlock.nodes.clients.proxy.lookups import RecentLookups
from interlock.nodes.clients.proxy.rules import ProxyRules
from interlock.nodes.clients.proxy.sending import send_through
from interlock.state.base.errors import NotSentError

_CONNECT_SECONDS = 10
"""How long connecting through a proxy may take, for a call that sets no limit."""


class RoutingTransport(httpx2.AsyncBaseTransport):
    """Sends each request through the proxy that the rules name, or directly if they name none."""

    def __init__(
        self, rules: ProxyRules, allowed: Sequence[str], lookups: RecentLookups, tls: ssl.SSLContext
    ) -> None:
        self._rules = rules
        self._allowed = allowed
        self._lookups = lookups
        self._tls = tls
        self._direct = guard.GuardedTransport(allowed, self._tls)
        self._loopback = guard.GuardedTransport(allowed, self._tls, only_loopback=True)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request. If it cannot have reached the service, raise as if connecting failed."""
        proxy = self._rules.proxy_for(request.url)
        if proxy is None:
            return await self._direct.handle_async_request(request)
        try:
            return await self._check_and_send(request, proxy)
        except (NotSentError, httpx2.ConnectError, httpx2.ConnectTimeout):
            if trace := request.extensions.get("trace"):
                await trace(NOT_SENT_EVENT, {})
            raise

    async def _check_and_send(
        self, request: httpx2.Request, proxy: httpx2.Proxy
    ) -> httpx2.Response:
        """Let the guard judge the request's host, and send the request through the proxy."""
        host, port = guard.host_and_port(request.url)
        # One deadline for all that comes before sending. If the caller's own passed first, it could
        # not know that nothing was sent.
        seconds = request.extensions.get("timeout", {}).get("connect") or _CONNECT_SECONDS
        connect_by = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(connect_by):
                addresses = await self._lookups.addresses_of(host)
        except TimeoutError:
            raise httpx2.ConnectTimeout(f"cannot resolve {host} in time") from None
        if any(map(guard.is_loopback, addresses)):
            return await self._loopback.handle_async_request(request)
        guard.check_for_proxy(host, port, addresses, self._allowed)
        return await send_through(proxy, request, tls=self._tls, connect_by=connect_by)

    async def aclose(self) -> None:
        """Close the connections that are kept open."""
        await self._direct.aclose()
        await self._loopback.aclose()
