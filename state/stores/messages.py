"""The whole transcript of a conversation. An agent's state keeps only the end of it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from psycopg.types.json import Jsonb
from pydantic import BaseModel

from interlock.state.db.pool import Sql


class Message(BaseModel):
    position: int
    id: str
    task_id: UUID | None
    kind: str
    sender: str
    content: str
    created_at: datetime


async def append(
    sql: Sql, thread_id: UUID, task_id: UUID, messages: Sequence[dict[str, Any]]
) -> None:
    """Add those that the transcript lacks. Each has an `id`, `kind`, `sender` and `content`."""
    await sql.all(
        """INSERT INTO messages (thread_id, task_id, id, kind, sender, content)
        SELECT %(thread_id)s, %(task_id)s, new.* FROM jsonb_to_recordset(%(messages)s)
            AS new (id text, kind text, sender text, content text)
        ON CONFLICT DO NOTHING""",
        thread_id=thread_id,
        task_id=task_id,
        messages=Jsonb(messages),
    )


async def transcript(sql: Sql, thread_id: UUID, *, after: int, limit: int) -> list[Message]:
    rows = await sql.all(
        """SELECT * FROM messages WHERE thread_id = %(id)s AND position > %(after)s
        ORDER BY position LIMIT %(limit)s""",
        id=thread_id,
        after=after,
        limit=limit,
    )
    return [Message(**row) for row in rows]


async def copy(sql: Sql, source: UUID, thread_id: UUID) -> None:
    await sql.all(
        """INSERT INTO messages (thread_id, id, task_id, kind, sender, content, created_at)
        SELECT %(to)s, id, task_id, kind, sender, content, created_at FROM messages
        WHERE thread_id = %(source)s ORDER BY position""",
        source=source,
        to=thread_id,
    )
