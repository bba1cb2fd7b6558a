"""What a task in a sandbox gets in the place of the server's clients and journal.

None of these is a subclass of what it replaces, so a method that is added there is missing here,
and fails.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn, cast

from interlock.nodes.clients.bundle import Clients
from interlock.nodes.clients.memory import Memories
from interlock.nodes.clients.models.meter import Meter
from interlock.server.sandbox.drafts import Drafts
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, NotFoundError
from interlock.state.db.forgetful import ForgetfulDatabase
from interlock.state.openapi.operations import Operations
from interlock.state.specs.memory import Memory, Note, Owner
from interlock.state.stores.access.connections import Connection
from interlock.state.stores.agents.memories import Query


class Sealed:
    """Refuses every use."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # libraries look for their own hooks
            raise AttributeError(name)
        raise InterlockError(f"Nothing outside can be reached from a sandbox ({name}).")


SEALED = cast("Any", Sealed())


class NoJournal(Sealed):
    """Takes a run's rows, and drops them."""

    def write(self, *_: Any, **__: Any) -> asyncio.Future[None]:
        written: asyncio.Future[None] = asyncio.Future()
        written.set_result(None)
        return written


class Addresses(Sealed):
    """Knows where connections lead and what they offer, and gives out no credentials."""

    def __init__(self, real: Clients, drafts: Drafts, builder: Caller) -> None:
        self._real = real
        self._drafts = drafts.connections
        self._builder = builder
        self._urls = {name: draft.spec.url for name, draft in self._drafts.items()}
        self._operations = {name: draft.operations for name, draft in self._drafts.items()}
        self._mcp_tools: dict[str, list[Any]] = {
            name: list(tools) for name, tools in drafts.mcp_tools.items()
        }
        self._listing = asyncio.Lock()

    async def url_of(self, org: str, name: str) -> str:
        """As `ConnectionResolver.url_of`."""
        if name not in self._urls:
            self._urls[name] = await self._real.connections.url_of(org, name)
        return self._urls[name]

    async def url_if_any(self, name: str) -> str | None:
        with suppress(NotFoundError):
            return await self.url_of(self._builder.org, name)
        return None

    async def of_connection(self, org: str, name: str) -> Operations:
        """As `OpenApiDocuments.of_connection`."""
        if name not in self._operations:
            self._operations[name] = await self._real.openapi.of_connection(org, name)
        if (operations := self._operations[name]) is None:
            raise NotFoundError(f"The connection {name!r} has no OpenAPI document.")
        return operations

    async def open(
        self, _user: Caller, name: str, _load: object, timeout_seconds: float
    ) -> tuple[Sealed, list[Any]]:
        """As `McpSessions.open`, but with no session to call a tool in.

        Only an MCP server can describe its tools, so it is asked once, in the builder's name.
        """

        async def load() -> Connection:
            resolver = self._real.connections
            if name in self._drafts:
                return await resolver.from_spec(self._builder, name, self._drafts[name].spec)
            return await resolver.resolve(self._builder, name, "mcp")

        async with self._listing:
            if name not in self._mcp_tools:
                _, tools = await self._real.mcp.open(self._builder, name, load, timeout_seconds)
                self._mcp_tools[name] = tools
        return SEALED, self._mcp_tools[name]


class _MemoriesAsOf(Sealed):
    """The memories that there were at some time, or with None no memories. Nothing is kept."""

    def __init__(self, forgetful: Memories, at: datetime | None) -> None:
        self._forgetful = forgetful
        self._at = at

    def metered(self, meter: Meter) -> "_MemoriesAsOf":
        return _MemoriesAsOf(self._forgetful.metered(meter), self._at)

    async def save(self, owner: Owner, note: Note, **options: Any) -> Memory:
        options["thread_id"] = None  # a sandbox's thread need not exist
        return await self._forgetful.save(owner, note, **options)

    async def forget(self, owners: Sequence[Owner], key: str) -> bool:
        return self._at is not None and await self._forgetful.forget(owners, key)

    async def find(self, owners: Sequence[Owner], query: Query, limit: int) -> list[Memory]:
        if self._at is None:
            return []
        # Some more, because later ones may be among the best.
        found = await self._forgetful.find(owners, query, 4 * limit)
        return [memory for memory in found if memory.updated_at <= self._at][:limit]


def sealed_clients(
    real: Clients, db: ForgetfulDatabase, addresses: Addresses, at: datetime | None
) -> Clients:
    """Return clients that reach models, and nothing else."""
    return Clients(
        queue_limit=SEALED,
        connections=cast("Any", addresses),
        mcp=cast("Any", addresses),
        openapi=cast("Any", addresses),
        signing_keys=SEALED,
        outbound=SEALED,
        memories=cast("Any", _MemoriesAsOf(Memories(db, real.embedder), at)),
        models=real.models,
        limits=SEALED,
        embedder=real.embedder,
        metrics=real.metrics,
    )
