"""The HTTP clients for outward calls: under the guard, and through the proxy if there is one."""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpcore2
import httpx2

from interlock.nodes.clients import guard
from interlock.nodes.clients.proxy.lookups import RecentLookups
from interlock.nodes.clients.proxy.routing import RoutingTransport
from interlock.nodes.clients.proxy.rules import ProxyRules
from interlock.state.base.errors import NotSentError
from interlock.state.base.settings import Settings
from interlock.state.base.tracing import traceparent
from interlock.state.stores.access.connections import Connection

_ANY_HOST = ("*",)


class Outbound:
    """Hands out the guarded HTTP clients through which a process calls other servers.

    A `trusted` client is for addresses that the operator has set. It may reach any private address,
    and follows the usual proxy variables unless INTERLOCK_PROXY is set. The other clients take a
    proxy only from INTERLOCK_PROXY, because the guard can check less behind one. No client reaches
    a link-local or metadata address.
    """

    def __init__(self, settings: Settings) -> None:
        self._allowed = [*settings.allow_hosts, *(guard.LOOPBACK if settings.embedded else ())]
        self._proxies = ProxyRules.from_setting(settings)
        self._trusted_proxies = (
            self._proxies if settings.proxy else ProxyRules.from_usual_variables()
        )
        self._lookups = RecentLookups()

    def client(self, *, trusted: bool = False) -> httpx2.AsyncClient:
        """Return a shared client, which must not be changed or closed."""
        return self._trusted if trusted else self._guarded

    def client_for(self, connection: Connection) -> httpx2.AsyncClient:
        """Return the shared client for a connection. One to Interlock itself takes no proxy."""
        return self._to_itself if connection.trusted else self._guarded

    def own_client(self, *, trusted: bool) -> httpx2.AsyncClient:
        """Return a new client, which the caller may configure and must close."""
        if trusted:
            return self._build_client(_ANY_HOST, self._trusted_proxies)
        return self._build_client(self._allowed, self._proxies)

    def refuses(self, url: str) -> str | None:
        """Return why the guard would refuse a URL whose host is an IP address, or None.

        A host name is judged only when it is used.
        """
        try:
            host, port = guard.host_and_port(httpx2.URL(url))
            return guard.refusal(host, port, host, self._allowed)
        except httpx2.InvalidURL as error:
            return str(error)
        except ValueError:  # the host is a name
            return None

    async def check_reachable(self, url: str, seconds: float) -> str:
        """Connect to the URL's host or its proxy, send nothing, and say what was found.

        It raises NotSentError if no connection can be made, or if the guard refuses the host.
        """
        target = httpx2.URL(url)
        host, port = guard.host_and_port(target)
        network = guard.GuardedNetwork(self._allowed)
        found = "it accepts connections"
        if proxy := self._proxies.proxy_for(target):
            guard.check_for_proxy(host, port, await self._lookups.addresses_of(host), self._allowed)
            host, port = guard.host_and_port(proxy.url)
            network = guard.GuardedNetwork(_ANY_HOST)
            found = f"its proxy {proxy.url} accepts connections; the service itself was not tried"
        try:
            stream = await network.connect_tcp(host, port, seconds)
        except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
            what = f"the proxy {proxy.url}" if proxy else f"{host}:{port}"
            raise NotSentError(f"Cannot connect to {what}: {error}") from None
        await stream.aclose()
        return found

    async def open_socket(self, host: str, port: int, seconds: float) -> socket.socket:
        """Connect to an address of the host that the guard allows, for another protocol than HTTP.

        It takes no proxy. It raises NotSentError if the guard refuses, and otherwise OSError.
        """
        try:
            addresses = await guard.resolve(host)
        except httpcore2.ConnectError as error:
            raise OSError(str(error)) from None
        *others, last = guard.permitted_among(host, port, addresses, self._allowed)
        for address in others:
            with suppress(OSError):
                return await asyncio.to_thread(socket.create_connection, (address, port), seconds)
        return await asyncio.to_thread(socket.create_connection, (last, port), seconds)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """One for all clients: reading the trusted certificates holds up the event loop."""
        return httpx2.create_ssl_context()

    @cached_property
    def _guarded(self) -> httpx2.AsyncClient:
        return self.own_client(trusted=False)

    @cached_property
    def _trusted(self) -> httpx2.AsyncClient:
        return self.own_client(trusted=True)

    @cached_property
    def _to_itself(self) -> httpx2.AsyncClient:
        return self._build_client(_ANY_HOST, ProxyRules())

    def _build_client(self, allowed: Sequence[str], proxies: ProxyRules) -> httpx2.AsyncClient:
        """Return a guarded client that keeps no cookies."""
        # Every user's calls share the client, so it must not keep one's cookies for the next.
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        return httpx2.AsyncClient(
            transport=RoutingTransport(proxies, allowed, self._lookups, self._tls),
            cookies=no_cookies,
            trust_env=False,
            event_hooks={"request": [_add_traceparent]},
        )

    async def close(self) -> None:
        """Close the shared clients that have been built."""
        for name in vars(self).keys() & {"_guarded", "_trusted", "_to_itself"}:
            await getattr(self, name).aclose()


async def _add_traceparent(request: httpx2.Request) -> None:
    """Add the `traceparent` header, if there is a current trace."""
    if parent := traceparent():
        request.headers["traceparent"] = parent


def forms_of(secrets: Iterable[str]) -> list[str]:
    """Return the strings that `redact` looks for: each secret, and its last word.

    "Bearer x" may come back as "x". A form of under eight characters is left out.
    """
    forms = (form for secret in secrets for form in (secret, secret.rpartition(" ")[2]))
    return [form for form in forms if len(form) >= 8]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Return the text with each secret replaced by `[secret]`.

    Services like to quote the credentials that they were sent.
    """
    for form in forms_of(secrets):
        text = text.replace(form, "[secret]")
    return text
