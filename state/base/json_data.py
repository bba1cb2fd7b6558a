"""Plain data: JSON that Postgres can store and every client can read."""

import base64
import dataclasses
import math
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated, Any, Self

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from interlock.state.base.errors import MAX_FAULTS, InvalidError
from interlock.state.base.json_sizes import MAX_BYTES, excess_in
from interlock.state.base.pace import give_way_if_long

MAX_DEPTH = 100
MAX_KEYS = 10_000
"""At the top of a request's body, and of `Labels`."""
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
"""The characters that Postgres refuses in text: NUL and lone surrogates."""
_BAD_TEXT = "holds a NUL or a lone surrogate; remove it"
_CONTAINERS = (dict, list)
_MANY_ITEMS = 100
_BACKSLASH = ord("\\")
_QUOTED_CHARACTERS = 200
_BEING_SAVED = object()
_ORJSON_OPTIONS = (
    orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
)

Moment = Annotated[datetime, AfterValidator(lambda at: at.replace(tzinfo=at.tzinfo or UTC))]
"""A time that a user gives. Without a zone it is in UTC, and a date alone is its midnight."""


def _with_few_keys(data: Any) -> Any:
    if isinstance(data, dict) and len(data) > MAX_KEYS:
        raise ValueError(f"has more than {MAX_KEYS:,} keys; put them inside one of its values")
    return data


Labels = Annotated[dict[str, Any], BeforeValidator(_with_few_keys)]
"""A client's `metadata` or `configurable`. LangGraph looks at each key of those at every step."""


