"""Refuses new input on a thread whose state is past the limit on its size.

Each save and each read of a state takes time in proportion to it. Only a graph's reducers know
whether an input adds or removes, so on such a thread they are first tried on a copy.
"""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.channels import BaseChannel
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command

from interlock.state.base.errors import StateTooLargeError
from interlock.state.base.pace import pause
from interlock.state.db.pool import Row

_WHOLE_STATE = "__root__"  # the one channel of a state that has no keys


def refusal(size: int, limit: int) -> StateTooLargeError:
    """Return the error for new input on a thread with a state of this many bytes."""
    return StateTooLargeError(
        f"This thread's state has {size / 1e6:.1f} MB, past the limit of {limit / 1e6:g} MB, so "
        "it takes no new input. Start another thread, go on from an earlier checkpoint, or remove "
        "messages with a state update. If it is paused, it can still be resumed.",
        detail="The operator sets the limit in INTERLOCK_STATE_MB.",
    )


class StateLimit(NamedTuple):
    """Judges the updates that a run or an edit brings, against the checkpoint that it starts at."""

    limit: int
    """In bytes."""
    graph: Any
    updates: Sequence[Any]
    """Each is a graph's input, or a `Command`."""
    starts_nodes: bool
    """Nodes may add what they are given, so the updates must then free more than they bring."""

    async def check(self, row: Row, serde: SerializerProtocol) -> None:
        """Raise if the checkpoint in this row is past the limit, and the updates add to it."""
        size = 0
        for *_, blob in row["channel_values"] or ():
            size += len(blob or b"")
        for value in (row["checkpoint"].get("channel_values") or {}).values():
            if isinstance(value, str):
                size += len(value)
        if size <= self.limit:
            return
        growth = await self._growth(row, serde)
        if self.starts_nodes:
            growth += len(serde.dumps_typed(self.updates)[1])
        if growth > 0:
            raise refusal(size, self.limit)

    async def _growth(self, row: Row, serde: SerializerProtocol) -> int:
        """Return how many bytes the updates would add to the state. Less than none if they trim."""
        inline = row["checkpoint"].get("channel_values") or {}
        blobs = {
            name.decode(): (kind.decode(), blob)
            for name, kind, blob in row["channel_values"] or ()
            if kind != b"empty"
        }
        growth = 0
        for name, values in _by_channel(self.updates, self.graph.channels).items():
            if name not in blobs and name not in inline:
                growth += len(serde.dumps_typed(values)[1])
                continue
            stored = blobs.get(name) or serde.dumps_typed(inline[name])
            await pause()
            channel = self.graph.channels[name].from_checkpoint(serde.loads_typed(stored))
            before = copy.copy(channel.get())  # a reducer may change it in place
            for value in values:
                channel.update([value])
            after = channel.get()
            await pause()
            if isinstance(before, list) and isinstance(after, list):  # most items stay
                growth += len(serde.dumps_typed(_without(after, before))[1])
                growth -= len(serde.dumps_typed(_without(before, after))[1])
            else:
                growth += len(serde.dumps_typed(after)[1]) - len(stored[1])
        await pause()
        return growth


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    """Return the items that are left once each of the others has taken away its very self."""
    by_identity = {id(item): item for item in items}
    surplus = Counter(map(id, items)) - Counter(map(id, others))
    return [by_identity[identity] for identity in surplus.elements()]


def _by_channel(
    updates: Sequence[Any], channels: Mapping[str, BaseChannel[Any, Any, Any]]
) -> dict[str, list[Any]]:
    """Return the values that the updates write to each channel of the state."""
    written: dict[str, list[Any]] = {}
    for update in updates:
        values = update.update if isinstance(update, Command) else update
        if values is None:
            continue
        if _WHOLE_STATE in channels:
            pairs = [(_WHOLE_STATE, values)]
        elif isinstance(values, dict):
            pairs = list(values.items())
        else:
            pairs = values if isinstance(update, Command) else []
        for name, value in pairs:
            if isinstance(channels.get(name), BaseChannel):
                written.setdefault(name, []).append(value)
    return written
