"""Encoding and decoding large JSON a piece at a time, with pauses for other tasks.

One call for the whole would hold up the event loop, even from a thread.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import orjson

from interlock.state.base.json_data import Encoded, dumps
from interlock.state.base.pace import Pace, joined

_LEVELS = 8
_FEW_ITEMS = 64
_SHORT_BYTES = 500_000
_SPLITTERS: dict[int, msgspec.json.Decoder[Any]] = {
    ord("["): msgspec.json.Decoder(list[msgspec.Raw]),
    ord("{"): msgspec.json.Decoder(dict[str, msgspec.Raw]),
}


async def dumps_in_pieces(
    value: Any, encode: Callable[[Any], bytes] = dumps, levels: int = _LEVELS
) -> bytes:
    """Return what `encode` would, taking apart the lists and dicts of a value's outer levels."""
    pace = Pace()
    parts = []
    gathered = bytearray()  # each result of orjson's takes kilobytes, however short it is
    for part in _parts(value, encode, levels):
        if len(gathered) + len(part) < _SHORT_BYTES:
            gathered += part
        else:
            parts += [bytes(gathered), part]
            gathered.clear()
        if pace.is_due:
            await pace.give_way()
    return await joined([*parts, bytes(gathered)])


def _parts(value: Any, encode: Callable[[Any], bytes], levels: int) -> Iterator[bytes]:
    """Yield a value's JSON. Where there are many items, each is encoded whole."""
    if not (levels and isinstance(value, (list, tuple, dict)) and value):
        yield value.data if type(value) is Encoded else encode(value)
        return
    levels = levels - 1 if len(value) <= _FEW_ITEMS else 0
    # The items are copied, since a node may change the value during a pause.
    if not isinstance(value, dict):
        for index, item in enumerate(list(value)):
            yield b"," if index else b"["
            yield from _parts(item, encode, levels)
        yield b"]"
    else:
        for index, (key, item) in enumerate(zip(list(value), list(value.values()), strict=True)):
            yield (b"," if index else b"{") + dumps({key: 0})[1:-2]
            yield from _parts(item, encode, levels)
        yield b"}"


async def loads_in_pieces(encoded: bytes) -> Any:
    """Return what `orjson.loads` would."""
    if len(encoded) < _SHORT_BYTES:
        return orjson.loads(encoded)
    return await _loaded(memoryview(encoded), _LEVELS, Pace())


async def _loaded(encoded: memoryview, levels: int, pace: Pace) -> Any:
    if pace.is_due:
        await pace.give_way()
    if len(encoded) >= _SHORT_BYTES and encoded[0] == ord('"'):
        return msgspec.json.decode(encoded)  # in half the time
    if len(encoded) < _SHORT_BYTES or not levels or encoded[0] not in _SPLITTERS:
        return orjson.loads(encoded)
    items = _SPLITTERS[encoded[0]].decode(encoded)
    for place in range(len(items)) if isinstance(items, list) else items:
        items[place] = await _loaded(memoryview(items[place]), levels - 1, pace)
    await pace.give_way()
    return items
