"""Removing old events and checkpoints. Any number of workers may do so at once."""

import asyncio
import contextlib
import itertools
import logging
from uuid import UUID

from interlock.server.core import Core
from interlock.state.stores import retention

log = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86_400


async def enforce_retention(core: Core) -> None:
    events, checkpoints = core.settings.keep_events_days, core.settings.keep_checkpoints_days
    period = max(min(_HOUR, min(events, checkpoints or events) * _DAY / 4), 0.2)
    # Soon after the start too, or a worker that is often restarted would never get to it.
    for pause in itertools.chain([min(period, 60)], itertools.repeat(period)):
        await asyncio.sleep(pause)
        try:
            after: UUID | None = retention.FIRST
            while after:
                after = await retention.delete_old_events(core.db, events, after)
            if checkpoints:
                await _prune_history(core, checkpoints)
        except Exception:
            log.exception("Cannot remove old events and checkpoints")


async def _prune_history(core: Core, days: float) -> None:
    after = retention.FIRST
    while found := await retention.threads_with_old_history(core.db, days, after):
        for after in found:
            # LangGraph refuses a thread whose history is its state.
            with contextlib.suppress(NotImplementedError):
                await core.checkpointer.aprune([str(after)])
