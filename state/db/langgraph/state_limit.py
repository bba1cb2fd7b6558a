"""Keeps a thread's state within the limit on its size. `base.value_sizes` says what that is.

Each save and each read of a state takes time in proportion to it. So no step or edit may leave it
past the limit, and new input is refused sooner, while there is still room for what follows from it.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import ChannelVersions, Checkpoint
from langgraph.checkpoint.serde.types import TASKS, _DeltaSnapshot
from langgraph.constants import START
from langgraph.pregel import _checkpoint, _loop, _messages

from interlock.state.base.errors import InvalidError, StateTooLargeError
from interlock.state.base.value_sizes import is_larger, size_of
from interlock.state.db.langgraph.shared_sends import is_packed, packed

Lengths = Mapping[str, int]
"""The bytes in which some of a checkpoint's channels are stored."""

LONG_BYTES = 100_000
"""A value that is stored in fewer bytes is taken to be of that size, which spares a walk."""
MAX_NEW_MESSAGES = 2000
_MOST_DELTA_BYTES = 1_000_000
_SHARING_FACTOR = 16
"""How many times the limit a step's `Send`s may have, with a shared value counted for each."""
_WHERE_IT_IS_SET = "The operator sets the limit in INTERLOCK_STATE_MB."

_plain_channels_to_snapshot = _checkpoint.delta_channels_to_snapshot
_plain_map_messages = _messages._map_messages
_STEPS_FOR_MESSAGES = (_messages._add_messages_item, _messages._delta_messages_list_item)


def room_for_input(limit: int) -> int:
    """Return the size that a state may have with its new input. The rest is for the answer."""
    return limit * 3 // 4


def refusal_of_input(size: int, limit: int) -> StateTooLargeError:
    """Return the error for input that would bring a thread's state to this size."""
    return StateTooLargeError(
        f"With this input the thread's state would have {size / 1e6:.3g} MB, and it takes input "
        f"up to {room_for_input(limit) / 1e6:.3g} MB. Send less, start another thread, or remove "
        "messages with a state update. If it is paused, it can still be resumed. Do that first, "
        "since an update withdraws a request for approval.",
        detail=_WHERE_IT_IS_SET,
    )


