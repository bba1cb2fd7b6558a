"""Group commit: what all of a process's runs write goes out as one statement at a time.

Every row is fenced on its run's attempt, so a worker that has lost a run writes nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from operator import itemgetter
from typing import Any

from interlock.state.base.errors import FencedError
from interlock.state.db.arrays import pack
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.records.runs import Fence

_MAX_ENTRIES = 500
_MAX_BYTES = 8_000_000
_MAX_EVENTS_IN_ENTRY = 100
_MAX_GROUPS_IN_ENTRY = 8
_LINGER_SECONDS = 0.004
_EVENT_LINGER_SECONDS = 0.04


@dataclass(frozen=True, eq=False)
class Table:
    """A kind of row, and the statement that takes a batch of them from `{rows}`."""

    name: str
    columns: dict[str, str]
    """The Postgres type of each value in a row, by its name."""
    statement: str
    key: int = 0
    """For an upsert, how many leading columns identify a row; only the last one is sent."""
    as_one_row: Callable[[tuple[Any, ...], tuple[Any, ...]], tuple[Any, ...] | None] | None = None
    """For `log`: returns a row in place of the last and the next, where one can hold both."""


Rows = Sequence[tuple[Table, Sequence[tuple[Any, ...]]]]
"""Rows to write, grouped by their table."""


@dataclass(slots=True)
class _Entry:
    """Rows of one run that commit together, and the future that says when they have."""

    fence: Fence
    rows: Rows
    writer: object
    events: list[Any]
    """What the run's followers get once the rows are committed."""
    logged_rows: list[tuple[Any, ...]]
    """Of an entry from `log`: the very list that is in `rows`, which grows until it is sent."""
    done: asyncio.Future[None]


class _Queue(list[_Entry]):
    """The entries of one run that wait, in order."""

    is_due = False
    """They go into the next commit."""


# The runs that a batch writes for.
_FENCES = Table("held", {"run_id": "uuid", "attempt": "int4"}, "")


def _unnest_clause(table: Table, alias: str = "new") -> str:
    """Return the SQL that turns a table's array parameters back into rows."""
    # A subquery hides each array's length, or Postgres would plan the statement anew every time.
    columns = {"fence": "int4", **table.columns}
    arrays = (f"(SELECT %({table.name}_{name})b::{kind}[])" for name, kind in columns.items())
    return f"unnest({', '.join(arrays)}) AS {alias} ({', '.join(columns)})"


def _array_parameters(
    table: Table, fence_numbers: list[int], rows: Sequence[tuple[Any, ...]]
) -> dict[str, Any]:
    """Return rows as the statement's parameters: one array for each column.

    A row replaces an earlier one with its fence and its key.
    """
    types = {"fence": "int4", **table.columns}
    columns: list[Sequence[Any]] = [fence_numbers, *zip(*rows, strict=True)]
    if table.key:
        last_of_key = dict(zip(zip(*columns[: table.key + 1], strict=True), count(), strict=False))
        if len(last_of_key) < len(rows):
            columns = [[column[index] for index in last_of_key.values()] for column in columns]
    return {
        f"{table.name}_{name}": pack(types[name], values)
        for name, values in zip(types, columns, strict=True)
    }


@cache
def _batch_statement(tables: tuple[Table, ...]) -> str:
    """Return the one statement that writes a batch to these tables.

    It writes only for the runs that are still at their fence's attempt, and returns the others.
    """
    writes = "".join(
        f", write_{table.name} AS ("
        + table.statement.format(rows=f"{_unnest_clause(table)} JOIN live USING (fence)")
        + ")"
        for table in tables
    )
    # `status || ''` keeps the planner off the indexes on status, so that it finds each run by id.
    return f"""
        WITH live AS MATERIALIZED (
            SELECT held.fence, held.run_id, run.thread_id, run.task_id
            FROM {_unnest_clause(_FENCES, "held")}, LATERAL (
                SELECT thread_id, task_id FROM runs
                WHERE id = held.run_id AND attempt = held.attempt AND status || '' = 'running'
                FOR SHARE
            ) run
        ){writes}
        SELECT fence FROM unnest((SELECT %(held_fence)b::int4[])) fence
        WHERE fence NOT IN (SELECT fence FROM live)"""


