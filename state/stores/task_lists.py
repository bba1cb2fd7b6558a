"""Searching the tasks of one agent."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from interlock.state.caller import Caller
from interlock.state.db.pool import Sql
from interlock.state.runs import Run

STATUS = """CASE
    WHEN r.target ->> 'role' = 'workflow' AND EXISTS (
        SELECT FROM approvals a JOIN threads step ON step.id = a.thread_id
            JOIN executions part ON part.id = step.part_of
        WHERE a.org = t.org AND a.status = 'pending' AND part.lineage[1] = r.task_id
    ) THEN 'input_required'
    WHEN r.status IN ('pending', 'running') THEN 'running'
    WHEN r.status = 'error' THEN 'failed'
    WHEN r.status = 'interrupted' THEN 'cancelled'
    WHEN NOT r.paused THEN CASE r.output #>> '{messages,-1,response_metadata,rejected}'
        WHEN 'true' THEN 'rejected' ELSE 'completed' END
    WHEN r.output -> '__interrupt__' IS NULL OR EXISTS (
        SELECT FROM approvals a
        WHERE a.thread_id = t.id AND a.task_id = r.task_id AND a.status = 'pending'
    ) THEN 'input_required'
    ELSE 'cancelled' END"""
"""What `describe` says of the task whose latest run is `r`, on the thread `t`."""

# Each task's latest run. A workflow's steps are parts of its task, and are not listed.
_TASKS = f"""SELECT * FROM (
    SELECT DISTINCT ON (r.task_id) r.*, {STATUS} AS task_status
    FROM threads t JOIN runs r ON r.thread_id = t.id
    WHERE t.org = %(org)s AND (t.owner = %(user)s OR %(admin)s) AND r.target ->> 'name' = %(agent)s
        AND t.part_of IS NULL AND (%(thread_id)s::uuid IS NULL OR t.id = %(thread_id)s)
    ORDER BY r.task_id, r.created_at DESC
) latest WHERE (%(status)s::text IS NULL OR task_status = %(status)s)
    AND (%(since)s::timestamptz IS NULL OR updated_at >= %(since)s)"""


@dataclass(frozen=True)
class Filter:
    agent: str
    thread_id: UUID | None
    status: str | None
    since: datetime | None


async def search(
    sql: Sql, caller: Caller, wanted: Filter, *, before: tuple[datetime, UUID] | None, limit: int
) -> tuple[list[Run], int]:
    """A page of tasks' latest runs, the last to change first, and how many tasks match."""
    params = {"org": caller.org, "user": caller.id, "admin": caller.is_admin, **vars(wanted)}
    at, task_id = before or (None, None)
    rows = await sql.all(
        f"""{_TASKS} AND (%(at)s::timestamptz IS NULL OR (updated_at, task_id) < (%(at)s, %(id)s))
        ORDER BY updated_at DESC, task_id DESC LIMIT %(limit)s""",
        at=at,
        id=task_id,
        limit=limit,
        **params,
    )
    [total] = await sql.all(f"SELECT count(*) FROM ({_TASKS}) matching", **params)
    return [Run.of(row) for row in rows], total["count"]
