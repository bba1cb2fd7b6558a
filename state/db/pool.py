"""The connection pool, and riding out a database that restarts."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import orjson
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg.types.json import set_json_dumps, set_json_loads
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from interlock.state.base.errors import SetupError, UnavailableError
from interlock.state.base.json_data import dumps
from interlock.state.db.arrays import Packed, PackedDumper

log = logging.getLogger(__name__)

T = TypeVar("T")
Row = dict[str, Any]
Connection = psycopg.AsyncConnection[Row]
Pool = AsyncConnectionPool[Connection]

PATIENCE_SECONDS = 10.0
_PATIENT = contextvars.ContextVar("patient", default=False)
# A frozen process must not hold its locks for longer than a take-over takes.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '4s'"
# Without these, a connection to a host that vanished hangs for a quarter of an hour.
CONNECTION_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


@dataclass(frozen=True, repr=False)
class Address:
    url: str
    direct_url: str
    """The same database without a pooler between, for LISTEN and migrations."""


class Sql(Protocol):
    async def all(self, query: str, /, **params: Any) -> list[Row]: ...

    async def one(self, query: str, /, **params: Any) -> Row | None: ...


async def _fetch(conn: Connection, query: str, params: Mapping[str, Any]) -> list[Row]:
    cursor = await conn.execute(query, params, binary=True)
    return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


@dataclass(frozen=True)
class Transaction:
    conn: Connection

    async def all(self, query: str, /, **params: Any) -> list[Row]:
        return await _fetch(self.conn, query, params)

    async def one(self, query: str, /, **params: Any) -> Row | None:
        return next(iter(await self.all(query, **params)), None)

    async def try_in_savepoint(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """If the work fails, only what it did is undone, and the transaction goes on."""
        await self.conn.execute("SAVEPOINT part")
        try:
            return await work()
        except Exception as error:
            if isinstance(error, psycopg.Error) and is_transient(error):
                raise
            log.info("Undoing part of a transaction: %r", error)
            await self.conn.execute("ROLLBACK TO part")
            return None


def is_transient(error: psycopg.Error) -> bool:
    if isinstance(error, errors.IdleInTransactionSessionTimeout):
        return True
    # Classes 08, 40, 53 and 57: lost connection, deadlock, no resources, shutdown.
    classes = {"08", "40", "53", "57"}
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08")[:2] in classes


async def _cancellable(work: Awaitable[T]) -> T:
    """A cancel is lost if it arrives as the pool hands over a connection, or as a query fails."""
    task = asyncio.current_task()
    asked = task.cancelling() if task else 0
    try:
        result = await work
    except Exception:
        if not task or task.cancelling() <= asked:
            raise
    else:
        if not task or task.cancelling() <= asked:
            return result
    raise asyncio.CancelledError


def patient_context() -> contextvars.Context:
    """For a worker's jobs: whatever runs in it waits out an outage, through any database."""
    context = contextvars.copy_context()
    context.run(_PATIENT.set, True)
    return context


@dataclass
class _Pulse:
    answered_at: float = 0


@dataclass(frozen=True)
class Database:
    """Runs statements, again if the connection fails. Each must be safe to repeat."""

    pool: Pool
    address: Address
    patience: float = PATIENCE_SECONDS
    _pulse: _Pulse = field(default_factory=_Pulse)

    def patient(self) -> Self:
        """The same database for work in the background, which waits as long as it takes."""
        return replace(self, patience=math.inf)

    async def ping(self) -> None:
        """Raise UnavailableError soon, as a health check needs."""
        await replace(self, patience=0.5).all("SELECT")

    async def retrying(self, work: Callable[[], Awaitable[T]]) -> T:
        patience, pause = math.inf if _PATIENT.get() else self.patience, 0.01
        since = time.monotonic()
        while True:
            tried_at = time.monotonic()
            try:
                return await _cancellable(work())
            except psycopg.Error as error:
                if isinstance(error, PoolTimeout) and self._pulse.answered_at > tried_at:
                    since = time.monotonic()
                    continue  # others are getting answers: the pool is busy, and nothing is down
                if not is_transient(error):
                    raise
                if time.monotonic() - since > patience:
                    raise UnavailableError("The database is out of reach. Try again.") from error
                log.info("Waiting for the database: %s", str(error).partition("\n")[0])
                await _cancellable(self.pool.check())  # the idle connections have likely died too
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    async def _borrow(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        conn = await self.pool.getconn()
        try:
            result = await work(conn)
            self._pulse.answered_at = time.monotonic()
            return result
        finally:
            await self.pool.putconn(conn)

    async def all(self, query: str, /, **params: Any) -> list[Row]:
        return await self.retrying(lambda: self._borrow(lambda conn: _fetch(conn, query, params)))

    async def one(self, query: str, /, **params: Any) -> Row | None:
        return next(iter(await self.all(query, **params)), None)

    async def transact(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        async def attempt(conn: Connection) -> T:
            try:
                await conn.execute(_BEGIN, prepare=False)
                result = await work(Transaction(conn))
            except BaseException:
                if not conn.closed:
                    await conn.rollback()
                raise
            await conn.commit()
            return result

        return await self.retrying(lambda: self._borrow(attempt))


async def _configure(conn: Connection) -> None:
    conn.adapters.register_dumper(Packed, PackedDumper)
    set_json_dumps(dumps, conn)
    set_json_loads(orjson.loads, conn)


async def connect(url: str) -> Connection:
    """Open one connection outside the pool."""
    try:
        where = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise SetupError(
            "INTERLOCK_DATABASE_URL is not a Postgres URL. "
            "Write it as postgresql://user:password@host:5432/database."
        ) from None
    options: dict[str, Any] = CONNECTION_OPTIONS | where
    return await Connection.connect(autocommit=True, row_factory=dict_row, **options)


@asynccontextmanager
async def open_database(address: Address, size: int) -> AsyncIterator[Database]:
    options: dict[str, Any] = {
        **CONNECTION_OPTIONS,
        **conninfo_to_dict(address.url),
        "autocommit": True,
        "row_factory": dict_row,
        # A transaction pooler gives each statement another session, where it is not prepared.
        "prepare_threshold": 1 if address.url == address.direct_url else None,
    }
    # A short reconnect timeout stops the pool's back-off from outlasting an outage.
    pool: Pool = AsyncConnectionPool(
        kwargs=options,
        min_size=2,
        max_size=size,
        configure=_configure,
        timeout=2,
        reconnect_timeout=1,
        open=False,
    )
    async with pool:
        yield Database(pool, address)
