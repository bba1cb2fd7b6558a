"""The connection pool, and riding out a database that restarts, fails over or is full."""

import asyncio
import contextvars
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import orjson
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg.types.json import set_json_dumps, set_json_loads
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from interlock.state.base.errors import SetupError
from interlock.state.base.json_data import dumps
from interlock.state.base.loops import await_on_server
from interlock.state.db.arrays import Packed, PackedDumper
from interlock.state.db.connection import Connection as Connection
from interlock.state.db.connection import Row as Row
from interlock.state.db.fair_pool import FairPool
from interlock.state.db.trouble import DISK_FULL, OUT_OF_REACH, READ_ONLY, Trouble, Troubles

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
_BRIEF_SECONDS = 1
_PATIENT = contextvars.ContextVar("patient", default=False)
# A frozen process must not hold its locks for longer than a take-over takes.
_BEGIN = b"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '4s'"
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
    """Where the database is. It has no `repr`, because the URLs may hold a password."""

    url: str
    direct_url: str
    """The same database without a pooler between, for LISTEN and migrations."""
    folder: Path | None = None
    """Where its files are, if it is the embedded Postgres."""


class Condition(NamedTuple):
    """SQL for another statement's WHERE, with the parameters that it names."""

    sql: str
    params: dict[str, Any]


class Sql(Protocol):
    """What runs statements: a `Database`, which commits each by itself, or a `Transaction`."""

    async def all(self, query: str, /, **params: Any) -> list[Row]:
        """Run a statement with `%(name)s` parameters, and return its rows."""

    async def one(self, query: str, /, **params: Any) -> Row | None:
        """Run a statement, and return its first row, or None if it has none."""


