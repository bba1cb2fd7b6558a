"""Arrays in Postgres's binary form, packed at a fraction of the cost of adapting a list."""

import struct
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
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


class Packed(bytes):
    """An array in Postgres's binary form. The statement must cast it to its array type."""


class PackedDumper(Dumper):
    """Tells psycopg to send a `Packed` parameter as it is."""

    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        return obj


def pack(element_type: str, values: Sequence[Any]) -> Packed | list[Any]:
    """Return values as an array parameter: packed, or a list for a type with no encoder."""
    encode = _ENCODERS.get(element_type)
    if encode is None:
        return list(values)
    parts = [_HEADER.pack(1, 1, _OIDS[element_type], len(values), 1)]
    if None in values:
        for value in values:
            data = b"" if value is None else encode(value)
            parts += [_NULL if value is None else _INT.pack(len(data)), data]
    else:  # the same, with no Python for each value
        encoded = list(map(encode, values))
        parts += chain.from_iterable(zip(map(_INT.pack, map(len, encoded)), encoded, strict=True))
    return Packed(b"".join(parts))
