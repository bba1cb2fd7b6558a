"""Plain data: JSON that Postgres can store and every client can read."""

import base64
import dataclasses
import math
import re
from collections import deque
from collections.abc import Mapping
from typing import Any, Self

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from interlock.state.base.errors import InvalidError

MAX_DEPTH = 100
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which Postgres refuses, with U+FFFD."""
    return UNSTORABLE.sub("\ufffd", text)


class Opaque:
    """One of the server's own objects. It becomes null, even if a graph streams its config."""


def _simplify(value: Any) -> Any:
    match value:
        case Opaque():
            return None
        case BaseModel():
            return value.model_dump()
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


def _clean(value: Any) -> Any:
    match value:
        case str():
            return clean_text(value)
        case dict():
            return {clean_text(str(key)): _clean(item) for key, item in value.items()}
        case list():
            return [_clean(item) for item in value]
        case int() if abs(value) >= 2**63:
            return orjson.Fragment(str(value))
    try:
        return _clean_json(orjson.dumps(value, option=_OPTIONS))
    except TypeError:
        return _clean(_simplify(value))


def _clean_json(encoded: bytes) -> Any:
    return _clean(orjson.loads(encoded)) if b"\\u0000" in encoded else orjson.Fragment(encoded)


def dumps(value: Any) -> bytes:
    """Encode anything that a graph can produce. NaN becomes null; bad text is cleaned."""
    try:
        encoded = orjson.dumps(value, _simplify, _OPTIONS)
        if b"\\u0000" not in encoded:
            return encoded
    except TypeError:
        pass
    return orjson.dumps(_clean(value))


def plain(value: Any) -> Any:
    """Reduce a value to what its JSON holds."""
    return orjson.loads(dumps(value))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def check_storable(value: Any, at: str = "", depth: int = 0) -> None:
    """Refuse input that could not be stored as it came, naming the field."""
    if depth > MAX_DEPTH:
        raise InvalidError(at[:80], f"is nested more than {MAX_DEPTH} levels deep")
    match value:
        case str() if UNSTORABLE.search(value):
            raise InvalidError(clean_text(at), "holds a NUL or a lone surrogate; remove it")
        case float() if not math.isfinite(value):
            raise InvalidError(at, "is not a finite number")
        case dict():
            for key, item in value.items():
                inner = f"{at}.{key}" if at else str(key)
                check_storable(key, inner)
                check_storable(item, inner, depth + 1)
        case list():
            for index, item in enumerate(value):
                check_storable(item, f"{at}.{index}", depth + 1)


class Strict(BaseModel):
    """A model that refuses a field it does not know."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InvalidError.of(error) from None


class Input(Strict):
    """The top of something that a client sends."""

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, data: Any) -> Any:
        check_storable(data)
        return data
