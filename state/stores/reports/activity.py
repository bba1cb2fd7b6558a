"""What has been asked of agents: tasks, conversations, and what happened within a task."""

from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from interlock.state.base.caller import Caller
from interlock.state.db.pool import Sql
from interlock.state.records.runs import Run
from interlock.state.stores.actions.ledger import PIN
from interlock.state.stores.runs.checkpoints import ASIDE
from interlock.state.stores.runs.runs import of_rows, short_output_sql
from interlock.state.stores.workflows.executions import FROM_PENDING_APPROVALS

IN_ACTIVITY = """t.org = %(org)s AND (%(admin)s OR t.owner = %(user)s AND (
    t.workspace_id IS NULL
    OR (SELECT readers FROM workspaces WHERE id = t.workspace_id) && ARRAY[%(user)s, '']
))"""
"""Whether the thread `t` is in the caller's activity: their own, or for an admin, anyone's."""

# The status of the task whose latest run is `r`, on the thread `t`.
# Reading a field of an output parses all of it, so `strpos` first searches its text, which is many
# times cheaper.
_OWN_STATUS = f"""CASE
    WHEN r.target ->> 'role' = 'workflow'
        AND r.task_id IN (SELECT unnest(part.lineage) {FROM_PENDING_APPROVALS} AND a.org = %(org)s)
        THEN 'input_required'
    WHEN r.status IN ('pending', 'running') THEN 'running'
    WHEN r.status = 'error' THEN 'failed'
    WHEN r.status = 'interrupted' THEN 'cancelled'
    WHEN NOT r.paused THEN CASE WHEN strpos(r.output::text, '"rejected"') > 0
        AND r.output #>> '{{messages,-1,response_metadata,rejected}}' = 'true'
        THEN CASE (
            SELECT a.status FROM approvals a WHERE a.thread_id = t.id AND a.task_id = r.task_id
            ORDER BY a.created_at DESC LIMIT 1
        ) WHEN 'withdrawn' THEN 'cancelled' ELSE 'rejected' END
        ELSE 'completed' END
    WHEN t.task_id = r.task_id AND r.output -> '__interrupt__' IS NULL OR EXISTS (
        SELECT FROM approvals a
        WHERE a.thread_id = t.id AND a.task_id = r.task_id AND a.status = 'pending'
    ) THEN 'input_required'
    ELSE 'cancelled' END"""
# A task that only asked again for what waits has the status of the task that it joined.
# The inner `r` hides the outer one, so that `_OWN_STATUS` reads that task's latest run.
STATUS = f"""coalesce(CASE WHEN NOT r.paused AND strpos(r.output::text, '"joined"') > 0 THEN (
    SELECT {_OWN_STATUS} FROM (
        SELECT * FROM runs earlier WHERE earlier.thread_id = t.id
            AND earlier.task_id::text = r.output #>> '{{messages,-1,response_metadata,joined}}'
        ORDER BY earlier.created_at DESC LIMIT 1
    ) r
) END, {_OWN_STATUS})"""
"""For filters and counts: what `describe` says of the task whose latest run is `r`, on `t`."""

# `f` is a task's first run and `r` its latest.
_TASKS = """threads t JOIN runs f ON f.thread_id = t.id AND f.id = f.task_id,
    LATERAL (SELECT * FROM runs WHERE task_id = f.id ORDER BY created_at DESC LIMIT 1) r"""
ROUTE = "convert_from(data, 'UTF8')::jsonb"
"""The data of a `route` event as JSON. Events are stored as bytes."""
_ROUTES = f"""(
    SELECT {ROUTE} AS route, seq, task_id, runs.created_at
    FROM runs JOIN events ON run_id = runs.id AND name = 'route'
) routes"""
_MESSAGE = "coalesce(f.request #>> '{input,messages,-1,content}', '')"
_MAX_TIMELINE_LENGTH = 1000
_MAX_APPROVALS_OF_A_TASK = 50


def viewer_params(caller: Caller) -> dict[str, Any]:
    """Return the SQL parameters that say who is looking, as `IN_ACTIVITY` needs them."""
    return {"org": caller.org, "user": caller.id, "admin": caller.is_admin}


def is_work(run: str) -> str:
    """Return the SQL condition that the run with this alias asks something of an agent.

    Reading an artifact, or putting a workflow's question to people, does not.
    """
    return f"""{run}.request ->> 'action' IS NULL
        AND {run}.target ->> 'role' IS DISTINCT FROM 'errand'"""


class TaskSummary(NamedTuple):
    """A task as it is listed: its latest run, and the message that started it."""

    latest: Run
    message: str
    started_at: datetime


class ActivityFilter(NamedTuple):
    """The conditions of a search of tasks. `agent` also matches a member that a task went to."""

    agent: str | None = None
    status: str | None = None
    conversation_id: UUID | None = None
    sent_by: str | None = None


