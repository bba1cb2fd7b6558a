"""A thread's events, numbered across its runs, and which of them a subscriber wants."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, NamedTuple
from uuid import UUID

from pydantic import Field

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body
from interlock.server.protocols.langgraph.protocol.events import (
    Namespace,
    ProtocolEvent,
    RunTranslator,
)
from interlock.server.runs.follow import (
    HEARTBEAT_SECONDS,
    check_not_stopping,
    follow_thread,
    thread_cursor,
)
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import dumps
from interlock.state.base.json_pieces import dumps_in_pieces, loads_in_pieces
from interlock.state.records.runs import Run
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.threads import Thread

REPLAYED_RUNS = 10
# An event's number is its run's job and then its position in the run. JavaScript has 53 bits.
_POSITION_BITS = 23
_MAY_HOLD_STATE = frozenset({"values", "updates", "tasks"})
_CHANNEL_PATTERN = (
    "^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom(:.+)?)$"
)


def seq_before_run(run: Run) -> int:
    """Return a number above those of the thread's earlier runs, and below this run's first."""
    return (run.job_id or 0) << _POSITION_BITS


class NumberedEvent(NamedTuple):
    """A protocol event with its run, and its number in the thread's stream."""

    seq: int
    run_id: UUID
    event: ProtocolEvent

    async def json(self) -> bytes:
        """Return the event as it is sent, stamped with the current time."""
        event = self.event
        now = int(time.time() * 1000)
        params = {"namespace": event.namespace, "timestamp": now, "data": event.data}
        body = {
            "type": "event",
            "seq": self.seq,
            # JavaScript's client reads the run's id from this form.
            "event_id": f"synth:{self.run_id}:{self.seq}",
            "method": event.method,
            "params": params | ({"node": event.node} if event.node else {}),
        }
        return await dumps_in_pieces(body) if event.method in _MAY_HOLD_STATE else dumps(body)


class Subscription(Body):
    """The events that a client wants: on which channels, from which subgraphs, and since when."""

    channels: list[Annotated[str, Field(pattern=_CHANNEL_PATTERN)]] = Field(
        min_length=1, max_length=100
    )
    namespaces: list[Namespace] = Field(default=[], max_length=1000)
    depth: int | None = Field(default=None, ge=0)
    since: int = Field(default=0, ge=0, lt=2**63)

    def wants(self, numbered: NumberedEvent) -> bool:
        """Return whether an event is after `since`, and on a subscribed channel and namespace."""
        event = numbered.event
        names = [event.channel]
        if event.channel == "custom" and "name" in event.data:
            names.append(f"custom:{event.data['name']}")
        return (
            numbered.seq > self.since
            and any(name in self.channels for name in names)
            and any(self._covers(prefix, event.namespace) for prefix in self.namespaces or [()])
        )

    def _covers(self, prefix: Namespace, namespace: Namespace) -> bool:
        """Return whether a namespace is at or below `prefix`, within the subscription's depth.

        A name without a task's id stands for every task of that name.
        """
        levels_below = len(namespace) - len(prefix)
        return (
            levels_below >= 0
            and (self.depth is None or not self.namespaces or levels_below <= self.depth)
            and all(
                wanted in {actual, actual.partition(":")[0]}
                for wanted, actual in zip(prefix, namespace, strict=False)
            )
        )


async def find_visible_thread(core: Core, caller: Caller, thread_id: UUID) -> Thread | None:
    """Return a thread, or raise `NotFoundError` if the caller may not see it.

    Return None if there is no such thread yet: clients subscribe first, and `run.start` makes it.
    """
    thread = await threads.find(core.db, thread_id)
    if thread and not thread.visible_to(caller):
        raise threads.unknown(thread_id)
    return thread


async def thread_feed(
    core: Core, caller: Caller, thread_id: UUID, since: int
) -> AsyncGenerator[list[NumberedEvent]]:
    """Yield a thread's events in batches, and empty batches as heartbeats.

    They start with the first event of the run that holds `since`, or with the recent runs if it is
    0. A thread that does not exist yet is waited for.
    """
    with core.signals.watch(thread_id) as watch:
        while (thread := await find_visible_thread(core, caller, thread_id)) is None:
            check_not_stopping(core)
            yield []
            await watch.wait(HEARTBEAT_SECONDS)
    from_job = since >> _POSITION_BITS or await _replay_start(core, thread_id)
    translator = None
    current_run_id = None
    seq = 0
    async with aclosing(follow_thread(core, thread, from_job)) as items:
        async for run, item in items:
            if run is None or isinstance(item, Thread):
                yield []
                continue
            if translator is None or run.id != current_run_id:
                translator = RunTranslator(run, caller)
                current_run_id = run.id
                seq = seq_before_run(run)
            if isinstance(item, Run):
                events = list(translator.finish(item))
            else:
                events = []
                for logged in item:
                    events += translator.translate(logged, await loads_in_pieces(logged.data))
            yield [
                NumberedEvent(number, run.id, event) for number, event in enumerate(events, seq + 1)
            ]
            seq += len(events)


async def _replay_start(core: Core, thread_id: UUID) -> int:
    """Return the job at which a replay starts, to cover the recent and the unfinished runs."""
    unfinished = await thread_cursor(core, thread_id)
    recent = await runs.of_thread(core.db, thread_id, limit=REPLAYED_RUNS)
    return min([unfinished, *(run.job_id for run in recent if run.job_id)])
