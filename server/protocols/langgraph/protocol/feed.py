"""A thread's events, numbered across its runs, and which of them a subscriber wants."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, NamedTuple
from uuid import UUID

from pydantic import Field

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body
from interlock.server.protocols.langgraph.protocol.events import Namespace, Narration, Said
from interlock.server.runs.follow import (
    HEARTBEAT_SECONDS,
    check_not_stopping,
    follow_thread,
    thread_cursor,
)
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import dumps
from interlock.state.records.runs import Run
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.threads import Thread

REPLAYED_RUNS = 10
# An event's number is its run's job and then its place in the run. JavaScript has 53 bits.
_PLACE_BITS = 23
_CHANNELS = "^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom(:.+)?)$"


def before(run: Run) -> int:
    """A number after every event of the thread's earlier runs, and before this one's first."""
    return (run.job_id or 0) << _PLACE_BITS


class Numbered(NamedTuple):
    seq: int
    run_id: UUID
    said: Said

    def json(self) -> bytes:
        said, now = self.said, int(time.time() * 1000)
        params = {"namespace": said.namespace, "timestamp": now, "data": said.data}
        return dumps(
            {
                "type": "event",
                "seq": self.seq,
                # JavaScript's client reads the run's id from this form.
                "event_id": f"synth:{self.run_id}:{self.seq}",
                "method": said.method,
                "params": params | ({"node": said.node} if said.node else {}),
            }
        )


class Subscription(Body):
    channels: list[Annotated[str, Field(pattern=_CHANNELS)]] = Field(min_length=1, max_length=100)
    namespaces: list[Namespace] = Field(default=[], max_length=1000)
    depth: int | None = Field(default=None, ge=0)
    since: int = Field(default=0, ge=0, lt=2**63)

    def wants(self, event: Numbered) -> bool:
        said = event.said
        names = [said.channel]
        if said.channel == "custom" and "name" in said.data:
            names.append(f"custom:{said.data['name']}")
        return (
            event.seq > self.since
            and any(name in self.channels for name in names)
            and any(self._covers(prefix, said.namespace) for prefix in self.namespaces or [()])
        )

    def _covers(self, prefix: Namespace, namespace: Namespace) -> bool:
        """A name without a task's id stands for every task of that name."""
        below = len(namespace) - len(prefix)
        return (
            below >= 0
            and (self.depth is None or not self.namespaces or below <= self.depth)
            and all(p in {n, n.partition(":")[0]} for p, n in zip(prefix, namespace, strict=False))
        )


async def find_own(core: Core, caller: Caller, thread_id: UUID) -> Thread | None:
    """None if there is no such thread yet: clients subscribe first, and `run.start` makes it."""
    thread = await threads.find(core.db, thread_id)
    if thread and not thread.visible_to(caller):
        raise threads.unknown(thread_id)
    return thread


async def thread_feed(
    core: Core, caller: Caller, thread_id: UUID, since: int
) -> AsyncGenerator[list[Numbered]]:
    """Batches of events from the run that holds `since`, and empty ones as heartbeats."""
    with core.signals.watch(thread_id) as watch:
        while (thread := await find_own(core, caller, thread_id)) is None:
            check_not_stopping(core)
            yield []
            await watch.wait(HEARTBEAT_SECONDS)
    job = since >> _PLACE_BITS or await _replay_start(core, thread_id)
    narration, current, seq = None, None, 0
    async with aclosing(follow_thread(core, thread, job)) as items:
        async for run, item in items:
            if run is None or isinstance(item, Thread):
                yield []
                continue
            if narration is None or run.id != current:
                narration, current, seq = Narration(run, caller), run.id, before(run)
            if isinstance(item, Run):
                told = list(narration.end(item))
            else:
                told = [said for event in item for said in narration.feed(event)]
            yield [Numbered(at, run.id, said) for at, said in enumerate(told, seq + 1)]
            seq += len(told)


async def _replay_start(core: Core, thread_id: UUID) -> int:
    unfinished = await thread_cursor(core, thread_id)
    recent = await runs.of_thread(core.db, thread_id, limit=REPLAYED_RUNS)
    return min([unfinished, *(run.job_id for run in recent if run.job_id)])
