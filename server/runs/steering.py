"""Auditing the runs that leave a graph's own course: jumps, state updates and forks."""

from typing import Any
from uuid import UUID

from interlock.state.base.caller import Caller
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import RunRequest
from interlock.state.stores.access import audit
from interlock.state.stores.runs import checkpoints


async def record_steering(
    tx: Transaction, caller: Caller, thread_id: UUID, run_id: UUID, request: RunRequest
) -> None:
    """Audit a run that leaves the graph's own course. The values that it sets stay out."""
    if command := request.command:
        goto = command.get("goto") or []
        jumps = goto if isinstance(goto, list) else [goto]
        nodes = [jump["node"] if isinstance(jump, dict) else jump for jump in jumps]
        detail = {"run_id": run_id, "goto": nodes, "update": list(dict(command.get("update", ())))}
        await audit.record(tx, caller.org, caller.id, "thread.steered", thread_id, **detail)
    checkpoint = request.checkpoint or {}
    if await is_past_checkpoint(tx, thread_id, checkpoint):
        detail = {"run_id": run_id, "checkpoint_id": checkpoint["checkpoint_id"]}
        await audit.record(tx, caller.org, caller.id, "thread.forked", thread_id, **detail)


async def is_past_checkpoint(tx: Transaction, thread_id: UUID, checkpoint: dict[str, Any]) -> bool:
    """Return whether a request names a checkpoint other than the latest. Raise if unknown."""
    if not checkpoint.get("checkpoint_id"):
        return False
    await checkpoints.check_exists(tx, thread_id, checkpoint)
    head = await checkpoints.latest_id(tx, thread_id, checkpoint.get("checkpoint_ns", ""))
    return bool(checkpoint["checkpoint_id"] != head)