async def _select_tasks(sql: Sql, clauses: str, **params: Any) -> list[TaskSummary]:
    """Return the tasks that `clauses`, the SQL after WHERE, selects."""
    rows = await sql.all(
        f"""SELECT r.*, {short_output_sql("r")}, {_MESSAGE} AS message, f.created_at AS started_at
        FROM {_TASKS} WHERE {clauses}""",
        **params,
    )
    return [
        TaskSummary(run, row["message"], row["started_at"])
        for run, row in zip(await of_rows(sql, rows), rows, strict=True)
    ]


async def find_task(sql: Sql, task_id: UUID) -> TaskSummary | None:
    """Return the summary of a task, or None. The caller checks who may see it."""
    return next(iter(await _select_tasks(sql, "f.id = %(id)s", id=task_id)), None)


async def search_tasks(
    sql: Sql, caller: Caller, wanted: ActivityFilter, *, before: UUID | None, limit: int
) -> list[TaskSummary]:
    """Return a page of the matching tasks in the caller's activity, newest first."""
    conditions = {
        "agent": f"""(f.target ->> 'name' = %(agent)s OR EXISTS (
            SELECT FROM {_ROUTES} WHERE task_id = f.id AND route ->> 'agent' = %(agent)s))""",
        "status": f"{STATUS} = %(status)s",
        "conversation_id": "t.id = %(conversation_id)s",
        "sent_by": "f.caller ->> 'id' = %(sent_by)s",
        "before": "(f.created_at, f.id) < (SELECT created_at, id FROM runs WHERE id = %(before)s)",
    }
    params = wanted._asdict() | {"before": before}
    where = [IN_ACTIVITY, is_work("f")]
    where += [condition for name, condition in conditions.items() if params[name]]
    clauses = f"{' AND '.join(where)} ORDER BY f.created_at DESC, f.id DESC LIMIT %(limit)s"
    return await _select_tasks(sql, clauses, limit=limit, **params, **viewer_params(caller))


class Conversation(BaseModel):
    """A conversation as it is listed, with the agent that its first message went to."""

    id: UUID
    agent: str
    title: str
    """The `title` in its thread's metadata, or else the start of its first message."""
    created_at: datetime
    updated_at: datetime


ConversationOrder = Literal["created_at", "updated_at"]


async def conversations(
    sql: Sql,
    caller: Caller,
    *,
    text: str,
    order: ConversationOrder,
    before: UUID | None,
    limit: int,
) -> list[Conversation]:
    """Return a page of the caller's own conversations that hold the text, the latest first.

    Previews and the threads of steps and workspaces are left out.
    """
    title = f"coalesce(nullif(t.metadata ->> 'title', ''), {_MESSAGE})"
    rows = await sql.all(
        f"""SELECT t.id, t.created_at, t.updated_at, f.target ->> 'name' AS agent,
            left({title}, 200) AS title
        FROM threads t,
            LATERAL (SELECT * FROM runs WHERE thread_id = t.id ORDER BY created_at LIMIT 1) f
        WHERE t.org = %(org)s AND t.owner = %(user)s AND t.workspace_id IS NULL
            AND t.part_of IS NULL AND NOT t.stateless AND f.request ->> 'mode' IS NOT NULL
            AND f.target ->> 'draft' IS DISTINCT FROM 'true'
            AND (%(text)s = '' OR strpos(
                lower(concat_ws(' ', {title}, f.target ->> 'name')), lower(%(text)s)
            ) > 0 OR EXISTS (
                SELECT FROM messages
                WHERE thread_id = t.id AND strpos(lower(content), lower(%(text)s)) > 0
            ))
            AND (%(before)s::uuid IS NULL OR (t.{order}, t.id)
                < (SELECT {order}, id FROM threads WHERE id = %(before)s))
        ORDER BY t.{order} DESC, t.id DESC LIMIT %(limit)s""",
        text=text,
        before=before,
        limit=limit,
        **viewer_params(caller),
    )
    return [Conversation(**row) for row in rows]


class StepCheckpoint(NamedTuple):
    """Where the state before one step of a graph is saved."""

    id: str
    namespace: str
    """Empty, unless the step is a subgraph's."""


async def step_checkpoints(sql: Sql, run: Run, *, before: str | None) -> list[StepCheckpoint]:
    """Return the checkpoints that the runs of this run's task have left, newest first."""
    # Checkpoint ids sort by time.
    rows = await sql.all(
        f"""SELECT checkpoint_id AS id, checkpoint_ns AS namespace FROM checkpoints
        WHERE thread_id = %(thread)s AND NOT starts_with(checkpoint_ns, '{ASIDE}')
            AND metadata ->> 'run_id' IN (SELECT id::text FROM runs WHERE task_id = %(task)s)
            AND (%(before)s::text IS NULL OR checkpoint_id < %(before)s)
        ORDER BY checkpoint_id DESC""",
        thread=str(run.thread_id),
        task=run.task_id,
        before=before,
    )
    return [StepCheckpoint(**row) for row in rows]


