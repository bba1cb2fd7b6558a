"""The addresses of hosts that are called through a proxy, as far as this machine can learn them."""

import asyncio
import time
from typing import NamedTuple

import httpcore2

from interlock.nodes.clients import guard

_LOOKUP_SECONDS = 2
_REMEMBER_SECONDS = 60
_MAX_REMEMBERED_HOSTS = 1000


class _Lookup(NamedTuple):
    """A question to the name server, which may still be open."""

    addresses: asyncio.Task[list[str]]
    expires_at: float


class RecentLookups:
    """Resolves names, and remembers each answer for a while, also that there was none.

    Behind a proxy, the name server often stays silent on outside names. Each call would wait.
    """

    def __init__(self) -> None:
        self._by_host: dict[str, _Lookup] = {}  # the oldest comes first

    async def addresses_of(self, host: str) -> list[str]:
        """Return the host's addresses, or none if this machine cannot resolve it."""
        lookup = self._by_host.get(host)
        if lookup is None or lookup.expires_at < time.monotonic():
            self._by_host.pop(host, None)
            if len(self._by_host) >= _MAX_REMEMBERED_HOSTS:
                del self._by_host[next(iter(self._by_host))]
            lookup = _Lookup(asyncio.create_task(_ask(host)), time.monotonic() + _REMEMBER_SECONDS)
            self._by_host[host] = lookup
        return await asyncio.shield(lookup.addresses)


async def _ask(host: str) -> list[str]:
    """Ask the name server, and wait only briefly. An IP address is not asked for."""
    if guard.is_address(host):
        return [host]
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            return await guard.resolve(host)
    except (httpcore2.ConnectError, TimeoutError):
        return []