@dataclass(frozen=True)
class Transaction:
    """An open transaction, as `Database.transact` hands it to its work."""

    conn: Connection

    async def all(self, query: str, /, **params: Any) -> list[Row]:
        return await self.conn.rows(query, params)

    async def one(self, query: str, /, **params: Any) -> Row | None:
        return next(iter(await self.all(query, **params)), None)

    async def try_in_savepoint(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of `work`, or None if it fails.

        Then only what it did is undone, and the transaction goes on. A transient error is raised,
        so that the whole transaction is tried again.
        """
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
    """Whether the same statement may succeed if it is tried again."""
    if isinstance(error, errors.IdleInTransactionSessionTimeout | errors.ReadOnlySqlTransaction):
        return True
    # Classes 08, 40, 53 and 57: lost connection, deadlock, no resources, shutdown.
    transient_classes = {"08", "40", "53", "57"}
    return (
        isinstance(error, psycopg.OperationalError)
        and (error.sqlstate or "08")[:2] in transient_classes
    )


async def _without_losing_cancel(work: Awaitable[T]) -> T:
    """Await `work`, and raise CancelledError if the task was cancelled meanwhile.

    A cancel is lost if it arrives as the pool hands over a connection, or as a query fails.
    """
    task = asyncio.current_task()
    cancels_before = task.cancelling() if task else 0
    try:
        result = await work
    except Exception:
        if not task or task.cancelling() <= cancels_before:
            raise
    else:
        if not task or task.cancelling() <= cancels_before:
            return result
    raise asyncio.CancelledError


def patient_context() -> contextvars.Context:
    """Return a context whose tasks wait out an outage of any length, through any `Database`.

    A worker runs its jobs in one.
    """
    context = contextvars.copy_context()
    context.run(_PATIENT.set, True)
    return context


@dataclass
class _LastAnswer:
    """When a pool last got an answer. The copies of a `Database` share one."""

    answered_at: float = 0


@dataclass(frozen=True)
class Database:
    """Runs statements, again if the connection fails. Each must be safe to repeat."""

    pool: FairPool
    address: Address
    troubles: Troubles
    patience: float = PATIENCE_SECONDS
    """For how many seconds a statement is tried again while the database is out of reach."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    """The pool's. Statements run on it, whichever loop awaits them."""
    _last_answer: _LastAnswer = field(default_factory=_LastAnswer)

    def patient(self) -> Self:
        """Return the same database, but retrying until Postgres is back, for background work."""
        return self._patient_copy

    @cached_property
    def _patient_copy(self) -> Self:
        return replace(self, patience=math.inf)

    @property
    def plain_pool(self) -> AsyncConnectionPool[psycopg.AsyncConnection[Row]]:
        """The same pool, under the type that LangGraph's classes ask for."""
        return cast("AsyncConnectionPool[Any]", self.pool)

    @property
    def is_busy(self) -> bool:
        """Whether anything waits for a connection."""
        return self.pool.has_waiters

    async def ping(self) -> None:
        """Raise UnavailableError unless the database answers soon and takes writes."""
        hasty = replace(self, patience=0.5)
        self.troubles.check_room()
        if self.troubles.was_full_at is not None:
            await hasty._check_room_again(self.troubles.was_full_at)
        if self.is_busy and time.monotonic() - self._last_answer.answered_at < 1:
            return  # it answers others, and a probe must not wait behind them all
        # It locks no row, but is refused as a write would be.
        await hasty.all("SELECT FROM milestones WHERE false FOR SHARE")

    async def _check_room_again(self, was_full_at: float) -> None:
        """Raise UnavailableError unless a new file fits on a disk that was full.

        A small write would show nothing, since it may fit into a page that exists.
        """

        async def write_and_undo(conn: Connection) -> None:
            async with conn.transaction(force_rollback=True):
                await conn.execute(
                    f"""CREATE UNLOGGED TABLE room_{secrets.token_hex(8)} AS
                    SELECT repeat('.', 1000) FROM generate_series(1, 1000)"""
                )

        if time.monotonic() - was_full_at < _BRIEF_SECONDS:
            raise DISK_FULL.error()
        self.troubles.was_full_at = time.monotonic()  # so that other checks do not write too
        await self.retrying(lambda: self._with_connection(write_and_undo))
        self.troubles.was_full_at = None

    async def retrying(self, work: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `work`, calling it again after each transient error.

        Raises UnavailableError once the errors have lasted longer than `patience`.
        """
        if asyncio.get_running_loop() is not self.loop:
            return await await_on_server(self.loop, self.retrying(work))
        patience = math.inf if _PATIENT.get() else self.patience
        pause = 0.01
        failing_since = time.monotonic()
        while True:
            tried_at = time.monotonic()
            try:
                return await _without_losing_cancel(work())
            except psycopg.Error as error:
                if isinstance(error, PoolTimeout) and self._last_answer.answered_at > tried_at:
                    failing_since = time.monotonic()
                    continue  # others are getting answers: the pool is busy, and nothing is down
                if not is_transient(error):
                    raise
                trouble = self.troubles.behind(error)
                detail = str(error).partition("\n")[0]
                failing_for = time.monotonic() - failing_since
                if trouble != OUT_OF_REACH or failing_for > min(patience, _BRIEF_SECONDS):
                    self.troubles.report(trouble, detail)
                if failing_for > patience:
                    raise trouble.error() from error
                log.info("Waiting for the database: %s", detail)
                await _without_losing_cancel(self._renew_connections(trouble))
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    async def _renew_connections(self, trouble: Trouble) -> None:
        """Replace the connections that are likely to meet the same trouble."""
        if trouble == READ_ONLY:  # they may lead to the old primary, or keep its setting
            await self.pool.drain()
        else:
            await self.pool.check()

    async def _with_connection(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Call `work` once with a connection from the pool, and note that the database answered."""
        conn = await self.pool.getconn()
        try:
            result = await work(conn)
            self._last_answer.answered_at = time.monotonic()
            return result
        finally:
            await self.pool.putconn(conn)

    async def all(self, query: str, /, **params: Any) -> list[Row]:
        return await self._rows(query, params)

    async def one(self, query: str, /, **params: Any) -> Row | None:
        return next(iter(await self._rows(query, params)), None)

    def _rows(self, query: str, params: dict[str, Any]) -> Awaitable[list[Row]]:
        return self.retrying(lambda: self._with_connection(lambda conn: conn.rows(query, params)))

    async def transact(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run `work` in a transaction and commit. After a transient error, all of it runs again."""

        async def attempt(conn: Connection) -> T:
            try:
                await conn.command(_BEGIN)
                result = await work(Transaction(conn))
            except BaseException:
                if not conn.closed:
                    await conn.rollback()
                raise
            await conn.command(b"COMMIT")
            return result

        return await self.retrying(lambda: self._with_connection(attempt))


async def _configure(address: Address, conn: Connection) -> None:
    """Teach a new connection our packed arrays and our JSON encoding, and have it prepare."""
    # A transaction pooler gives each statement another session, where it is not prepared.
    if address.url == address.direct_url:
        conn.prepare_statements()
    conn.adapters.register_dumper(Packed, PackedDumper)
    set_json_dumps(dumps, conn)
    set_json_loads(orjson.loads, conn)


async def connect(url: str) -> Connection:
    """Open one connection outside the pool."""
    try:
        url_options = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise SetupError(
            "INTERLOCK_DATABASE_URL is not a Postgres URL. "
            "Write it as postgresql://user:password@host:5432/database."
        ) from None
    options: dict[str, Any] = CONNECTION_OPTIONS | url_options
    return await Connection.connect(autocommit=True, row_factory=dict_row, **options)


@asynccontextmanager
async def open_database(address: Address, size: int) -> AsyncIterator[Database]:
    """Yield a `Database` on a pool of up to `size` connections, and close it afterwards."""
    options: dict[str, Any] = {
        **CONNECTION_OPTIONS,
        **conninfo_to_dict(address.url),
        "autocommit": True,
        "row_factory": dict_row,
        "prepare_threshold": None,
    }
    # A short reconnect timeout stops the pool's back-off from outlasting an outage.
    pool = FairPool(
        connection_class=Connection,
        kwargs=options,
        min_size=2,
        max_size=size,
        configure=partial(_configure, address),
        timeout=2,
        reconnect_timeout=1,
        open=False,
    )
    async with pool:
        yield Database(pool, address, Troubles(address.folder))
