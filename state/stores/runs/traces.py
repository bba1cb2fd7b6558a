"""The entries that only a trace has, stored as pieces that a thread's entries share.

An entry's text is lines of JSON. Each write sends all of its pieces and Postgres skips those that
it has, so nothing is read first and no process has to know what another has deleted.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from uuid import UUID

import orjson

from interlock.state.base import pieces
from interlock.state.base.json_data import dumps
from interlock.state.base.split_texts import Splitter, joined
from interlock.state.db.journal import Rows, Table
from interlock.state.db.pool import Sql, Transaction
from interlock.state.stores.runs.retention import AT_REST, CUTOFF

Kind = Literal["model", "embedding", "route", "tool"]

_ERASED = b"- [erased]"
_BATCH_SIZE = 200

_ENTRIES = Table(
    "trace_entries",
    {"id": "uuid", "started": "float8", "seconds": "float8", "kind": "text", "keys": "bytea"},
    """INSERT INTO trace_entries (run_id, id, started_at, seconds, kind, keys)
    SELECT run_id, id, to_timestamp(started), seconds, kind, keys FROM {rows}
    ON CONFLICT DO NOTHING""",
)
_PIECES = Table(
    "trace_pieces",
    {"key": "bytea", "body": "bytea"},
    """INSERT INTO trace_pieces (thread_id, key, body)
    SELECT thread_id, key, body FROM {rows} ON CONFLICT DO NOTHING""",
    key=1,
)
# A memory that was erased since it was recalled, or is being erased, is left out.
_QUOTES = Table(
    "trace_quotes",
    {"key": "bytea", "body": "bytea", "memory_id": "int8"},
    """INSERT INTO trace_pieces (thread_id, key, body, memory_id)
    SELECT thread_id, key, body, memory_id FROM {rows}
    WHERE EXISTS (SELECT FROM memories m WHERE m.id = memory_id FOR KEY SHARE SKIP LOCKED)
    ON CONFLICT DO NOTHING""",
    key=1,
)


class Quote(NamedTuple):
    """A line of a prompt that quotes a memory. It is stored apart, and is erased with that."""

    line: str
    memory_id: int
    version: str
    """What tells it from other quotes of the memory. A hash of its words would outlive them."""


@dataclass(frozen=True, kw_only=True)
class NewEntry:
    """An entry to store."""

    id: UUID
    kind: Kind
    started: float
    """In seconds since 1970."""
    seconds: float | None = None
    parts: Sequence[Any]
    """JSON values that often recur in other entries, each by itself."""
    messages: Sequence[Any] = ()
    """JSON values that often recur in the same order."""
    quotes: Iterable[Quote] = ()
    """What the first of the messages may hold."""


def rows_of(entry: NewEntry) -> Rows:
    """Return what the journal must write for an entry."""
    splitter = Splitter()
    keys = []
    for part in entry.parts:
        keys += splitter.grouped(splitter.leaves(dumps(part) + b"\n"))
    quoted: list[tuple[bytes, bytes, int]] = []
    if entry.messages:
        first, *others = (dumps(message) + b"\n" for message in entry.messages)
        keys += splitter.grouped(_leaves_around(entry.quotes, first, splitter, quoted))
        keys += splitter.grouped([key for text in others for key in splitter.leaves(text)])
    row = (entry.id, entry.started, entry.seconds, entry.kind, b"".join(keys))
    return [(_ENTRIES, [row]), (_PIECES, list(splitter.pieces.items())), (_QUOTES, quoted)]


def _leaves_around(
    quotes: Iterable[Quote],
    text: bytes,
    splitter: Splitter,
    quoted: list[tuple[bytes, bytes, int]],
) -> list[bytes]:
    """Return the keys of a text's leaves, and add a row to `quoted` for each quote in it."""
    by_line = {dumps(quote.line)[1:-1]: quote for quote in quotes}
    found = sorted((text.rfind(line), -len(line), line) for line in by_line if line in text)
    keys = []
    end = 0
    for start, _, line in found:
        if start >= end:
            quote = by_line[line]
            key = pieces.leaf_key(f"{quote.memory_id} {quote.version}".encode())
            keys += [*splitter.leaves(text[end:start]), key]
            quoted.append((key, line, quote.memory_id))
            end = start + len(line)
    return keys + splitter.leaves(text[end:])


