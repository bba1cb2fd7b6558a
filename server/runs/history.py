"""Deleting a thread's older checkpoints."""

from functools import partial
from uuid import UUID

from interlock.server.core import Core
from interlock.state.base.errors import InvalidError
from interlock.state.stores.runs import pieces


async def prune_history(core: Core, *thread_ids: UUID) -> None:
    """Keep only each thread's latest checkpoint."""
    try:
        await core.checkpointer.aprune(list(map(str, thread_ids)))
    except NotImplementedError as error:  # for a thread whose history is its state
        raise InvalidError("strategy", str(error)) from None
    for thread_id in thread_ids:
        await core.db.transact(partial(pieces.delete_unused, thread_id=thread_id))
