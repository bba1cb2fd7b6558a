"""The clients that a process builds once and hands to every run."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from interlock.nodes.clients.mcp import Command, McpSessions
from interlock.nodes.clients.memory import Memories
from interlock.nodes.clients.models.embeddings import Embedder
from interlock.nodes.clients.models.gateway import Models
from interlock.nodes.clients.models.limits import SpendingLimits
from interlock.nodes.clients.models.providers import Providers
from interlock.nodes.clients.models.reservations import Reservations
from interlock.nodes.clients.oauth2 import AccessTokens
from interlock.nodes.clients.openapi import OpenApiDocuments
from interlock.nodes.clients.outbound import Outbound
from interlock.nodes.clients.proxy.rules import export_to_libraries
from interlock.state.base.caller import Caller
from interlock.state.base.metrics import Metrics
from interlock.state.base.secrets import Vault
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.stores.access.connections import (
    Connection,
    ConnectionSpec,
    Kind,
    summary,
    unseal,
)
from interlock.state.stores.access.signing_keys import SigningKeys
from interlock.state.stores.runs.queue_limit import QueueLimit


class ConnectionResolver:
    """Turns a connection's name into the URL and headers of an outward call.

    `local_connections` lead to this very process. Each replaces the stored connection of its
    name, which may point at a server that has gone, unless a user has saved that one.
    """

    def __init__(
        self,
        *,
        db: Database,
        vault: Vault,
        signing_keys: SigningKeys,
        tokens: AccessTokens,
        local_connections: Sequence[Connection],
    ) -> None:
        self._db = db
        self._vault = vault
        self._signing_keys = signing_keys
        self._tokens = tokens
        self._local_by_name = {connection.name: connection for connection in local_connections}

    async def resolve(self, caller: Caller, name: str, kind: Kind) -> Connection:
        """Return the connection of this name in the caller's organisation, with its secrets.

        Resolve it anew for each call: the headers may hold a short-lived token of the caller.
        """
        sign_token = partial(self._signing_keys.sign_token, caller)
        stored = await unseal(self._db, self._vault, caller.org, name, kind, sign_token)
        if stored.trusted:
            return self._local_by_name.get(name, stored)
        return await self._tokens.authorized(caller.org, stored)

    async def url_of(self, org: str, name: str) -> str:
        """Return the URL of a stored connection, or raise NotFoundError."""
        return (await summary(self._db, org, name)).url

    async def renewed(self, caller: Caller, refused: Connection) -> Connection:
        """Return a connection with another access token than the one that its service refused."""
        return await self._tokens.authorized(caller.org, refused)

    async def from_spec(self, caller: Caller, name: str, spec: ConnectionSpec) -> Connection:
        """Return a connection that is not saved yet, as `resolve` would once it is."""
        headers = dict(spec.headers)
        if spec.audience:
            token = await self._signing_keys.sign_token(caller, spec.audience)
            headers["Authorization"] = f"Bearer {token}"
        connection = Connection(name, spec.url, headers, trusted=False, oauth2=spec.oauth2)
        return await self._tokens.authorized(caller.org, connection)


@dataclass(frozen=True, kw_only=True)
class Clients:
    """What nodes use to reach models and other services, and the metrics that count the calls."""

    connections: ConnectionResolver
    signing_keys: SigningKeys
    outbound: Outbound
    models: Models
    limits: SpendingLimits
    queue_limit: QueueLimit
    embedder: Embedder
    memories: Memories
    mcp: McpSessions
    openapi: OpenApiDocuments
    metrics: Metrics


@asynccontextmanager
async def open_clients(
    *,
    settings: Settings,
    db: Database,
    signals: Signals,
    vault: Vault,
    mcp_commands: Mapping[str, Command],
    local_connections: Sequence[Connection],
) -> AsyncIterator[Clients]:
    """Build the process's clients, and close their sessions and sockets when the block ends."""
    export_to_libraries(settings)
    outbound = Outbound(settings)
    providers = Providers(settings, db, vault, outbound)
    mcp = McpSessions(mcp_commands, outbound)
    metrics = Metrics()
    embedder = Embedder(providers, db)
    signing_keys = SigningKeys(settings, db, vault)
    reservations = Reservations(db, signals, renew_seconds=settings.takeover_seconds)
    try:
        yield Clients(
            connections=ConnectionResolver(
                db=db,
                vault=vault,
                signing_keys=signing_keys,
                tokens=AccessTokens(outbound),
                local_connections=local_connections,
            ),
            signing_keys=signing_keys,
            outbound=outbound,
            models=Models(providers, db, metrics),
            limits=SpendingLimits(db, reservations),
            queue_limit=QueueLimit(settings.queued_runs),
            embedder=embedder,
            memories=Memories(db, embedder),
            mcp=mcp,
            openapi=OpenApiDocuments(db),
            metrics=metrics,
        )
    finally:
        await mcp.close()
        providers.close()
        await outbound.close()
