"""The text of a cancelled answer, as a pending write on its thread's latest checkpoint."""

from uuid import UUID

from interlock.state.db.pool import Sql
from interlock.state.stores.runs.checkpoints import UNFINISHED, latest_id

# LangGraph applies the writes of this task id as part of their checkpoint's own state.
_NO_TASK = str(UUID(int=0))
# Far above the indexes that LangGraph gives to a command's own writes.
_INDEX = 1_000_000


async def add(sql: Sql, thread_id: UUID, serialised: tuple[str, bytes]) -> None:
    """Add the text to the thread's state, unless the thread has no checkpoint.

    `serialised` is an update of the channel `messages`, as the checkpoint serialiser gives it.
    """
    encoding, blob = serialised
    await sql.all(
        """INSERT INTO checkpoint_writes
            (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob)
        SELECT %(id)s, '', %(head)s::text, %(task)s, %(path)s, %(index)s, 'messages', %(type)s,
            %(blob)s
        WHERE %(head)s::text IS NOT NULL
        ON CONFLICT DO NOTHING""",
        id=str(thread_id),
        head=await latest_id(sql, thread_id),
        task=_NO_TASK,
        path=UNFINISHED,
        index=_INDEX,
        type=encoding,
        blob=blob,
    )


async def drop(sql: Sql, thread_id: UUID) -> None:
    """Take the text out of the state again, because its step is about to answer afresh."""
    await sql.all(
        """DELETE FROM checkpoint_writes
        WHERE thread_id = %(id)s AND checkpoint_ns = '' AND checkpoint_id = %(head)s
            AND task_path = %(path)s""",
        id=str(thread_id),
        head=await latest_id(sql, thread_id),
        path=UNFINISHED,
    )
