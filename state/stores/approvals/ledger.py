"""The ledger of outward calls. A call is recorded before it is made, and again after."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql
from interlock.state.records.approvals import Question
from interlock.state.records.writes import Write, writes_in_ledger
from interlock.state.stores.runs.threads import SAME_CONVERSATION

PIN = "(pin)"
"""Names an entry that only keeps the versions that a step has pinned, and is no outward call."""

# The journal's table for the start of a call.
# `tries` counts the times that the call may have taken effect.
STARTED = Table(
    "effects",
    {
        "key": "uuid",
        "name": "text",
        "tries": "int4",
        "read_only": "bool",
        "fingerprint": "text",
        "question": "text",
    },
    """INSERT INTO effects (key, thread_id, task_id, name, tries, read_only, fingerprint, question)
    SELECT key, thread_id, task_id, name, tries, read_only, fingerprint, question::json FROM {rows}
    ON CONFLICT (key) DO UPDATE SET tries = excluded.tries, question = excluded.question""",
    key=1,
)


@dataclass(frozen=True)
class LedgerEntry:
    """What is known of one outward call: how often it was tried, and its result once done."""

    key: UUID
    tries: int = 0
    done: bool = False
    result: Any = None

    @property
    def begun(self) -> bool:
        """Whether the call has happened, or may have."""
        return self.done or self.tries > 0


async def get(sql: Sql, key: UUID) -> LedgerEntry:
    """Return the entry of the call with this key, or a blank one if it was never tried."""
    row = await sql.one("SELECT key, tries, done, result FROM effects WHERE key = %(key)s", key=key)
    return LedgerEntry(**row) if row else LedgerEntry(key)


async def finish(sql: Sql, key: UUID, result: Any) -> None:
    """Record that a call is done, with its result. The first result that is recorded stays."""
    await sql.all(
        """UPDATE effects SET done = true, result = %(result)s, question = NULL, finished_at = now()
        WHERE key = %(key)s AND NOT done""",
        key=key,
        result=Json(result),
    )


async def latest_equal(
    sql: Sql, thread_id: UUID, fingerprint: str, *, except_in_task: UUID | None
) -> LedgerEntry | None:
    """Return the conversation's latest call with this fingerprint that has happened, or may have.

    A call that an approver edited also counts with the fingerprint that it was asked for under.
    """
    row = await sql.one(
        f"""SELECT key, tries, done FROM effects
        WHERE thread_id IN ({SAME_CONVERSATION}) AND tries > 0
            AND task_id IS DISTINCT FROM %(task_id)s
            AND (fingerprint = %(fingerprint)s OR key IN (
                SELECT action_id FROM approvals a
                WHERE a.thread_id IN ({SAME_CONVERSATION}) AND a.fingerprint = %(fingerprint)s
            ))
        ORDER BY started_at DESC LIMIT 1""",
        thread_id=thread_id,
        fingerprint=fingerprint,
        task_id=except_in_task,
    )
    return LedgerEntry(**row) if row else None


async def open_questions(sql: Sql, task_id: UUID) -> list[Question]:
    """Return the question to ask about each of the task's writes that began and did not finish."""
    rows = await sql.all(
        """SELECT question FROM effects
        WHERE task_id = %(id)s AND tries > 0 AND NOT done AND question IS NOT NULL
        ORDER BY started_at""",
        id=task_id,
    )
    return [Question.model_validate(row["question"]) for row in rows]


async def last_session(sql: Sql, thread_id: UUID, connection: str) -> str | None:
    """Return the MCP session in which this thread last called a tool of the connection."""
    row = await sql.one(
        """SELECT result ->> 'session' AS session FROM effects
        WHERE thread_id = %(id)s AND result ->> 'connection' = %(connection)s
        ORDER BY finished_at DESC LIMIT 1""",
        id=thread_id,
        connection=connection,
    )
    return row["session"] if row else None


async def has_entries(sql: Sql, thread_id: UUID) -> bool:
    """Return whether the thread has anything in the ledger.

    A failed call counts: it keeps its key.
    """
    query = "SELECT 1 FROM effects WHERE thread_id = %(id)s LIMIT 1"
    return await sql.one(query, id=thread_id) is not None


async def writes_of(sql: Sql, task_id: UUID, thread_id: UUID) -> list[Write]:
    """Return the writes that the task made or tried, oldest first."""
    # Of the reads, only snapshots of external agents' tasks matter. They are stored as arrays.
    rows = await sql.all(
        """SELECT name, tries, done, result, read_only FROM effects
        WHERE thread_id = %(thread_id)s AND task_id = %(task_id)s
            AND (NOT read_only OR json_typeof(result) = 'array') AND name <> %(pin)s
        ORDER BY started_at""",
        thread_id=thread_id,
        task_id=task_id,
        pin=PIN,
    )
    return writes_in_ledger(rows)
