"""Searching the tasks of one agent."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from interlock.state.base.caller import Caller
from interlock.state.db.pool import Sql
from interlock.state.records.runs import Run
from interlock.state.stores.reports.activity import IN_ACTIVITY, STATUS, viewer_params
from interlock.state.stores.runs.runs import of_rows, short_output_sql

# Each task's latest run. A workflow's steps are parts of its task, and are not listed.
_TASKS = f"""SELECT * FROM (
    SELECT DISTINCT ON (r.task_id) r.*, {STATUS} AS task_status
    FROM threads t JOIN runs r ON r.thread_id = t.id
    WHERE {IN_ACTIVITY} AND r.target ->> 'name' = %(agent)s
        AND t.part_of IS NULL AND (%(thread_id)s::uuid IS NULL OR t.id = %(thread_id)s)
    ORDER BY r.task_id, r.created_at DESC
) latest WHERE (%(status)s::text IS NULL OR task_status = %(status)s)
    AND (%(since)s::timestamptz IS NULL OR updated_at >= %(since)s)"""


@dataclass(frozen=True)
class TaskFilter:
    """The conditions of a search of one agent's tasks. `since` is about their last change."""

    agent: str
    thread_id: UUID | None
    status: str | None
    since: datetime | None


async def search(
    sql: Sql,
    caller: Caller,
    wanted: TaskFilter,
    *,
    before: tuple[datetime, UUID] | None,
    limit: int,
) -> tuple[list[Run], int]:
    """Return a page of the matching tasks' latest runs, and how many tasks match in all.

    The last to change comes first. `before` is the `updated_at` and task id that the previous page
    ended with.
    """
    params = viewer_params(caller) | vars(wanted)
    before_time, before_task_id = before or (None, None)
    rows = await sql.all(
        f"""SELECT *, {short_output_sql("page")} FROM (
            {_TASKS} AND (%(at)s::timestamptz IS NULL OR (updated_at, task_id) < (%(at)s, %(id)s))
            ORDER BY updated_at DESC, task_id DESC LIMIT %(limit)s
        ) page ORDER BY updated_at DESC, task_id DESC""",
        at=before_time,
        id=before_task_id,
        limit=limit,
        **params,
    )
    [total] = await sql.all(f"SELECT count(*) FROM ({_TASKS}) matching", **params)
    return await of_rows(sql, rows), total["count"]
