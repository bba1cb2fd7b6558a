"""Paused tasks that have made way for later messages of their conversation.

Such a task keeps its thread, its approvals and its keys. Only its checkpoints are copied, into a
namespace of their own, where it goes on once it is resumed.
"""

from uuid import UUID

from interlock.state.db.pool import Sql, Transaction
from interlock.state.stores.runs import checkpoints, threads


def namespace_of(task_id: UUID) -> str:
    """Return the prefix of the checkpoint namespaces of a task that was set aside."""
    return f"{checkpoints.ASIDE}{task_id}/"


async def contains(sql: Sql, task_id: UUID) -> bool:
    """Return whether the task was set aside."""
    return await sql.one("SELECT 1 FROM tasks_aside WHERE task_id = %(id)s", id=task_id) is not None


async def add(tx: Transaction, thread_id: UUID, task_id: UUID) -> None:
    """Set aside the task that the thread's latest checkpoint belongs to.

    The caller holds the thread's lock.
    """
    added = await tx.one(
        """WITH freed AS (
            UPDATE threads SET task_id = NULL WHERE id = %(thread_id)s AND task_id = %(task_id)s
        )
        INSERT INTO tasks_aside (task_id, thread_id) VALUES (%(task_id)s, %(thread_id)s)
        ON CONFLICT DO NOTHING RETURNING 1""",
        task_id=task_id,
        thread_id=thread_id,
    )
    if added:
        await checkpoints.copy_latest(tx, thread_id, namespace_of(task_id))
        await threads.mark_idle_unless_waiting(tx, thread_id)


async def drop_if_ended(tx: Transaction, thread_id: UUID, task_id: UUID) -> None:
    """Delete the checkpoints of a task that was set aside, if nothing can resume it any more."""
    has_ended = await tx.one(
        """SELECT 1 FROM tasks_aside WHERE task_id = %(id)s
        AND NOT EXISTS (SELECT FROM runs
            WHERE task_id = %(id)s AND status IN ('pending', 'running'))
        AND NOT EXISTS (SELECT FROM approvals
            WHERE thread_id = %(thread_id)s AND task_id = %(id)s AND status = 'pending')""",
        id=task_id,
        thread_id=thread_id,
    )
    if has_ended:
        await checkpoints.delete_with_prefix(tx, thread_id, namespace_of(task_id))
