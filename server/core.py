"""What a process builds once at start-up and hands down."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from langgraph.store.base import TTLConfig
from langgraph.store.postgres.aio import AsyncPostgresStore
from langgraph.store.postgres.base import PostgresIndexConfig

from interlock.graphs.compiler import Compiler
from interlock.graphs.user_code.config import UserCode
from interlock.graphs.user_code.loader import load_object
from interlock.nodes.actions.budgets import meter_of
from interlock.nodes.clients.bundle import Clients, open_clients
from interlock.nodes.clients.models.limits import EmbeddingMeter
from interlock.nodes.run_context import run_context_if_any
from interlock.nodes.tools.sample_sql import sample_tools
from interlock.server.auth.credentials import Credentials
from interlock.server.auth.login import Logins
from interlock.server.auth.oidc import Provider
from interlock.server.auth.providers import read_providers
from interlock.server.auth.standings import Standings
from interlock.server.auth.tokens import Tokens
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.secrets import Vault, secret_keys
from interlock.state.base.settings import Settings
from interlock.state.db.embedded import embedded_postgres
from interlock.state.db.langgraph.checkpointer import Checkpointer
from interlock.state.db.langgraph.store import PostgresStore
from interlock.state.db.migrate import migrate
from interlock.state.db.pool import Address, Database, open_database
from interlock.state.db.portable_vectors import make_vectors_portable
from interlock.state.db.signals import Signals
from interlock.state.files.reading import FileReader
from interlock.state.stores.access.connections import Connection
from interlock.state.stores.agents.spending import NO_AGENT, Payer
from interlock.state.stores.runs.items import STORE_USER, UserStore
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.queue_limit import QueueLimit
from interlock.state.stores.runs.threads import Ttl

SlotOffer = AbstractContextManager[WorkerSlot | None]
"""A block to submit a run in. If the run takes the slot, it starts here when the block ends."""


def _offer_no_slot(_run_id: UUID, _caller: Caller) -> SlotOffer:
    """Stand in for `Worker.offer_slot` in a process that has no worker."""
    return nullcontext()


@dataclass(frozen=True, kw_only=True)
class Core:
    """The dependencies that handlers, use cases and the worker share."""

    settings: Settings
    user_code: UserCode
    db: Database
    signals: Signals
    vault: Vault
    tokens: Tokens
    clients: Clients
    files: FileReader
    compiler: Compiler
    checkpointer: Checkpointer
    store: AsyncPostgresStore
    standings: Standings
    credentials: Credentials
    logins: Logins
    queue_limit: QueueLimit
    offer_slot: Callable[[UUID, Caller], SlotOffer] = _offer_no_slot
    """Given a new run's id and caller. In a server with a worker, it is `Worker.offer_slot`."""

    def store_of(self, caller: Caller) -> UserStore:
        """Return the part of LangGraph's store that belongs to the caller."""
        return UserStore(self.store, self.db, caller)

    @property
    def default_ttl(self) -> Ttl | None:
        """The time to live that langgraph.json gives to threads, if it gives one."""
        ttl = self.user_code.config.checkpointer.ttl
        return Ttl(ttl.default_ttl, ttl.strategy) if ttl.default_ttl else None


@contextmanager
def postgres(settings: Settings) -> Iterator[Address]:
    """Yield the database's address. If none is set, run the embedded Postgres for the block."""
    secret_keys(settings)  # a missing key is the quicker error to give
    if settings.database_url is None:
        with embedded_postgres(settings.data_dir) as url:
            yield Address(url, url, settings.data_dir)
    else:
        direct = settings.database_direct_url or settings.database_url
        yield Address(settings.database_url.get_secret_value(), direct.get_secret_value())


@asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` as a task during the block, then cancel it and wait for it to end."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        while task.cancel():  # again if a library has swallowed it
            await asyncio.wait([task], timeout=1)


@asynccontextmanager
async def open_core(
    settings: Settings,
    user_code: UserCode,
    address: Address,
    *,
    local_connections: Sequence[Connection] = (),
) -> AsyncIterator[Core]:
    """Migrate the database, and build a `Core` whose pool and clients close with the block.

    `local_connections` lead to this very process: see `ConnectionResolver`.
    """
    keys = secret_keys(settings)
    tokens = Tokens(*keys)
    vault = Vault(*keys)
    signals = Signals()
    provider_specs = read_providers(settings.sso_file)
    await migrate(address.direct_url, store_index(user_code, None))
    async with (
        open_database(address, settings.database_connections) as db,
        open_clients(
            settings=settings,
            db=db,
            signals=signals,
            vault=vault,
            mcp_commands=user_code.mcp_servers,
            local_connections=local_connections,
        ) as clients,
        background((standings := Standings(db, signals)).follow()),
        background(clients.limits.follow(signals)),
        background(signals.listen(address.direct_url)),
        background(signals.send_announcements(db)),
        background(clients.limits.reservations.keep_up()),
    ):
        if settings.embedded and user_code.config.store.index:
            await make_vectors_portable(db)
        store = _build_store(db, user_code, clients)
        providers = {
            name: Provider(name, spec, clients.outbound) for name, spec in provider_specs.items()
        }
        yield Core(
            settings=settings,
            user_code=user_code,
            db=db,
            signals=signals,
            vault=vault,
            tokens=tokens,
            clients=clients,
            files=FileReader(),
            compiler=Compiler(db, user_code.graphs, sample_tools() | user_code.tools),
            checkpointer=Checkpointer(db, user_code.allowed_classes),
            store=store,
            standings=standings,
            credentials=Credentials(tokens, providers, db, signals, standings),
            logins=Logins(providers, db, vault),
            queue_limit=clients.queue_limit,
        )


def _build_store(db: Database, user_code: UserCode, clients: Clients) -> PostgresStore:
    """Return LangGraph's store, with the index and time to live that langgraph.json sets."""
    ttl = user_code.config.store.ttl.model_dump(include={"default_ttl", "refresh_on_read"})
    ttl["omit_expired"] = True
    return PostgresStore(
        db.plain_pool, index=store_index(user_code, clients), ttl=cast("TTLConfig", ttl)
    )


def store_index(user_code: UserCode, clients: Clients | None) -> PostgresIndexConfig | None:
    """Return the store's vector index as langgraph.json sets it, or None if it sets none.

    Its `embed` is a function or an embeddings object in a file, or else a `provider:name`.
    A migration passes no `clients`.
    """
    index = user_code.config.store.index
    if index is None:
        return None

    async def embed(texts: list[str]) -> list[list[float]]:
        assert clients is not None  # noqa: S101 (a migration embeds nothing)
        user = STORE_USER.get()
        if user is None:  # an operator's import
            return await clients.embedder.embed_whole(GLOBAL, texts, index.embed)
        context = run_context_if_any()
        outside_runs = EmbeddingMeter(clients.limits, Payer(user.org, user.id, NO_AGENT))
        embedder = clients.embedder.metered(meter_of(context, None) if context else outside_runs)
        return await embedder.embed_whole(user.org, texts, index.embed)

    is_in_file = index.embed.rpartition(":")[0].endswith(".py")
    # Each search covers one user's items. An approximate index would rank everyone's and then
    # filter, and so miss theirs.
    config = {
        "dims": index.dims,
        "fields": index.fields,
        "embed": load_object(index.embed, user_code.root) if is_in_file else embed,
        "ann_index_config": {"kind": "flat"},
    }
    return cast("PostgresIndexConfig", config)
