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


def _scrub(value: Any) -> Any:
    match value:
        case str():
            return clean_text(value)
        case dict():
            return {_scrub(key): _scrub(item) for key, item in value.items()}
        case BaseModel():
            return value.model_copy(update=_scrub(dict(value)))
        case BaseException():
            return clean_text(repr(value))
        case _ if type(value) in {list, tuple, set, frozenset}:
            return type(value)(map(_scrub, value))
        case _ if dataclasses.is_dataclass(value):
            twin = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(twin, field.name, _scrub(getattr(value, field.name)))
            return twin
    return value


def _is_gone(module: str, name: str) -> bool:
    """Looks without importing: the names come from stored data."""
    if module in sys.modules:
        return not hasattr(sys.modules[module], name)
    package = module.partition(".")[0]
    return importlib.util.find_spec(module if package in sys.modules else package) is None


class Serializer(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return super().dumps_typed(obj)
        except TypeError:  # msgpack refuses lone surrogates
            return super().dumps_typed(_scrub(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        # LangGraph hands back a dict in place of a class that it will not build, and the
        # thread would go on with it.
        reader, blocked = threading.get_ident(), []

        def note(event: SerdeEvent) -> None:
            if event["kind"] == "msgpack_blocked" and threading.get_ident() == reader:
                blocked.append((event["module"], event["name"]))

        forget = register_serde_event_listener(note)
        try:
            value = super().loads_typed(data)
        finally:
            forget()
        for module, name in blocked:
            if _is_gone(module, name):
                raise CheckpointError(
                    f"This thread's state holds a {module}.{name}, and that class no longer "
                    "exists. The checkpoint is kept: restore the class to go on."
                )
        return value
