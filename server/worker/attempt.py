"""One attempt at one run: set up, stream the graph, and end the run or leave it to another."""

import asyncio
import logging
from contextlib import AsyncExitStack, ExitStack, aclosing
from dataclasses import replace
from typing import Literal

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.errors import GraphDrained

from interlock.graphs.compiler import COMPILER_KEY
from interlock.graphs.context import only_answers
from interlock.graphs.user_code.code_graph import Compiled
from interlock.nodes.actions.server_loop import letting_tasks_block
from interlock.nodes.metering.callbacks import counting_calls
from interlock.nodes.metering.tally import Tally
from interlock.nodes.run_context import RUN_CONTEXT_KEY, RunContext
from interlock.nodes.tools.gated.interception import allowing_blocking_calls
from interlock.server.auth.users import user_config
from interlock.server.core import Core
from interlock.server.runs import early_ends, paused_tasks
from interlock.server.runs.config import graph_config, requested_config, unreserved
from interlock.server.worker.cancelling import cancel_for_good
from interlock.server.worker.event_log import RunLog
from interlock.server.worker.finish import finish_run
from interlock.server.worker.graph_stream import stream_graph
from interlock.server.worker.late_outcomes import tell_conversation
from interlock.server.worker.opening import complete_context
from interlock.server.worker.outcome import GraphExit, outcome_of
from interlock.server.worker.starting_point import prepare_starting_point
from interlock.server.workspaces.worker_side import RunWorkspaceAccess
from interlock.state.base.errors import FencedError, InterlockError, TimeLimitError
from interlock.state.db.journal import Journal
from interlock.state.db.langgraph.aside_checkpointer import AsideCheckpointer
from interlock.state.db.langgraph.halting import HaltingControl
from interlock.state.db.langgraph.internal_keys import CHECKPOINTER_KEY
from interlock.state.db.langgraph.run_checkpointer import RunCheckpointer
from interlock.state.db.langgraph.shortcuts.endings import streams_plainly
from interlock.state.db.langgraph.shortcuts.tokens import taking_tokens
from interlock.state.records.runs import Run, RunStatus
from interlock.state.scheduler.waking import try_to_sleep
from interlock.state.stores.runs import late_messages, runs, tasks_aside
from interlock.state.stores.runs.items import UserStore
from interlock.state.stores.runs.queue import Claim
from interlock.state.stores.runs.runs import Outcome

log = logging.getLogger(__name__)

MAX_TAKEOVERS = 10

AttemptResult = RunStatus | Literal["paused", "slept", "handed_over"]
"""How an attempt ended, for the log and the metrics. After the last two, its run goes on."""


