"""Group commit: what all of a process's runs write goes out as one statement at a time.

Every row is fenced on its run's attempt, so a worker that has lost a run writes nothing.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from interlock.state.base.errors import FencedError
from interlock.state.db.arrays import pack
from interlock.state.db.pool import Database
from interlock.state.db.signals import CHANNEL, Signals
from interlock.state.records.runs import Fence

_MAX_ENTRIES = 500
_MAX_EVENTS_IN_ENTRY = 100
_LINGER_SECONDS = 0.004
_EVENT_LINGER_SECONDS = 0.04


@dataclass(frozen=True, eq=False)
class Table:
    """A kind of row, and the statement that takes a batch of them from `{rows}`."""

    name: str
    columns: dict[str, str]
    statement: str
    key: int = 0
    """For an upsert, how many leading columns identify a row; only the last one is sent."""


Rows = Sequence[tuple[Table, Sequence[tuple[Any, ...]]]]


@dataclass
class _Entry:
    fence: Fence
    rows: Rows
    events: list[Any] = field(default_factory=list)
    """Of an entry from `log`: the very list that is in `rows`, which grows until it is sent."""
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)


_HELD = Table("held", {"run_id": "uuid", "attempt": "int4", "announce": "bool"}, "")


def _source(table: Table, alias: str = "new") -> str:
    # A subquery hides each array's length, or Postgres would plan the statement anew every time.
    columns = {"fence": "int4", **table.columns}
    arrays = (f"(SELECT %({table.name}_{name})b::{kind}[])" for name, kind in columns.items())
    return f"unnest({', '.join(arrays)}) AS {alias} ({', '.join(columns)})"


def _arrays(table: Table, rows: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    columns = zip({"fence": "int4", **table.columns}.items(), zip(*rows, strict=True), strict=True)
    return {f"{table.name}_{name}": pack(kind, values) for (name, kind), values in columns}


@cache
def _statement(tables: tuple[Table, ...]) -> str:
    writes = "".join(
        f", write_{table.name} AS ("
        + table.statement.format(rows=f"{_source(table)} JOIN live USING (fence)")
        + ")"
        for table in tables
    )
    return f"""
        WITH live AS MATERIALIZED (
            SELECT held.fence, held.run_id, held.announce, run.thread_id, run.task_id
            FROM {_source(_HELD, "held")}, LATERAL (
                SELECT thread_id, task_id FROM runs
                WHERE id = held.run_id AND attempt = held.attempt AND status || '' = 'running'
                FOR SHARE
            ) run
        ){writes}
        SELECT fence,
            CASE WHEN announce THEN pg_notify('{CHANNEL}', %(origin)s || ' ' || run_id) END IS NULL
        FROM live"""


class Journal:
    def __init__(self, db: Database, signals: Signals) -> None:
        self._db = db.patient()
        self._signals = signals
        self._entries: list[_Entry] = []
        self._latest: dict[Fence, _Entry] = {}
        self._due = asyncio.Event()
        self._lingers: dict[float, asyncio.TimerHandle] = {}

    def write(self, fence: Fence, rows: Rows, *, urgent: bool = True) -> asyncio.Future[None]:
        """Queue rows to commit together, after all that the run queued before them.

        Rows that are not urgent wait a moment for others to share their commit.
        """
        self._commit_within(0 if urgent else _LINGER_SECONDS)
        return self._add(_Entry(fence, rows)).done

    def log(
        self, fence: Fence, table: Table, event: tuple[Any, ...], *, urgent: bool
    ) -> asyncio.Future[None]:
        """Queue one row, which the run's followers get once it is committed."""
        entry = self._latest.get(fence)
        if entry and 0 < len(entry.events) < _MAX_EVENTS_IN_ENTRY:
            entry.events.append(event)
        else:
            events = [event]
            entry = self._add(_Entry(fence, [(table, events)], events))
        self._commit_within(0 if urgent else _EVENT_LINGER_SECONDS)
        return entry.done

    def _add(self, entry: _Entry) -> _Entry:
        self._entries.append(entry)
        self._latest[entry.fence] = entry
        return entry

    def _commit_within(self, seconds: float) -> None:
        if not seconds:
            self._due.set()
        elif seconds not in self._lingers:
            self._lingers[seconds] = asyncio.get_running_loop().call_later(seconds, self._due.set)

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            while self._lingers:
                self._lingers.popitem()[1].cancel()
            entries, self._entries, self._latest = self._entries, [], {}
            for start in range(0, len(entries), _MAX_ENTRIES):
                await self._commit(entries[start : start + _MAX_ENTRIES])

    async def _commit(self, entries: list[_Entry]) -> None:
        try:
            live = await self._send(entries)
        except Exception as error:
            if len(entries) == 1:
                return _settle(entries[0], error)
            # One bad row must not fail the other runs in its batch.
            await self._commit(entries[: len(entries) // 2])
            return await self._commit(entries[len(entries) // 2 :])
        for entry in entries:
            if entry.fence not in live:
                _settle(entry, FencedError(f"Run {entry.fence.run_id} is no longer this worker's."))
                continue
            if entry.events:
                self._signals.publish(entry.fence.run_id, *entry.events)
            _settle(entry, None)
        return None

    async def _send(self, entries: list[_Entry]) -> set[Fence]:
        numbers: dict[Fence, int] = {}
        tables: dict[Table, dict[Any, tuple[Any, ...]]] = {}
        for entry in entries:
            number = numbers.setdefault(entry.fence, len(numbers) + 1)
            for table, rows in entry.rows:
                batch = tables.setdefault(table, {}) if rows else {}
                for row in rows:
                    batch[(number, *row[: table.key]) if table.key else len(batch)] = (number, *row)
        fences = list(numbers)
        announced = {entry.fence for entry in entries if entry.events}
        held = [(number, *fence, fence in announced) for fence, number in numbers.items()]
        params = {"origin": self._signals.origin} | _arrays(_HELD, held)
        for table, batch in tables.items():
            params |= _arrays(table, batch.values())
        statement = _statement(tuple(sorted(tables, key=lambda table: table.name)))
        return {fences[row["fence"] - 1] for row in await self._db.all(statement, **params)}


def _settle(entry: _Entry, error: Exception | None) -> None:
    if entry.done.done():
        return
    if error is None:
        entry.done.set_result(None)
    else:
        entry.done.set_exception(error)
        entry.done.exception()  # nobody awaits a row that is written in passing
