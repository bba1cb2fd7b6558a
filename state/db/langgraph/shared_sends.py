"""Stores a step's `Send`s with one copy of each large value that they share.

`create_react_agent` sends the whole state with each tool call. Read back, the `Send`s hold one
object again, as they did before they were saved. Those that share nothing keep LangGraph's format.
"""

from collections.abc import Sequence
from typing import Any, TypedDict, TypeGuard

from langgraph.checkpoint.base import Checkpoint, PendingWrite
from langgraph.checkpoint.serde.types import TASKS
from langgraph.types import Send

from interlock.state.base.value_sizes import is_larger
from interlock.state.db.langgraph.internal_keys import NO_TASK_ID

_SMALLEST_SHARED = 10_000
_MOST_KEYS_DEEP = 2


class PackedSends(TypedDict):
    """The stored form of some `Send`s. LangGraph itself never has a dict in their channel."""

    shared: list[Any]
    sends: list[Send]
    """With None in place of each shared value."""
    places: list[tuple[int, int, list[str]]]
    """The index of a shared value, that of a `Send`, and the keys to its place in the argument."""


def is_packed(value: Any) -> TypeGuard[PackedSends]:
    """Return whether a value of the `Send`s' channel is in the stored form."""
    return type(value) is dict


def _shared_by(sends: Sequence[Send]) -> set[int]:
    """Return the ids of the large objects that are in more than one place of the arguments."""
    seen = set()
    repeated = {}
    level = [send.arg for send in sends]
    for _ in range(_MOST_KEYS_DEEP + 1):
        inner: list[Any] = []
        for value in level:
            if value is None or isinstance(value, (int, float)):
                continue
            if isinstance(value, str) and len(value) < _SMALLEST_SHARED:
                continue
            if id(value) in seen:
                repeated[id(value)] = value
            elif type(value) is dict:
                inner += value.values()
            seen.add(id(value))
        level = inner
    return {key for key, value in repeated.items() if is_larger(value, _SMALLEST_SHARED)}


def packed(sends: Any) -> PackedSends | None:
    """Return the stored form of a list of `Send`s, or None if they are stored as they are."""
    if type(sends) is not list or len(sends) < 2 or any(type(send) is not Send for send in sends):
        return None
    shared_ids = _shared_by(sends)
    if not shared_ids:
        return None
    stored = PackedSends(shared=[], sends=[], places=[])
    indexes: dict[int, int] = {}

    def without_shared(value: Any, keys: list[str]) -> Any:
        if id(value) in shared_ids:
            if id(value) not in indexes:
                indexes[id(value)] = len(indexes)
                stored["shared"].append(value)
            stored["places"].append((indexes[id(value)], len(stored["sends"]), keys))
            return None
        if type(value) is not dict or len(keys) == _MOST_KEYS_DEEP:
            return value
        return {
            key: without_shared(item, [*keys, key]) if type(key) is str else item
            for key, item in list(value.items())
        }

    for send in sends:
        stored["sends"].append(Send(send.node, without_shared(send.arg, []), timeout=send.timeout))
    return stored


def unpacked(stored: PackedSends) -> list[Send]:
    """Put the shared values back into the `Send`s that were just read, and return those."""
    sends = stored["sends"]
    for value_index, send_index, keys in stored["places"]:
        value = stored["shared"][value_index]
        if keys:
            holder = sends[send_index].arg
            for key in keys[:-1]:
                holder = holder[key]
            holder[keys[-1]] = value
        else:
            sends[send_index].arg = value
    return sends


def packed_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint with its `Send`s in their stored form."""
    values = checkpoint["channel_values"]
    if (sends := values.get(TASKS)) and (stored := packed(sends)):
        return {**checkpoint, "channel_values": values | {TASKS: stored}}
    return checkpoint


def packed_writes(writes: Sequence[tuple[str, Any]], task_id: str) -> list[tuple[str, Any]]:
    """Return a new list of a node's writes. If its `Send`s share a value, they are one write.

    A `Command`'s stay apart: LangGraph adds to those, and each must keep its index.
    """
    for channel, _value in writes:
        if channel == TASKS and task_id != NO_TASK_ID:
            if stored := packed([value for name, value in writes if name == TASKS]):
                return [*(write for write in writes if write[0] != TASKS), (TASKS, stored)]
            break
    return list(writes)


def unpacked_writes(writes: list[PendingWrite]) -> list[PendingWrite]:
    """Return the writes that were just read, with one for each `Send`."""
    whole: list[PendingWrite] = []
    for task_id, channel, value in writes:
        if channel == TASKS and is_packed(value):
            whole += [(task_id, TASKS, send) for send in unpacked(value)]
        else:
            whole.append((task_id, channel, value))
    return whole
