"""A workspace's part of the message table, in the order of its log."""

import re
from typing import Any, Literal
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.base.json_data import Strict
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.records.workspace_messages import POLICY_MAILBOX, Kind, Message, Status

MAX_TRACE = 1000

_WORDS = "to_tsvector('simple', left(content, 100000))"
_COLUMNS = """m.id, m.seq AS cursor, m.thread_id AS conversation_id, sender, sender_type, recipient,
    kind, topic, m.priority, content, data, reply_to, exchange_id, m.task_id, created_at, d.*"""
_PROGRESS = f"""LATERAL (
    SELECT CASE WHEN bool_or(status IN ('queued', 'running', 'input_required')) THEN 'pending'
            WHEN bool_or(status IN ('failed', 'cancelled')) THEN 'failed'
            ELSE 'delivered' END AS status,
        coalesce(json_agg(json_build_object(
            'agent', nullif(agent, '{POLICY_MAILBOX}'), 'status', status, 'attempts', attempts,
            'task_id', task_id, 'error', error
        ) ORDER BY agent) FILTER (WHERE agent <> '{POLICY_MAILBOX}' OR status <> 'completed'), '[]')
            AS deliveries
    FROM deliveries WHERE workspace_id = m.workspace_id AND seq = m.seq
) d"""
_SELECT = f"SELECT {_COLUMNS} FROM messages m, {_PROGRESS} WHERE m.workspace_id = %(workspace)s"


class MessageFilter(Strict):
    q: str | None = None
    conversation_id: UUID | None = None
    sender: str | None = None
    recipient: str | None = None
    kind: Kind | None = None
    topic: str | None = None
    status: Status | None = None


async def insert(tx: Transaction, workspace_id: UUID, message: Message) -> None:
    await tx.all(
        """WITH exchange AS (
            INSERT INTO exchanges (id, conversation_id)
            SELECT %(exchange_id)s, %(conversation_id)s WHERE %(begins)s
        )
        INSERT INTO messages (workspace_id, thread_id, id, seq, revision, sender, sender_type,
            recipient, kind, topic, priority, content, data, reply_to, exchange_id, task_id,
            created_at)
        VALUES (%(workspace)s, %(conversation_id)s, %(id)s, %(cursor)s, %(cursor)s, %(sender)s,
            %(sender_type)s, %(recipient)s, %(kind)s, %(topic)s, %(priority)s, %(content)s,
            %(data)s, %(reply_to)s, %(exchange_id)s, %(task_id)s, %(created_at)s)""",
        workspace=workspace_id,
        begins=message.exchange_id == message.id,
        **dict(message) | {"id": str(message.id), "data": Json(message.data)},
    )


async def _select(sql: Sql, workspace_id: UUID, rest: str, **params: Any) -> list[Message]:
    rows = await sql.all(f"{_SELECT} AND {rest}", workspace=workspace_id, **params)
    return [Message(**row) for row in rows]


async def find(sql: Sql, workspace_id: UUID, message_id: UUID) -> Message | None:
    return next(iter(await _select(sql, workspace_id, "m.id = %(id)s", id=str(message_id))), None)


async def get(sql: Sql, workspace_id: UUID, message_id: UUID) -> Message:
    if message := await find(sql, workspace_id, message_id):
        return message
    raise NotFoundError(f"There is no message {message_id} in this workspace.")


async def cursor_of(sql: Sql, workspace_id: UUID, after: str) -> int:
    if re.fullmatch("[0-9]{1,18}", after):
        return int(after)
    for message in await _select(sql, workspace_id, "m.id = %(id)s", id=after.lower()):
        return message.cursor
    raise InvalidError("after", "is neither a cursor nor the id of a message of this workspace")


