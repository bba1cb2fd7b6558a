"""The outbound guard: an HTTP client that reaches private addresses only where allowed."""

import asyncio
import contextlib
import socket
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import httpcore2
import httpx2

from interlock.state.base.errors import NotSentError
from interlock.state.base.settings import Settings
from interlock.state.base.tracing import traceparent

LOOPBACK = ("127.0.0.0/8", "::1")
_NAT64 = ip_network("64:ff9b::/96")
# Clouds' metadata services outside the link-local ranges.
_METADATA = frozenset(map(ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")))


def _parse_address(text: str) -> IPv4Address | IPv6Address:
    """Parse an IP address. An IPv4 address that is wrapped in an IPv6 form comes out as IPv4."""
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def refusal(host: str, port: int, resolved: str, allowed: Sequence[str]) -> str | None:
    """Return why the guard refuses the address that a host resolved to, or None if it is allowed.

    An entry of `allowed` is an address, a network, or a pattern for `host` or `host:port`.
    """
    address = _parse_address(resolved)
    if address.is_link_local or address in _METADATA:
        return f"{host} is a link-local or metadata address, which is never allowed"
    if address.is_unspecified or address.is_multicast:
        return f"{host} is not the address of a server"
    if address.is_global:
        return None
    for entry in allowed:
        try:
            if address in ip_network(entry, strict=False):
                return None
        except ValueError:  # the entry is a pattern
            if any(fnmatchcase(name.lower(), entry.lower()) for name in (host, f"{host}:{port}")):
                return None
    return f"{host} is a private address; add it to INTERLOCK_ALLOW_HOSTS to allow it"


class _GuardedNetwork(httpcore2.AnyIOBackend):
    """A network backend that connects only to addresses that the guard allows.

    It connects to the very address that it checked, so a name cannot change between the two.
    """

    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = allowed

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        """Resolve the host and try its allowed addresses. With none, raise NotSentError."""
        try:
            resolved = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError) as error:
            raise httpcore2.ConnectError(f"cannot resolve {host}") from error
        addresses = (str(info[4][0]) for info in resolved)
        refusals = {address: refusal(host, port, address, self._allowed) for address in addresses}
        permitted = [address for address, refused in refusals.items() if not refused]
        if not permitted:
            raise NotSentError(
                "This server is not allowed to reach that service.",
                detail=f"{next(iter(refusals.values()))}.",
            )
        options = (timeout, local_address, socket_options)
        for address in permitted[:-1]:
            with contextlib.suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await super().connect_tcp(address, port, *options)
        return await super().connect_tcp(permitted[-1], port, *options)


class _GuardedTransport(httpx2.AsyncHTTPTransport):
    """An HTTP transport whose connections go through `_GuardedNetwork`."""

    def __init__(self, allowed: Sequence[str]) -> None:
        # Idle connections close early: one that the other end has just closed would turn a
        # call that was never received into one whose outcome is unknown.
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=httpx2.create_ssl_context(),
            max_connections=None,
            max_keepalive_connections=32,
            keepalive_expiry=1,
            network_backend=_GuardedNetwork(allowed),
        )


class Outbound:
    """Hands out the guarded HTTP clients through which a process calls other servers.

    A `trusted` client may reach any private address. No client reaches a link-local or metadata
    one.
    """

    def __init__(self, settings: Settings) -> None:
        self._allowed = [*settings.allow_hosts, *(LOOPBACK if settings.embedded else ())]

    def client(self, *, trusted: bool = False) -> httpx2.AsyncClient:
        """Return a shared client, which must not be changed or closed."""
        return self._trusted if trusted else self._guarded

    def own_client(self, *, trusted: bool) -> httpx2.AsyncClient:
        """Return a new client, which the caller may configure and must close."""
        return _build_client(["*"] if trusted else self._allowed)

    def refuses(self, url: str) -> str | None:
        """Return why the guard would refuse a URL whose host is an IP address, or None.

        A host name is judged only when it is used.
        """
        try:
            parsed = httpx2.URL(url)
            port = parsed.port or (443 if parsed.scheme == "https" else 80)
            return refusal(parsed.host, port, parsed.host, self._allowed)
        except httpx2.InvalidURL as error:
            return str(error)
        except ValueError:  # the host is a name
            return None

    async def check_reachable(self, url: str, seconds: float) -> None:
        """Connect as a call would and send nothing. Raise NotSentError if that fails."""
        target = httpx2.URL(url)
        port = target.port or {"http": 80, "https": 443}[target.scheme]
        try:
            stream = await _GuardedNetwork(self._allowed).connect_tcp(target.host, port, seconds)
        except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
            raise NotSentError(f"Cannot connect to {target.host}:{port}: {error}") from None
        await stream.aclose()

    @cached_property
    def _guarded(self) -> httpx2.AsyncClient:
        return _build_client(self._allowed)

    @cached_property
    def _trusted(self) -> httpx2.AsyncClient:
        return _build_client(["*"])

    async def close(self) -> None:
        """Close the shared clients that have been built."""
        for name in vars(self).keys() & {"_guarded", "_trusted"}:
            await getattr(self, name).aclose()


async def _add_traceparent(request: httpx2.Request) -> None:
    """Add the `traceparent` header, if there is a current trace."""
    if parent := traceparent():
        request.headers["traceparent"] = parent


def _build_client(allowed: Sequence[str]) -> httpx2.AsyncClient:
    """Return a guarded client that keeps no cookies and ignores the environment's proxy."""
    # Every user's calls share the client, so it must not keep one's cookies for the next.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(
        transport=_GuardedTransport(allowed),
        cookies=no_cookies,
        trust_env=False,
        event_hooks={"request": [_add_traceparent]},
    )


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
