"""The size of a value, as a measure of what it takes to encode, decode and hold it.

Bytes alone would not do: a megabyte of small values costs many times as much as one of text.
"""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

from interlock.state.base.json_data import dumps

_VALUE_BYTES = 100
_STRUCTURE_BYTES = 200
_TEXTS_AT_ONCE = 64
_LONG_TEXT = 500_000


def size_of(value: Any) -> int:
    """Return the bytes of a value's texts as JSON, and more for all that is slower than those.

    A text that is not ASCII counts twice. Each value adds 100 bytes, and each list, dict, object
    and different key another 200.
    """
    return sum(_sizes_in(value))


def is_larger(value: Any, size: int) -> bool:
    """Return whether `size_of` would be more than this. It looks no further than it must."""
    return any(so_far > size for so_far in accumulate(_sizes_in(value)))


def _sizes_in(value: Any) -> Iterator[int]:
    """Yield the parts of a value's size, a level at a time."""
    level = [value]
    keys: set[Any] = set()
    while level:
        inner: list[Any] = []
        texts: list[str] = []
        known_keys = len(keys)
        for item in level:
            if isinstance(item, str):
                texts.append(item)
            elif isinstance(item, (bytes, bytearray)):
                yield len(item) * 4 // 3
            elif not (item is None or isinstance(item, (int, float))):
                values = _values_in(item)
                yield _STRUCTURE_BYTES + _VALUE_BYTES * len(values)
                inner += values
                if isinstance(item, dict):
                    keys.update(item)
                    texts += [key for key in list(item) if isinstance(key, str)]
        yield _STRUCTURE_BYTES * (len(keys) - known_keys)
        yield from _sizes_of_texts(texts)
        level = inner


def _sizes_of_texts(texts: list[str]) -> Iterator[int]:
    """Yield their lengths first, which cost nothing to learn, and then what JSON adds to those."""
    yield sum(map(len, texts))
    plain = [text for text in texts if text.isascii()]
    others = [text for text in texts if not text.isascii()]
    for kind, times in ((plain, 1), (others, 2)):
        for start in range(0, len(kind), _TEXTS_AT_ONCE):
            some = kind[start : start + _TEXTS_AT_ONCE]
            length = sum(map(len, some))
            batches: Iterable[Any] = [some] if length < _LONG_TEXT else _slices_of(some)
            yield times * sum(len(dumps(batch)) for batch in batches) - length


def _slices_of(texts: list[str]) -> Iterator[str]:
    for text in texts:
        for start in range(0, len(text), _LONG_TEXT):
            yield text[start : start + _LONG_TEXT]


def _values_in(item: Any) -> Collection[Any]:
    """Return the values that a list, a dict or an object is stored with."""
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, (list, tuple, set, frozenset, deque)):
        return item
    if isinstance(item, BaseModel):
        return [*vars(item).values(), *(item.__pydantic_extra__ or {}).values()]
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [getattr(item, field.name) for field in dataclasses.fields(item)]
    return [item.arg] if isinstance(item, Send) else []
