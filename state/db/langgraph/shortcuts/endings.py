"""Learning how a graph has ended, without having it stream something for every step.

Of LangGraph's stream modes, only `updates` tells of a stop at a breakpoint.
"""

from typing import Any

from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.runtime import RunControl

_plain_exit = AsyncPregelLoop.__aexit__


class WatchingControl(RunControl):
    """The control of a graph's run, which also hears how the outermost graph ends."""

    has_paused = False
    output: Any = None
    is_output_old = False
    """No step has written any of the output since the thread's latest input."""


def streams_plainly(graph: Pregel[Any, Any, Any, Any]) -> bool:
    """Return False for a graph with an `astream` of its own, which may change what it is given."""
    return getattr(graph.astream, "__func__", None) is Pregel.astream


def _is_output_old(loop: AsyncPregelLoop) -> bool:
    """The input's channel last changes in the step that reads it, and versions only grow."""
    versions: dict[str, Any] = loop.checkpoint["channel_versions"]
    keys = [loop.output_keys] if isinstance(loop.output_keys, str) else loop.output_keys
    return START in versions and all(
        versions[key] < versions[START] for key in keys if key in versions
    )


async def _exit(loop: AsyncPregelLoop, *error: Any) -> bool | None:
    """An outermost graph pauses by an exception, which is the only one that its exit swallows."""
    has_paused = await _plain_exit(loop, *error)
    if isinstance(loop.control, WatchingControl) and not loop.is_nested:
        loop.control.has_paused = bool(has_paused)
        loop.control.output = loop.output
        loop.control.is_output_old = _is_output_old(loop)
    # The loop refers to itself here, so its whole state would wait for the garbage collector.
    vars(loop)["_checkpointer_put_after_previous"] = None
    return has_paused


AsyncPregelLoop.__aexit__ = _exit  # type: ignore[method-assign,assignment]
