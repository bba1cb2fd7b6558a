"""Turns what a graph streams into the run's ordered log of events."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from interlock.server.worker.token_events import TokenEncoder
from interlock.state.base.json_data import dumps
from interlock.state.base.pace import Pace
from interlock.state.db import outlines
from interlock.state.db.journal import Journal, Rows
from interlock.state.graph import MEMBER_PREFIX
from interlock.state.records.failures import STEP_FAILED
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import events

INTERRUPT = "__interrupt__"
_QUIET_SECONDS = 0.05
_MAX_UNCOMMITTED_EVENTS = 2000
_MAX_EXCEPTION_DEPTH = 8
_MAX_CONFIG_DEPTH = 6
# The other modes come at the end of a step, just before its checkpoint commits them.
_MID_STEP_MODES = frozenset({"messages", "custom", "events", "tools"})
_GRAPH_MODES = frozenset(
    {"values", "updates", "messages", "custom", "debug", "tasks", "checkpoints", "tools"}
)
_MODES_WITH_INTERNALS = frozenset({"debug", "checkpoints", "events", "tasks"})


class _HeldEvent(NamedTuple):
    """An event that gets its number, and is committed, when the run ends."""

    name: str
    data: bytes


class RunLog:
    """One attempt's writer of its run's events. It keeps those that the request asks for."""

    def __init__(
        self, journal: Journal, run: Run, last_seq: int, stored_pieces: set[bytes]
    ) -> None:
        self._journal = journal
        self._stored_pieces = stored_pieces
        self._tokens = TokenEncoder()
        self._run = run
        self._fence = run.fence
        self._seq = last_seq
        self._flushed_seq = last_seq
        self._last_write: asyncio.Future[None] | None = None
        self._last_mid_step_at = 0.0
        self._held_events: list[_HeldEvent] = []
        request = run.request
        self._modes = {mode.removesuffix("-tuple") for mode in request.stream_mode}
        if request.mode:
            self._modes.add("messages")
        # A team's members are subgraphs, and their words are the answer of the whole.
        self._merges_subgraph_text = bool(request.mode or run.target.agents)
        self.needs_subgraphs = request.subgraphs or self._merges_subgraph_text
        self.last_values: Any = None
        """The last state that the graph itself has streamed."""
        self.has_interrupt = False

    def graph_modes(self, *, to_learn_ending: bool) -> list[str]:
        """Return the modes to stream. `to_learn_ending` adds those with its state and pauses."""
        modes = self._modes & _GRAPH_MODES
        if to_learn_ending or "events" in self._modes:
            modes |= {"values", "updates"}
        if self._run.request.mode:
            modes.add("updates")
        return sorted(modes)

    def emit(self, name: str, data: Any, *, is_mid_step: bool = False) -> None:
        """Append an event to the log, without waiting for its commit.

        The first mid-step event after a silence commits at once, and the rest in batches.
        """
        event = Event(self._seq + 1, name, dumps(data))
        self._append(event, event, is_mid_step=is_mid_step)

    def _append(self, event: Event, row: tuple[Any, ...], *, is_mid_step: bool) -> None:
        self._seq = event.seq
        now = time.monotonic()
        urgent = is_mid_step and now - self._last_mid_step_at > _QUIET_SECONDS
        if is_mid_step:
            self._last_mid_step_at = now
        self._last_write = self._journal.log(self._fence, events.TABLE, event, row, urgent=urgent)

    async def add(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        """Take one part of the graph's stream, and wait if too much is not yet committed."""
        pace = Pace()
        self._take(namespace, mode, data)
        await pace.give_way()
        if self._seq - self._flushed_seq >= _MAX_UNCOMMITTED_EVENTS:
            await self.flush()

    def add_token(self, namespace: tuple[str, ...], data: Any) -> None:
        """Take a part in the mode `messages`."""
        if repeat := self._tokens.repeat(self._seq + 1, namespace, *data):
            self._append(*repeat, is_mid_step=True)
        else:
            self._take(namespace, "messages", data)

    def _take(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        """Log a part of the graph's stream, if the request asks for its mode."""
        request = self._run.request
        source = namespace
        is_pause = mode in {"values", "updates"} and isinstance(data, dict) and INTERRUPT in data
        if not namespace:
            self.has_interrupt |= is_pause
            if mode == "values" and not is_pause:
                self.last_values = data
        if mode == "updates" and request.mode and not is_pause:
            self._emit_steps(namespace, data)
        if self._merges_subgraph_text and mode in {"messages", "custom"} and not request.subgraphs:
            namespace = ()
        if mode not in self._modes or (namespace and not request.subgraphs):
            return
        name = "|".join((mode, *namespace))
        if mode in _MODES_WITH_INTERNALS:
            data = _without_server_objects(data)
            if not self._run.target.is_users_graph:
                data = _without_exceptions(data)
        if is_pause:
            # A client that sees an interrupt may answer at once, so it commits with the pause.
            self._held_events.append(_HeldEvent(name, dumps(data)))
            return
        if mode == "messages" and len(data) == 2:
            self._append(*self._tokens.encode(self._seq + 1, name, source, *data), is_mid_step=True)
        elif mode in _MID_STEP_MODES:
            self.emit(name, data, is_mid_step=True)
        else:
            self._emit_state(name, data)
            if self._held_events and mode == "values" and isinstance(data, dict):
                self._renew_held_values(name, data)

    def _renew_held_values(self, name: str, values: dict[str, Any]) -> None:
        """Put a later state into the interrupts that were held back, since clients keep the last.

        A node can end after another of its step has paused.
        """
        for index, held in enumerate(self._held_events):
            if held.name == name:
                interrupts = orjson.loads(held.data)[INTERRUPT]
                self._held_events[index] = _HeldEvent(name, dumps(values | {INTERRUPT: interrupts}))

    def _emit_state(self, name: str, data: Any) -> None:
        """Append an event that may hold the state, without storing again what the thread has."""
        self._seq += 1
        event = Event(self._seq, name, dumps(data))
        cutter = outlines.Cutter(self._stored_pieces)
        stored = events.outlined(event, cutter)
        if stored is event:
            self._last_write = self._journal.log(
                self._fence, events.TABLE, event, event, urgent=False
            )
            return

        def note_pieces(written: asyncio.Future[None]) -> None:
            if not (written.cancelled() or written.exception()):
                cutter.mark_stored()

        rows: Rows = [(events.TABLE, [stored]), (outlines.TABLE, cutter.new)]
        self._last_write = self._journal.log_as(self._fence, event, rows)
        self._last_write.add_done_callback(note_pieces)

    def _emit_steps(self, namespace: tuple[str, ...], update: Any) -> None:
        """Log a `step` event for each node in an update, with the agent that it belongs to."""
        if not isinstance(update, dict):
            return
        agent = innermost_member(namespace) or self._run.target.name
        for node in update:
            if not node.startswith("__"):
                self.emit("step", {"agent": agent, "node": node})

    async def flush(self) -> None:
        """Wait until every event so far is committed."""
        self._flushed_seq = self._seq
        if self._last_write and not self._last_write.done():
            await self._journal.write(self._fence, [])

    def closing_events(self) -> list[Event]:
        """Return the interrupts that were held back, numbered to follow the other events."""
        return [
            Event(seq, held.name, held.data)
            for seq, held in enumerate(self._held_events, self._seq + 1)
        ]


def innermost_member(namespace: Sequence[str]) -> str | None:
    """Return the slug of the team member that a namespace ends in, or None if it is in none."""
    for part in reversed(namespace):
        if part.startswith(MEMBER_PREFIX):
            node = part.partition(":")[0]  # a task's id follows
            return node.removeprefix(MEMBER_PREFIX)
    return None


def _without_exceptions(data: Any, depth: int = 0) -> Any:
    """Replace each exception, and each task's error. Every viewer reads the same log."""
    if isinstance(data, BaseException):
        return STEP_FAILED
    if depth > _MAX_EXCEPTION_DEPTH or not isinstance(data, dict | list | tuple):
        return data
    if not isinstance(data, dict):
        return [_without_exceptions(item, depth + 1) for item in data]
    if data.get("error") and {"id", "name"} <= data.keys():  # one of LangGraph's tasks
        return data | {"error": STEP_FAILED}
    return {key: _without_exceptions(value, depth + 1) for key, value in data.items()}


def _without_server_objects(data: Any, depth: int = 0) -> Any:
    """Remove the callbacks and private keys from each copy of the run's config in `data`."""
    if depth > _MAX_CONFIG_DEPTH or not isinstance(data, dict | list | tuple):
        return data
    if depth > 1 and not _may_hold_config(data):  # the graph's state lies this deep
        return data
    if not isinstance(data, dict):
        return [_without_server_objects(item, depth + 1) for item in data]
    if isinstance(configurable := data.get("configurable"), dict):
        public = {key: value for key, value in configurable.items() if not key.startswith("__")}
        return {key: data[key] for key in data if key != "callbacks"} | {"configurable": public}
    return {key: _without_server_objects(value, depth + 1) for key, value in data.items()}


def _may_hold_config(data: Any) -> bool:
    """Return False if nothing in the data has a config's key. Encoding is quicker than a walk."""

    def as_walked(value: Any) -> Any:
        return list(value) if isinstance(value, tuple) else None

    try:
        encoded = orjson.dumps(data, as_walked, orjson.OPT_PASSTHROUGH_DATACLASS)
    except TypeError:
        return True
    return b'"configurable":' in encoded