class Moment(BaseModel):
    """One entry of a task's timeline: a choice of member, a model or tool call, or an approval."""

    kind: Literal["route", "model", "tool", "approval"]
    agent: str | None
    name: str | None
    """The member that was chosen, the model, or the action."""
    started_at: datetime
    """For a route, when its run was submitted."""
    seconds: float | None
    detail: dict[str, Any]


def family_of(task_id: str) -> str:
    """Return the SQL for the ids of a task and of the tasks of its steps, at any depth."""
    # `lineage[1]` is the outermost execution: matching it as well narrows the search to one
    # workflow's rows.
    return f"""SELECT {task_id} AS task_id UNION
        SELECT task_id FROM step_tasks JOIN executions e ON e.id = execution_id
        WHERE {task_id} = ANY(lineage)
            AND lineage[1] = (SELECT lineage[1] FROM executions WHERE id = {task_id})"""


async def approval_ids(sql: Sql, task_ids: list[UUID]) -> dict[UUID, list[UUID]]:
    """Return the latest approvals of each of these tasks and of its steps, oldest first."""
    rows = await sql.all(
        f"""SELECT root, ARRAY(
            SELECT a.id FROM ({family_of("root")}) family JOIN runs ON runs.id = family.task_id
                JOIN approvals a ON (a.thread_id, a.task_id) = (runs.thread_id, runs.id)
            ORDER BY a.created_at DESC LIMIT {_MAX_APPROVALS_OF_A_TASK}
        ) AS ids FROM unnest(%(ids)s::uuid[]) root""",
        ids=task_ids,
    )
    return {row["root"]: row["ids"][::-1] for row in rows}


async def timeline(sql: Sql, task_id: UUID, *, for_builder: bool) -> list[Moment]:
    """Return what happened within a task, oldest first, with what a workflow's steps did.

    Only a builder reads what a service or a tool has said of its failure.
    """
    rows = await sql.all(
        f"""WITH family AS ({family_of("%(id)s::uuid")})
        SELECT 'route' AS kind, route ->> 'from' AS agent, route ->> 'agent' AS name,
            created_at AS started_at, NULL::float8 AS seconds,
            route - 'from' - 'agent' AS detail, seq
        FROM {_ROUTES} JOIN family USING (task_id)
        UNION ALL SELECT 'model', agent, model, created_at - seconds * interval '1 second', seconds,
            jsonb_build_object(
                'input_tokens', input_tokens, 'output_tokens', output_tokens, 'usd', usd
            ), 0
        FROM model_calls JOIN family USING (task_id) WHERE thread_id IS NOT NULL
        UNION ALL SELECT 'model', agent, model, ended_at - seconds * interval '1 second', seconds,
            jsonb_build_object('status', 'failed', 'http_status', http_status), 0
        FROM model_failures JOIN family USING (task_id)
        UNION ALL SELECT 'tool', agent, name, started_at,
            extract(epoch FROM finished_at - started_at),
            jsonb_strip_nulls(jsonb_build_object(
                'done', done, 'tries', tries, 'status', status, 'error', error ->> 'message',
                'error_detail', CASE WHEN %(for_builder)s THEN left(CASE
                    WHEN done AND status = 'failed' THEN result ->> 'tool_output'
                    ELSE nullif(error ->> 'detail', '')
                END, 1000) END
            )), 0
        FROM effects JOIN family USING (task_id) WHERE name <> '{PIN}' AND thread_id IS NOT NULL
        UNION ALL SELECT 'tool', agent, name, ended_at - seconds * interval '1 second', seconds,
            jsonb_build_object(
                'done', true, 'tries', 1, 'status', CASE WHEN failed THEN 'failed' ELSE 'done' END
            ), 0
        FROM tool_calls JOIN family USING (task_id)
        UNION ALL SELECT 'approval', agent, action ->> 'name', a.created_at,
            extract(epoch FROM settled_at - a.created_at),
            jsonb_build_object('id', a.id, 'status', a.status), 0
        FROM family JOIN runs ON runs.id = family.task_id
            JOIN approvals a ON (a.thread_id, a.task_id) = (runs.thread_id, runs.id)
        WHERE a.status <> 'asking'
        ORDER BY started_at, seq LIMIT {_MAX_TIMELINE_LENGTH}""",
        id=task_id,
        for_builder=for_builder,
    )
    return [Moment(**row) for row in rows]
