"""What we do to LangGraph's checkpoint tables that its own checkpointer does not offer."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from interlock.state.base.errors import NotFoundError
from interlock.state.db.langgraph.internal_keys import NO_TASK_ID, NODE_PATH_PREFIX
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.runs import pieces

ASIDE = "aside/"
"""Begins the namespaces of tasks that were set aside. No node's namespace can."""
UNFINISHED = "~unfinished_answer"
"""The path of the write that holds the text of a cancelled answer."""
COLUMNS = {
    "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
    "checkpoint_blobs": "checkpoint_ns, channel, version, type, blob",
    "checkpoint_writes": (
        "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob"
    ),
}
"""The columns of each of LangGraph's checkpoint tables, besides `thread_id`."""


async def latest_id(sql: Sql, thread_id: UUID, namespace: str = "") -> str | None:
    """Return the id of the thread's latest checkpoint in a namespace, or None if it has none."""
    # Checkpoint ids sort by time.
    [row] = await sql.all(
        """SELECT max(checkpoint_id) AS id FROM checkpoints
        WHERE thread_id = %(id)s AND checkpoint_ns = %(namespace)s""",
        id=str(thread_id),
        namespace=namespace,
    )
    return str(row["id"]) if row["id"] else None


async def check_exists(sql: Sql, thread_id: UUID, at: Mapping[str, Any]) -> None:
    """Raise NotFoundError if `at` names a checkpoint that the thread does not have.

    LangGraph takes an unknown checkpoint for an empty one, and starts the thread afresh.
    """
    wanted = at.get("checkpoint_id")
    query = """SELECT 1 FROM checkpoints
        WHERE thread_id = %(id)s AND checkpoint_ns = %(namespace)s AND checkpoint_id = %(wanted)s"""
    namespace = at.get("checkpoint_ns", "")
    if wanted and not await sql.one(query, id=str(thread_id), namespace=namespace, wanted=wanted):
        raise NotFoundError(f"There is no checkpoint {wanted} on this thread.")


async def drop_input(sql: Sql, thread_id: UUID) -> None:
    """Forget the input or update that waits to be applied at the thread's latest checkpoint."""
    await sql.all(
        """DELETE FROM checkpoint_writes
        WHERE thread_id = %(id)s AND checkpoint_ns = '' AND checkpoint_id = %(head)s
            AND (task_id = %(no_task)s OR task_path = %(start)s)""",
        id=str(thread_id),
        head=await latest_id(sql, thread_id),
        no_task=NO_TASK_ID,
        start=f"{NODE_PATH_PREFIX}__start__",
    )


async def drop_results(sql: Sql, thread_id: UUID, checkpoint_id: str) -> None:
    """Forget what nodes have returned since a checkpoint, unless another has followed it."""
    # A negative index is an error, an interrupt or a resume.
    await sql.all(
        """DELETE FROM checkpoint_writes
        WHERE thread_id = %(id)s AND checkpoint_id = %(at)s AND idx >= 0 AND NOT EXISTS (
            SELECT FROM checkpoints WHERE thread_id = %(id)s AND parent_checkpoint_id = %(at)s
        )""",
        id=str(thread_id),
        at=checkpoint_id,
    )


async def paused_nodes(sql: Sql, thread_id: UUID) -> list[str]:
    """Return the top-level nodes that were interrupted at the thread's latest checkpoint."""
    rows = await sql.all(
        """SELECT task_path FROM checkpoint_writes
        WHERE thread_id = %(id)s AND checkpoint_ns = '' AND checkpoint_id = %(head)s
            AND channel = '__interrupt__' AND starts_with(task_path, %(pull)s)""",
        id=str(thread_id),
        head=await latest_id(sql, thread_id),
        pull=NODE_PATH_PREFIX,
    )
    return [row["task_path"].removeprefix(NODE_PATH_PREFIX) for row in rows]


async def copy(tx: Transaction, source: UUID, thread_id: UUID) -> None:
    """Copy the checkpoints of the thread `source` to `thread_id`, without tasks set aside."""
    copies = ", ".join(
        f"""copy_{table} AS (INSERT INTO {table} (thread_id, {columns})
        SELECT %(to)s, {columns} FROM {table}
        WHERE thread_id = %(source)s AND NOT starts_with(checkpoint_ns, '{ASIDE}'))"""
        for table, columns in COLUMNS.items()
    )
    # The inserts do the work. The empty SELECT only completes the statement.
    await tx.all(f"WITH {copies} SELECT", source=str(source), to=str(thread_id))
    await pieces.copy(tx, source, thread_id)


async def copy_latest(tx: Transaction, thread_id: UUID, prefix: str) -> None:
    """Copy the latest checkpoint, with the subgraphs under way in it, to prefixed namespaces."""
    root_conditions = {
        "checkpoints": "checkpoint_id = %(head)s",
        "checkpoint_writes": f"checkpoint_id = %(head)s AND task_path <> '{UNFINISHED}'",
        "checkpoint_blobs": """(channel, version) IN (
            SELECT key, value FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
            WHERE thread_id = %(id)s AND checkpoint_ns = '' AND checkpoint_id = %(head)s
        )""",
    }
    # Each list of columns begins with `checkpoint_ns`, so the prefix is joined to that alone.
    copies = ", ".join(
        f"""copy_{table} AS (INSERT INTO {table} (thread_id, {columns})
        SELECT thread_id, %(prefix)s || {columns} FROM {table} WHERE thread_id = %(id)s AND (
            checkpoint_ns = '' AND {root_conditions[table]} OR checkpoint_ns IN (TABLE below)
        ))"""
        for table, columns in COLUMNS.items()
    )
    # `parents` maps namespaces to checkpoint ids, and '' is the root graph's namespace.
    await tx.all(
        f"""WITH below AS (
            SELECT DISTINCT checkpoint_ns FROM checkpoints
            WHERE thread_id = %(id)s AND metadata -> 'parents' ->> '' = %(head)s
                AND checkpoint_ns <> '' AND NOT starts_with(checkpoint_ns, '{ASIDE}')
        ), {copies} SELECT""",
        id=str(thread_id),
        head=await latest_id(tx, thread_id),
        prefix=prefix,
    )


async def delete_with_prefix(tx: Transaction, thread_id: UUID, prefix: str) -> None:
    """Delete the thread's checkpoints in every namespace that begins with the prefix."""
    for table in COLUMNS:
        await tx.all(
            f"DELETE FROM {table} WHERE thread_id = %(id)s AND starts_with(checkpoint_ns, %(ns)s)",
            id=str(thread_id),
            ns=prefix,
        )


async def delete(tx: Transaction, *thread_ids: UUID) -> None:
    """Delete all the checkpoints of these threads, with their values and writes."""
    ids = list(map(str, thread_ids))
    for table in COLUMNS:
        await tx.all(f"DELETE FROM {table} WHERE thread_id = ANY(%(ids)s)", ids=ids)


async def roll_back(tx: Transaction, run: Run) -> None:
    """Remove the checkpoints that a run wrote, and the values that only they held.

    Their pieces stay until the thread is pruned, as its events may share them.
    Nothing is removed if a later attempt has taken the run over.
    """
    thread = str(run.thread_id)
    owns_run = "SELECT 1 FROM runs WHERE id = %(id)s AND attempt = %(attempt)s FOR SHARE"
    if not await tx.one(owns_run, id=run.id, attempt=run.attempt):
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
