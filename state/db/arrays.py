"""Arrays in Postgres's binary form, packed at a fraction of the cost of adapting a list."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

from psycopg import postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format

_INT = struct.Struct("!i")
_HEADER = struct.Struct("!iiIii")  # dimensions, has nulls, element type, length, lower bound
_NULL = _INT.pack(-1)
_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "bool": struct.Struct("?").pack,
    "bytea": bytes,
    "float8": struct.Struct("!d").pack,
    "int4": _INT.pack,
    "text": str.encode,
    "uuid": attrgetter("bytes"),
}
_OIDS = {name: postgres.types[name].oid for name in _ENCODERS}


@dataclass(slots=True)
class Packed:
    """An array in Postgres's binary form. The statement must cast it to its array type."""

    data: bytes


class PackedDumper(Dumper):
    """Tells psycopg to send a `Packed` parameter as it is."""

    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        return obj.data


def pack(element_type: str, values: Sequence[Any]) -> Packed | list[Any]:
    """Return values as an array parameter: packed, or a list for a type with no encoder."""
    encode = _ENCODERS.get(element_type)
    if encode is None:
        return list(values)
    header = _HEADER.pack(1, 1, _OIDS[element_type], len(values), 1)
    parts: list[Any] = [_NULL, b""] * len(values)  # each value follows its length
    if any(map(is_, values, repeat(None))):
        for index, value in enumerate(values):
            if value is not None:
                data = encode(value)
                parts[2 * index : 2 * index + 2] = _INT.pack(len(data)), data
    elif element_type == "int4":  # the same in one call
        parts[::2] = [_INT.size] * len(values)
        parts[1::2] = values
        return Packed(header + struct.pack(f"!{len(parts)}i", *parts))
    else:  # the same, with no Python for each value
        parts[1::2] = encoded = [*map(encode, values)]
        parts[::2] = map(_INT.pack, map(len, encoded))
    return Packed(b"".join([header, *parts]))