class Journal:
    """The queues of rows that this process's runs write, and the loop that commits them."""

    def __init__(self, db: Database, signals: Signals) -> None:
        self._db = db.patient()
        self._signals = signals
        self._loop = asyncio.get_running_loop()
        self._queues: defaultdict[Fence, _Queue] = defaultdict(_Queue)
        self._due = asyncio.Event()
        self._is_committing = False
        self._linger: asyncio.TimerHandle | None = None
        self._event_linger: asyncio.TimerHandle | None = None

    def write(
        self, fence: Fence, rows: Rows, *, urgent: bool = True, writer: object = None
    ) -> asyncio.Future[None]:
        """Queue rows to commit together, after all that the run queued before them.

        Rows that are not urgent wait a moment for others to share their commit. Rows that one
        `writer` queues one after another may share a future, so cancelling it cancels it for all.
        """
        queue = self._queues[fence]
        queue.is_due = True
        if urgent:
            self._due.set()
        elif self._linger is None:
            self._linger = self._loop.call_later(_LINGER_SECONDS, self._due.set)
        return self._enqueue(queue, fence, rows, writer).done

    def write_in_passing(self, fence: Fence, rows: Rows, writer: object) -> asyncio.Future[None]:
        """Queue rows that nothing waits for yet. They linger as long as an event does."""
        self._start_event_linger()
        return self._enqueue(self._queues[fence], fence, rows, writer).done

    def commit_if_alone(self, fence: Fence) -> None:
        """Begin a commit now if only this run writes. Its next commit is then the quicker."""
        if self._queues.keys() == {fence} and not self._is_committing:
            self._commit_all()

    def log(
        self, fence: Fence, table: Table, event: Any, row: tuple[Any, ...], *, urgent: bool
    ) -> asyncio.Future[None]:
        """Queue an event's row. The run's followers get the event once that is committed."""
        queue = self._queues[fence]
        entry = queue[-1] if queue else None
        if not (entry and entry.logged_rows and len(entry.events) < _MAX_EVENTS_IN_ENTRY):
            rows = [row]
            entry = self._enqueue(queue, fence, [(table, rows)])
            entry.logged_rows = rows
            self._start_event_linger()
        elif both := table.as_one_row and table.as_one_row(entry.logged_rows[-1], row):
            entry.logged_rows[-1] = both
        else:
            entry.logged_rows.append(row)
        entry.events.append(event)
        if urgent:
            queue.is_due = True
            self._due.set()
        return entry.done

    def log_as(self, fence: Fence, event: tuple[Any, ...], rows: Rows) -> asyncio.Future[None]:
        """Queue an event that is stored as these rows. Its followers get it as it is."""
        entry = self._enqueue(self._queues[fence], fence, rows)
        entry.events.append(event)
        self._start_event_linger()
        return entry.done

    def _enqueue(self, queue: _Queue, fence: Fence, rows: Rows, writer: object = None) -> _Entry:
        if writer and queue and (last := queue[-1]).writer == writer:
            if len(last.rows) < _MAX_GROUPS_IN_ENTRY and not last.done.cancelled():
                last.rows = [*last.rows, *rows]
                return last
        entry = _Entry(fence, rows, writer, [], [], self._loop.create_future())
        queue.append(entry)
        return entry

    def _start_event_linger(self) -> None:
        if self._event_linger is None:
            self._event_linger = self._loop.call_later(_EVENT_LINGER_SECONDS, self._commit_all)

    def _commit_all(self) -> None:
        for queue in self._queues.values():
            queue.is_due = True
        self._due.set()
        self._end_event_linger()

    def _end_event_linger(self) -> None:
        if self._event_linger:
            self._event_linger.cancel()
            self._event_linger = None

    def _take_due(self) -> list[_Entry]:
        """Return the entries of the runs that are due, and forget them.

        Other runs' events linger on. Each commit of theirs is one more write to their clients.
        """
        due = [fence for fence, queue in self._queues.items() if queue.is_due]
        entries = [*chain.from_iterable(map(self._queues.pop, due))]
        self._due.clear()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if not self._queues:
            self._end_event_linger()
        return entries

    async def run(self) -> None:
        """Commit the rows that fall due, until cancelled."""
        while True:
            await self._due.wait()
            entries = self._take_due()
            self._is_committing = True
            for start in range(0, len(entries), _MAX_ENTRIES):
                await self._commit(entries[start : start + _MAX_ENTRIES])
            self._is_committing = False

    async def _commit(self, entries: list[_Entry]) -> None:
        """Write a batch, publish its events, and give each entry its own result."""
        try:
            lost = await self._send(entries)
        except Exception as error:
            if len(entries) == 1:
                _resolve(entries[0], error)
                return
            # One bad row must not fail the other runs in its batch. A long batch is halved too.
            middle = len(entries) // 2
            await self._commit(entries[:middle])
            await self._commit(entries[middle:])
            return
        for entry in entries:
            if lost and entry.fence in lost:
                _resolve(
                    entry, FencedError(f"Run {entry.fence.run_id} is no longer this worker's.")
                )
                continue
            if entry.events:
                self._signals.announce(entry.fence.run_id, *entry.events)
            _resolve(entry, None)

    async def _send(self, entries: list[_Entry]) -> set[Fence]:
        """Write a batch in one statement. Return the fences that no longer held."""
        # Each row goes with the number of its fence, counted from 1.
        fence_numbers: dict[Fence, int] = {}
        tables: dict[Table, tuple[list[int], list[tuple[Any, ...]]]] = defaultdict(lambda: ([], []))
        for entry in entries:
            number = fence_numbers.setdefault(entry.fence, len(fence_numbers) + 1)
            for table, rows in entry.rows:
                if rows:
                    numbers, batch = tables[table]
                    numbers += [number] * len(rows)
                    batch += rows
        sizes = (_bytes_in(table, batch) for table, (_, batch) in tables.items())
        if len(entries) > 1 and sum(sizes) > _MAX_BYTES:
            raise OverflowError("Packing this batch at once would hold up the event loop.")
        fences = list(fence_numbers)
        params = _array_parameters(_FENCES, list(fence_numbers.values()), fences)
        for table, (numbers, batch) in tables.items():
            params |= _array_parameters(table, numbers, batch)
        statement = _batch_statement(tuple(sorted(tables, key=lambda table: table.name)))
        return {fences[row["fence"] - 1] for row in await self._db.all(statement, **params)}


def _bytes_in(table: Table, rows: list[tuple[Any, ...]]) -> int:
    """Return the size of the rows' last column if it holds bytes, as all long values are."""
    if next(reversed(table.columns.values())) != "bytea":
        return 0
    return sum(map(len, filter(None, map(itemgetter(-1), rows))))


def _resolve(entry: _Entry, error: Exception | None) -> None:
    """Complete an entry's future, with the error if there is one, unless it was cancelled."""
    if entry.done.done():
        return
    if error is None:
        entry.done.set_result(None)
    else:
        entry.done.set_exception(error)
        entry.done.exception()  # nobody awaits a row that is written in passing
