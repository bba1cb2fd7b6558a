"""The ledger of outward calls. A call is recorded before it is made, and again after."""

from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from psycopg.types.json import Json, Jsonb

from interlock.state.base.errors import FencedError
from interlock.state.base.json_data import dumps
from interlock.state.base.pace import give_way_if_long
from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql
from interlock.state.policies.calls import Call
from interlock.state.policies.verdicts import Verdict
from interlock.state.records.approvals import Cause, Question
from interlock.state.records.runs import Run
from interlock.state.records.writes import Write, reports_error, writes_in_ledger
from interlock.state.stores.actions import totals
from interlock.state.stores.runs.runs import LIVE_RUN
from interlock.state.stores.runs.threads import SAME_CONVERSATION

PIN = "(pin)"
"""Names an entry that only keeps what a step has pinned, and is no outward call."""

ActionStatus = Literal["running", "done", "failed", "unknown", "denied"]
"""`failed`: it is known that nothing happened."""

# The journal's table for work that touches nothing outside. Its rows have no `org`, so they are no
# actions: they only let a replayed step see the same result, and go with their thread.
INNER_WORK = Table(
    "effects",
    {"key": "uuid", "name": "text"},
    """INSERT INTO effects (key, thread_id, task_id, name, tries, read_only)
    SELECT key, thread_id, task_id, name, 1, true FROM {rows} ON CONFLICT DO NOTHING""",
    key=1,
)


@dataclass(frozen=True)
class LedgerEntry:
    """What is known of one outward call: how often it was tried, and its result once done."""

    key: UUID
    tries: int = 0
    """How many of its tries may have taken effect."""
    done: bool = False
    result: Any = None
    denial: str | None = None
    """What a policy has said in denying it."""

    @property
    def begun(self) -> bool:
        """Whether the call has happened, or may have."""
        return self.done or self.tries > 0


async def get(sql: Sql, key: UUID) -> LedgerEntry:
    """Return the entry of the call with this key, or a blank one if it was never tried."""
    # A client can give a new thread the id of a deleted one, and so make the same key again. The
    # old record then moves to another.
    row = await sql.one(
        """WITH moved AS (
            UPDATE effects SET key = gen_random_uuid() WHERE key = %(key)s AND thread_id IS NULL
        )
        SELECT key, tries, done, result,
            CASE WHEN status = 'denied' THEN error ->> 'message' END AS denial
        FROM effects WHERE key = %(key)s AND thread_id IS NOT NULL""",
        key=key,
    )
    return LedgerEntry(**row) if row else LedgerEntry(key)


@dataclass(frozen=True, kw_only=True)
class JudgedCall:
    """A call as the ledger records it, with what the policies have made of it."""

    key: UUID
    call: Call
    verdict: Verdict
    read_only: bool = False
    approval_id: UUID | None = None
    fingerprint: str | None = None


def _columns(judged: JudgedCall, run: Run) -> dict[str, Any]:
    """Return the columns that say what a call is, whatever becomes of it."""
    call = judged.call
    findings = [finding.model_dump(exclude_none=True) for finding in judged.verdict.findings]
    return {
        "key": judged.key,
        "thread_id": run.thread_id,
        "conversation_id": run.thread_id,
        "task_id": run.task_id,
        "part_of": run.request.charged_to,
        "org": call.user.org,
        "user_id": call.user.id,
        "roles": list(call.user.roles),
        "name": call.name,
        "agent": call.agent,
        "connection": call.connection,
        "args": Json(call.args),
        "request": call.http and Json(call.http.model_dump(exclude_defaults=True)),
        "read_only": judged.read_only,
        "test": run.target.draft,
        "approval_id": judged.approval_id,
        "fingerprint": judged.fingerprint,
        "findings": Jsonb(findings) if findings else None,
    }


async def _upsert(sql: Sql, columns: dict[str, Any], source: str = "", **params: Any) -> bool:
    """Write a call's row, or bring it up to date. False if the FROM clause `source` has no row."""
    # A call of which nothing has happened starts anew. A denial never hides a try: it may come
    # from a worker that has lost the run.
    row = await sql.one(
        f"""INSERT INTO effects AS old ({", ".join(columns)})
        SELECT {", ".join(f"%({name})s" for name in columns)} {source}
        ON CONFLICT (key) DO UPDATE SET tries = excluded.tries, question = excluded.question,
            status = CASE WHEN old.done THEN old.status ELSE excluded.status END,
            error = excluded.error, findings = excluded.findings, args = excluded.args,
            request = excluded.request, fingerprint = excluded.fingerprint,
            started_at = CASE WHEN old.tries = 0 THEN now() ELSE old.started_at END,
            approval_id = coalesce(old.approval_id, excluded.approval_id),
            finished_at = CASE WHEN old.done THEN old.finished_at END
        WHERE excluded.status <> 'denied' OR old.tries = 0
        RETURNING 1""",
        **columns,
        **params,
    )
    return row is not None


