"""LangGraph's serialiser, made to survive bad text, and to give values back as they were."""

import copy
import dataclasses
import functools
import importlib.util
import sys
import threading
from collections.abc import Iterable
from datetime import datetime
from enum import Enum
from typing import Any

from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.event_hooks import (
    SerdeEvent,
    emit_serde_event,
    register_serde_event_listener,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, SecretBytes, SecretStr

from interlock.state.base.errors import CheckpointError
from interlock.state.base.json_data import clean_text
from interlock.state.db.langgraph.encoding import with_quick_messages, without_losses
from interlock.state.message_window import Window

_BLOCKED = "msgpack_blocked"
_REFUSED = "constructor_refused"
_DATA_BASES = (BaseModel, Enum, SecretStr, SecretBytes, datetime)
_plain_data_instead = jsonplus._reconstruction_fallback


def _report_refusal(call: Any, error: Exception) -> Any:
    """Tell the listeners that a class refused its stored data, and return that data."""
    if call:
        emit_serde_event({"kind": _REFUSED, "module": call[0], "name": call[1]})
    return _plain_data_instead(call, error)


# LangGraph calls both by their global names at each level of a value, so no subclass reaches them.
jsonplus._msgpack_default = without_losses(jsonplus._msgpack_default)  # type: ignore[assignment]
jsonplus._reconstruction_fallback = _report_refusal  # type: ignore[assignment]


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


class _BuildableClasses(set[tuple[str, ...]]):
    """The classes that a checkpoint may build: those listed, and data classes that are loaded.

    So a stored name never imports a module or calls a function, unless it is listed.
    """

    def __contains__(self, key: Any) -> bool:
        if super().__contains__(key):
            return True
        module, name = key
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if not isinstance(found, type):
            return False
        is_named_tuple = issubclass(found, tuple) and hasattr(found, "_fields")
        return issubclass(found, _DATA_BASES) or dataclasses.is_dataclass(found) or is_named_tuple


class Serializer(JsonPlusSerializer):
    """Turns the values of a graph's state into bytes and back."""

    def __init__(self, allowed: Iterable[tuple[str, ...]] = (), *, exact: bool = False) -> None:
        """Take the classes to build, besides the data classes that are loaded.

        `exact` refuses a value that cannot be built, where LangGraph would hand back its plain
        data. That data is good enough to show, but a graph must not go on with it.
        """
        self._buildable = _BuildableClasses(allowed)
        self._is_exact = exact
        decode = with_quick_messages(jsonplus._create_msgpack_ext_hook(self._buildable))
        super().__init__(allowed_msgpack_modules=None, __unpack_ext_hook__=decode)

    def with_msgpack_allowlist(
        self, extra_allowlist: Iterable[tuple[str, ...] | type]
    ) -> "Serializer":
        """Return a serialiser that also builds the classes which a graph's schemas name."""
        extra = {
            (entry.__module__, entry.__name__) if isinstance(entry, type) else entry
            for entry in extra_allowlist
        }
        if extra <= self._buildable:
            return self
        return _shared_serializer(frozenset(self._buildable | extra), self._is_exact)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return a value's format and bytes, cleaning its text if it cannot be encoded as it is."""
        try:
            return super().dumps_typed(obj)
        except TypeError:  # msgpack refuses lone surrogates
            return super().dumps_typed(_with_clean_text(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Return a stored value, or raise CheckpointError with the class that cannot be built."""
        own_thread = threading.get_ident()  # the listener hears every thread's reads
        unbuilt = []

        def record_unbuilt(event: SerdeEvent) -> None:
            if event["kind"] in {_BLOCKED, _REFUSED} and threading.get_ident() == own_thread:
                unbuilt.append(event)

        unregister = register_serde_event_listener(record_unbuilt)
        try:
            value = super().loads_typed(data)
        finally:
            unregister()
        for event in unbuilt:
            self._check_may_stay_plain(event)
        return value

    def _check_may_stay_plain(self, event: SerdeEvent) -> None:
        """Raise CheckpointError unless plain data will do in place of the event's class."""
        module = event["module"]
        name = event["name"]
        if _class_is_missing(module, name):
            problem = "no longer exists"
            remedy = "restore the class"
        elif not self._is_exact:
            return
        elif event["kind"] == _REFUSED:
            problem = "does not take the stored fields"
            remedy = "have its constructor take them"
        else:
            problem = "is not one that a checkpoint may build"
            remedy = (
                f'add ["{module}", "{name}"] to checkpointer.serde.allowed_msgpack_modules in '
                "langgraph.json"
            )
        raise CheckpointError(
            f"This thread's state holds a {module}.{name}, and that class {problem}. "
            f"The checkpoint is kept: {remedy} to go on."
        )


@functools.lru_cache(maxsize=1024)
def _shared_serializer(allowed: frozenset[tuple[str, ...]], is_exact: bool) -> Serializer:
    """Return a serialiser for these classes. LangGraph asks for a graph's at each of its runs."""
    return Serializer(allowed, exact=is_exact)
