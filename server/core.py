"""What a process builds once at start-up and hands down."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast
from uuid import UUID

from langgraph.store.base import TTLConfig
from langgraph.store.postgres.aio import AsyncPostgresStore
from langgraph.store.postgres.base import PostgresIndexConfig

from interlock.graphs.compiler import Compiler
from interlock.graphs.user_code.config import UserCode
from interlock.graphs.user_code.loader import load_object
from interlock.nodes.clients.bundle import Clients, open_clients
from interlock.nodes.tools.sample_sql import sample_tools
from interlock.server.auth.credentials import Credentials
from interlock.server.auth.login import Logins
from interlock.server.auth.oidc import Provider
from interlock.server.auth.providers import read_providers
from interlock.server.auth.tokens import Tokens
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.secrets import Vault, secret_keys
from interlock.state.base.settings import Settings
from interlock.state.db.embedded import embedded_postgres
from interlock.state.db.langgraph.checkpointer import Checkpointer
from interlock.state.db.migrate import migrate
from interlock.state.db.pool import Address, Database, open_database
from interlock.state.db.portable_vectors import make_vectors_portable
from interlock.state.db.signals import Signals
from interlock.state.stores.runs.items import PostgresStore, UserStore
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.threads import Ttl

Seating = Callable[[UUID], AbstractContextManager[WorkerSlot | None]]


@dataclass(frozen=True)
class Core:
    settings: Settings
    user_code: UserCode
    db: Database
    signals: Signals
    tokens: Tokens
    clients: Clients
    compiler: Compiler
    checkpointer: Checkpointer
    store: AsyncPostgresStore
    credentials: Credentials
    logins: Logins
    seating: list[Seating] = field(default_factory=list)
    """That of this process's worker, while it has one."""

    def seat(self, run_id: UUID) -> AbstractContextManager[WorkerSlot | None]:
        """Submit within it: the run starts here at its end, if it has taken the seat."""
        return self.seating[0](run_id) if self.seating else nullcontext()

    def store_of(self, caller: Caller) -> UserStore:
        return UserStore(self.store, self.db, caller)

    @property
    def default_ttl(self) -> Ttl | None:
        ttl = self.user_code.config.checkpointer.ttl
        return Ttl(ttl.default_ttl, ttl.strategy) if ttl.default_ttl else None


@contextmanager
def postgres(settings: Settings) -> Iterator[Address]:
    secret_keys(settings)  # a missing key is the quicker error to give
    if settings.database_url is None:
        with embedded_postgres(settings.data_dir) as url:
            yield Address(url, url)
    else:
        direct = settings.database_direct_url or settings.database_url
        yield Address(settings.database_url.get_secret_value(), direct.get_secret_value())


@asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        while task.cancel():  # again if a library has swallowed it
            await asyncio.wait([task], timeout=1)


@asynccontextmanager
async def open_core(
    settings: Settings, user_code: UserCode, address: Address
) -> AsyncIterator[Core]:
    keys, signals = secret_keys(settings), Signals()
    tokens, sso = Tokens(*keys), read_providers(settings.sso_file)
    await migrate(address.direct_url, store_index(user_code, None))
    async with (
        open_database(address, settings.database_connections) as db,
        open_clients(settings, db, Vault(*keys), user_code.mcp_servers) as clients,
        background(signals.listen(address.direct_url)),
    ):
        if settings.embedded and user_code.config.store.index:
            await make_vectors_portable(db)
        ttl = user_code.config.store.ttl.model_dump(include={"default_ttl", "refresh_on_read"})
        ttl["omit_expired"] = True
        store = PostgresStore(
            db.pool, index=store_index(user_code, clients), ttl=cast("TTLConfig", ttl)
        )
        compiler = Compiler(db, user_code.graphs, sample_tools() | user_code.tools)
        checkpointer = Checkpointer(db, user_code.allowed_classes)
        providers = {name: Provider(name, spec, clients.outbound) for name, spec in sso.items()}
        yield Core(
            settings,
            user_code,
            db,
            signals,
            tokens,
            clients,
            compiler,
            checkpointer,
            store,
            Credentials(tokens, providers, db),
            Logins(providers, db, clients.vault),
        )


def store_index(user_code: UserCode, clients: Clients | None) -> PostgresIndexConfig | None:
    """`embed` is a function or an embeddings object in a file, or else a `provider:name`."""
    index = user_code.config.store.index
    if index is None:
        return None

    async def embed(texts: list[str]) -> list[list[float]]:
        assert clients is not None  # noqa: S101 (a migration embeds nothing)
        return await (await clients.embedder.model(GLOBAL, index.embed)).aembed_documents(texts)

    in_file = index.embed.rpartition(":")[0].endswith(".py")
    # Each search covers one user's items. An approximate index would rank everyone's and then
    # filter, and so miss theirs.
    config = {
        "dims": index.dims,
        "fields": index.fields,
        "embed": load_object(index.embed, user_code.root) if in_file else embed,
        "ann_index_config": {"kind": "flat"},
    }
    return cast("PostgresIndexConfig", config)
