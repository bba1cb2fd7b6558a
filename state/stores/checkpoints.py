"""What we do to LangGraph's checkpoint tables that its own checkpointer does not offer."""

from uuid import UUID

from interlock.state.db.pool import Sql, Transaction
from interlock.state.runs import Run

_PULL = "~__pregel_pull, "
_COLUMNS = {
    "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
    "checkpoint_blobs": "checkpoint_ns, channel, version, type, blob",
    "checkpoint_writes": (
        "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob"
    ),
}


async def head(sql: Sql, thread_id: UUID, namespace: str = "") -> str | None:
    [row] = await sql.all(
        """SELECT max(checkpoint_id) AS id FROM checkpoints
        WHERE thread_id = %(id)s AND checkpoint_ns = %(namespace)s""",
        id=str(thread_id),
        namespace=namespace,
    )
    return str(row["id"]) if row["id"] else None


async def paused_nodes(sql: Sql, thread_id: UUID) -> list[str]:
    """The top-level nodes that were interrupted at the thread's latest checkpoint."""
    rows = await sql.all(
        """SELECT task_path FROM checkpoint_writes
        WHERE thread_id = %(id)s AND checkpoint_ns = '' AND checkpoint_id = %(head)s
            AND channel = '__interrupt__' AND starts_with(task_path, %(pull)s)""",
        id=str(thread_id),
        head=await head(sql, thread_id),
        pull=_PULL,
    )
    return [row["task_path"].removeprefix(_PULL) for row in rows]


async def copy(tx: Transaction, source: UUID, thread_id: UUID) -> None:
    copies = ", ".join(
        f"""copy_{table} AS (INSERT INTO {table} (thread_id, {columns})
        SELECT %(to)s, {columns} FROM {table} WHERE thread_id = %(source)s)"""
        for table, columns in _COLUMNS.items()
    )
    await tx.all(f"WITH {copies} SELECT", source=str(source), to=str(thread_id))


async def delete(tx: Transaction, *thread_ids: UUID) -> None:
    ids = list(map(str, thread_ids))
    for table in _COLUMNS:
        await tx.all(f"DELETE FROM {table} WHERE thread_id = ANY(%(ids)s)", ids=ids)


async def roll_back(tx: Transaction, run: Run) -> None:
    """Remove the checkpoints that a run wrote, and the values that only they held."""
    thread = str(run.thread_id)
    live = "SELECT 1 FROM runs WHERE id = %(id)s AND attempt = %(attempt)s FOR SHARE"
    if not await tx.one(live, id=run.id, attempt=run.attempt):
        return
    await tx.all(
        """WITH gone AS (
            DELETE FROM checkpoints WHERE thread_id = %(thread)s AND metadata ->> 'run_id' = %(run)s
            RETURNING checkpoint_id
        )
        DELETE FROM checkpoint_writes
        WHERE thread_id = %(thread)s AND checkpoint_id IN (SELECT checkpoint_id FROM gone)""",
        thread=thread,
        run=str(run.id),
    )
    await tx.all(
        """DELETE FROM checkpoint_blobs
        WHERE thread_id = %(thread)s AND (checkpoint_ns, channel, version) NOT IN (
            SELECT checkpoint_ns, key, value
            FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
            WHERE thread_id = %(thread)s
        )""",
        thread=thread,
    )
