"""Brings a database up to date: the queue's tables, ours, and LangGraph's."""

import asyncio
import importlib.util
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore
from langgraph.store.postgres.base import PostgresIndexConfig

from interlock import migrations
from interlock.state.base.errors import SetupError
from interlock.state.db.pool import Connection, connect

_LOCK = 0x696E7465726C6F63
_OLDEST_POSTGRES = 15
_QUEUE = "procrastinate/"


async def migrate(
    url: str, index: PostgresIndexConfig | None = None, only: Collection[str] | None = None
) -> list[str]:
    """Apply what is missing and return its names. Any number of processes may call at once.

    With `only`, the schema is brought to where it was when those had been applied.
    """
    try:
        async with _alone(url) as conn:
            await conn.execute(
                "CREATE TABLE IF NOT EXISTS interlock_migrations "
                "(name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
            )
            cursor = await conn.execute("SELECT name FROM interlock_migrations")
            done = {row["name"] async for row in cursor}
            await _set_up_store(AsyncPostgresStore(conn, index=index))  # ours refer to it
            applied = await _apply_files(conn, done, only)
            await AsyncPostgresSaver(conn).setup()
            return applied
    except psycopg.Error as error:
        raise SetupError(f"Cannot migrate the database: {error}") from None


async def _set_up_store(store: AsyncPostgresStore) -> None:
    # The async store ignores a migration's condition, and so fails on an exact index.
    store.VECTOR_MIGRATIONS = [
        each for each in store.VECTOR_MIGRATIONS if not each.condition or each.condition(store)
    ]
    await store.setup()


@asynccontextmanager
async def _alone(url: str) -> AsyncIterator[Connection]:
    async with await connect_when_ready(url) as conn:
        if conn.info.server_version < _OLDEST_POSTGRES * 10_000:
            raise SetupError(f"Interlock needs Postgres {_OLDEST_POSTGRES} or later.")
        await _check_direct(conn, url)
        # Polled: a session that waits for the lock deadlocks with CREATE INDEX CONCURRENTLY.
        while True:
            cursor = await conn.execute("SELECT WHERE pg_try_advisory_lock(%s)", [_LOCK])
            if cursor.rowcount:
                break
            await asyncio.sleep(0.05)
        yield conn


async def _check_direct(conn: Connection, url: str) -> None:
    """Behind a transaction pooler, locks and LISTEN would seem to work and would not."""
    same = await conn.execute("SELECT WHERE pg_backend_pid() = %s", [conn.info.backend_pid])
    if same.rowcount:
        return
    await conn.execute("LISTEN interlock_probe")
    async with await connect(url) as other:
        await other.execute("NOTIFY interlock_probe")
    if not [notice async for notice in conn.notifies(timeout=3, stop_after=1)]:
        raise SetupError(
            "The database is behind a pooler that does not keep sessions. Set "
            "INTERLOCK_DATABASE_DIRECT_URL to an address of the same database without it."
        )
    await conn.execute("UNLISTEN interlock_probe")


async def connect_when_ready(url: str) -> Connection:
    for waited in range(240, -1, -1):
        try:
            return await connect(url)
        except psycopg.OperationalError as error:
            cause = " ".join(str(error).split())
            if "the database system is" not in cause or not waited:  # starting up, recovering
                break
            await asyncio.sleep(0.25)
    raise SetupError(
        f"Cannot reach the database: {cause}\n"
        "Check INTERLOCK_DATABASE_URL, or unset it to use the embedded Postgres."
    )


def _queue_sql() -> Path:
    spec = importlib.util.find_spec("procrastinate")
    if spec is None or spec.origin is None:
        raise SetupError("The package procrastinate is not installed.")
    return Path(spec.origin).parent / "sql"


async def _apply_files(conn: Connection, done: set[str], only: Collection[str] | None) -> list[str]:
    queue = {_QUEUE + path.name: path for path in sorted(_queue_sql().glob("migrations/*.sql"))}
    ours = {path.name: path for path in sorted(Path(migrations.__file__).parent.glob("*.sql"))}
    if unknown := sorted({*done, *(only or ())} - queue.keys() - ours.keys()):
        raise SetupError(
            f"A newer Interlock has migrated this database ({unknown[-1]}). Upgrade this one."
        )
    if only is not None:
        ours = {name: path for name, path in ours.items() if name in only}
    if not done:
        # A new database takes the queue's finished schema in place of its history.
        await _apply(conn, _queue_sql() / "schema.sql", list(queue))
        done = set(queue)
    missing = {name: path for name, path in (queue | ours).items() if name not in done}
    for name, path in missing.items():
        await _apply(conn, path, [name])
    return list(missing)


async def _apply(conn: Connection, path: Path, names: list[str]) -> None:
    async with conn.transaction():
        await conn.execute(await asyncio.to_thread(path.read_bytes))
        await conn.execute("INSERT INTO interlock_migrations SELECT unnest(%s::text[])", [names])
