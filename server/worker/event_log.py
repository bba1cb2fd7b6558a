"""Turns what a graph streams into the run's ordered log of events."""

import asyncio
import time
from typing import Any

from interlock.graphs.supervisor import MEMBER_PREFIX
from interlock.state.base.json_data import dumps
from interlock.state.db.journal import Journal
from interlock.state.records.failures import STEP_FAILED
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import events

INTERRUPT = "__interrupt__"
_QUIET_SECONDS = 0.05
_UNCOMMITTED_EVENTS = 2000
# The other modes come at the end of a step, just before its checkpoint commits them.
_MID_STEP = frozenset({"messages", "custom", "events", "tools"})
_GRAPH_MODES = frozenset({"messages", "custom", "debug", "tasks", "checkpoints", "tools"})


class RunLog:
    def __init__(self, journal: Journal, run: Run, last_seq: int) -> None:
        self._journal = journal
        self._run = run
        self._fence = run.fence
        self._seq = last_seq
        self._written: asyncio.Future[None] | None = None
        self._spoke_at = 0.0
        self._held: list[tuple[str, bytes]] = []
        request = run.request
        self._modes = {mode.removesuffix("-tuple") for mode in request.stream_mode}
        # A team's members are subgraphs, and their words are the answer of the whole.
        self._one_voice = bool(request.mode or run.target.agents)
        if request.mode:
            self._modes.add("messages")
        self.graph_modes: list[Any] = ["values", "updates", *sorted(self._modes & _GRAPH_MODES)]
        self.subgraphs = request.subgraphs or self._one_voice
        self.values: Any = None
        self.interrupted = False

    def emit(self, name: str, data: Any, *, prompt: bool = False) -> None:
        """With `prompt`, the first event after a silence commits at once; the rest batch."""
        self._seq += 1
        event = Event(self._seq, name, dumps(data))
        now = time.monotonic()
        urgent = prompt and now - self._spoke_at > _QUIET_SECONDS
        if prompt:
            self._spoke_at = now
        self._written = self._journal.log(self._fence, events.TABLE, event, urgent=urgent)

    async def add(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        pauses = mode in {"values", "updates"} and isinstance(data, dict) and INTERRUPT in data
        if not namespace:
            self.interrupted |= pauses
            if mode == "values" and not pauses:
                self.values = data
        if mode == "updates" and self._run.request.mode and not pauses:
            self._narrate(namespace, data)
        if self._one_voice and mode in {"messages", "custom"} and not self._run.request.subgraphs:
            namespace = ()
        if mode not in self._modes or (namespace and not self._run.request.subgraphs):
            return
        name = "|".join((mode, *namespace))
        if mode in {"debug", "checkpoints", "events", "tasks"}:
            data = _public(data)
            if not self._run.target.is_users_graph:
                data = _without_exceptions(data)
        if pauses:
            # A client that sees an interrupt may answer at once, so it commits with the pause.
            self._held.append((name, dumps(data)))
            return
        self.emit(name, data, prompt=mode in _MID_STEP)
        if self._seq % _UNCOMMITTED_EVENTS == 0:
            await self.flush()

    def _narrate(self, namespace: tuple[str, ...], update: Any) -> None:
        names = (part.partition(":")[0] for part in namespace)
        members = [n.removeprefix(MEMBER_PREFIX) for n in names if n.startswith(MEMBER_PREFIX)]
        agent = members[-1] if members else self._run.target.name
        for node in update if isinstance(update, dict) else ():
            if not node.startswith("__"):
                self.emit("step", {"agent": agent, "node": node})

    async def flush(self) -> None:
        if self._written and not self._written.done():
            await self._journal.write(self._fence, [])

    def closing_events(self) -> list[Event]:
        return [Event(seq, *held) for seq, held in enumerate(self._held, self._seq + 1)]


def _without_exceptions(data: Any, depth: int = 0) -> Any:
    """Replace each exception, and each task's error. Every viewer reads the same log."""
    if isinstance(data, BaseException):
        return STEP_FAILED
    if depth > 8 or not isinstance(data, dict | list | tuple):
        return data
    if not isinstance(data, dict):
        return [_without_exceptions(item, depth + 1) for item in data]
    if data.get("error") and {"id", "name"} <= data.keys():
        return data | {"error": STEP_FAILED}
    return {key: _without_exceptions(value, depth + 1) for key, value in data.items()}


def _public(data: Any, depth: int = 0) -> Any:
    """Some modes quote the run's config, which holds the server's own objects."""
    if depth > 6:
        return data
    if isinstance(data, list | tuple):
        return [_public(item, depth + 1) for item in data]
    if not isinstance(data, dict):
        return data
    if isinstance(configurable := data.get("configurable"), dict):
        shown = {key: value for key, value in configurable.items() if not key.startswith("__")}
        return {key: data[key] for key in data if key != "callbacks"} | {"configurable": shown}
    return {key: _public(value, depth + 1) for key, value in data.items()}
