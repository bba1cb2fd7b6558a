"""A Postgres connection that runs our statements with less work than a psycopg cursor.

A cursor builds its adapters anew for every statement, and parses a long one again each time. Its
prepared statements are also all dropped at any rollback, which every gated action makes. For each
answer, psycopg has the event loop begin and cease to watch the socket, and sets a timer.
"""

import asyncio
import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import abc, errors, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, PGnotify, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

from interlock.state.base.pace import Pace
from interlock.state.db.waiting import Begun, SocketWatch

Row = dict[str, Any]
T = TypeVar("T")

_MAX_PREPARED = 200  # each holds a plan in its session's memory
_PLACEHOLDER = re.compile(r"%(?:%|\((\w+)\)([sbt]))")
# A change to the schema has outdated the prepared statement, or something has dropped it.
_STALE = (errors.FeatureNotSupported, errors.InvalidSqlStatementName)


class _Numbered(NamedTuple):
    """A statement with `$1` in place of `%(name)s`, and its parameters in that order."""

    text: bytes
    names: list[str]
    formats: list[PyFormat]


@functools.lru_cache(maxsize=1024)
def _numbered(query: str, encoding: str) -> _Numbered:
    formats: dict[str, PyFormat] = {}

    def number(placeholder: re.Match[str]) -> str:
        name, letter = placeholder.groups()
        if name is None:
            return "%"
        formats.setdefault(name, PyFormat(letter))
        return f"${list(formats).index(name) + 1}"

    text = _PLACEHOLDER.sub(number, query).encode(encoding)
    return _Numbered(text, list(formats), list(formats.values()))


@functools.lru_cache(maxsize=1024)
def _decoded(*names: bytes) -> list[str]:
    return [name.decode() for name in names]


class PacedCursor(psycopg.AsyncCursor[Row]):
    """A cursor that lets other tasks run between large rows. LangGraph's classes use cursors."""

    async def fetchall(self) -> list[Row]:
        pace = Pace()
        rows = []
        while (row := await self.fetchone()) is not None:
            rows.append(row)
            await pace.give_way()
        return rows


class Connection(psycopg.AsyncConnection[Row]):
    """psycopg's connection, with `rows`, `command` and `notifications`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cursor_factory = PacedCursor
        self._prepared_names: dict[tuple[bytes, Any], bytes] | None = None
        """By text and types of parameters. The name is empty after a statement's first use."""
        self._prepared_count = 0
        self._numbers = itertools.count()
        self._watch: SocketWatch | None = None

    def prepare_statements(self) -> None:
        """Have `rows` prepare each statement at its second use."""
        self.prepare_threshold = None  # or psycopg would drop ours along with its own
        self._prepared_names = {}

    @functools.cached_property
    def _transformer(self) -> abc.Transformer:
        return Transformer(self)

    async def rows(self, query: str, params: Mapping[str, Any]) -> list[Row]:
        """Run a statement with `%(name)s` parameters, and return its rows, if it has any."""
        transformer = self._transformer
        statement = _numbered(query, transformer.encoding)
        async with self.lock:
            values = [params[name] for name in statement.names]
            result = await self._converse(self._execute(statement, values))
        if not (result.ntuples and result.nfields):
            return []
        names = _decoded(*map(result.fname, range(result.nfields)))
        count = result.ntuples
        rows: list[Row] = []
        pace = Pace()
        while len(rows) < count:
            transformer.set_pgresult(result)  # another statement may use it during a pause
            try:
                for index in range(len(rows), count):
                    rows.append(dict(zip(names, transformer.load_row(index, tuple))))  # noqa: B905
                    if pace.is_due:
                        break
            finally:
                transformer.set_pgresult(None)
            await pace.give_way()
        return rows

    async def command(self, text: bytes) -> None:
        """Run statements that have no parameters and no rows, such as COMMIT."""
        async with self.lock:
            await self._converse(self._send_command(text))

    async def notifications(self) -> list[tuple[str, str]]:
        """Wait until Postgres sends something, and return the channels and payloads in that."""
        async with self.lock:
            notices = await self._converse(self._read_notices())
        return [(notice.relname.decode(), notice.extra.decode()) for notice in notices]

    def _read_notices(self) -> PQGen[list[PGnotify]]:
        while not (yield Wait.R):
            pass
        self.pgconn.consume_input()
        return list(iter(self.pgconn.notifies, None))

    async def _converse(self, steps: PQGen[T]) -> T:
        """Do what `wait` does. It takes over for a long statement, and for a cancel."""
        try:
            waits_for = next(steps)
            while waits_for == Wait.R:
                if not (self._watch and self._watch.is_on):
                    self._watch = SocketWatch(self.pgconn.socket)
                await self._watch.readable()
                waits_for = steps.send(Ready.R)
                # More is to come. The socket may have been reset, which uvloop reports only once.
                self._end_watch()
        except StopIteration as end:
            result: T = end.value
            return result
        except asyncio.CancelledError as cancel:
            return await self.wait(Begun(steps, Wait.R, cancel))
        except BaseException:
            self._end_watch()  # libpq may have closed the socket
            raise
        return await self.wait(Begun(steps, waits_for, None))

    async def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        self._end_watch()
        return await super().wait(gen, *arguments, **options)

    async def close(self) -> None:
        self._end_watch()
        await super().close()

    def _end_watch(self) -> None:
        if self._watch:
            self._watch.end()

    def _send_command(self, text: bytes) -> PQGen[PGresult]:
        self.pgconn.send_query(text)
        return (yield from self._result())

    def _execute(self, statement: _Numbered, values: list[Any]) -> PQGen[PGresult]:
        """Send a statement, by its name if it is prepared, and return its result."""
        dumped = self._transformer.dump_sequence(values, statement.formats)
        types = self._transformer.types
        formats = self._transformer.formats
        key = (statement.text, types)
        names = self._prepared_names
        name = names and names.get(key)
        if not name:
            name = yield from self._prepare_if_seen(key)
        if name:
            self.pgconn.send_query_prepared(name, dumped, formats, Format.BINARY)
        else:
            self.pgconn.send_query_params(statement.text, dumped, types, formats, Format.BINARY)
        try:
            return (yield from self._result())
        except _STALE:
            if names:
                names.pop(key, None)
            raise

    def _prepare_if_seen(self, key: tuple[bytes, Any]) -> PQGen[bytes | None]:
        """Prepare a statement that has been used before, and return its name. Else note it."""
        names = self._prepared_names
        if names is None:
            return None
        is_full = self._prepared_count >= _MAX_PREPARED or len(names) >= 5 * _MAX_PREPARED
        if is_full and self.pgconn.transaction_status != TransactionStatus.INERROR:
            names.clear()
            yield from self._send_command(b"DEALLOCATE ALL")
            self._prepared_count = 0
        if key not in names:
            names[key] = b""
            return None
        name = b"interlock_%d" % next(self._numbers)
        self._prepared_count += 1
        self.pgconn.send_prepare(name, *key)
        yield from self._result()
        names[key] = name
        return name

    def _result(self) -> PQGen[PGresult]:
        """Wait for the result of what was sent, and raise if it is an error."""
        results: list[PGresult] = yield from generators.execute(self.pgconn)
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result, encoding=self._transformer.encoding)
        return results[0]
