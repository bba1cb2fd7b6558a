"""Each run's ordered log of events."""

from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any
from uuid import UUID

from interlock.state.base.json_data import dumps
from interlock.state.base.pace import pause
from interlock.state.db.journal import Table
from interlock.state.db.outlines import Cutter
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.db.signals import CHANNEL
from interlock.state.records.runs import Event

PAGE = 500
OUTLINE_MARK = b"\x01"
"""Begins the `data` of an event that is stored as an outline. No JSON begins so."""
IS_OUTLINE = f"substring(data FOR 1) = '\\x{OUTLINE_MARK.hex()}'"
_TOKEN_MARK = b"\x02"
"""Begins the `data` of tokens that are stored as an earlier event's number and their own texts.

Those are a line each, and the row has the number of the last.
"""
_SEQ_DIGITS = 10
_TOKENS_START = len(_TOKEN_MARK) + _SEQ_DIGITS
_FULL_ROW_BYTES = 500
_AFTER_TEXT = b',"additional_kwargs":'
LONG_BYTES = 250_000
_BATCH_BYTES = 2_000_000
_WHOLE = f"CASE WHEN {IS_OUTLINE} THEN joined(thread_id, substring(data FROM 2)) ELSE data END"
_DATA_AND_ENDING = f"""
    (SELECT CASE WHEN length(whole) < {LONG_BYTES} OR starts_with(name, 'messages') THEN whole
        ELSE '' END FROM (SELECT {_WHOLE} AS whole OFFSET 0) once) AS data,
    CASE WHEN substring(data FOR 1) = '\\x{_TOKEN_MARK.hex()}' THEN (
        SELECT substring(data FROM position('\\x{_AFTER_TEXT.hex()}'::bytea IN data))
        FROM events WHERE run_id = runs.id
            AND seq = encode(substring(event.data FROM 2 FOR {_SEQ_DIGITS}), 'escape')::int
    ) END AS tokens_ending"""


def _as_one_row(last: tuple[Any, ...], row: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Return one row for two, if both hold tokens of one reply and there is room."""
    seq, name, data = row
    held = last[2]
    if not (held.startswith(_TOKEN_MARK) and held.startswith(data[:_TOKENS_START])):
        return None
    if len(held) > _FULL_ROW_BYTES or last[:2] != (seq - 1, name):
        return None
    return seq, name, held + b"\n" + data[_TOKENS_START:]


# Numbered by the worker, so a batch that is sent again after a lost reply adds nothing.
TABLE = Table(
    "events",
    {"seq": "int4", "name": "text", "data": "bytea"},
    """INSERT INTO events (run_id, seq, name, data)
    SELECT run_id, seq, name, data FROM {rows} ON CONFLICT DO NOTHING""",
    as_one_row=_as_one_row,
)


def outlined(event: Event, cutter: Cutter) -> Event:
    """Return an event that may hold a state as it is stored: as an outline, if it is long."""
    if outline := cutter.outline(event.data, "json"):
        return event._replace(data=OUTLINE_MARK + outline)
    return event


class TokenShortener:
    """Leaves out of a run's token events what they repeat, which is nearly all but their text."""

    def __init__(self) -> None:
        self._last_whole_seq = 0
        self._its_ending = b""

    def stored(self, event: Event) -> Event:
        """Return a message's event as it is stored. Give it a run's in order."""
        start, separator, ending = event.data.partition(_AFTER_TEXT)
        if not separator:
            return event
        if ending != self._its_ending:
            self._last_whole_seq = event.seq
            self._its_ending = ending
            return event
        like = b"%0*d" % (_SEQ_DIGITS, self._last_whole_seq)
        return Event(event.seq, event.name, _TOKEN_MARK + like + start)


async def read(sql: Sql, run_id: UUID, after: int, limit: int = PAGE) -> tuple[list[Event], bool]:
    """Return the run's events after a sequence number, and whether the run has ended or is gone.

    Both come from the same snapshot. A long event, unless it is a message, has no data: that is
    left to `in_batches`.
    """
    # The LEFT JOIN gives the run's status even if there are no events, in a row without a `seq`.
    rows = await sql.all(
        f"""SELECT status IN ('pending', 'running') AS live, seq, name, {_DATA_AND_ENDING}
        FROM runs LEFT JOIN LATERAL (
            SELECT * FROM events WHERE run_id = runs.id AND seq > %(after)s
            ORDER BY seq LIMIT %(limit)s
        ) event ON true
        WHERE runs.id = %(id)s ORDER BY seq""",
        id=run_id,
        after=after,
        limit=limit,
    )
    found = (event for row in rows if row["seq"] for event in _events_in(row) if event.seq > after)
    events = list(islice(found, limit))
    has_ended = not (rows and rows[0]["live"])
    return events, has_ended


async def in_batches(sql: Sql, run_id: UUID, events: list[Event]) -> AsyncIterator[list[Event]]:
    """Yield events whole, and few enough at a time to be sent at once."""
    batch: list[Event] = []
    size = 0
    for event in events:
        if size > _BATCH_BYTES:
            yield batch
            await pause()
            batch = []
            size = 0
        if not event.data:
            row = await sql.one(
                f"""SELECT {_WHOLE} AS data FROM events JOIN runs ON runs.id = run_id
                WHERE run_id = %(id)s AND seq = %(seq)s""",
                id=run_id,
                seq=event.seq,
            )
            if row is None:  # the run has been deleted
                break
            event = event._replace(data=row["data"])
        batch.append(event)
        size += len(event.data)
    yield batch


def _events_in(row: Row) -> list[Event]:
    if row["tokens_ending"] is None:
        return [Event(row["seq"], row["name"], row["data"])]
    starts = row["data"][_TOKENS_START:].split(b"\n")
    return [
        Event(seq, row["name"], start + row["tokens_ending"])
        for seq, start in enumerate(starts, row["seq"] - len(starts) + 1)
    ]


async def append(tx: Transaction, run_id: UUID, name: str, payloads: Sequence[Any]) -> None:
    """Add an event for each payload to the log of a run that sleeps, and wake its followers.

    The caller holds the lock of the run's thread.
    """
    # `%(data)b` sends the array in binary. IS NULL turns the `void` of pg_notify into a boolean.
    await tx.all(
        f"""WITH added AS (
            INSERT INTO events (run_id, seq, name, data)
            SELECT %(id)s, last.seq + new.seq, %(name)s, new.data
            FROM unnest(%(data)b::bytea[]) WITH ORDINALITY new (data, seq),
                (SELECT coalesce(max(seq), 0) AS seq FROM events WHERE run_id = %(id)s) last
        ) SELECT pg_notify('{CHANNEL}', '* ' || %(id)s) IS NULL""",
        id=run_id,
        name=name,
        data=[dumps(data) for data in payloads],
    )
