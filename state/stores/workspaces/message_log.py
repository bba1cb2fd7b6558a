"""A workspace's part of the message table, in the order of its log."""

import re
from typing import Any, Literal, NamedTuple
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.base.json_data import Strict
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.workspace_messages import POLICY_MAILBOX, Kind, Message, Status

MAX_TRACE = 1000

# The same expression as in the full-text index, or Postgres would not use that.
_SEARCH_VECTOR = "to_tsvector('simple', left(content, 100000))"
_COLUMNS = """m.id, m.seq AS cursor, m.thread_id AS conversation_id, sender, sender_type, recipient,
    kind, topic, m.priority, content, data, reply_to, exchange_id, m.task_id, created_at, d.*"""
# The `status` and `deliveries` of the message `m`. The policy's own delivery is left out once it
# has chosen an agent.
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
    """What a search of the log asks for. `q` is a full-text query."""

    q: str | None = None
    conversation_id: UUID | None = None
    sender: str | None = None
    recipient: str | None = None
    kind: Kind | None = None
    topic: str | None = None
    status: Status | None = None


class EarlierMessage(NamedTuple):
    """As much of a message as an agent is shown of its conversation's history."""

    sender: str
    sender_type: Literal["user", "agent"]
    content: str


async def insert(tx: Transaction, workspace_id: UUID, message: Message) -> None:
    """Store a message, and its exchange if it begins one."""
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


async def _select(sql: Sql, workspace_id: UUID, clauses: str, **params: Any) -> list[Message]:
    """Return the workspace's messages that `clauses` find, with their deliveries."""
    rows = await sql.all(f"{_SELECT} AND {clauses}", workspace=workspace_id, **params)
    return [Message(**row) for row in rows]


async def find(sql: Sql, workspace_id: UUID, message_id: UUID) -> Message | None:
    """Return a message of this workspace, or None."""
    found = await _select(sql, workspace_id, "m.id = %(id)s", id=str(message_id))
    return found[0] if found else None


async def get(sql: Sql, workspace_id: UUID, message_id: UUID) -> Message:
    """Return a message of this workspace, or raise NotFoundError."""
    if message := await find(sql, workspace_id, message_id):
        return message
    raise NotFoundError(f"There is no message {message_id} in this workspace.")


async def cursor_of(sql: Sql, workspace_id: UUID, after: str) -> int:
    """Return the position in the log that `after` stands for: a cursor, or a message id."""
    if re.fullmatch("[0-9]{1,18}", after):
        return int(after)
    if found := await _select(sql, workspace_id, "m.id = %(id)s", id=after.lower()):
        return found[0].cursor
    raise InvalidError("after", "is neither a cursor nor the id of a message of this workspace")


async def search(
    sql: Sql,
    workspace_id: UUID,
    filters: MessageFilter,
    *,
    after: int | None,
    limit: int,
    order: Literal["asc", "desc"] = "asc",
) -> list[Message]:
    """Return a page of the messages that match, from beyond the cursor `after` in this order."""
    # Only the conditions that apply, so that a prepared plan can use the right index.
    conditions = {
        "q": f"{_SEARCH_VECTOR} @@ websearch_to_tsquery('simple', %(q)s)",
        "conversation_id": "thread_id = %(conversation_id)s",
        "sender": "sender = %(sender)s",
        "recipient": "recipient = %(recipient)s",
        "kind": "kind = %(kind)s",
        "topic": "topic = %(topic)s",
        "status": "d.status = %(status)s",
        "after": f"m.seq {'>' if order == 'asc' else '<'} %(after)s",
    }
    params = dict(filters) | {"after": after, "q": (filters.q or "").strip() or None}
    where = " AND ".join(test for name, test in conditions.items() if params[name] is not None)
    clauses = f"{where or 'true'} ORDER BY m.seq {order} LIMIT %(limit)s"
    return await _select(sql, workspace_id, clauses, limit=limit, **params)


async def history(sql: Sql, message: Message, agent: str, limit: int) -> list[EarlierMessage]:
    """Return the messages before this one, and the agent's own since then, oldest first."""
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
    return [EarlierMessage(**row) for row in reversed(rows)]


async def trace(sql: Sql, workspace_id: UUID, message: Message) -> list[Message]:
    """Return the messages that led to this one, itself, and all that followed from it."""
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
    """Return a conversation's messages between two positions that began an exchange."""
    clauses = """thread_id = %(conversation)s AND m.seq BETWEEN %(first)s AND %(last)s
        AND exchange_id::text = m.id ORDER BY m.seq LIMIT %(limit)s"""
    return await _select(
        sql,
        workspace_id,
        clauses,
        conversation=conversation_id,
        first=first,
        last=last,
        limit=limit,
    )


async def changes(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int
) -> list[tuple[int, Message]]:
    """Return the log's messages after one position and through another, each after its position.

    A message stands where it was sent, and again where its status last changed.
    """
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
