"""The whole transcript of a conversation. An agent's state keeps only the end of it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage, HumanMessage
from psycopg.types.json import Jsonb
from pydantic import BaseModel

from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.db.pool import Sql
from interlock.state.records.marks import AnswerMarks, Incomplete

RETOLD = "retold-"
"""Begins the id of a message that a client has sent again as history. No transcript takes it."""


class Message(BaseModel):
    """One message of a transcript: a user's question or an agent's response."""

    position: int
    id: str
    task_id: UUID | None
    kind: str
    sender: str
    content: str
    incomplete: Incomplete | None = None
    """Why it was cut short, if it was."""
    created_at: datetime


def entry_of(message: BaseMessage, *, user: str, agent: str) -> dict[str, Any]:
    """Return a message between this user and this agent as `append` takes it."""
    is_question = isinstance(message, HumanMessage)
    marks = AnswerMarks.of(message)
    return {
        "id": message.id,
        "kind": "question" if is_question else "response",
        "sender": user if is_question else marks.resolved_by or agent,
        "content": message.text,
        "incomplete": marks.incomplete,
    }


def append_sql(source: str) -> str:
    """Return the statement of `append`, for the `thread_id` and `task_id` of the row `source`."""
    return f"""INSERT INTO messages (thread_id, task_id, id, kind, sender, content, incomplete)
        SELECT thread_id, task_id, new.* FROM {source}, jsonb_to_recordset(%(messages)s)
            AS new (id text, kind text, sender text, content text, incomplete text)
        ON CONFLICT DO NOTHING"""


async def append(
    sql: Sql, thread_id: UUID, task_id: UUID, messages: Sequence[dict[str, Any]]
) -> None:
    """Add to the transcript the messages that it lacks. Each is as `entry_of` gives it."""
    await sql.all(
        append_sql("(VALUES (%(thread_id)s::uuid, %(task_id)s::uuid)) one (thread_id, task_id)"),
        thread_id=thread_id,
        task_id=task_id,
        messages=Jsonb(await dumps_in_pieces(list(messages), levels=1), dumps=bytes),
    )


async def transcript(sql: Sql, thread_id: UUID, *, after: int, limit: int) -> list[Message]:
    """Return a page of the thread's messages after a position, oldest first."""
    rows = await sql.all(
        """SELECT * FROM messages WHERE thread_id = %(id)s AND position > %(after)s
        ORDER BY position LIMIT %(limit)s""",
        id=thread_id,
        after=after,
        limit=limit,
    )
    return [Message(**row) for row in rows]


async def cancelled_answer(sql: Sql, thread_id: UUID, task_id: UUID) -> str | None:
    """Return what the task had said when it was cancelled, if it had begun to answer."""
    row = await sql.one(
        """SELECT content FROM messages
        WHERE thread_id = %(thread_id)s AND task_id = %(task_id)s AND incomplete = 'cancelled'
        ORDER BY position DESC LIMIT 1""",
        thread_id=thread_id,
        task_id=task_id,
    )
    return row["content"] if row else None


async def copy(sql: Sql, source: UUID, thread_id: UUID) -> None:
    """Copy the transcript of the thread `source` to the thread `thread_id`."""
    await sql.all(
        """INSERT INTO messages (thread_id, id, task_id, kind, sender, content, incomplete,
            created_at, predates_earlier_messages)
        SELECT %(to)s, id, task_id, kind, sender, content, incomplete,
            created_at, predates_earlier_messages FROM messages
        WHERE thread_id = %(source)s ORDER BY position""",
        source=source,
        to=thread_id,
    )


async def last_task(sql: Sql, thread_id: UUID) -> UUID | None:
    """Return the task that the conversation's last message belongs to."""
    query = "SELECT task_id FROM messages WHERE thread_id = %(id)s ORDER BY position DESC LIMIT 1"
    row = await sql.one(query, id=thread_id)
    return row["task_id"] if row else None
