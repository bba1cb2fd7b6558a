"""Stores a long value as an outline of pieces, which a thread's other values share.

A conversation's state is saved at every step, and differs little from the one before. So its bytes
are cut between messages, and each piece is stored once, under its digest. `base.pieces` groups
them, so an outline is short and a change anywhere adds few rows.

Joining the pieces gives the same bytes, wherever they were cut. The SQL function `joined` does it.
No cut falls inside a text, so a search of each piece finds what a search of the value would.
"""

import codecs
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from interlock.state.base.pieces import KEY_BYTES, group_key, grouped, is_group, keys_in, leaf_key
from interlock.state.db.arrays import pack
from interlock.state.db.journal import Table

Encoding = Literal["json", "msgpack"]

SHORTEST_VALUE = {"json": 1000, "msgpack": 600}
_ALWAYS_OUTLINED_BYTES = 250_000  # it is then stored once, and read only where it is wanted
_SHORTEST_PIECE = 100
_MOST_PIECES = 10_000

# JSON is cut before each object of a list, and after the last. A pattern that begins with one fixed
# byte is sought ten times as fast as a choice between these two.
_BEFORE_FIRST_OBJECT = re.compile(rb'\[(?=\{"\w)')
_AFTER_OBJECT = re.compile(rb'\}(?=,\{"\w|\],"\w|\]\}?\Z)')
# In msgpack, a pydantic model is LangGraph's extension 5 with a list of four in it.
_MODEL = b"\x05\x94"
_EXTENSION_HEADERS = ((2, 0xC7), (3, 0xC8), (5, 0xC9))
# A short map with a short first key, after a byte that UTF-8 would not have before it.
_MAP = re.compile(rb"[\x81-\x8f](?<=[\x00-\x7f\xc0].)[\xa1-\xbf]\w", re.DOTALL)
_MAP_BYTES = 3
_NEAR_BYTES = 2048
_TEXT_BYTES = 32_768


class Piece(NamedTuple):
    """A row of the table `pieces`, without its thread."""

    key: bytes
    is_group: bool
    data: bytes

    @classmethod
    def of(cls, data: bytes, *, is_group: bool) -> "Piece":
        """Return the piece with this content, under its digest."""
        return cls(group_key(data) if is_group else leaf_key(data), is_group, data)


TABLE = Table(
    "pieces",
    {"key": "bytea", "is_group": "bool", "data": "bytea"},
    """INSERT INTO pieces (thread_id, key, is_group, data)
    SELECT live.thread_id, key, is_group, data FROM {rows} ON CONFLICT DO NOTHING""",
    key=1,
)


def insert_sql(threads: str) -> str:
    """Return the statement that stores `parameters_of` some pieces, for each `thread_id` there."""
    return f"""INSERT INTO pieces (thread_id, key, is_group, data)
        SELECT thread_id, new.* FROM {threads}, unnest(
            %(piece_keys)b::bytea[], %(piece_groups)b::bool[], %(piece_data)b::bytea[]
        ) new ON CONFLICT DO NOTHING"""


INSERT = insert_sql("(SELECT %(id)s::uuid AS thread_id) thread")
"""Stores some pieces for the thread `id`."""


def parameters_of(pieces: Iterable[Piece]) -> dict[str, object]:
    """Return the parameters of `insert_sql`."""
    distinct = set(pieces)
    return {
        "piece_keys": pack("bytea", [piece.key for piece in distinct]),
        "piece_groups": pack("bool", [piece.is_group for piece in distinct]),
        "piece_data": pack("bytea", [piece.data for piece in distinct]),
    }


def head_of(outline: bytes) -> bytes:
    """Return the first bytes of a value, which its outline holds itself."""
    return outline[: len(outline) % KEY_BYTES]


def _next_model(data: bytes, start: int) -> int | None:
    """Return the place of the next pydantic model in msgpack, such as a message."""
    found = start
    while (found := data.find(_MODEL, found + 1)) >= 0:
        for length, kind in _EXTENSION_HEADERS:
            if found - length >= start and data[found - length] == kind:
                return found - length
    return None


