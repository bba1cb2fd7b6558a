"""Running a graph for a run. Outside a sandbox, this is the only place that starts a graph."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any, cast

from langgraph.runtime import RunControl

from interlock.graphs.user_code.code_graph import Compiled
from interlock.nodes.prompts.files import with_readable_files
from interlock.server.runs.config import context_for
from interlock.server.worker.starting_point import StartingPoint
from interlock.state.records.runs import Run

StreamPart = tuple[Any, ...]
"""A mode and its data. If subgraphs are streamed, the path to the one that it is from leads."""


def stream_graph(
    graph: Compiled,
    run: Run,
    start: StartingPoint,
    *,
    modes: Sequence[str],
    with_subgraphs: bool,
    control: RunControl,
) -> AsyncGenerator[StreamPart]:
    """Return the stream that runs the graph from `start` until it ends or pauses."""
    request = run.request
    graph_input = with_readable_files(start.input)
    options: dict[str, Any] = {
        "context": context_for(graph, request.context),
        "stream_mode": modes,
        "subgraphs": with_subgraphs,
        "output_keys": graph.output_channels,
        "interrupt_before": request.interrupt_before,
        "interrupt_after": request.interrupt_after,
        # An action's idempotency key comes from its checkpoint, which must be saved first.
        "durability": "sync" if run.target.agents else request.durability,
        "control": control,
    }
    if "events" in request.stream_mode:
        return _parts_in(graph.astream_events(graph_input, start.config, version="v2", **options))
    return cast("AsyncGenerator[StreamPart]", graph.astream(graph_input, start.config, **options))


async def _parts_in(events: AsyncIterator[Any]) -> AsyncGenerator[StreamPart]:
    async for event in events:
        yield "events", event
        # The other modes arrive as the chunks of the outermost chain.
        if event["event"] == "on_chain_stream" and not event["parent_ids"]:
            yield event["data"]["chunk"]
