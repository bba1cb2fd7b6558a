"""LangGraph's serialiser, made to survive bad text and to name a class that has gone."""

import copy
import dataclasses
import importlib.util
import sys
import threading
from typing import Any

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from interlock.state.base.errors import CheckpointError
from interlock.state.base.json_data import clean_text
from interlock.state.message_window import Window


def _with_clean_text(value: Any) -> Any:
    """Return a copy of a value with each NUL and lone surrogate in its text replaced."""
    match value:
        case str():
            return clean_text(value)
        case dict():
            return {_with_clean_text(key): _with_clean_text(item) for key, item in value.items()}
        case BaseModel():
            return value.model_copy(update=_with_clean_text(dict(value)))
        case BaseException():
            return clean_text(repr(value))
        case Window():
            return list(map(_with_clean_text, value))
        case _ if type(value) in {list, tuple, set, frozenset}:
            return type(value)(map(_with_clean_text, value))
        case _ if dataclasses.is_dataclass(value):
            cleaned = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(
                    cleaned, field.name, _with_clean_text(getattr(value, field.name))
                )
            return cleaned
    return value


def _class_is_missing(module: str, name: str) -> bool:
    """Whether a class or its module no longer exists.

    It looks without importing, because the names come from stored data.
    """
    if module in sys.modules:
        return not hasattr(sys.modules[module], name)
    package = module.partition(".")[0]
    return importlib.util.find_spec(module if package in sys.modules else package) is None


class Serializer(JsonPlusSerializer):
    """Turns the values of a graph's state into bytes and back."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return a value's format and bytes, cleaning its text if it cannot be encoded as it is."""
        try:
            return super().dumps_typed(obj)
        except TypeError:  # msgpack refuses lone surrogates
            return super().dumps_typed(_with_clean_text(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Return a stored value. Raise CheckpointError if it holds a class that no longer exists.

        LangGraph hands back a dict in place of a class that it will not build, and the thread would
        go on with it.
        """
        own_thread = threading.get_ident()  # the listener hears every thread's reads
        blocked = []

        def record_blocked(event: SerdeEvent) -> None:
            if event["kind"] == "msgpack_blocked" and threading.get_ident() == own_thread:
                blocked.append((event["module"], event["name"]))

        unregister = register_serde_event_listener(record_blocked)
        try:
            value = super().loads_typed(data)
        finally:
            unregister()
        for module, name in blocked:
            if _class_is_missing(module, name):
                raise CheckpointError(
                    f"This thread's state holds a {module}.{name}, and that class no longer "
                    "exists. The checkpoint is kept: restore the class to go on."
                )
        return value