def _size_in(channel: str, value: Any) -> int:
    """Return the size of a channel's value, or of a write to it.

    What `Send`s share is stored once. But each node gets it, and so does each event of a task.
    """
    if channel != TASKS or not (stored := value if is_packed(value) else packed(value)):
        return size_of(value)
    own = size_of(stored["sends"])
    shared = list(map(size_of, stored["shared"]))
    sent = own + sum(shared[index] for index, _send, _keys in stored["places"])
    return max(own + sum(shared), sent // _SHARING_FACTOR)


class StateLimit:
    """Measures the checkpoints that one attempt or one edit reads and saves, subgraphs' too."""

    def __init__(self, thread_id: str, limit: int, *, may_finish: bool) -> None:
        """Take the limit in bytes. A state that is already past it can be saved at that size.

        `may_finish` lets such a state grow by the room for an answer, so that no task is stuck.
        """
        self._thread_id = thread_id
        self._limit = limit
        self._extra = limit - room_for_input(limit) if may_finish else 0
        self._most = limit
        self._sizes: dict[tuple[str, Any], int] = {}
        """Of the values in blobs, by channel and version."""
        self._deltas: frozenset[str] = frozenset()
        """The `DeltaChannel`s that have been seen saved whole."""
        self._written: dict[str, int] = {}
        """What nodes have written, by the checkpoint that they began at."""
        self._sent: dict[str, int] = {}
        """Likewise their `Send`s, which are counted apart."""
        self._refusal = ""
        self._latest: dict[str, int] = {}
        """The size of each graph's latest checkpoint, by namespace."""
        self.is_large = False
        """A long value has been read or written, so the next ones are worked on in pieces."""
        self.refused_after: str | None = None
        """The id of the last checkpoint before a step that was refused."""

    @property
    def thread_size(self) -> int | None:
        """The size of the largest state that the next run may go on with, if any was seen."""
        return max(self._latest.values(), default=None)

    def note_read(self, place: tuple[str, str], checkpoint: Checkpoint, lengths: Lengths) -> None:
        """Measure a stored checkpoint. `place` is its thread and its namespace."""
        state, sends = self._measure(checkpoint, lengths)
        self.note_stored(max(state, sends))
        self._note_latest(place, state)

    def check_save(
        self,
        place: tuple[str, str],
        parent_id: str | None,
        checkpoint: Checkpoint,
        blobs: Sequence[Any],
    ) -> None:
        """Raise if a checkpoint is too large to save. `blobs` are the rows of its new values."""
        state, sends = self._measure(checkpoint, {blob[2]: len(blob[-1]) for blob in blobs})
        if state > self._most or self.refused_after is not None:
            self._refuse(parent_id, are_sends=False)
        if sends > self._most:
            self._refuse(parent_id, are_sends=True)
        self._note_latest(place, state)

    def _measure(self, checkpoint: Checkpoint, lengths: Lengths) -> tuple[int, int]:
        """Return the size of a checkpoint's state, and of its `Send`s, which new input discards."""
        versions = checkpoint["channel_versions"]
        state = sends = 0
        for channel, value in checkpoint["channel_values"].items():
            if channel == START:  # the input, which is counted once it is in the state
                continue
            key = (channel, versions.get(channel))
            size = self._sizes.get(key)
            if size is None:
                size = lengths.get(channel) or (len(value) if type(value) is str else 0)
                if size >= LONG_BYTES:
                    size = max(size, _size_in(channel, value))
                    self.is_large = True
                if channel in lengths:
                    self._sizes[key] = size
            if channel == TASKS:
                sends = size
            else:
                state += size
            if type(value) is _DeltaSnapshot:
                self._deltas |= {channel}
        for channel in self._deltas:  # a checkpoint leaves out those that have not changed
            if channel not in checkpoint["channel_values"]:
                state += self._sizes.get((channel, versions.get(channel)), 0)
        return state, sends

    def note_stored(self, size: int) -> None:
        """Take the size of a state that was stored before, maybe under no limit."""
        if size > self._limit:
            self._most = max(self._most, size + self._extra)

    def _note_latest(self, place: tuple[str, str], size: int) -> None:
        """Take the size of the checkpoint at which a graph now stands."""
        thread_id, namespace = place
        # A node can call a graph on another thread. A namespace with a task's id ends with it.
        if thread_id == self._thread_id and ":" not in namespace:
            self._latest[namespace] = size

    def _refuse(self, parent_id: str | None, *, are_sends: bool) -> NoReturn:
        """Refuse a step. Every later checkpoint is refused too, in the same words."""
        limit = self._limit / 1e6
        if self.refused_after is None:
            self.refused_after = parent_id or ""
            self._refusal = (
                f"This step's parallel tool calls or other `Send`s carry more than {limit:g} MB, "
                f"or {limit * _SHARING_FACTOR:g} MB with a shared state counted for each, so it "
                "was not saved. Make fewer at once, or remove messages with a state update."
                if are_sends
                else f"This would take the thread's state past the limit of {limit:g} MB, so it "
                "was not saved. Start another thread, or remove messages with a state update."
            )
        raise StateTooLargeError(self._refusal, detail=_WHERE_IT_IS_SET)

    def check_sends(self, parent_id: str | None, sends: Any) -> None:
        """Raise if `Send`s are too large even without what they share. It spares encoding them."""
        each = sends if type(sends) is list else [sends]
        if is_larger([item["sends"] if is_packed(item) else item for item in each], self._most):
            self._refuse(parent_id, are_sends=True)

    def check_writes(
        self, checkpoint_id: str, writes: Sequence[tuple[str, Any]], rows: Sequence[Any]
    ) -> None:
        """Raise if one step has written too much. Each write has a row that ends in its bytes."""
        total = self._written.get(checkpoint_id, 0)
        sent = 0
        for (channel, value), row in zip(writes, rows, strict=True):
            size = len(row[-1])
            if size >= LONG_BYTES:
                size = max(size, _size_in(channel, value))
            if channel == TASKS:
                sent += size
            else:
                total += size
        if total > self._most:
            self._refuse(checkpoint_id, are_sends=False)
        if sent:
            sent += self._sent.get(checkpoint_id, 0)
            if sent > self._most:
                self._refuse(checkpoint_id, are_sends=True)
            self._sent[checkpoint_id] = sent
        self._written[checkpoint_id] = total


def _channels_to_snapshot(
    channels: Mapping[str, BaseChannel[Any, Any, Any]],
    counters: Mapping[str, tuple[int, int]],
    versions: ChannelVersions,
) -> set[str]:
    """Return the `DeltaChannel`s to save whole: LangGraph's choice, and those that are large.

    A large one is then measured like any other channel, and its history stays short.
    """
    due = _plain_channels_to_snapshot(channels, counters, versions)
    for name, (updates, _steps) in counters.items():
        if updates and name in versions and name in channels and channels[name].is_available():
            if name not in due and is_larger(channels[name].get(), _MOST_DELTA_BYTES // updates):
                due.add(name)
    return due


def check_message_count(messages: Any) -> None:
    """Raise if this is a list with too many messages to build. A reducer builds all in one call."""
    if isinstance(messages, (list, tuple)) and len(messages) > MAX_NEW_MESSAGES:
        unbuilt = (item for item in messages if BaseMessage not in type(item).__mro__)
        if len(list(islice(unbuilt, MAX_NEW_MESSAGES + 1))) > MAX_NEW_MESSAGES:
            raise InvalidError(
                "messages", f"holds more than {MAX_NEW_MESSAGES:,}; send fewer at once"
            )


def _map_messages(items: Any, step: Any, *others: Any) -> Any:
    """Give ids to the messages that are written to a channel, whatever its name, if few enough."""
    if step in _STEPS_FOR_MESSAGES:
        check_message_count(items)
    return _plain_map_messages(items, step, *others)


# LangGraph calls each by its global name.
_messages._map_messages = _map_messages  # type: ignore[assignment]
_checkpoint.delta_channels_to_snapshot = _channels_to_snapshot  # type: ignore[assignment]
_loop.delta_channels_to_snapshot = _channels_to_snapshot  # type: ignore[attr-defined,assignment]
