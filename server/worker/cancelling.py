"""Cancelling a run's asyncio tasks, also when their code swallows the cancel."""

import asyncio
import contextvars
import gc
import logging
import sys
from typing import Any

from interlock.server.telemetry import CURRENT_RUN
from interlock.state.db.langgraph.halting import CLEAN_UP_SECONDS

log = logging.getLogger(__name__)

_REPEATS = 5
_REPEAT_SECONDS = 0.2


async def cancel_for_good(graph_task: asyncio.Task[None]) -> None:
    """Cancel the task that streams the current run's graph, and return within three seconds.

    Its code gets time to clean up. What still runs then is cancelled again, and at last left
    behind: once the run has ended, nothing that it writes is taken, and none of its actions begins.
    """
    graph_task.cancel()
    await asyncio.wait([graph_task], timeout=CLEAN_UP_SECONDS)
    if graph_task.done():
        return
    graph_task.add_done_callback(lambda task: task.cancelled() or task.exception())
    for _ in range(_REPEATS):
        lingering = _cancelled_and_running()
        if not graph_task.done():
            lingering.add(graph_task)
        if not lingering:
            return
        for task in lingering:
            task.cancel()
        await asyncio.wait(lingering, timeout=_REPEAT_SECONDS)
    if not all(task.done() for task in lingering):
        log.warning("A node ignores every cancel, and is left running. Let CancelledError pass.")


def _cancelled_and_running() -> set[asyncio.Task[Any]]:
    """Return the current run's tasks that have been cancelled, and have not ended.

    LangGraph cancels each node's task only once. A task that was never cancelled is left alone,
    since it may serve other runs, as a connection to an MCP server does.
    """
    run = CURRENT_RUN.get()
    return {
        task
        for task in asyncio.all_tasks()
        if task.cancelling() and _context_of(task).get(CURRENT_RUN) is run
    }


def _context_of(task: asyncio.Task[Any]) -> contextvars.Context:
    """Return a task's context, which Python 3.11 shows only to the garbage collector."""
    if sys.version_info >= (3, 12):
        return task.get_context()
    contexts = (part for part in gc.get_referents(task) if isinstance(part, contextvars.Context))
    return next(contexts, contextvars.Context())