def _next_map(data: bytes, start: int) -> int | None:
    """Return the place of the next dict in msgpack."""
    while start < len(data):
        if found := _MAP.search(data, start, start + _NEAR_BYTES + _MAP_BYTES):
            return found.start()
        start = _after_text(data, start + _NEAR_BYTES)
    return None


def _after_text(data: bytes, start: int) -> int:
    """Return where the UTF-8 that lies at `start` ends, or `start` if there is none.

    No map begins inside it, and decoding is many times as fast as a search.
    """
    if start >= len(data):
        return start
    # A character has up to three bytes after its first, each of the form 10xxxxxx.
    end = next((at for at in range(start, start - 4, -1) if data[at] >> 6 != 0b10), start)
    try:
        while length := codecs.utf_8_decode(data[end : end + _TEXT_BYTES])[1]:
            end += length
    except UnicodeDecodeError as error:
        end += error.start
    return max(start, end)


def _msgpack_cuts(data: bytes, shortest: int) -> list[int]:
    """Return the places to cut msgpack at, `shortest` bytes or more apart."""
    next_cut = _next_model if _MODEL in data else _next_map
    cuts = []
    cut = next_cut(data, 1)
    while cut:
        cuts.append(cut)
        cut = next_cut(data, cut + shortest)
    return cuts


def _json_cuts(data: bytes, shortest: int) -> list[int]:
    """Return the places to cut JSON at, `shortest` bytes or more apart."""
    cuts: list[int] = []
    nowhere = len(data) + 1
    start = before = after = 0
    while True:
        if before <= start:
            before = found.end() if (found := _BEFORE_FIRST_OBJECT.search(data, start)) else nowhere
        if after <= start:
            after = found.end() if (found := _AFTER_OBJECT.search(data, start)) else nowhere
        if before == after:  # both are nowhere
            return cuts
        cuts.append(before if before < after else after)
        start = cuts[-1] + shortest - 1


def _parts(data: bytes, encoding: Encoding) -> list[bytes]:
    """Cut a value into parts. The first ends at the first cut, since a list's length is in it."""
    shortest = _SHORTEST_PIECE
    while len(data) > shortest * _MOST_PIECES:
        shortest *= 4  # in leaps, because each leap may store the whole value anew
    cuts = _json_cuts(data, shortest) if encoding == "json" else _msgpack_cuts(data, shortest)
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


class Cutter:
    """Outlines values for one commit, and gathers the pieces that must be in it."""

    def __init__(self, stored: set[bytes] | None = None) -> None:
        """Take the keys of pieces that the thread is known to have, with all that is under them."""
        self._stored = set() if stored is None else stored
        self._used: dict[bytes, bytes] = {}
        self.new: list[Piece] = []
        """The pieces that the thread may lack."""

    def outline(self, data: bytes, encoding: Encoding) -> bytes | None:
        """Return a value's outline, or None if the value is better stored as it is."""
        parts = _parts(data, encoding) if len(data) >= SHORTEST_VALUE[encoding] else [data]
        if len(parts) == 1 and len(data) < _ALWAYS_OUTLINED_BYTES:
            return None
        head = parts.pop(0) if len(parts[0]) < KEY_BYTES else b""
        keys = [leaf_key(part) for part in parts]
        self._used.update(zip(keys, parts, strict=True))
        outline = head + b"".join(grouped(keys, self._used))
        self._gather_new(outline)
        return outline

    def _gather_new(self, outline: bytes) -> None:
        for key in keys_in(outline):
            if key not in self._stored:
                piece = Piece(key, is_group(key), self._used[key])
                self.new.append(piece)
                if piece.is_group:
                    self._gather_new(piece.data)

    def mark_stored(self) -> None:
        """Spare later commits these pieces. Call it only once this one has succeeded."""
        self._stored.update(self._used)
