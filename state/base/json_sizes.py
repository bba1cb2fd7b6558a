"""How much JSON may hold, and finding that out before it is parsed.

Parsing is one call, which holds up the event loop even from a thread. Each value is then looked at
several times, and 10 MB can hold five million.
"""

import asyncio
import re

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
    if len(encoded) <= most_values:
        return None
    marks = encoded.translate(None, _ALL_BUT_MARKS)
    if _values_in(marks) <= most_values and marks.count(b":") <= MAX_DIFFERENT_KEYS:
        return None  # even with the marks inside texts
    if b'\\"' in encoded:
        encoded = encoded.replace(b"\\\\", b"\0\0").replace(b'\\"', b"\0\1")
        marks = encoded.translate(None, _ALL_BUT_MARKS)
    too_many_values = f"more than {most_values:,} values"
    if marks.count(b'"') > 4 * most_values:  # a value and its key have four quotes at most
        return too_many_values
    outside_texts = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if _values_in(outside_texts) > most_values:
        return too_many_values
    if outside_texts.count(b":") > MAX_DIFFERENT_KEYS and _has_too_many_different_keys(encoded):
        return f"more than {MAX_DIFFERENT_KEYS:,} different keys"
    return None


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
