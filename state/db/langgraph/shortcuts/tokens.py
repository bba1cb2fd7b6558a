"""Taking a graph's tokens as they come, where LangGraph would start a task to pass each one on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langgraph._internal._queue import AsyncQueue  # type: ignore[attr-defined]
from langgraph.pregel import Pregel, main

from interlock.state.db.langgraph.shortcuts.endings import streams_plainly

TakeToken = Callable[[tuple[str, ...], Any], None]
"""Is given the namespace and the data of a part in the mode `messages`."""

_NEXT_QUEUES_TAKER: ContextVar[list[TakeToken] | None] = ContextVar("token_taker", default=None)


class _StreamQueue(AsyncQueue):  # type: ignore[misc]
    """The queue of what a graph streams. A token skips it if nothing waits there before it."""

    def __init__(self) -> None:
        super().__init__()
        # Only the first graph to start gets it. Those that it calls stream to their own callers.
        self._takers = _NEXT_QUEUES_TAKER.get() or []
        _NEXT_QUEUES_TAKER.set(None)

    def put_nowait(self, part: tuple[tuple[str, ...], str, Any]) -> None:
        namespace, mode, data = part
        if mode == "messages" and self._takers and self.empty():
            try:
                self._takers[0](namespace, data)
            except Exception:  # only the event loop would hear of it: let the reader meet it again
                super().put_nowait(part)
        else:
            super().put_nowait(part)


main.AsyncQueue = _StreamQueue  # type: ignore[attr-defined]


@contextmanager
def taking_tokens(graph: Pregel[Any, Any, Any, Any], take: TakeToken) -> Iterator[None]:
    """Have `take` get most tokens of the graph, which the block streams, in place of its stream.

    The order holds if the block deals with each part of the stream before it awaits anything. A
    token for which `take` raises stays in the stream.
    """
    takers = [take] if streams_plainly(graph) else []
    _NEXT_QUEUES_TAKER.set(takers)
    try:
        yield
    finally:
        takers.clear()
        _NEXT_QUEUES_TAKER.set(None)
