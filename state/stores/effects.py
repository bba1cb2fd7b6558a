"""The ledger of outward calls. A call is recorded before it is made, and again after."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql

PIN = "(pin)"
"""Names an entry that only keeps the versions that a step has pinned, and is no outward call."""

# `tries` counts the times that the call may have left this machine.
STARTED = Table(
    "effects",
    {"key": "uuid", "name": "text", "tries": "int4"},
    """INSERT INTO effects (key, thread_id, task_id, name, tries)
    SELECT key, thread_id, task_id, name, tries FROM {rows}
    ON CONFLICT (key) DO UPDATE SET tries = excluded.tries""",
    key=1,
)


@dataclass(frozen=True)
class Effect:
    tries: int = 0
    done: bool = False
    result: Any = None


async def get(sql: Sql, key: UUID) -> Effect:
    row = await sql.one("SELECT tries, done, result FROM effects WHERE key = %(key)s", key=key)
    return Effect(**row) if row else Effect()


async def finish(sql: Sql, key: UUID, result: Any) -> None:
    await sql.all(
        """UPDATE effects SET done = true, result = %(result)s, finished_at = now()
        WHERE key = %(key)s AND NOT done""",
        key=key,
        result=Json(result),
    )


async def last_session(sql: Sql, thread_id: UUID, connection: str) -> str | None:
    """The MCP session in which this thread last called a tool of the connection."""
    row = await sql.one(
        """SELECT result ->> 'session' AS session FROM effects
        WHERE thread_id = %(id)s AND result ->> 'connection' = %(connection)s
        ORDER BY finished_at DESC LIMIT 1""",
        id=thread_id,
        connection=connection,
    )
    return row["session"] if row else None


async def any_made(sql: Sql, thread_id: UUID) -> bool:
    query = "SELECT 1 FROM effects WHERE thread_id = %(id)s AND tries > 0 LIMIT 1"
    return await sql.one(query, id=thread_id) is not None


async def forget_latest_try(sql: Sql, thread_id: UUID) -> None:
    """Its service declined it, so its outcome is known. With two calls open, nobody knows whose."""
    await sql.all(
        """UPDATE effects SET tries = 0 WHERE thread_id = %(id)s AND NOT done AND 1 = (
            SELECT count(*) FROM effects WHERE thread_id = %(id)s AND NOT done AND tries > 0)""",
        id=thread_id,
    )