def merged_metadata(stored: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """Return metadata with a patch laid over it, or raise if no one request could have sent that.

    What was already larger can still be changed, as long as it does not grow.
    """
    merged = stored | patch
    if len(merged) > max(MAX_KEYS, len(stored)):
        excess: str | None = f"more than {MAX_KEYS:,} keys"
    else:
        encoded = dumps(merged)
        excess = (
            f"more than {MAX_BYTES:,} bytes" if len(encoded) > MAX_BYTES else excess_in(encoded)
        )
        if excess and len(encoded) <= len(dumps(stored)):
            excess = None
    if excess:
        raise InvalidError("metadata", f"would hold {excess}; keep large data in the store")
    return merged


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which Postgres refuses, with U+FFFD."""
    if type(text) is str and not _is_unstorable(text):
        return text
    return UNSTORABLE.sub("\ufffd", text)


class Opaque:
    """One of the server's own objects. It becomes null, even if a graph streams its config."""


@dataclasses.dataclass(frozen=True, slots=True)
class Encoded:
    """JSON that goes into other JSON as it is."""

    data: bytes


def _to_encodable(value: Any) -> Any:
    """Return a stand-in for a value that orjson cannot encode. The last resort is its `str`."""
    match value:
        case Opaque():
            return None
        case BaseModel():
            return value.model_dump()
        case Encoded():
            return orjson.Fragment(value.data)
        case Mapping():
            return dict(value)
        case tuple() | set() | frozenset() | deque():
            return list(value)
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case BaseException():
            return {"error": type(value).__name__, "message": str(value)}
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case _:
            return str(value)


def _to_storable(value: Any) -> Any:
    """Return a copy of a value that orjson can encode, with no text that Postgres refuses."""
    match value:
        case str():
            return clean_text(value)
        case dict():
            return {clean_text(str(key)): _to_storable(item) for key, item in value.items()}
        case list():
            return [_to_storable(item) for item in value]
        case int() if abs(value) >= 2**63:  # orjson refuses integers of over 64 bits
            return orjson.Fragment(str(value))
    try:
        return _storable_fragment(orjson.dumps(value, option=_ORJSON_OPTIONS))
    except TypeError:
        return _to_storable(_to_encodable(value))


def _storable_fragment(encoded: bytes) -> Any:
    """Return encoded JSON ready to embed: as it is, or decoded and cleaned if it holds a NUL."""
    return (
        _to_storable(orjson.loads(encoded)) if b"\\u0000" in encoded else orjson.Fragment(encoded)
    )


def dumps(value: Any) -> bytes:
    """Encode anything that a graph can produce. NaN becomes null; bad text is cleaned."""
    try:
        encoded = orjson.dumps(value, _to_encodable, _ORJSON_OPTIONS)
        if _BACKSLASH not in encoded or b"\\u0000" not in encoded:  # the first is far quicker
            return encoded
    except TypeError:  # a lone surrogate or a huge integer, which the slow path below mends
        pass
    return orjson.dumps(_to_storable(value))


def plain(value: Any) -> Any:
    """Reduce a value to what its JSON holds."""
    return orjson.loads(dumps(value))


async def plain_in_stages(value: Any) -> Any:
    """Do as `plain` does. For a large value, let other tasks run after each of its two stages."""
    encoded = dumps(value)
    await give_way_if_long(encoded)
    data = orjson.loads(encoded)
    await give_way_if_long(encoded)
    return data


def sorted_dumps(value: Any) -> bytes:
    """Encode what `plain` makes of a value, with its keys in order."""
    with suppress(TypeError):  # most values are plain already
        encoded = orjson.dumps(value, None, orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS)
        if _BACKSLASH not in encoded or b"\\u0000" not in encoded:
            return encoded
    return orjson.dumps(plain(value), option=orjson.OPT_SORT_KEYS)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()


def check_storable(value: Any, at: str = "", depth: int = 0) -> None:
    """Refuse input that could not be stored as it came. `at` is its dotted path, for the error."""
    try:
        _check_items([value], depth, may_skim=True)
    except _UnstorableError as error:
        # The innermost name came first, and the last is the place in the list above.
        names = [at, *(str(name)[:_QUOTED_CHARACTERS] for name in error.names[-2::-1])]
        path = clean_text(".".join(names if at else names[1:]))
        raise InvalidError(path[:80] if error.is_too_deep else path, str(error)) from None


class _UnstorableError(Exception):
    """A fault in a value. It collects its path on the way out, so a sound value builds none."""

    def __init__(self, cause: str, *, is_too_deep: bool = False) -> None:
        super().__init__(cause)
        self.is_too_deep = is_too_deep
        self.names: list[Any] = []


def _check_items(container: dict[Any, Any] | list[Any], depth: int, *, may_skim: bool) -> None:
    """Raise _UnstorableError for the first faulty key or item. The items lie at this depth."""
    if may_skim and len(container) > _MANY_ITEMS:
        if _is_sound(container, depth):
            return
        may_skim = False  # or each level on the way to the fault would be skimmed again
    entries = container.items() if isinstance(container, dict) else enumerate(container)
    try:
        for name, item in entries:
            if isinstance(name, str) and _is_unstorable(name):
                raise _UnstorableError(_BAD_TEXT)
            if depth > MAX_DEPTH:
                cause = f"is nested more than {MAX_DEPTH} levels deep"
                raise _UnstorableError(cause, is_too_deep=True)
            if isinstance(item, str):
                if _is_unstorable(item):
                    raise _UnstorableError(_BAD_TEXT)
            elif isinstance(item, float):
                if not math.isfinite(item):
                    raise _UnstorableError("is not a finite number")
            elif isinstance(item, _CONTAINERS) and item:
                _check_items(item, depth + 1, may_skim=may_skim)
    except _UnstorableError as error:
        error.names.append(name)
        raise


def _is_sound(container: dict[Any, Any] | list[Any], depth: int) -> bool:
    """Return whether `_check_items` would find no fault. It is quicker, by taking whole levels."""
    level: list[Any] = [container]
    for _ in range(depth, MAX_DEPTH + 2):
        kinds = set(map(type, level))
        dicts = _those_of(dict, level, kinds)
        keys = list(chain.from_iterable(dicts))
        texts = _those_of(str, level, kinds) + _those_of(str, keys, set(map(type, keys)))
        numbers = _those_of(float, level, kinds)
        if _is_unstorable("".join(texts)) or not all(map(math.isfinite, numbers)):
            return False
        inner = chain(_those_of(list, level, kinds), map(dict.values, dicts))
        level = list(chain.from_iterable(inner))
        if not level:
            return True
    return False


def _those_of(kind: type, values: list[Any], kinds: set[type]) -> list[Any]:
    """Return the values of one kind. `kinds` are the types of all, which often spares a search."""
    if kinds == {kind}:
        return values
    if not any(issubclass(other, kind) for other in kinds):
        return []
    return [value for value in values if isinstance(value, kind)]


def _is_unstorable(text: str) -> bool:
    if not text.isascii():
        try:
            text.encode()  # it refuses a lone surrogate, far sooner than a search finds one
        except UnicodeEncodeError:
            return True
    return "\x00" in text


def is_being_saved(info: ValidationInfo) -> bool:
    """Return whether a model is read from a client's data, and not from what was stored.

    What was stored must open under limits that came later, and needs no slow check again.
    """
    return info.context is _BEING_SAVED


class Strict(BaseModel):
    """A model that refuses a field it does not know."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, data: Any, *, to_save: bool = False) -> Self:
        """Validate data as this model, or raise InvalidError with each faulty field.

        `to_save` adds the checks that stored data is spared: see `is_being_saved`.
        """
        try:
            return cls.model_validate(data, context=_BEING_SAVED if to_save else None)
        except ValidationError as error:
            raise InvalidError.of(error) from None


class Input(Strict):
    """The outermost model of a request's body. It also refuses what Postgres cannot store."""

    @model_validator(mode="wrap")
    @classmethod
    def _storable(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, dict) and len(data) > MAX_KEYS:
            raise InvalidError("", f"The input has more than {MAX_KEYS:,} fields.")
        check_storable(data)
        try:
            return validate(data)
        except ValidationError as error:
            if error.error_count() > MAX_FAULTS:  # or else Litestar would word each one
                raise InvalidError.of(error) from None
            raise
