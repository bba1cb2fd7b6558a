"""The clients that a process builds once and hands to every run."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from interlock.nodes.clients.mcp import Command, McpSessions
from interlock.nodes.clients.memory import Memories
from interlock.nodes.clients.models.embeddings import Embedder
from interlock.nodes.clients.models.gateway import Models
from interlock.nodes.clients.models.providers import Providers
from interlock.nodes.clients.outbound import Outbound
from interlock.state.base.caller import Caller
from interlock.state.base.metrics import Metrics
from interlock.state.base.secrets import Vault
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Database
from interlock.state.stores.access.connections import Connection, Kind, unseal
from interlock.state.stores.access.signing_keys import SigningKeys


@dataclass(frozen=True)
class Clients:
    vault: Vault
    signing_keys: SigningKeys
    outbound: Outbound
    models: Models
    embedder: Embedder
    memories: Memories
    mcp: McpSessions
    metrics: Metrics
    declared: dict[str, Connection] = field(default_factory=dict)
    """Those that lead to this very process. What is stored names a server that may have gone."""

    async def connection(self, db: Database, caller: Caller, name: str, kind: Kind) -> Connection:
        """Where an outward call goes, and with which headers.

        Get it anew for each call: the headers may hold a short-lived token of the caller.
        """
        vouch = partial(self.signing_keys.vouch, caller)
        stored = await unseal(db, self.vault, caller.org, name, kind, vouch)
        return self.declared.get(name, stored) if stored.trusted else stored


@asynccontextmanager
async def open_clients(
    settings: Settings, db: Database, vault: Vault, commands: Mapping[str, Command]
) -> AsyncIterator[Clients]:
    outbound = Outbound(settings)
    providers = Providers(settings, db, vault, outbound)
    mcp, metrics = McpSessions(commands, outbound), Metrics()
    embedder = Embedder(providers, db)
    try:
        yield Clients(
            vault,
            SigningKeys(settings, db, vault),
            outbound,
            Models(providers, db, metrics),
            embedder,
            Memories(db, embedder),
            mcp,
            metrics,
        )
    finally:
        await mcp.close()
        providers.close()
        await outbound.close()
