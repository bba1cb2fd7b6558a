"""Quicker ways to do what LangGraph does for each step, and at the start of each graph.

Each gives the result of the function that it stands in for, and calls that one for any other case.
"""

import dataclasses
import functools
import random
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, Self

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph import runtime
from langgraph._internal import _config
from langgraph.channels import EphemeralValue, LastValue
from langgraph.checkpoint.base import id as ids
from langgraph.pregel import _algo, _checkpoint, _loop, _messages, _retry, main
from langgraph.runtime import ExecutionInfo, Runtime
from langgraph.types import Send

from interlock.state.db.langgraph.internal_keys import RUNTIME_KEY

_NO_MAPPINGS = frozenset({str, int, float, bool, tuple, list, type(None)})
_FIRST_TIME = "node_first_attempt_time"
_TICKS_BEFORE_1970 = 122_192_928_000_000_000
"""A UUID counts time in ticks of 100 ns, from 15 October 1582."""

_plain_merge_metadata = _config._merge_metadata
_plain_path_text = _algo.task_path_str
_plain_with_message_ids = _messages._channel_value_with_message_ids
_plain_patch_info = Runtime.patch_execution_info
_plain_accepts_path = _loop.put_writes_accepts_task_path  # type: ignore[attr-defined]


def _merge_metadata(
    base: Mapping[str, Any] | None, new: Mapping[str, Any] | None
) -> dict[str, Any]:
    merged = {**(base or {}), **(new or {})}
    if _NO_MAPPINGS.issuperset(map(type, merged.values())):
        return merged
    return _plain_merge_metadata(base, new)


_SETTERS = {
    kind: {field.name: vars(kind)[field.name].__set__ for field in dataclasses.fields(kind)}
    for kind in (Runtime, ExecutionInfo)
}
"""For two frozen dataclasses that have slots and no checks: what sets each of their fields."""


def _replace(value: Any, /, **changes: Any) -> Any:
    setters = _SETTERS.get(type(value))
    if setters is None or not changes.keys() <= setters.keys():
        return dataclasses.replace(value, **changes)
    changed = object.__new__(type(value))
    for name, set_field in setters.items():
        set_field(changed, changes[name] if name in changes else getattr(value, name))
    return changed


def _patch_info(self: Runtime[Any], **overrides: Any) -> Runtime[Any]:
    """A node's first attempt is given its time in place, and the number that it has already."""
    info = self.execution_info
    if info is None:
        return _plain_patch_info(self, **overrides)
    if overrides == {"node_attempt": info.node_attempt}:
        return self
    if info.node_first_attempt_time is None and overrides.keys() == {_FIRST_TIME}:
        _SETTERS[ExecutionInfo][_FIRST_TIME](info, overrides[_FIRST_TIME])  # nobody has seen it yet
        return self
    patched: Runtime[Any] = _replace(self, execution_info=_replace(info, **overrides))
    return patched


def _patch_attempt(config: RunnableConfig, patch: dict[str, Any]) -> RunnableConfig:
    """After `_patch_info`, the config of a first attempt has the runtime that it is given."""
    if len(patch) == 1 and patch.get(RUNTIME_KEY, patch) is config["configurable"].get(RUNTIME_KEY):
        return config
    return _config.patch_configurable(config, patch)


def _path_text(path: Any) -> str:
    """The path of a node that an edge has led to is two names."""
    if type(path) is tuple and len(path) == 2 and type(path[0]) is type(path[1]) is str:
        return f"~{path[0]}, {path[1]}"
    return _plain_path_text(path)


def _checkpoint_id(clock_seq: int) -> str:
    """Return a UUID of version 6 (RFC 9562) above this process's last one, straight as text."""
    now = time.time_ns() // 100 + _TICKS_BEFORE_1970
    ticks = ids._last_v6_timestamp = max(now, (ids._last_v6_timestamp or 0) + 1)  # type: ignore[assignment]
    fields = ticks << 64 | (0x8000 | clock_seq & 0x3FFF) << 48 | random.getrandbits(48)
    digits = fields.to_bytes(16).hex()
    return f"{digits[1:9]}-{digits[9:13]}-6{digits[13:16]}-{digits[16:20]}-{digits[20:]}"


class _Clock:
    """Stands in for `datetime` where a checkpoint gets its time, which orjson writes sooner."""

    @classmethod
    def now(cls, zone: tzinfo) -> type[Self]:
        return cls

    @staticmethod
    def isoformat() -> str:
        return orjson.dumps(datetime.now(UTC))[1:-1].decode()


def _with_message_ids(channel: object, value: object, *others: Any) -> object:
    """Only a channel with a reducer gives messages their ids."""
    if type(channel) is LastValue or type(channel) is EphemeralValue:
        return value
    return _plain_with_message_ids(channel, value, *others)


def _accepts_path(put_writes: Callable[..., Any]) -> bool:
    function = getattr(put_writes, "__func__", None)
    return _method_accepts_path(function) if function else _plain_accepts_path(put_writes)


_method_accepts_path = functools.lru_cache(maxsize=64)(_plain_accepts_path)

SHORTCUTS: list[tuple[object, str, object]] = [
    (_config, "_merge_metadata", _merge_metadata),
    (runtime, "replace", _replace),
    (Runtime, "override", _replace),
    (Runtime, "patch_execution_info", _patch_info),
    (_retry, "patch_configurable", _patch_attempt),
    (_algo, "task_path_str", _path_text),
    (_loop, "task_path_str", _path_text),
    (_checkpoint, "datetime", _Clock),
    (_checkpoint, "uuid6", _checkpoint_id),
    (_messages, "_channel_value_with_message_ids", _with_message_ids),
    (_algo, "Topic", {Send: object}),  # each step builds a generic type from it, only for a cast
    (_loop, "put_writes_accepts_task_path", _accepts_path),
    # A user must fit this protocol, which is slow to check, or else have an `identity`. Every one
    # that fits has that.
    (main, "BaseUser", ()),
]
