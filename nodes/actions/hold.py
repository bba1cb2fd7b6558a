"""Checking, just before a write is sent, that its run is still wanted and still this worker's."""

import time

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import NotSentError
from interlock.state.stores.runs import runs

# An answer that took longer may have reached a process that was frozen, and says nothing of now.
_FRESH_SECONDS = 1.0


async def check_hold() -> None:
    """Raise NotSentError if the run was cancelled, deleted or taken over."""
    scope = current_run_context()
    while True:
        asked_at = time.monotonic()
        if await runs.attempts_to_stop(scope.db, [scope.run.fence]):
            raise NotSentError("The task was stopped before the call was sent.")
        if time.monotonic() - asked_at < _FRESH_SECONDS:
            return
