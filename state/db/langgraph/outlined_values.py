"""Keeps long values in LangGraph's tables as outlines, and shows them whole to its queries."""

import functools
import re
from collections.abc import Iterable
from typing import Any, Self

from interlock.state.db.connection import PacedCursor
from interlock.state.db.outlines import Cutter

OUTLINE = "outline"
"""The `type` of a row whose `blob` is the outline of a value in msgpack."""

_WHOLE = f"""CASE type WHEN '{OUTLINE}' THEN 'msgpack' ELSE type END AS type,
    CASE type WHEN '{OUTLINE}' THEN joined(thread_id::uuid, blob) ELSE blob END AS blob"""
# These hide the tables of the same names from the query that follows them.
_WITH_WHOLE_VALUES = f"""WITH stored_blobs AS NOT MATERIALIZED (
    TABLE checkpoint_blobs
), checkpoint_blobs AS NOT MATERIALIZED (
    SELECT thread_id, checkpoint_ns, channel, version, {_WHOLE} FROM checkpoint_blobs
), checkpoint_writes AS NOT MATERIALIZED (
    SELECT thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, {_WHOLE}
    FROM checkpoint_writes
) """
_READS_VALUES = re.compile(r"\s*select\b.*\bblob\b", re.IGNORECASE | re.DOTALL)


def longest_in(rows: Iterable[tuple[Any, ...]]) -> int:
    """Return the length of the longest value in these rows, which end in a `blob`."""
    longest = 0
    for row in rows:  # twice as fast as `max`, for the few rows of a step
        if len(row[-1]) > longest:
            longest = len(row[-1])
    return longest


def outlined(rows: Iterable[tuple[Any, ...]], cutter: Cutter) -> list[tuple[Any, ...]]:
    """Return rows that end in a `type` and a `blob`, with outlines in place of the long values."""
    stored = []
    for row in rows:
        outline = cutter.outline(row[-1], "msgpack") if row[-2] == "msgpack" else None
        stored.append(row if outline is None else (*row[:-2], OUTLINE, outline))
    return stored


@functools.lru_cache(maxsize=64)
def with_whole_values(query: str) -> str:
    """Return one of LangGraph's queries, changed to read each outline's value."""
    return _WITH_WHOLE_VALUES + query if _READS_VALUES.match(query) else query


class JoiningCursor(PacedCursor):
    """A cursor whose queries read each outline's value. `stored_blobs` has the outlines."""

    async def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        options["binary"] = True
        return await super().execute(with_whole_values(query), params, **options)
