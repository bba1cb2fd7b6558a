"""The worker: claims jobs, executes them, and hands them back when it stops."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

from opentelemetry.trace import StatusCode
from psycopg.errors import ForeignKeyViolation

from interlock.server.core import Core, background
from interlock.server.telemetry import CURRENT_RUN
from interlock.server.worker.attempt import Attempt
from interlock.server.worker.finish import give_up
from interlock.server.worker.heartbeat import Heartbeat
from interlock.server.worker.retention import enforce_retention, sweep_store, sweep_threads
from interlock.server.worker.timers import fire_timer, retry_failed_timers
from interlock.state.base.errors import UnavailableError
from interlock.state.base.tracing import span
from interlock.state.db.journal import Journal
from interlock.state.db.langgraph.checkpointer import RunCheckpointer
from interlock.state.db.pool import patient_context
from interlock.state.db.signals import CANCELS, JOBS
from interlock.state.stores.runs import queue, runs
from interlock.state.stores.runs.queue import Claim, Timer, WorkerSlot

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5  # for timers; a new run is signalled
_TEND_SECONDS = 2.0
_CLAIM_AT_ONCE = 32
_SPARE_THREADS = 32


class Worker:
    def __init__(self, core: Core) -> None:
        loop = asyncio.get_running_loop()
        self._core = core
        self._db = core.db.patient()
        self._queues = [queue.DEFAULT, *map(queue.for_graph, core.user_code.graphs)]
        self.journal = Journal(core.db, core.signals)
        self._checkpointer = RunCheckpointer(core.db, self.journal, core.user_code.allowed_classes)
        self._jobs: dict[asyncio.Task[None], tuple[int, Attempt | None]] = {}
        # A job that is claimed and not yet in `_jobs` would look abandoned.
        self._books = asyncio.Lock()
        self._seats: list[WorkerSlot] = []
        self._claiming = 0
        self._requeuing = False
        # Runs may be waiting in the queue, and a new one must not go before them.
        self._behind = True
        self._last_org = ""
        # A run must not inherit the context of the request that gave it a seat.
        self._context = patient_context()
        self.draining = False
        self.heartbeat = Heartbeat(
            core.db.address.url,
            core.settings.takeover_seconds,
            lambda: loop.call_soon_threadsafe(self._wake),
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Execute jobs until the block ends, then drain."""
        core = self._core
        # A node that is not async holds a thread, and reading a checkpoint needs one too. The
        # default, four more than the cores, would let a few slow nodes stop every other run.
        threads = ThreadPoolExecutor(core.settings.concurrency + _SPARE_THREADS)
        asyncio.get_running_loop().set_default_executor(threads)
        self.heartbeat.start()
        try:
            async with background(self.journal.run()), background(self.reconcile()):
                try:
                    async with (
                        background(enforce_retention(core)),
                        background(sweep_threads(core)),
                        background(sweep_store(core)),
                        background(retry_failed_timers(self._db)),
                    ):
                        claiming = asyncio.create_task(self.claim())
                        try:
                            yield
                        finally:
                            self.draining = True
                            core.signals.publish(JOBS)
                            await asyncio.wait([claiming], timeout=2)
                            claiming.cancel()
                finally:
                    await self.drain()
        finally:
            await asyncio.to_thread(self.heartbeat.end)

    def _wake(self) -> None:
        self._core.signals.publish(JOBS)
        self._core.signals.publish(CANCELS)

    @property
    def _room(self) -> int:
        return self._core.settings.concurrency - len(self._jobs) - len(self._seats) - self._claiming

    @contextlib.contextmanager
    def offer_slot(self, run_id: UUID) -> Iterator[WorkerSlot | None]:
        """If the block fails after its commit, the job is an orphan and goes back on the queue."""
        worker_id = self.heartbeat.worker_id
        if worker_id is None or self.draining or self._behind or self._requeuing or not self._room:
            yield None
            return
        seat = WorkerSlot(run_id, worker_id, not (self._jobs or self._seats), self._queues)
        self._seats.append(seat)
        try:
            yield seat
        finally:
            self._seats.remove(seat)
            self._made_room()
        if seat.claim and not self.draining:
            self._core.signals.empty_topics.add(str(run_id))
            self._start(seat.claim)

    def _made_room(self) -> None:
        if self._behind:
            self._core.signals.publish(JOBS)

    async def claim(self) -> None:
        with self._core.signals.watch(JOBS) as watch:
            while not self.draining:
                self._claiming = most = min(self._room, _CLAIM_AT_ONCE)
                self._behind = not most or await self._claim_some(most) == most
                self._claiming = 0
                if not (most and self._behind):
                    await watch.wait(_POLL_SECONDS)

    async def _claim_some(self, most: int) -> int:
        worker_id = self.heartbeat.worker_id
        if worker_id is None:
            return 0
        async with self._books:
            try:
                jobs = await queue.claim(self._db, worker_id, self._queues, most, self._last_org)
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

    async def _execute(self, execution: Attempt) -> None:
        run, metrics, started = execution.run, self._core.clients.metrics, time.monotonic()
        CURRENT_RUN.set(run)
        if run.attempt == 1:
            metrics.queue_waits.observe(max((run.updated_at - run.created_at).total_seconds(), 0))
        ids = {"run.id": run.id, "task.id": run.task_id, "thread.id": run.thread_id}
        about = {f"interlock.{name}": str(value) for name, value in ids.items()}
        with span(f"run {run.target.name}", about, parent=run.request.trace) as current:
            try:
                await execution.execute()
            except Exception as error:
                log.exception("Cannot end run %s", run.id)
                await give_up(self._core, run, error)
                execution.result = "error"
            if execution.result == "error":
                current.set_status(StatusCode.ERROR)
            metrics.runs.labels(execution.result).observe(time.monotonic() - started)
            log.info("The run of %s ended as %s.", run.target.name, execution.result)

    def _start(self, job: Claim | Timer) -> None:
        if isinstance(job, Claim):
            execution = Attempt(self._core, self.journal, self._checkpointer, job)
            job_id, work = job.run.job_id or 0, self._execute(execution)
        else:
            job_id, execution, work = job.job_id, None, fire_timer(self._core, job)
        task = asyncio.create_task(work, context=self._context.copy())
        self._jobs[task] = job_id, execution
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        """A job that has not ended is now an orphan, and goes back on the queue."""
        job, execution = self._jobs.pop(task)
        self._made_room()
        if execution:
            self._core.signals.empty_topics.discard(str(execution.run.id))
        if self.draining:
            self._core.signals.publish(CANCELS)
        if not task.cancelled() and task.exception():
            log.error("Job %s failed and will be tried again", job, exc_info=task.exception())

    @property
    def _executions(self) -> list[Attempt]:
        return [execution for _, execution in self._jobs.values() if execution]

    async def reconcile(self) -> None:
        """Stop the runs that are cancelled or lost, and requeue those that nobody has."""
        with self._core.signals.watch(CANCELS) as watch:
            while True:
                await watch.wait(_TEND_SECONDS)
                try:
                    if held := self._executions:
                        unwanted = await runs.attempts_to_stop(
                            self._db, [each.run.fence for each in held]
                        )
                        for execution in held:
                            if execution.run.fence in unwanted:
                                execution.stop()
                    await self._requeue()
                except Exception:
                    log.exception("Cannot tend the queue")

    async def _requeue(self) -> None:
        async with self._books:
            held = [job for job, _ in self._jobs.values()]
            self._requeuing = True
            try:
                worker_id = self.heartbeat.worker_id or 0
                await queue.requeue_orphans(self._db, worker_id, held, self._seats)
            finally:
                self._requeuing = False

    async def drain(self) -> None:
        """Let each run finish its step, for a while, and hand it to another worker."""
        self.draining = True
        for execution in self._executions:
            execution.control.request_drain()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=self._core.settings.drain_seconds)
        for execution in self._executions:
            execution.stop()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=2)
        for task in list(self._jobs):
            task.cancel()
        with contextlib.suppress(TimeoutError, UnavailableError):
            await asyncio.wait_for(self._requeue(), 2)
