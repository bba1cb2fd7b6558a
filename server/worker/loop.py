"""The worker: claims jobs, executes them, and hands them back when it stops."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from uuid import UUID

from opentelemetry.trace import StatusCode
from psycopg.errors import ForeignKeyViolation

from interlock.server.core import Core, background
from interlock.server.telemetry import CURRENT_RUN
from interlock.server.worker.attempt import Attempt
from interlock.server.worker.finish import fail_unstorable_run
from interlock.server.worker.heartbeat import Heartbeat
from interlock.server.worker.retention import enforce_retention, sweep_store, sweep_threads
from interlock.server.worker.timers import fire_timer, retry_failed_timers
from interlock.state.base.caller import Caller
from interlock.state.base.errors import UnavailableError
from interlock.state.base.hops import CURRENT_HOPS, hops_in
from interlock.state.base.loops import ServerThreads
from interlock.state.base.shares import NOBODY, Holder, Shares
from interlock.state.base.tracing import span
from interlock.state.db.fair_pool import IS_URGENT
from interlock.state.db.journal import Journal
from interlock.state.db.langgraph.run_checkpointer import RunCheckpointer
from interlock.state.db.langgraph.shortcuts import taking_shortcuts
from interlock.state.db.pool import patient_context
from interlock.state.db.signals import CANCELS, JOBS
from interlock.state.stores.runs import queue, runs
from interlock.state.stores.runs.queue import Claim, Timer, WorkerSlot

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5  # for timers; a new run is signalled
_RECONCILE_SECONDS = 2.0
_RECONCILE_PAUSE_SECONDS_PER_JOB = 0.0003
_SHUTDOWN_STEP_SECONDS = 2
_MAX_JOBS_PER_CLAIM = 32
_SPARE_THREADS = 32


@dataclass(frozen=True)
class _HeldJob:
    """A job that this worker is executing."""

    id: int
    holder: Holder
    attempt: Attempt | None
    """None for a timer."""


class Worker:
    """Executes runs and timers, up to `concurrency` at once, each in a slot.

    Each user and organisation has a share of the slots. Timers have one between them.
    """

    def __init__(self, core: Core) -> None:
        loop = asyncio.get_running_loop()
        self._core = core
        self._db = core.db.patient()
        self._queues = [queue.DEFAULT, *map(queue.for_graph, core.user_code.graphs)]
        self._journal = Journal(core.db, core.signals)
        self._checkpointer = RunCheckpointer(core.db, self._journal, core.user_code.allowed_classes)
        self._jobs: dict[asyncio.Task[None], _HeldJob] = {}
        # Keeps claiming and requeuing apart: a job that is not yet in `_jobs` looks abandoned.
        self._queue_lock = asyncio.Lock()
        self._offered_slots: list[WorkerSlot] = []
        self._slots = Shares(core.settings.concurrency)
        self._slots_being_claimed = 0
        self._is_requeuing = False
        self._is_draining = False
        # Runs may be waiting in the queue, and a new one must not go before them.
        self._has_backlog = True
        # The same holds for the runs that the last claim passed over.
        self._room_at_last_claim = self._slots.room()
        self._last_org = ""
        # A run must not inherit the context of the request that it was submitted in.
        self._job_context = patient_context()
        self._heartbeat = Heartbeat(
            core.db.address.url,
            core.settings.takeover_seconds,
            on_workers_changed=lambda: loop.call_soon_threadsafe(self._wake_loops),
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Execute jobs until the block ends, then drain."""
        core = self._core
        # A node that is not async holds a thread, and reading a checkpoint needs one too. The
        # default, four more than the cores, would let a few slow nodes stop every other run.
        threads = ServerThreads(core.settings.concurrency + _SPARE_THREADS)
        asyncio.get_running_loop().set_default_executor(threads)
        self._heartbeat.start()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, self._heartbeat.stop)
            stack.enter_context(taking_shortcuts())
            await stack.enter_async_context(background(self._journal.run()))
            await stack.enter_async_context(background(self._reconcile()))
            stack.push_async_callback(self._drain)
            async with (
                background(enforce_retention(core)),
                background(sweep_threads(core)),
                background(sweep_store(core)),
                background(retry_failed_timers(self._db)),
                self._claiming(),
            ):
                yield

    @contextlib.asynccontextmanager
    async def _claiming(self) -> AsyncIterator[None]:
        """Claim jobs during the block. A claim that is under way at its end may still finish."""
        task = asyncio.create_task(self._claim_until_draining())
        try:
            yield
        finally:
            self._is_draining = True
            self._core.signals.publish(JOBS)
            await asyncio.wait([task], timeout=_SHUTDOWN_STEP_SECONDS)
            task.cancel()

    def _wake_loops(self) -> None:
        """Have the claiming and the reconciling loop look at the queue now."""
        self._core.signals.publish(JOBS)
        self._core.signals.publish(CANCELS)

    def _can_start_at_once(self, holder: Holder) -> bool:
        """Return whether a slot is free for the holder, and no run that waits comes first."""
        if self._has_backlog or self._is_requeuing or self._room_at_last_claim.excludes(holder):
            return False
        return self._slots.free > self._slots_being_claimed and self._slots.has_room_for(holder)

    @contextlib.contextmanager
    def offer_slot(self, run_id: UUID, caller: Caller) -> Iterator[WorkerSlot | None]:
        """Reserve a slot for a run that the block submits, and start the run if it takes the slot.

        Yield None if there is none to offer. If the block fails after its commit, the job is an
        orphan and goes back on the queue.
        """
        worker_id = self._heartbeat.worker_id
        holder = Holder.of(caller)
        if worker_id is None or self._is_draining or not self._can_start_at_once(holder):
            yield None
            return
        is_idle = not (self._jobs or self._offered_slots)
        slot = WorkerSlot(run_id, worker_id, is_idle, self._queues)
        self._offered_slots.append(slot)
        self._slots.take(holder)
        try:
            yield slot
        finally:
            self._offered_slots.remove(slot)
            self._free_slot(holder)
        if slot.claim and not self._is_draining:
            self._core.signals.empty_topics.add(str(run_id))
            self._start(slot.claim)

    def _free_slot(self, holder: Holder) -> None:
        """Take a slot back, and wake the claiming loop if runs may be waiting for one."""
        self._slots.give_back(holder)
        room = self._room_at_last_claim
        if self._has_backlog or room.full_orgs or room.full_users:
            self._core.signals.publish(JOBS)

    async def _claim_until_draining(self) -> None:
        """Fill the free slots from the queue, whenever a job is signalled or a timer may be due."""
        with self._core.signals.watch(JOBS) as watch:
            while not self._is_draining:
                self._room_at_last_claim = self._slots.room()
                limit = min(self._room_at_last_claim.places, _MAX_JOBS_PER_CLAIM)
                self._slots_being_claimed = limit
                claimed = await self._claim_and_start(limit) if limit else 0
                self._slots_being_claimed = 0
                self._has_backlog = claimed == limit  # also when there was no slot to fill
                if not (limit and self._has_backlog):
                    await watch.wait(_POLL_SECONDS)

    async def _claim_and_start(self, limit: int) -> int:
        """Claim up to `limit` jobs, start them, and return their number."""
        worker_id = self._heartbeat.worker_id
        if worker_id is None:
            return 0
        async with self._queue_lock:
            try:
                jobs = await queue.claim(
                    self._db,
                    worker_id,
                    self._queues,
                    limit,
                    self._last_org,
                    full_orgs=self._room_at_last_claim.full_orgs,
                    full_users=self._room_at_last_claim.full_users,
                )
            except ForeignKeyViolation:  # taken for dead; the heartbeat registers again
                return 0
            except Exception:
                log.exception("Cannot claim jobs")
                return 0
            for job in jobs:
                if isinstance(job, Claim):
                    self._last_org = job.run.caller.org
                self._start(job)
        return len(jobs)

    def _start(self, job: Claim | Timer) -> None:
        """Execute a claimed job in a task of its own."""
        if isinstance(job, Claim):
            attempt = Attempt(self._core, self._journal, self._checkpointer, job)
            held = _HeldJob(job.run.job_id or 0, Holder.of(job.run.caller), attempt)
            work = self._execute(attempt)
        else:
            held = _HeldJob(job.job_id, NOBODY, None)
            work = fire_timer(self._core, job)
        task = asyncio.create_task(work, context=self._job_context.copy())
        self._jobs[task] = held
        self._slots.take(held.holder)
        task.add_done_callback(self._on_job_done)

    async def _execute(self, attempt: Attempt) -> None:
        """Execute an attempt, with its span and metrics. If it cannot end its run, fail the run."""
        run = attempt.run
        metrics = self._core.clients.metrics
        started_at = time.monotonic()
        CURRENT_RUN.set(run)
        CURRENT_HOPS.set(hops_in(run.request.metadata))
        if run.attempt == 1:
            metrics.queue_waits.observe(max((run.updated_at - run.created_at).total_seconds(), 0))
        attributes = {
            "interlock.run.id": str(run.id),
            "interlock.task.id": str(run.task_id),
            "interlock.thread.id": str(run.thread_id),
        }
        with span(f"run {run.target.name}", attributes, parent=run.request.trace) as run_span:
            try:
                await attempt.execute()
            except Exception as error:
                log.exception("Cannot end run %s", run.id)
                await fail_unstorable_run(self._core, run, error)
                attempt.result = "error"
            if attempt.result == "error":
                run_span.set_status(StatusCode.ERROR)
            metrics.runs.labels(attempt.result).observe(time.monotonic() - started_at)
            log.info("The run of %s ended as %s.", run.target.name, attempt.result)

    def _on_job_done(self, task: asyncio.Task[None]) -> None:
        """Free a job's slot. A job that has not ended is an orphan, and goes back on the queue."""
        job = self._jobs.pop(task)
        self._free_slot(job.holder)
        if job.attempt:
            self._core.signals.empty_topics.discard(str(job.attempt.run.id))
        if self._is_draining:
            self._core.signals.publish(CANCELS)  # so that it is requeued at once
        if not task.cancelled() and task.exception():
            log.error("Job %s failed and will be tried again", job.id, exc_info=task.exception())

    @property
    def _attempts(self) -> list[Attempt]:
        return [job.attempt for job in self._jobs.values() if job.attempt]

    async def _reconcile(self) -> None:
        """Keep this worker in step with the database, on each cancel and every few seconds."""
        IS_URGENT.set(True)
        with self._core.signals.watch(CANCELS) as watch:
            while True:
                await watch.wait(_RECONCILE_SECONDS)
                try:
                    await self._stop_unwanted_attempts()
                    await self._requeue_orphans()
                except Exception:
                    log.exception("Cannot check for cancelled runs and abandoned jobs")
                # A look costs more with each run, so many cancels in a row share one.
                await asyncio.sleep(len(self._jobs) * _RECONCILE_PAUSE_SECONDS_PER_JOB)

    async def _stop_unwanted_attempts(self) -> None:
        """Stop the attempts whose runs are cancelled, or have gone to another worker."""
        attempts = self._attempts
        if not attempts:
            return
        unwanted = await runs.attempts_to_stop(
            self._db, [attempt.run.fence for attempt in attempts]
        )
        for attempt in attempts:
            if attempt.run.fence in unwanted:
                attempt.stop()

    async def _requeue_orphans(self) -> None:
        """Put the jobs that no worker is executing back on the queue."""
        async with self._queue_lock:
            held_job_ids = [job.id for job in self._jobs.values()]
            self._is_requeuing = True
            try:
                worker_id = self._heartbeat.worker_id or 0
                await queue.requeue_orphans(self._db, worker_id, held_job_ids, self._offered_slots)
            finally:
                self._is_requeuing = False

    async def _drain(self) -> None:
        """Let each run finish its step, for a while, and hand it to another worker."""
        self._is_draining = True
        for attempt in self._attempts:
            attempt.stop_after_step()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=self._core.settings.drain_seconds)
        for attempt in self._attempts:
            attempt.stop()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=_SHUTDOWN_STEP_SECONDS)
        for task in list(self._jobs):
            task.cancel()
        with contextlib.suppress(TimeoutError, UnavailableError):
            await asyncio.wait_for(self._requeue_orphans(), _SHUTDOWN_STEP_SECONDS)