async def begin(
    sql: Sql, run: Run, judged: JudgedCall, tries: int, question: Question | None
) -> None:
    """Record that a try begins, with the question to ask if this run never comes back.

    Raise FencedError if this attempt no longer owns the run.
    """
    progress = {"status": "running", "tries": tries, "question": question and Json(question)}
    columns = _columns(judged, run) | progress
    if not await _upsert(sql, columns, f"FROM ({LIVE_RUN}) live", **run.fence._asdict()):
        raise FencedError(f"Run {run.id} is no longer this worker's.")


async def record_denial(sql: Sql, run: Run, judged: JudgedCall) -> None:
    """Record a call that a policy has denied, and that was never tried."""
    error = Cause(message=judged.verdict.denial or "")
    await _upsert(
        sql, _columns(judged, run) | {"status": "denied", "tries": 0, "error": Json(error)}
    )


async def record_error(
    sql: Sql, run: Run, key: UUID, *, tries: int, error: Cause | None, question: Question | None
) -> None:
    """Record that a try has ended without a result. With a `question`, its outcome is unknown.

    Raise FencedError if this attempt no longer owns the run.
    """
    row = await sql.one(
        f"""UPDATE effects SET tries = %(tries)s, question = %(question)s,
            error = coalesce(%(error)s, error), finished_at = now(),
            status = CASE WHEN done THEN status ELSE %(status)s END
        FROM ({LIVE_RUN}) live WHERE key = %(key)s RETURNING 1""",
        key=key,
        tries=tries,
        question=question and Json(question),
        error=error and Json(error),
        status="unknown" if question else "failed",
        **run.fence._asdict(),
    )
    if row is None:
        raise FencedError(f"Run {run.id} is no longer this worker's.")


async def finish(sql: Sql, key: UUID, result: Any) -> None:
    """Record that a call is done, with its result. The first result that is recorded stays."""
    has_failed = reports_error(result)
    encoded = dumps(result)
    await give_way_if_long(encoded)
    # Arguments that were erased while the call was under way take its result with them.
    row = await sql.one(
        """UPDATE effects SET done = true, question = NULL, error = NULL, finished_at = now(),
            result = CASE WHEN thread_id IS NOT NULL OR args IS NOT NULL THEN %(result)s::json END,
            status = CASE WHEN org IS NOT NULL THEN %(status)s END
        WHERE key = %(key)s AND NOT done RETURNING tries""",
        key=key,
        result=Json(encoded, dumps=bytes),
        status="failed" if has_failed else "done",
    )
    if has_failed and row and row["tries"] == 1:
        await totals.release(sql, key)


async def end_running(sql: Sql, thread_id: UUID, task_id: UUID) -> None:
    """Mark the calls that a task has left unfinished: a write as unknown, and a read as failed."""
    await sql.all(
        """UPDATE effects SET status = CASE WHEN read_only THEN 'failed' ELSE 'unknown' END
        WHERE thread_id = %(thread_id)s AND task_id = %(task_id)s AND status || '' = 'running'""",
        thread_id=thread_id,
        task_id=task_id,
    )


async def erase_words(sql: Sql, org: str, user: str) -> None:
    """Remove what a user's actions said and got back. The fact of each stays, and so do totals."""
    await sql.all(
        """UPDATE effects SET args = NULL, request = NULL, result = NULL, error = NULL,
            question = NULL, fingerprint = NULL
        WHERE org = %(org)s AND user_id = %(user)s""",
        org=org,
        user=user,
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
        WHERE task_id = %(id)s AND thread_id IS NOT NULL
            AND tries > 0 AND NOT done AND question IS NOT NULL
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
            AND status IS DISTINCT FROM 'denied'
        ORDER BY started_at""",
        thread_id=thread_id,
        task_id=task_id,
        pin=PIN,
    )
    return writes_in_ledger(rows)
