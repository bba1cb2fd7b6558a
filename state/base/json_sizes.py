"""How much JSON may hold, and finding that out before it is parsed.

Parsing is one call, which holds up the event loop even from a thread. Each value is then looked at
several times, and 10 MB can hold five million.
"""

import asyncio
import re
from collections.abc import Iterator

from interlock.state.base.errors import InvalidError

MAX_BYTES = 10_000_000
"""Of a request's body, a frame on a socket, or a service's reply that is kept."""
MAX_VALUES = 250_000
MAX_DIFFERENT_KEYS = 50_000
"""The keys that rows share cost little. A new one costs several times as much as a value."""

Encoded = bytes | bytearray

_ALL_BUT_MARKS = bytes(byte for byte in range(256) if byte not in b'",:[{')
# A text that is no key matches too, as an empty one, so that its closing quote opens nothing.
_KEY = re.compile(rb'"(?:([^"]*+)"\s*+:|[^"]*+")')
_PART_BYTES = 250_000
_MOST_BYTES_ON_THE_LOOP = 500_000


def excess_in(encoded: Encoded, most_values: int = MAX_VALUES) -> str | None:
    """Return what JSON holds too much of, such as "more than 100 values", or else None."""
    if len(encoded) <= most_values or _has_few_marks(encoded, most_values):
        return None
    quotes = values = keys = 0
    for part in _without_escaped_quotes(encoded):
        marks = part.translate(None, _ALL_BUT_MARKS)
        outside_texts = b"".join(marks.replace(b'""', b"").split(b'"')[quotes % 2 :: 2])
        quotes += marks.count(b'"')
        values += _values_in(outside_texts)
        keys += outside_texts.count(b":")
        # A value and its key have four quotes at most.
        if values > most_values or quotes > 4 * most_values:
            return f"more than {most_values:,} values"
    if keys > MAX_DIFFERENT_KEYS:
        if _has_too_many_different_keys(b"".join(_without_escaped_quotes(encoded))):
            return f"more than {MAX_DIFFERENT_KEYS:,} different keys"
    return None


def _parts_of(encoded: Encoded) -> Iterator[bytes]:
    """Yield JSON in parts. Only between the calls on those can another thread run."""
    for start in range(0, len(encoded), _PART_BYTES):
        yield bytes(encoded[start : start + _PART_BYTES])


def _has_few_marks(encoded: Encoded, most_values: int) -> bool:
    """Return whether JSON is within the limits even if the marks inside its texts are counted."""
    values = keys = 0
    for part in _parts_of(encoded):
        marks = part.translate(None, _ALL_BUT_MARKS)
        values += _values_in(marks)
        keys += marks.count(b":")
        if values > most_values or keys > MAX_DIFFERENT_KEYS:
            return False
    return True


def _without_escaped_quotes(encoded: Encoded) -> Iterator[bytes]:
    """Yield JSON in parts, with other bytes for the escaped backslashes and quotes."""
    open_escape = b""
    for part in _parts_of(encoded):
        unescaped = (open_escape + part).replace(b"\\\\", b"\0\0").replace(b'\\"', b"\0\1")
        open_escape = b"\\" if unescaped.endswith(b"\\") else b""
        yield unescaped.removesuffix(open_escape)


def _values_in(marks: Encoded) -> int:
    """Count the commas and opening brackets, since each value follows one."""
    return len(marks.translate(None, b'":'))


def _has_too_many_different_keys(encoded: Encoded) -> bool:
    """Count the different keys in each part of JSON that has no escaped quotes, and add them up.

    A key that has not come for long costs as much as a new one.
    """
    count = 0
    start = 0
    while start < len(encoded) and count <= MAX_DIFFERENT_KEYS:
        end = start + _PART_BYTES
        if encoded.count(b'"', start, end) % 2:  # it would end inside a text
            end = encoded.find(b'"', end) + 1 or len(encoded)
        count += len(set(_KEY.findall(bytes(encoded[start:end]))) - {b""})
        start = end
    return count > MAX_DIFFERENT_KEYS


async def find_excess(encoded: Encoded, most_values: int = MAX_VALUES) -> str | None:
    """Do as `excess_in` does, and look through a long text off the event loop."""
    if len(encoded) > _MOST_BYTES_ON_THE_LOOP:
        return await asyncio.to_thread(excess_in, encoded, most_values)
    return excess_in(encoded, most_values)


def check_size(encoded: Encoded) -> None:
    """Raise InvalidError if JSON holds too much."""
    _refuse(excess_in(encoded))


async def check_request_size(encoded: Encoded, most_values: int = MAX_VALUES) -> None:
    """Raise InvalidError if a client's JSON holds too much."""
    _refuse(await find_excess(encoded, most_values))


def _refuse(excess: str | None) -> None:
    if excess:
        raise InvalidError("", f"The JSON holds {excess}. Send less at once.")
