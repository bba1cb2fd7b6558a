"""Removing what is old or has expired. Any number of workers may do so at once."""

import asyncio
import itertools
import logging
from contextlib import suppress
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.delete import delete_thread
from interlock.server.runs.history import prune_history
from interlock.state.base.errors import InvalidError
from interlock.state.db.pool import Transaction
from interlock.state.stores.runs import retention, threads

log = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86_400
_SWEEP_BATCH = 50


async def enforce_retention(core: Core) -> None:
    events, checkpoints = core.settings.keep_events_days, core.settings.keep_checkpoints_days
    period = max(min(_HOUR, min(events, checkpoints or events) * _DAY / 4), 0.2)
    # Soon after the start too, or a worker that is often restarted would never get to it.
    for pause in itertools.chain([min(period, 60)], itertools.repeat(period)):
        await asyncio.sleep(pause)
        try:
            after: UUID | None = retention.BEFORE_FIRST_ID
            while after:
                after = await retention.delete_old_events(core.db, events, after)
            if checkpoints:
                await _prune_old_history(core, checkpoints)
        except Exception:
            log.exception("Cannot remove old events and checkpoints")


async def _prune_old_history(core: Core, days: float) -> None:
    after = retention.BEFORE_FIRST_ID
    while found := await retention.threads_with_old_history(core.db, days, after):
        for after in found:
            with suppress(InvalidError):
                await prune_history(core, after)


async def sweep_threads(core: Core) -> None:
    async def expire(tx: Transaction) -> list[threads.Thread]:
        expired = await threads.take_expired(tx, _SWEEP_BATCH)
        for thread in expired:
            if thread.stateless or thread.ttl_strategy != "keep_latest":
                await delete_thread(tx, thread.id)
        return expired

    while True:
        await asyncio.sleep(core.user_code.config.checkpointer.ttl.sweep_interval_minutes * 60)
        try:
            while expired := await core.db.transact(expire):
                for thread in expired:
                    if thread.ttl_strategy == "keep_latest":
                        with suppress(InvalidError):
                            await prune_history(core, thread.id)
        except Exception:
            log.exception("Cannot expire threads")


async def sweep_store(core: Core) -> None:
    while True:
        await asyncio.sleep(core.user_code.config.store.ttl.sweep_interval_minutes * 60)
        try:
            await core.db.retrying(core.store.sweep_ttl)
        except Exception:
            log.exception("Cannot expire store items")
