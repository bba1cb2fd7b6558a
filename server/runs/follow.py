"""Following a run's log. Every protocol's streams and blocking calls are built on this."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from operator import attrgetter
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.paused_tasks import InTheWayError
from interlock.state.base.errors import ExpiredError, UnavailableError
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Event, Run
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import events, runs, threads
from interlock.state.stores.runs.threads import Thread

HEARTBEAT_SECONDS = 1.0
# A quiet run is read again now and then, in case a signal was lost.
_BEATS_PER_READ = 10
_PAST_EVERY_EVENT = 2**31 - 1
_DATA = attrgetter("data")


def check_not_stopping(core: Core) -> None:
    """Raise UnavailableError if this server is shutting down, so that clients reconnect."""
    if core.signals.closing:
        raise UnavailableError("This server is stopping. The run goes on: connect again.")


async def check_replayable(core: Core, run: Run) -> None:
    """Raise ExpiredError if retention has removed the run's events.

    Every run whose graph was opened has logged at least one.
    """
    was_opened = run.attempt > 0 and not (run.error and run.error.is_a(InTheWayError))
    if not (run.ended and was_opened):
        return
    first_events, _ = await events.read(core.db, run.id, after=0, limit=1)
    if not first_events:
        raise ExpiredError(
            f"The events of run {run.id} have expired, so its stream cannot be replayed. Its "
            f"outcome is at /threads/{run.thread_id}/runs/{run.id}/join."
        )


async def follow_run(core: Core, run_id: UUID, after: int = 0) -> AsyncGenerator[list[Event] | Run]:
    """Yield committed events in batches, and last the run as it ended.

    A batch, if only an empty one, comes at least every HEARTBEAT_SECONDS.
    """
    db = core.db.patient()
    quiet_beats = 0
    wanted = Run if after == _PAST_EVERY_EVENT else object
    with core.signals.watch(run_id, wanted=wanted) as watch:
        while True:
            check_not_stopping(core)
            # A run that has just taken a slot here has no events yet, which spares the first read.
            has_no_events = str(run_id) in core.signals.empty_topics and not quiet_beats
            batch: list[Event] = []
            ended = False
            if not has_no_events:
                batch, ended = await events.read(db, run_id, after)
            after = batch[-1].seq if batch else after
            async for part in events.in_batches(db, run_id, batch):
                yield part
            if len(batch) == events.PAGE:
                continue
            if ended:
                break
            # Until the log must be read again, pass on what a worker in this process publishes.
            quiet_beats = 0
            while quiet_beats < _BEATS_PER_READ:
                published = await watch.wait(HEARTBEAT_SECONDS)
                if published is None:
                    break
                batch = [item for item in published if isinstance(item, Event) and item.seq > after]
                if batch and batch[-1].seq != after + len(batch):
                    break  # a gap: another process wrote what is missing
                quiet_beats += not published
                after += len(batch)
                if len(batch) > 1 and sum(map(len, map(_DATA, batch))) > events.LONG_BYTES:
                    async for part in events.in_batches(db, run_id, batch):
                        yield part
                else:
                    yield batch
                if published and isinstance(published[-1], Run):
                    yield published[-1]
                    return
    if run := await runs.find(db, run_id):
        yield run


async def wait_with_heartbeats(core: Core, run: Run) -> AsyncIterator[Run | None]:
    """Yield None as a heartbeat, and last the run as it ended."""
    if run.ended:
        yield run
        return
    async for item in follow_run(core, run.id, after=_PAST_EVERY_EVENT):
        yield item if isinstance(item, Run) else None


async def wait_until_ended(core: Core, run: Run) -> Run:
    """Return the run once it has ended, or raise NotFoundError if it is deleted first."""
    async for ended in wait_with_heartbeats(core, run):
        if ended:
            return ended
    raise runs.unknown(run.id)


async def follow_resumes(
    core: Core, paused: Run, *, until: Callable[[Approval], bool]
) -> AsyncGenerator[list[Event] | Run]:
    """Yield what `follow_run` yields for each run that resumes a paused task, and heartbeats.

    It ends with the task, once that waits for an approval that `until` matches or for none, or
    when another task takes its turn on the thread.
    """
    db = core.db.patient()
    latest = paused
    with core.signals.watch(paused.thread_id, approvals.topic(paused.caller.org)) as watch:
        while latest.paused:
            check_not_stopping(core)
            # In this order, since the vote that settles an approval also queues the next run.
            pending = await approvals.pending(db, paused.thread_id)
            following = await runs.next_on_thread(db, paused.thread_id, latest.job_id or 0)
            if following and following.task_id == paused.task_id:
                latest = following
                async for item in follow_run(core, following.id):
                    yield item
                    latest = item if isinstance(item, Run) else latest
                continue
            waiting = [approval for approval in pending if approval.task_id == paused.task_id]
            if following or not waiting or any(map(until, waiting)):
                return
            for _ in range(_BEATS_PER_READ):
                yield []
                if await watch.wait(HEARTBEAT_SECONDS) is None:
                    break


async def thread_cursor(core: Core, thread_id: UUID) -> int:
    """Return the `from_job` at which `follow_thread` gets the run in progress, or the next."""
    return await runs.current_job(core.db, thread_id)


async def follow_thread(
    core: Core, thread: Thread, from_job: int
) -> AsyncGenerator[tuple[Run | None, list[Event] | Run | Thread]]:
    """Yield each of a thread's runs with what `follow_run` yields, until the thread is deleted.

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
            current = await threads.find(db, thread.id)
            if current is None:
                return
            if current.task_id is None and current.state_updated_at != thread.state_updated_at:
                yield None, current
            thread = current
            for _ in range(_BEATS_PER_READ):
                yield None, []
                if await watch.wait(HEARTBEAT_SECONDS) is None:
                    break
