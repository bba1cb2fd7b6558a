"""Turns what a graph streams into the run's ordered log of events."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import orjson

from interlock.server.worker.token_events import TokenEncoder
from interlock.state.base.json_data import dumps, plain
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.base.pace import Pace, off_the_loop
from interlock.state.base.value_sizes import is_larger
from interlock.state.db import outlines
from interlock.state.db.journal import Journal, Rows
from interlock.state.db.langgraph.shared_sends import packed, unpacked
from interlock.state.db.langgraph.state_limit import StateLimit
from interlock.state.graph import MEMBER_PREFIX
from interlock.state.records.failures import STEP_FAILED
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import events

T = TypeVar("T")

INTERRUPT = "__interrupt__"
_QUIET_SECONDS = 0.05
_MAX_UNCOMMITTED_EVENTS = 2000
_MAX_UNCOMMITTED_BYTES = 1_000_000
"""Of one event. A commit is packed in one call, so longer ones are committed one by one."""
_MAX_SENDS_IN_EVENT_BYTES = 10_000_000
_LEFT_OUT = "[left out for its size: each task's own event has it]"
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
    interrupts: Any


class RunLog:
    """One attempt's writer of its run's events. It keeps those that the request asks for."""

    def __init__(
        self,
        journal: Journal,
        run: Run,
        last_seq: int,
        stored_pieces: set[bytes],
        limit: StateLimit,
    ) -> None:
        self._journal = journal
        self._stored_pieces = stored_pieces
        self._limit = limit
        self._overtaking: list[tuple[tuple[str, ...], Any]] | None = None
        """While a large part is being logged: the tokens that have come after it."""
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
        if mode == "messages":
            self._take_message(namespace, data)
        else:
            await self._take(namespace, mode, data)
        await pace.give_way()
        if self._seq - self._flushed_seq >= _MAX_UNCOMMITTED_EVENTS:
            await self.flush()

    def add_token(self, namespace: tuple[str, ...], data: Any) -> None:
        """Take a part in the mode `messages`."""
        if self._overtaking is not None:
            self._overtaking.append((namespace, data))
        elif repeat := self._tokens.repeat(self._seq + 1, namespace, *data):
            self._append(*repeat, is_mid_step=True)
        else:
            self._take_message(namespace, data)

    def _name_of(self, namespace: tuple[str, ...], mode: str) -> str | None:
        """Return the name of a part's event, or None if the request does not ask for it."""
        subgraphs = self._run.request.subgraphs
        if self._merges_subgraph_text and mode in {"messages", "custom"} and not subgraphs:
            namespace = ()
        if mode not in self._modes or (namespace and not subgraphs):
            return None
        return "|".join((mode, *namespace))

    def _take_message(self, namespace: tuple[str, ...], data: Any) -> None:
        name = self._name_of(namespace, "messages")
        if name and len(data) == 2:
            encoded = self._tokens.encode(self._seq + 1, name, namespace, *data)
            self._append(*encoded, is_mid_step=True)
        elif name:
            self.emit(name, data, is_mid_step=True)

    async def _take(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        """Log a part of the graph's stream, if the request asks for its mode."""
        is_pause = mode in {"values", "updates"} and isinstance(data, dict) and INTERRUPT in data
        if not namespace:
            self.has_interrupt |= is_pause
            if mode == "values" and not is_pause:
                self.last_values = data
        if mode == "updates" and self._run.request.mode and not is_pause:
            self._emit_steps(namespace, data)
        name = self._name_of(namespace, mode)
        if name is None:
            return
        if not self._limit.is_large:
            await self._log_part(name, mode, data, is_pause=is_pause)
            return
        tokens: list[tuple[tuple[str, ...], Any]] = []
        self._overtaking = tokens
        try:
            await self._log_part(name, mode, data, is_pause=is_pause)
        finally:
            self._overtaking = None
            for token in tokens:
                self.add_token(*token)

    async def _log_part(self, name: str, mode: str, data: Any, *, is_pause: bool) -> None:
        """Log a part that may hold the state. It awaits other tasks only if that is large."""
        if mode == "events" and self._limit.is_large and data["event"].startswith("on_chain"):
            data = _without_shared_values(data)
        if mode in _MODES_WITH_INTERNALS:
            data = await self._work(self._without_internals, data)
        encoded = await self._encode(data)
        if is_pause:
            # A client that sees an interrupt may answer at once, so it commits with the pause.
            interrupts = plain(data[INTERRUPT])
            self._held_events.append(_HeldEvent(name, encoded, interrupts))
        elif mode in _MID_STEP_MODES and len(encoded) < events.LONG_BYTES:
            event = Event(self._seq + 1, name, encoded)
            self._append(event, event, is_mid_step=True)
        else:
            await self._emit_state(name, encoded)
            if self._held_events and mode == "values" and isinstance(data, dict):
                await self._renew_held_values(name, data)
            if len(encoded) > _MAX_UNCOMMITTED_BYTES:  # each of a step's tasks may have one such
                await self.flush()

    async def _work(self, work: Callable[..., T], *arguments: Any) -> T:
        return await off_the_loop(work, *arguments) if self._limit.is_large else work(*arguments)

    async def _encode(self, data: Any) -> bytes:
        return await dumps_in_pieces(data) if self._limit.is_large else dumps(data)

    def _without_internals(self, data: Any) -> Any:
        data = _without_server_objects(data)
        return data if self._run.target.is_users_graph else _without_exceptions(data)

    async def _renew_held_values(self, name: str, values: dict[str, Any]) -> None:
        """Put a later state into the interrupts that were held back, since clients keep the last.

        A node can end after another of its step has paused.
        """
        for index, held in enumerate(self._held_events):
            if held.name == name:
                renewed = await self._encode(values | {INTERRUPT: held.interrupts})
                self._held_events[index] = held._replace(data=renewed)

    async def _emit_state(self, name: str, encoded: bytes) -> None:
        """Append an event that may hold the state, without storing again what the thread has."""
        cutter = outlines.Cutter(self._stored_pieces)
        unnumbered = await self._work(events.outlined, Event(0, name, encoded), cutter)
        self._seq += 1
        event = Event(self._seq, name, encoded)
        if unnumbered.data is encoded:
            self._last_write = self._journal.log(
                self._fence, events.TABLE, event, event, urgent=False
            )
            return

        def note_pieces(written: asyncio.Future[None]) -> None:
            if not (written.cancelled() or written.exception()):
                cutter.mark_stored()

        stored = Event(event.seq, name, unnumbered.data)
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


def _without_shared_values(event: Any) -> Any:
    """Put a remark in place of what an event's `Send`s share, if they are too long to spell out."""
    data = dict(event["data"])
    for key, value in event["data"].items():
        if (stored := packed(value)) and is_larger(value, _MAX_SENDS_IN_EVENT_BYTES):
            stored["shared"] = [_LEFT_OUT] * len(stored["shared"])
            data[key] = unpacked(stored)
    return event | {"data": data}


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
