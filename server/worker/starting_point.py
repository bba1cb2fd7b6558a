"""What an attempt gives its graph: the run's input or command, less what is already saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from interlock.graphs.user_code.code_graph import Compiled
from interlock.server.runs import early_ends
from interlock.server.runs.snapshots import command_of, open_interrupt_ids
from interlock.server.worker.late_outcomes import with_late_messages
from interlock.state.base.errors import CheckpointError
from interlock.state.db.pool import Database
from interlock.state.records.runs import Run
from interlock.state.stores.runs import checkpoints, unfinished_answers


@dataclass(frozen=True)
class StartingPoint:
    """The arguments with which a graph is called."""

    input: Any
    """New input, a `Command`, or None to go on from the checkpoint."""
    config: RunnableConfig


async def prepare_starting_point(
    db: Database,
    run: Run,
    graph: Compiled,
    config: RunnableConfig,
    *,
    is_aside: bool,
    late_messages: Sequence[AIMessage],
) -> StartingPoint | None:
    """Return where this attempt starts, or None if the thread moved on while the run waited.

    A retry never gives the graph what an earlier attempt has already saved. If the thread's last
    step is to run again, what its early end added to the state is first taken back.
    """
    request = run.request
    from_checkpoint = StartingPoint(None, config)
    command = dict(request.command or {})
    if run.target.role == "workflow" and run.command_applied:  # it has slept
        return from_checkpoint
    if run.target.role == "retry" and not (await graph.aget_state(config)).created_at:
        return StartingPoint({"messages": []}, config)  # it is no message to the conversation
    if request.input is None and not (command or is_aside):  # its last step runs again
        await unfinished_answers.drop(db, run.thread_id)
        await early_ends.forget_early_end(db, run)

    is_retry = run.attempt > 1
    if "resume" in command:
        state = await graph.aget_state(config, subgraphs=True)
        still_open = open_interrupt_ids(state, retrying=is_retry)
        answers = {key: value for key, value in command.pop("resume").items() if key in still_open}
        if not (answers or is_retry):
            await _check_paused_nodes_exist(db, run, graph)
            return None
        if run.command_applied:
            command = {}
        if answers:
            command["resume"] = answers
    elif is_retry:
        if _was_saved_by(run, await graph.aget_state(config, subgraphs=True)):
            return from_checkpoint
        if run.command_applied:
            command = {}

    config = config.copy()
    config["configurable"] = config["configurable"] | (request.checkpoint or {})
    if command:
        return StartingPoint(command_of(command), config)
    return StartingPoint(with_late_messages(request.input, late_messages), config)


def _was_saved_by(run: Run, state: StateSnapshot) -> bool:
    """Return whether an attempt at this run wrote the checkpoint that `state` shows."""
    return (state.metadata or {}).get("run_id") == str(run.id)


async def _check_paused_nodes_exist(db: Database, run: Run, graph: Compiled) -> None:
    """Raise if the thread is paused in a node that has since been removed from its graph."""
    for node in await checkpoints.paused_nodes(db, run.thread_id):
        if node not in graph.nodes:
            raise CheckpointError(
                f"The thread is paused in the node {node!r}, which {run.target.name} no "
                "longer has. The checkpoint is kept: restore the node to go on."
            )