async def search(
    sql: Sql,
    workspace_id: UUID,
    wanted: MessageFilter,
    *,
    after: int | None,
    limit: int,
    order: Literal["asc", "desc"] = "asc",
) -> list[Message]:
    # Only the conditions that apply, so that a prepared plan can use the right index.
    conditions = {
        "q": f"{_WORDS} @@ websearch_to_tsquery('simple', %(q)s)",
        "conversation_id": "thread_id = %(conversation_id)s",
        "sender": "sender = %(sender)s",
        "recipient": "recipient = %(recipient)s",
        "kind": "kind = %(kind)s",
        "topic": "topic = %(topic)s",
        "status": "d.status = %(status)s",
        "after": f"m.seq {'>' if order == 'asc' else '<'} %(after)s",
    }
    params = dict(wanted) | {"after": after, "q": (wanted.q or "").strip() or None}
    where = " AND ".join(sql for name, sql in conditions.items() if params[name] is not None)
    rest = f"{where or 'true'} ORDER BY m.seq {order} LIMIT %(limit)s"
    return await _select(sql, workspace_id, rest, limit=limit, **params)


async def history(sql: Sql, message: Message, agent: str, limit: int) -> list[Row]:
    """What was said before a message, and what the agent has said since, oldest first."""
    rows = await sql.all(
        """SELECT sender, sender_type, left(content, 8000) AS content FROM messages
        WHERE thread_id = %(conversation)s
            AND (seq < %(seq)s OR seq > %(seq)s AND sender = %(agent)s AND sender_type = 'agent')
        ORDER BY position DESC LIMIT %(limit)s""",
        conversation=message.conversation_id,
        seq=message.cursor,
        agent=agent,
        limit=limit,
    )
    return rows[::-1]


async def trace(sql: Sql, workspace_id: UUID, message: Message) -> list[Message]:
    """What led to a message, the message, and all that followed from it."""
    return await _select(
        sql,
        workspace_id,
        """m.id IN (
            WITH RECURSIVE causes AS (
                SELECT id, reply_to FROM messages WHERE workspace_id = %(workspace)s AND id = %(id)s
            UNION ALL
                SELECT m.id, m.reply_to FROM causes JOIN messages m
                    ON m.workspace_id = %(workspace)s AND m.id = causes.reply_to::text
            ), effects AS (
                SELECT %(id)s::text AS id
            UNION ALL
                SELECT m.id FROM effects JOIN messages m
                    ON m.workspace_id = %(workspace)s AND m.reply_to = effects.id::uuid
            )
            (SELECT id FROM causes LIMIT %(limit)s) UNION (SELECT id FROM effects LIMIT %(limit)s)
        ) ORDER BY m.seq""",
        id=str(message.id),
        limit=MAX_TRACE,
    )


async def openers(
    sql: Sql, workspace_id: UUID, conversation_id: UUID, first: int, last: int, limit: int
) -> list[Message]:
    """The messages between two positions that began an exchange."""
    rest = """thread_id = %(conversation)s AND m.seq BETWEEN %(first)s AND %(last)s
        AND exchange_id::text = m.id ORDER BY m.seq LIMIT %(limit)s"""
    return await _select(
        sql, workspace_id, rest, conversation=conversation_id, first=first, last=last, limit=limit
    )


async def changes(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int
) -> list[tuple[int, Message]]:
    """Each message at the position where it was sent, and again where its status last changed."""
    rows = await sql.all(
        f"""SELECT at, {_COLUMNS} FROM (
            (SELECT seq AS at, * FROM messages WHERE workspace_id = %(workspace)s
                AND seq > %(after)s AND seq <= %(through)s ORDER BY seq LIMIT %(limit)s)
        UNION ALL
            (SELECT revision, * FROM messages WHERE workspace_id = %(workspace)s AND revision > seq
                AND revision > %(after)s AND revision <= %(through)s
            ORDER BY revision LIMIT %(limit)s)
        ORDER BY at LIMIT %(limit)s) m, {_PROGRESS} ORDER BY at""",
        workspace=workspace_id,
        after=after,
        through=through,
        limit=limit,
    )
    return [(row["at"], Message(**row)) for row in rows]
