"""Quicker ways to do what LangGraph does for each step, and at the start of each graph.

Each gives the result of the function that it stands in for, and calls that one for any other case.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from langgraph import runtime
from langgraph._internal import _config
from langgraph.pregel import _loop, main
from langgraph.runtime import ExecutionInfo, Runtime

_NO_MAPPINGS = frozenset({str, int, float, bool, tuple, list, type(None)})

_plain_merge_metadata = _config._merge_metadata
_plain_patch_info = Runtime.patch_execution_info
_plain_accepts_path = _loop.put_writes_accepts_task_path  # type: ignore[attr-defined]


def _merge_metadata(
    base: Mapping[str, Any] | None, new: Mapping[str, Any] | None
) -> dict[str, Any]:
    merged = {**(base or {}), **(new or {})}
    if _NO_MAPPINGS.issuperset(map(type, merged.values())):
        return merged
    return _plain_merge_metadata(base, new)


def _field_readers(*kinds: type) -> dict[type, tuple[list[str], Callable[[Any], Any]]]:
    """Return the names of each dataclass's fields, and a function that reads them all."""
    names = {kind: [field.name for field in dataclasses.fields(kind)] for kind in kinds}
    return {kind: (own, attrgetter(*own)) for kind, own in names.items()}


_FIELDS = _field_readers(Runtime, ExecutionInfo)


def _replace(value: Any, /, **changes: Any) -> Any:
    kind = type(value)
    if kind not in _FIELDS:
        return dataclasses.replace(value, **changes)
    names, read = _FIELDS[kind]
    return kind(**dict(zip(names, read(value), strict=True), **changes))


def _patch_info(self: Runtime[Any], **overrides: Any) -> Runtime[Any]:
    """A node's first attempt is given the number that it has already."""
    info = self.execution_info
    if info and overrides == {"node_attempt": info.node_attempt}:
        return self
    return _plain_patch_info(self, **overrides)


def _accepts_path(put_writes: Callable[..., Any]) -> bool:
    function = getattr(put_writes, "__func__", None)
    return _method_accepts_path(function) if function else _plain_accepts_path(put_writes)


_method_accepts_path = functools.lru_cache(maxsize=64)(_plain_accepts_path)

SHORTCUTS: list[tuple[object, str, object]] = [
    (_config, "_merge_metadata", _merge_metadata),
    (runtime, "replace", _replace),
    (Runtime, "patch_execution_info", _patch_info),
    (_loop, "put_writes_accepts_task_path", _accepts_path),
    # A user must fit this protocol, which is slow to check, or else have an `identity`. Every one
    # that fits has that.
    (main, "BaseUser", ()),
]
