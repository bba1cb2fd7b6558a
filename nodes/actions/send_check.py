"""Checking, just before a write is sent, that its run is still wanted and still this worker's."""

import time

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import NotSentError
from interlock.state.stores.runs import runs

# An answer that took longer may have reached a process that was frozen, and says nothing of now.
_FRESH_SECONDS = 1.0


async def check_may_send() -> None:
    """Raise NotSentError if the run was cancelled, deleted or taken over."""
    context = current_run_context()
    while True:
        started = time.monotonic()
        if await runs.attempts_to_stop(context.db, [context.run.fence]):
            raise NotSentError("The task was stopped before the call was sent.")
        if time.monotonic() - started < _FRESH_SECONDS:
            return
