"""Working out how a run leaves itself and its thread, from the way that its graph stopped."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.types import StateSnapshot

from interlock.graphs.user_code.code_graph import Compiled
from interlock.server.runs import paused_tasks
from interlock.server.runs.snapshots import interrupts_of, output_of
from interlock.server.worker.cancelled_text import keep_streamed_text, keeps_streamed_text
from interlock.state.base.errors import CheckpointError
from interlock.state.db.pool import Database, Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.runs import checkpoints, runs, threads
from interlock.state.stores.runs.runs import Outcome

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class GraphExit:
    """How an attempt's graph stopped, and the means to read its state."""

    graph: Compiled | None
    """None if the attempt ended before it had opened its graph."""
    config: RunnableConfig
    is_aside: bool
    """The task was set aside, and has checkpoints of its own."""
    error: BaseException | None
    is_cut_short: bool
    """A cancel stopped the graph, or kept it from starting."""
    has_interrupt: bool
    last_values: Any
    """The last state that the graph gave, or None."""
    is_output_old: bool
    """No step has written any of the output since the thread's latest input."""
    refused_after: str | None
    """The checkpoint after which a step would have made the state too large."""


async def outcome_of(db: Database, run: Run, graph_exit: GraphExit) -> Outcome:
    """Return the run's outcome, after doing what its cancel asks for, if it has one.

    A `rollback` removes the run's checkpoints, and an `interrupt` keeps its streamed text.
    """
    outcome = await _outcome_in_state(db, run, graph_exit)
    if graph_exit.graph and graph_exit.graph.output_channels == END:
        # The state of an `@entrypoint` is what it last returned, maybe in an earlier turn.
        if outcome.status != "success" or outcome.paused:
            return replace(outcome, own_values=None)
    elif graph_exit.is_output_old and run.request.input is not None:
        # As in `ainvoke`, which gives the state as it is only to a resume or with an interrupt.
        if outcome.status == "success" and not outcome.interrupts:
            return replace(outcome, own_values={})
    return outcome


async def _outcome_in_state(db: Database, run: Run, graph_exit: GraphExit) -> Outcome:
    """Return the outcome with the thread's state as its values, whichever run wrote them."""
    error = graph_exit.error
    if isinstance(error, paused_tasks.InTheWayError):
        return Outcome("error", "error", error=run.target.failure_from(error), aside=True)
    if refused_after := graph_exit.refused_after:
        await db.transact(lambda tx: _drop_refused_step(tx, run, refused_after))
    is_rollback = run.cancel_action == "rollback"
    ran_to_its_end = not (error or graph_exit.is_cut_short or graph_exit.has_interrupt)
    if is_rollback:
        await db.transact(lambda tx: checkpoints.roll_back(tx, run))
    elif ran_to_its_end and graph_exit.last_values is not None:  # spares reading the state
        return Outcome("success", "idle", graph_exit.last_values)

    failure = None if error is None else run.target.failure_from(error)
    state = await _final_state(db, run, graph_exit)
    if state is None or graph_exit.graph is None:
        thread = await threads.find(db, run.thread_id)
        interrupts = thread.interrupts if thread and not graph_exit.is_aside else {}
        return Outcome("error" if failure else "interrupted", "error", None, interrupts, failure)
    values = output_of(graph_exit.graph, state)
    if run.cancel_action and (graph_exit.is_cut_short or state.next or is_rollback):
        return Outcome("interrupted", "idle", values)
    if failure:
        return Outcome("error", "error", values, interrupts_of(state, failed=True), failure)
    thread_status: threads.ThreadStatus = "interrupted" if state.next else "idle"
    return Outcome("success", thread_status, values, interrupts_of(state))


async def _drop_refused_step(tx: Transaction, run: Run, checkpoint_id: str) -> None:
    """Forget what a step has written, or each read of the state would add it again."""
    if await runs.lock_attempt(tx, run.fence):
        await checkpoints.drop_results(tx, run.thread_id, checkpoint_id)


async def _final_state(db: Database, run: Run, graph_exit: GraphExit) -> StateSnapshot | None:
    """Return the graph's state, with any text that a cancel cut short. None if it is unreadable."""
    graph = graph_exit.graph
    if graph is None or isinstance(graph_exit.error, CheckpointError):
        return None
    state = await _read_state(db, run, graph, graph_exit.config)
    if state and graph_exit.is_cut_short and keeps_streamed_text(run) and not graph_exit.is_aside:
        await keep_streamed_text(db, run, graph, state)
        return await _read_state(db, run, graph, graph_exit.config)
    return state


async def _read_state(
    db: Database, run: Run, graph: Compiled, config: RunnableConfig
) -> StateSnapshot | None:
    """Read the graph's state. If that fails, drop the run's input and read once more.

    Input that a reducer refuses is saved first, and would fail every later read and run.
    """

    async def drop_input(tx: Transaction) -> None:
        if await runs.lock_attempt(tx, run.fence):
            await checkpoints.drop_input(tx, run.thread_id)

    with suppress(Exception):
        return await graph.aget_state(config)
    await db.transact(drop_input)
    try:
        return await graph.aget_state(config)
    except Exception:
        log.exception("Cannot read thread %s", run.thread_id)
        return None
