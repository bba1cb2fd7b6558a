"""One attempt at one run. This holds the product's only top-level `astream` call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import StateSnapshot

from interlock.graphs.compiler import COMPILER_KEY
from interlock.graphs.user_code.loader import Compiled
from interlock.nodes.run_context import RUN_CONTEXT_KEY, RunContext
from interlock.server.auth.users import user_config
from interlock.server.core import Core
from interlock.server.runs import early_ends, paused_tasks
from interlock.server.runs.config import context_for, graph_config, unreserved
from interlock.server.runs.snapshots import command_of, interrupts_of, open_interrupt_ids, output_of
from interlock.server.worker.cancelled_text import keep_streamed_text, keeps_streamed_text
from interlock.server.worker.event_log import RunLog
from interlock.server.worker.finish import finish
from interlock.server.worker.late_outcomes import tell_conversation, with_late_messages
from interlock.server.workspaces.worker_side import RunWorkspaceAccess
from interlock.state.base.errors import CheckpointError, FencedError, InterlockError
from interlock.state.db.journal import Journal
from interlock.state.db.langgraph.aside_checkpointer import AsideCheckpointer
from interlock.state.db.langgraph.checkpointer import RunCheckpointer
from interlock.state.db.langgraph.internal_keys import CHECKPOINTER_KEY
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.scheduler.waking import try_to_sleep
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import (
    checkpoints,
    late_messages,
    runs,
    tasks_aside,
    threads,
    unfinished_answers,
)
from interlock.state.stores.runs.items import UserStore
from interlock.state.stores.runs.queue import Claim
from interlock.state.stores.runs.runs import Outcome

log = logging.getLogger(__name__)

MAX_TAKEOVERS = 10


class Attempt:
    def __init__(
        self, core: Core, journal: Journal, checkpointer: RunCheckpointer, claim: Claim
    ) -> None:
        self.run = run = claim.run
        self.control = RunControl()
        self.result = "handed_over"
        self._core = core
        self._db = db = core.db
        self._claim = claim
        self._log = RunLog(journal, run, claim.last_seq)
        self._streaming: asyncio.Task[None] | None = None
        self._stopped = False
        self._graph: Compiled | None = None
        # A thread that a node starts has no context, so the job's patience does not reach it.
        store = UserStore(core.store, db.patient(), run.caller)
        saver = checkpointer.fenced(run.fence, blank=claim.blank)
        self._config = graph_config(
            run.caller, run.target, run.thread_id, saver, store, run.request.config
        )
        self._config["metadata"] |= unreserved(run.request.metadata) | {"run_id": str(run.id)}
        self._config["configurable"] |= {
            "run_id": str(run.id),
            RUN_CONTEXT_KEY: RunContext(
                run, db, journal, core.clients, self._log.emit, RunWorkspaceAccess(core, run)
            ),
            COMPILER_KEY: core.compiler,
        }
        self._thread_config = self._config
        self._is_aside = False
        self._late: list[AIMessage] = []

    def stop(self) -> None:
        """Leave the graph now. The run's row then says whether that was a cancel."""
        if not self._stopped and self._streaming:
            self._streaming.cancel()
        self._stopped = True

    async def execute(self) -> None:
        """Returns without ending the run if it is for another attempt to go on with."""
        try:
            await self._take_its_place()
        except FencedError:
            return None
        except paused_tasks.InTheWayError as refusal:
            return await self._conclude(refusal, cut_short=False)
        async with AsyncExitStack() as stack:
            self._streaming = asyncio.create_task(self._stream(stack))
            if self._stopped:
                self._streaming.cancel()
            await asyncio.wait([self._streaming])
            error = None if self._streaming.cancelled() else self._streaming.exception()
            if isinstance(error, GraphDrained | FencedError):
                return None
            try:
                await self._log.flush()
            except FencedError:
                return None
            cut_short = self._streaming.cancelled() or self._skipped
            return await self._conclude(error, cut_short=cut_short)

    async def _take_its_place(self) -> None:
        """Have a paused task make way for a new message, or go where this task was set aside."""
        run = self.run
        if run.request.input is not None and self._claim.thread_status != "idle":
            await self._db.transact(lambda tx: paused_tasks.before_running(tx, run))
        if run.id != run.task_id and await tasks_aside.contains(self._db, run.task_id):
            own = self._config["configurable"][CHECKPOINTER_KEY]
            aside = AsideCheckpointer(own, tasks_aside.namespace_of(run.task_id))
            self._config = patch_config(self._config, configurable={CHECKPOINTER_KEY: aside})
            self._is_aside = True

    async def _catch_up(self) -> None:
        """Read what waits in a stored agent's conversation, and what came since its last turn."""
        run = self.run
        if run.target.is_graph_in_code or run.target.role:
            return
        if self._claim.blank and not run.request.turn:
            return
        waiting = tuple(
            each
            for each in await approvals.open_in_conversation(self._db, run.thread_id)
            if each.status == "pending" and each.outlives_messages
            if each.requested_by == run.caller.id and each.task_id != run.task_id
        )
        configurable = self._config["configurable"]
        configurable[RUN_CONTEXT_KEY] = replace(configurable[RUN_CONTEXT_KEY], waiting=waiting)
        if isinstance(run.request.input, dict):
            self._late = await late_messages.of_thread(self._db, run.thread_id)

    @property
    def _skipped(self) -> bool:
        return self.run.cancel_action is not None

    async def _stream(self, stack: AsyncExitStack) -> None:
        run, request = self.run, self.run.request
        self._log.emit("metadata", {"run_id": run.id, "attempt": run.attempt})
        self._config["configurable"] |= user_config(self._core.vault, run.caller)
        self._graph = graph = await stack.enter_async_context(
            self._core.compiler.open(
                run.target, self._config, "threads.create_run", request.context
            )
        )
        if self._skipped:
            return
        if run.takeovers > MAX_TAKEOVERS:
            raise InterlockError(f"{run.takeovers} workers died while they had this run.")
        await self._catch_up()
        start = await self._starting_point(graph)
        if start is not None:
            async with aclosing(cast("Any", self._parts(graph, *start))) as parts:
                async for namespace, mode, data in parts:
                    await self._log.add(namespace, mode, data)
            if self._late and start[0] is not None:
                await late_messages.remove(self._db, run.thread_id, self._late)

    async def _starting_point(self, graph: Compiled) -> tuple[Any, RunnableConfig] | None:
        """A retry never gives the graph what an earlier attempt has already saved."""
        run, request = self.run, self.run.request
        command = dict(request.command or {})
        if run.target.role == "workflow" and run.command_applied:  # it has slept
            return None, self._config
        if request.input is None and not (command or self._is_aside):  # its last step runs again
            await unfinished_answers.drop(self._db, run.thread_id)
            await early_ends.forget_early_end(self._db, run)
        if run.attempt > 1 or "resume" in command:
            state = await graph.aget_state(self._config, subgraphs=True)
            if (state.metadata or {}).get("run_id") == str(run.id) and "resume" not in command:
                return None, self._config
            if "resume" in command:
                still_open = open_interrupt_ids(state, retrying=run.attempt > 1)
                answers = {k: v for k, v in command.pop("resume").items() if k in still_open}
                if not answers and run.attempt == 1:
                    await self._check_nodes(graph)
                    return None  # the thread moved on while this run waited
                command |= {"resume": answers} if answers else {}
            if run.command_applied:
                command = {key: command[key] for key in command.keys() & {"resume"}}
        config = self._config.copy()
        config["configurable"] = config["configurable"] | (request.checkpoint or {})
        given = command_of(command) if command else with_late_messages(request.input, self._late)
        return given, config

    async def _check_nodes(self, graph: Compiled) -> None:
        for node in await checkpoints.paused_nodes(self._db, self.run.thread_id):
            if node not in graph.nodes:
                raise CheckpointError(
                    f"The thread is paused in the node {node!r}, which {self.run.target.name} no "
                    "longer has. The checkpoint is kept: restore the node to go on."
                )

    async def _parts(
        self, graph: Compiled, given: Any, config: RunnableConfig
    ) -> AsyncIterator[tuple[tuple[str, ...], str, Any]]:
        request = self.run.request
        options: dict[str, Any] = {
            "context": context_for(graph, request.context),
            "stream_mode": self._log.graph_modes,
            "subgraphs": self._log.subgraphs,
            "output_keys": graph.output_channels,
            "interrupt_before": request.interrupt_before,
            "interrupt_after": request.interrupt_after,
            # An action's idempotency key comes from its checkpoint, which must be saved first.
            "durability": "sync" if self.run.target.agents else request.durability,
            "control": self.control,
        }
        root: tuple[Any, ...] = () if self._log.subgraphs else ((),)
        if "events" not in request.stream_mode:
            async with aclosing(cast("Any", graph.astream(given, config, **options))) as stream:
                async for part in stream:
                    yield *root, *part
            return
        async for event in graph.astream_events(given, config, version="v2", **options):
            yield (), "events", event
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                yield *root, *event["data"]["chunk"]

    async def _conclude(self, error: BaseException | None, *, cut_short: bool) -> None:
        run = self.run
        if cut_short and not self._stopped and not self._skipped:
            error, cut_short = InterlockError("The graph cancelled itself."), False
        if error and not isinstance(error, InterlockError):
            log.error("Run %s of %s failed", run.id, run.target.name, exc_info=error)
        if run.target.role == "workflow" and self._log.interrupted and not (error or cut_short):
            if await self._db.transact(lambda tx: try_to_sleep(tx, self.run)):
                self.result = "slept"
                return
        recheck = cut_short
        while True:
            if recheck:
                current = await runs.find(self._db, run.id)
                if not (current and current.fence == run.fence and current.status == "running"):
                    return
                if not current.cancel_action:
                    return  # stopped for a drain
                run = current
            outcome = await self._outcome(run, error, cut_short=cut_short)
            outcome = await early_ends.with_writes(self._db, run, outcome)
            if self._is_aside:
                try:
                    outcome = await self._joined(run, outcome)
                except FencedError:
                    return
            events = self._log.closing_events() if outcome.status == "success" else []
            if await finish(self._core, run, outcome, events, self._claim.thread_status):
                self.result = "paused" if outcome.paused else outcome.status
                return
            recheck = True

    async def _joined(self, run: Run, outcome: Outcome) -> Outcome:
        """The outcome of a task that was set aside, once its conversation has been told."""
        values = await tell_conversation(self._core, run, outcome, self._thread_config)
        if values is not None and outcome.status == "success" and not outcome.paused:
            await self._log.add((), "values", values)
            await self._log.flush()
            outcome = replace(outcome, values=values)
        return replace(outcome, aside=True)

    async def _outcome(self, run: Run, error: BaseException | None, *, cut_short: bool) -> Outcome:
        if isinstance(error, paused_tasks.InTheWayError):
            return Outcome("error", "error", error=run.target.failure_from(error), aside=True)
        if run.cancel_action == "rollback":
            await self._db.transact(lambda tx: checkpoints.roll_back(tx, run))
        elif not (error or cut_short or self._log.interrupted) and self._log.values is not None:
            return Outcome("success", "idle", self._log.values)
        failure = None if error is None else run.target.failure_from(error)
        state = None if isinstance(error, CheckpointError) else await self._state()
        if cut_short and state and self._graph and keeps_streamed_text(run) and not self._is_aside:
            await keep_streamed_text(self._db, run, self._graph, state)
            state = await self._state()
        if state is None or self._graph is None:
            thread = await threads.find(self._db, run.thread_id)
            waiting = thread.interrupts if thread and not self._is_aside else {}
            return Outcome("error" if failure else "interrupted", "error", None, waiting, failure)
        values = output_of(self._graph, state)
        if run.cancel_action and (cut_short or state.next or run.cancel_action == "rollback"):
            return Outcome("interrupted", "idle", values)
        if failure:
            return Outcome("error", "error", values, interrupts_of(state, failed=True), failure)
        status: threads.ThreadStatus = "interrupted" if state.next else "idle"
        return Outcome("success", status, values, interrupts_of(state))

    async def _state(self) -> StateSnapshot | None:
        """Input that a reducer refuses is saved first, and would fail every later read and run."""
        if self._graph is None:
            return None
        with suppress(Exception):
            return await self._graph.aget_state(self._config)
        await self._db.transact(self._drop_input)
        try:
            return await self._graph.aget_state(self._config)
        except Exception:
            log.exception("Cannot read thread %s", self.run.thread_id)
            return None

    async def _drop_input(self, tx: Transaction) -> None:
        if await runs.lock_attempt(tx, self.run.fence):
            await checkpoints.drop_input(tx, self.run.thread_id)