class Attempt:
    """One worker's try at a run that it has claimed.

    Its writes carry the run's fence, so they raise `FencedError` once another attempt has begun.
    """

    def __init__(
        self, core: Core, journal: Journal, checkpointer: RunCheckpointer, claim: Claim
    ) -> None:
        self.run = claim.run
        self.result: AttemptResult = "handed_over"
        self._core = core
        self._db = core.db
        self._claim = claim
        self._control = HaltingControl()
        self._stored_pieces: set[bytes] = set()
        self._must_wake: asyncio.Future[None] = asyncio.Future()
        """Done when the graph has ended, or has to."""
        self._graph: Compiled | None = None
        self._is_stopped = False
        self._is_aside = False
        self._saver = checkpointer.fenced(
            claim.run, self._stored_pieces, core.settings.state_bytes, blank=claim.is_thread_blank
        )
        self._limit = self._saver.limit
        self._log = RunLog(journal, claim.run, claim.last_seq, self._stored_pieces, self._limit)
        self._thread_config = self._build_config(journal)
        # The same, unless the task was set aside and has checkpoints of its own.
        self._config = self._thread_config
        self._tally = Tally(self._config["configurable"][RUN_CONTEXT_KEY])

    def _build_config(self, journal: Journal) -> RunnableConfig:
        """Return the graph's config: a fenced checkpointer, the caller's store and the context."""
        run = self.run
        core = self._core
        # A job waits out a database outage by a context variable, which a node's OS thread lacks.
        store = UserStore(core.store, core.db.patient(), run.caller)
        config = graph_config(
            run.caller, run.target, run.thread_id, self._saver, store, requested_config(run.request)
        )
        config["metadata"] |= unreserved(run.request.metadata) | {"run_id": str(run.id)}
        config["configurable"] |= {
            "run_id": str(run.id),
            RUN_CONTEXT_KEY: RunContext(
                run,
                core.db,
                journal,
                core.clients,
                self._log.emit,
                RunWorkspaceAccess(core, run),
                keeps_trace=core.settings.keep_traces_days != 0,
            ),
            COMPILER_KEY: core.compiler,
        }
        return config

    def stop_after_step(self) -> None:
        """Leave the graph when its current step has ended, so that another worker can go on."""
        self._control.request_drain()

    def stop(self) -> None:
        """Leave the graph now. The run's row then says whether that was a cancel."""
        self._is_stopped = True
        self._wake()

    def _wake(self, *_: object) -> None:
        if not self._must_wake.done():
            self._must_wake.set_result(None)

    async def execute(self) -> None:
        """Run the graph and end the run, unless the run is for another attempt to go on with."""
        try:
            await self._set_paused_task_aside()
            await self._choose_checkpoints()
        except FencedError:
            return
        except paused_tasks.InTheWayError as refusal:
            await self._conclude(refusal, is_cut_short=False)
            return
        async with AsyncExitStack() as stack:
            error, is_cut_short = await self._run_until_stopped(stack)
            if isinstance(error, FencedError):
                return
            try:
                await self._saver.flush()
                await self._log.flush()
                await self._tally.flush()
            except FencedError:
                return
            if isinstance(error, GraphDrained):
                return
            is_cut_short |= self._was_cancelled_before_start
            await self._conclude(error, is_cut_short=is_cut_short)

    async def _run_until_stopped(self, stack: AsyncExitStack) -> tuple[BaseException | None, bool]:
        """Run the graph until it ends, is stopped or is out of time.

        Return its error, and whether it was cut short without one.
        """
        # A task of its own, so that a cancel hits the graph and not the ending of the run.
        streaming = asyncio.create_task(self._run_graph(stack))
        streaming.add_done_callback(self._wake)
        seconds = self._core.settings.run_seconds
        time_limit = asyncio.get_running_loop().call_later(seconds, self._wake)
        try:
            await self._must_wake
        finally:
            time_limit.cancel()
            self._tally.context.visits.end()
        if streaming.done():
            return (None, True) if streaming.cancelled() else (streaming.exception(), False)

        is_out_of_time = not self._is_stopped
        # For code that swallows the cancel: no further node starts, and its models' streams end.
        self._control.halt()
        self._tally.is_stopped = True
        await cancel_for_good(streaming)
        if streaming.done() and not streaming.cancelled():
            error = streaming.exception()
            if error is None or isinstance(error, FencedError):  # None: it has finished after all
                return error, False
        if is_out_of_time:
            return TimeLimitError(
                f"The run was stopped at its time limit of {seconds:g} s.",
                detail="The operator sets it in INTERLOCK_RUN_SECONDS.",
            ), False
        return None, True

    @property
    def _was_cancelled_before_start(self) -> bool:
        return self.run.cancel_action is not None

    @property
    def _has_interrupt(self) -> bool:
        return self._log.has_interrupt or self._control.has_paused

    @property
    def _is_plain_message(self) -> bool:
        """Whether a stored agent gets new input, before which nothing changes its checkpoints."""
        run = self.run
        is_stored_agent = run.target.agents and not run.target.role
        return bool(is_stored_agent) and run.request.input is not None and not self._is_aside

    async def _set_paused_task_aside(self) -> None:
        """If the run brings a new message, have any task that is paused on its thread make way."""
        if self.run.request.input is not None and self._claim.thread_status != "idle":
            limit = self._core.settings.state_bytes
            await self._db.transact(lambda tx: paused_tasks.before_running(tx, self.run, limit))

    async def _choose_checkpoints(self) -> None:
        """If the run continues a task that was set aside, switch to that task's checkpoints."""
        run = self.run
        if run.id != run.task_id and await tasks_aside.contains(self._db, run.task_id):
            of_thread = self._config["configurable"][CHECKPOINTER_KEY]
            aside = AsideCheckpointer(of_thread, tasks_aside.namespace_of(run.task_id))
            self._config = patch_config(self._config, configurable={CHECKPOINTER_KEY: aside})
            self._is_aside = True

    async def _run_graph(self, stack: AsyncExitStack) -> None:
        """Open the graph on `stack`, and stream it into the run's log.

        The graph stays open afterwards, because the outcome is read from it.
        """
        run = self.run
        self._control.cover_this_task()
        self._log.emit("metadata", {"run_id": run.id, "attempt": run.attempt})
        self._config["configurable"] |= user_config(self._core.vault, run.caller)
        self._graph = await stack.enter_async_context(
            self._core.compiler.open(
                run.target, self._config, "threads.create_run", run.request.context
            )
        )
        if self._was_cancelled_before_start:
            return
        if run.takeovers > MAX_TAKEOVERS:
            raise InterlockError(f"{run.takeovers} workers died while they had this run.")
        if self._is_plain_message:
            stack.enter_context(self._saver.reading_early())
        configurable = self._config["configurable"]
        context, late = await complete_context(
            configurable[RUN_CONTEXT_KEY], is_thread_blank=self._claim.is_thread_blank
        )
        configurable[RUN_CONTEXT_KEY] = context
        start = await prepare_starting_point(
            self._db, run, self._graph, self._config, is_aside=self._is_aside, late_messages=late
        )
        if start is None:
            return
        # While a request waits, even an agent that only answers may withdraw it.
        may_act = context.waiting or not only_answers(run.target, self._graph.nodes)
        if context.is_first_pass and not may_act:
            self._saver.let_first_step_run_ahead()
        with ExitStack() as hooks:
            if run.target.graphs:  # a stored agent's own calls all pass the gateway or the ledger
                hooks.enter_context(counting_calls(self._tally))
                hooks.enter_context(allowing_blocking_calls())
                if await self._core.clients.limits.apply_to(run.caller.org) or run.target.budgets:
                    hooks.enter_context(letting_tasks_block())  # for `invoke` in an async node
            if "events" not in run.request.stream_mode:  # which wraps each token once more
                hooks.enter_context(taking_tokens(self._graph, self._log.add_token))
            parts = stream_graph(
                self._graph,
                run,
                start,
                modes=self._log.graph_modes(to_learn_ending=not streams_plainly(self._graph)),
                with_subgraphs=self._log.needs_subgraphs,
                control=self._control,
            )
            async with aclosing(parts):
                async for *path, mode, data in parts:
                    await self._log.add(path[0] if path else (), mode, data)
        if late and start.input is not None:  # the input has carried them into the state
            await late_messages.remove(self._db, run.thread_id, late)

    async def _conclude(self, error: BaseException | None, *, is_cut_short: bool) -> None:
        """Decide what follows the graph's stop: a workflow's sleep, a hand-over, or the end."""
        run = self.run
        if is_cut_short and not (self._is_stopped or self._was_cancelled_before_start):
            error = InterlockError("The graph cancelled itself.")
            is_cut_short = False
        if error and not isinstance(error, InterlockError):
            log.error("Run %s of %s failed", run.id, run.target.name, exc_info=error)
        has_paused = self._has_interrupt and not (error or is_cut_short)
        if has_paused and run.target.role == "workflow":
            if await self._db.transact(lambda tx: try_to_sleep(tx, run)):
                self.result = "slept"
                return
        current = await self._reload_if_cancelled() if is_cut_short else run
        while current and not await self._try_to_end(current, error, is_cut_short=is_cut_short):
            current = await self._reload_if_cancelled()

    async def _reload_if_cancelled(self) -> Run | None:
        """Return the run as it is stored, if it has been cancelled and is still this attempt's.

        None means that another attempt has it, or will: this one was stopped for a drain.
        """
        stored = await runs.find(self._db, self.run.id)
        if stored and stored.fence == self.run.fence and stored.status == "running":
            return stored if stored.cancel_action else None
        return None

    async def _try_to_end(
        self, run: Run, error: BaseException | None, *, is_cut_short: bool
    ) -> bool:
        """Work out the run's outcome and commit it. Return False if its row has changed since."""
        streamed = self._log.last_values
        graph_exit = GraphExit(
            graph=self._graph,
            config=self._config,
            is_aside=self._is_aside,
            error=error,
            is_cut_short=is_cut_short,
            has_interrupt=self._has_interrupt,
            last_values=self._control.output if streamed is None else streamed,
            is_output_old=self._control.is_output_old,
            refused_after=self._limit.refused_after,
        )
        outcome = await outcome_of(self._db, run, graph_exit)
        outcome = await early_ends.with_writes(self._db, run, outcome)
        if self._is_aside:
            try:
                outcome = await self._rejoin_conversation(run, outcome)
            except FencedError:
                return True  # the run is another attempt's to end
        outcome = replace(
            outcome, state_size=self._limit.thread_size, is_large=self._limit.is_large
        )
        events = self._log.closing_events() if outcome.status == "success" else []
        earlier_status = self._claim.thread_status
        if not await finish_run(
            self._core, run, outcome, events, earlier_status, self._stored_pieces
        ):
            return False
        self.result = "paused" if outcome.paused else outcome.status
        return True

    async def _rejoin_conversation(self, run: Run, outcome: Outcome) -> Outcome:
        """Tell its conversation how a task that was set aside has ended, and return the outcome.

        A task that has succeeded takes the conversation's new state as its values.
        """
        values = await tell_conversation(self._core, run, outcome, self._thread_config)
        if values is not None and outcome.status == "success" and not outcome.paused:
            await self._log.add((), "values", values)
            await self._log.flush()
            outcome = replace(outcome, values=values)
        return replace(outcome, aside=True)
