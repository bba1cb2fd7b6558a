"""The steps that a task's graph took, each with the state that it began from."""

from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from langgraph.types import PregelTask, StateSnapshot
from pydantic import BaseModel

from interlock.server.core import Core
from interlock.server.runs.open_graph import open_graph
from interlock.server.runs.thread_state import graph_at
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import Encoded
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.records.runs import Run
from interlock.state.stores.reports import activity
from interlock.state.stores.reports.activity import StepCheckpoint


class NodeRun(BaseModel):
    """What one node did in a step."""

    name: str
    output: Any
    """What it wrote to the state, if it ended."""
    error: str | None


class PastStep(BaseModel):
    """One step of a graph or of one of its subgraphs."""

    id: UUID
    """That of its checkpoint."""
    inside: list[str]
    """The nodes whose subgraphs it is in, the outermost first."""
    nodes: list[NodeRun]
    """Those that ran in it. Empty for the state in which a graph ended."""
    state: Any
    """As it was before they ran."""
    started_at: datetime


async def past_steps(
    core: Core, caller: Caller, run: Run, *, before: UUID | None, limit: int
) -> list[PastStep]:
    """Return a page of the steps of this run's task, newest first.

    The caller checks who may read them.
    """
    saved = await activity.step_checkpoints(core.db, run, before=str(before) if before else None)
    steps: list[PastStep] = []
    target = run.target
    if target.role == "retry":  # the steps before it were those of the agent's own graph
        target = target.model_copy(update={"role": None})
    opening = open_graph(core, caller, target, "threads.read", run.thread_id, run.request.config)
    async with opening as (root, root_config):
        for checkpoint in saved:
            at = {"checkpoint_id": checkpoint.id, "checkpoint_ns": checkpoint.namespace}
            # LangGraph cannot find a subgraph that a tool calls, so its steps are left out.
            with suppress(NotFoundError):
                graph, config = graph_at(root, root_config, at)
                steps.append(await _step(checkpoint, await graph.aget_state(config)))
            if len(steps) == limit:
                break
    return steps


async def _step(checkpoint: StepCheckpoint, state: StateSnapshot) -> PastStep:
    # A namespace reads `node:task|node:task`, with a number where a node calls several subgraphs.
    parts = checkpoint.namespace.split("|")
    return PastStep(
        id=UUID(checkpoint.id),
        inside=[part.partition(":")[0] for part in parts if ":" in part],
        nodes=[await _node_run(task) for task in state.tasks],
        state=Encoded(await dumps_in_pieces(state.values)),
        started_at=datetime.fromisoformat(str(state.created_at)),
    )


async def _node_run(task: PregelTask) -> NodeRun:
    error = task.error if isinstance(task.error, str | None) else repr(task.error)
    return NodeRun(name=task.name, output=Encoded(await dumps_in_pieces(task.result)), error=error)
