"""Following a run's log. Every door's stream and every blocking call is one of these."""

from collections.abc import AsyncGenerator, AsyncIterator
from uuid import UUID

from interlock.server.core import Core
from interlock.state.base.errors import UnavailableError
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import events, runs, threads
from interlock.state.stores.runs.threads import Thread

HEARTBEAT_SECONDS = 1.0
# A quiet run is read again now and then, in case a signal was lost.
_BEATS_PER_READ = 10


def check_not_stopping(core: Core) -> None:
    if core.signals.closing:
        raise UnavailableError("This server is stopping. The run goes on: connect again.")


async def follow_run(core: Core, run_id: UUID, after: int = 0) -> AsyncGenerator[list[Event] | Run]:
    """Yield committed events in batches, and last the run as it ended.

    A batch, if only an empty one, comes at least every HEARTBEAT_SECONDS.
    """
    db, beats = core.db.patient(), 0
    with core.signals.watch(run_id) as watch:
        while True:
            check_not_stopping(core)
            # A run that has just been seated here has no events yet, which spares the first read.
            unspoken = str(run_id) in core.signals.empty_topics and not beats
            batch, ended = ([], False) if unspoken else await events.read(db, run_id, after)
            after = batch[-1].seq if batch else after
            yield batch
            if len(batch) == events.PAGE:
                continue
            if ended:
                break
            beats = 0
            while beats < _BEATS_PER_READ:
                parcels = await watch.wait(HEARTBEAT_SECONDS)
                if parcels is None:
                    break
                batch = [each for each in parcels if isinstance(each, Event) and each.seq > after]
                if batch and batch[-1].seq != after + len(batch):
                    break  # a gap: another process wrote what is missing
                beats += not parcels
                after += len(batch)
                yield batch
                if parcels and isinstance(parcels[-1], Run):
                    yield parcels[-1]
                    return
    if run := await runs.find(db, run_id):
        yield run


async def wait_with_heartbeats(core: Core, run: Run) -> AsyncIterator[Run | None]:
    """Yield None as a heartbeat, and last the run as it ended."""
    if run.ended:
        yield run
        return
    async for item in follow_run(core, run.id, after=2**31 - 1):
        yield item if isinstance(item, Run) else None


async def wait_until_ended(core: Core, run: Run) -> Run:
    async for ended in wait_with_heartbeats(core, run):
        if ended:
            return ended
    raise runs.unknown(run.id)


async def thread_cursor(core: Core, thread_id: UUID) -> int:
    """Where `follow_thread` starts to take in the run in progress, or else the next."""
    return await runs.current_job(core.db, thread_id)


async def follow_thread(
    core: Core, thread: Thread, from_job: int
) -> AsyncGenerator[tuple[Run | None, list[Event] | Run | Thread]]:
    """`follow` each of a thread's runs in turn, until the thread is deleted.

    Between runs come empty batches as heartbeats, and the thread itself after a state edit.
    """
    db = core.db.patient()
    with core.signals.watch(thread.id) as watch:
        while True:
            check_not_stopping(core)
            if run := await runs.next_on_thread(db, thread.id, from_job - 1):
                async for item in follow_run(core, run.id):
                    yield run, item
                    run = item if isinstance(item, Run) else run  # one that slept has a later job
                from_job = max(from_job, run.job_id or 0) + 1
                continue
            now = await threads.find(db, thread.id)
            if now is None:
                return
            if now.task_id is None and now.state_updated_at != thread.state_updated_at:
                yield None, now
            thread = now
            for _ in range(_BEATS_PER_READ):
                yield None, []
                if await watch.wait(HEARTBEAT_SECONDS) is None:
                    break