async def contents(sql: Sql, entries: Sequence[tuple[UUID, bytes]]) -> list[list[Any] | None]:
    """Return the parts and then the messages of each entry, given its thread and its keys.

    An entry that was deleted meanwhile gives None.
    """
    keys_by_thread: dict[UUID, set[bytes]] = defaultdict(set)
    for thread_id, keys in entries:
        keys_by_thread[thread_id].update(pieces.keys_in(keys))
    found = {
        thread_id: await _reachable(sql, thread_id, keys, with_leaves=True)
        for thread_id, keys in keys_by_thread.items()
    }
    return [_parsed(keys, found[thread_id]) for thread_id, keys in entries]


def _parsed(keys: bytes, found: dict[bytes, bytes]) -> list[Any] | None:
    try:
        text = joined(pieces.keys_in(keys), found, _ERASED)
        return [orjson.loads(line) for line in text.splitlines()]
    except (KeyError, orjson.JSONDecodeError):
        return None


async def _reachable(
    sql: Sql, thread_id: UUID, keys: set[bytes], *, with_leaves: bool
) -> dict[bytes, bytes]:
    """Return a thread's pieces that have these keys or are in those groups, at any depth."""
    found: dict[bytes, bytes] = {}
    while wanted := [key for key in keys - found.keys() if with_leaves or pieces.is_group(key)]:
        rows = await sql.all(
            """SELECT key, body FROM trace_pieces
            WHERE thread_id = %(thread)s AND key = ANY(%(keys)b::bytea[])""",
            thread=thread_id,
            keys=wanted,
        )
        found |= {row["key"]: row["body"] for row in rows}
        groups = (row["body"] for row in rows if pieces.is_group(row["key"]))
        keys = {key for group in groups for key in pieces.keys_in(group)}
    return found


_ENTRIES_OF_T = "trace_entries e JOIN runs ON runs.id = e.run_id WHERE runs.thread_id = t.id"


async def threads_to_prune(sql: Sql, days: float, after: UUID) -> list[UUID]:
    """Return one batch of threads at rest that have old entries, or pieces and no entry."""
    rows = await sql.all(
        f"""SELECT id FROM threads t
        WHERE id > %(after)s AND created_at < {CUTOFF}
            AND EXISTS (SELECT FROM trace_pieces WHERE thread_id = t.id)
            AND (SELECT coalesce(min(runs.updated_at) < {CUTOFF}, true) FROM {_ENTRIES_OF_T})
            AND {AT_REST}
        ORDER BY id LIMIT {_BATCH_SIZE}""",
        days=days,
        after=after,
    )
    return [row["id"] for row in rows]


async def prune(tx: Transaction, thread_id: UUID, days: float) -> None:
    """Delete the entries of a thread's old runs, and the pieces that no other entry needs."""
    # No run can be added while this lock is held, so none counts on a piece that is about to go.
    lock = "SELECT 1 FROM threads WHERE id = %(id)s FOR UPDATE SKIP LOCKED"
    at_rest = f"SELECT 1 FROM threads t WHERE id = %(id)s AND {AT_REST}"
    if not (await tx.one(lock, id=thread_id) and await tx.one(at_rest, id=thread_id)):
        return
    await tx.all(
        f"""DELETE FROM trace_entries USING runs
        WHERE runs.id = run_id AND thread_id = %(id)s AND updated_at < {CUTOFF}""",
        id=thread_id,
        days=days,
    )
    left = await tx.all(
        "SELECT keys FROM trace_entries JOIN runs ON runs.id = run_id WHERE thread_id = %(id)s",
        id=thread_id,
    )
    needed = {key for row in left for key in pieces.keys_in(row["keys"])}
    for group in (await _reachable(tx, thread_id, needed, with_leaves=False)).values():
        needed.update(pieces.keys_in(group))
    await tx.all(
        """DELETE FROM trace_pieces WHERE thread_id = %(id)s AND key IN (
            SELECT key FROM trace_pieces WHERE thread_id = %(id)s
            EXCEPT SELECT unnest(%(needed)b::bytea[])
        )""",
        id=thread_id,
        needed=list(needed),
    )
