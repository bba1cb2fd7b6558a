"""The steps of executions, the tasks that they start, and what they were before a rewind."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.actions.ledger import PIN
from interlock.state.stores.runs.model_calls import TOTALS, Usage
from interlock.state.workflows.execution import AT_ONCE, ENDED, JUDGING, Item, Purpose, StepState
from interlock.state.workflows.spec import Step

_OF_EXECUTION = "FROM steps WHERE execution_id = %(id)s"
# The steps whose needs are met and that have not ended. The index `steps_in_play` holds these.
_UNFINISHED = f"{_OF_EXECUTION} AND unmet = 0 AND status IN ('pending', 'running', 'waiting')"
_READY = f"SELECT * {_UNFINISHED} AND status = 'pending' AND due_at IS NULL"
# Each thread of the execution %(id)s, however deeply nested, with the step that it lies in.
_THREADS = """WITH RECURSIVE below AS (
        SELECT step_id, task_id, thread_id FROM step_tasks WHERE execution_id = %(id)s
    UNION ALL
        SELECT below.step_id, deeper.task_id, deeper.thread_id
        FROM below JOIN step_tasks deeper ON deeper.execution_id = below.task_id
    ), thread AS (SELECT DISTINCT step_id, thread_id FROM below)"""


class StepCounts(NamedTuple):
    """How many of the steps in play are in each state."""

    due: int
    """Those that the scheduler must look at now. They are counted below as well."""
    ready: int
    backing_off: int
    """Those that wait to be tried again."""
    running: int
    waiting: int
    """Those that wait for people."""


async def lay_out(
    tx: Transaction, execution_id: UUID, steps: Sequence[Step], items: Sequence[Item] = ()
) -> None:
    """Make these the execution's steps. Those that it already has keep their progress.

    If they are the items of a `for_each` step, `items` has one for each.
    """
    dependants: dict[str, list[str]] = {step.id: [] for step in steps}
    for step in steps:
        for need in step.needs:
            dependants[need].append(step.id)
    rows = [
        {
            "id": step.id,
            "position": position,
            "spec": step.model_dump(exclude_defaults=True),
            "human": step.approval is not None and step.for_each is None,
            "dependants": dependants[step.id],
            "needs": step.needs,
            "item": items[position].model_dump(exclude_defaults=True) if items else None,
        }
        for position, step in enumerate(steps)
    ]
    await tx.all(
        f"""INSERT INTO steps (execution_id, id, position, spec, item, human, dependants, unmet)
        SELECT %(id)s, id, position, spec, item, human, dependants, (
            SELECT count(*) FROM unnest(needs) need
            WHERE need NOT IN (SELECT id {_OF_EXECUTION} AND status = ANY(%(ended)s))
        )
        FROM json_to_recordset(%(rows)s) AS new (
            id text, position int, spec json, item json, human bool, dependants text[], needs text[]
        )
        ON CONFLICT (execution_id, id) DO UPDATE SET position = excluded.position,
            spec = excluded.spec, dependants = excluded.dependants, unmet = excluded.unmet""",
        id=execution_id,
        rows=Json(rows),
        ended=list(ENDED),
    )


async def add_judging(tx: Transaction, execution_id: UUID) -> StepState:
    """Add the row that has an execution's result judged, and return it."""
    [row] = await tx.all(
        """INSERT INTO steps (execution_id, id, position, spec, human, dependants, unmet)
        VALUES (%(id)s, %(step)s, -1, %(spec)s, false, '{}', 0) RETURNING *""",
        id=execution_id,
        step=JUDGING,
        spec=Json({"id": "verdict", "approval": {}}),
    )
    return StepState(**row)


async def remove_judging(tx: Transaction, execution_id: UUID) -> list[StepState]:
    """Remove the row that has an execution's result judged, and return it if there was one."""
    query = f"DELETE {_OF_EXECUTION} AND id = %(step)s RETURNING *"
    return await _select(tx, query, id=execution_id, step=JUDGING)


async def _select(sql: Sql, query: str, **params: Any) -> list[StepState]:
    """Return the steps that a query finds."""
    return [StepState(**row) for row in await sql.all(query, **params)]


async def of_execution(sql: Sql, execution_id: UUID) -> list[StepState]:
    """Return all of an execution's steps, in the order of its spec."""
    query = f"SELECT * {_OF_EXECUTION} AND id <> '{JUDGING}' ORDER BY position"
    return await _select(sql, query, id=execution_id)


async def upstream_of(
    sql: Sql, execution_id: UUID, step_id: str, *, only: Collection[str] | None
) -> list[StepState]:
    """Return the steps that must end before this one, or those of them that `only` names."""
    # Postgres computes `above` only as far as it is read, so `LIMIT 1` ends the walk upwards as
    # soon as the wanted steps are found.
    return await _select(
        sql,
        f"""WITH RECURSIVE above (step) AS (
            SELECT %(step)s::text
        UNION
            SELECT json_array_elements_text((SELECT spec -> 'needs' {_OF_EXECUTION} AND id = step))
            FROM above
        )
        SELECT * {_OF_EXECUTION} AND id <> %(step)s
            AND (%(only)s::text[] IS NULL OR id = ANY(%(only)s))
            AND (SELECT true FROM above WHERE step = id LIMIT 1)
        ORDER BY position""",
        id=execution_id,
        step=step_id,
        only=None if only is None else list(only),
    )


async def by_id(sql: Sql, execution_id: UUID, ids: Collection[str]) -> dict[str, StepState]:
    """Return those of an execution's steps that have these ids."""
    query = f"SELECT * {_OF_EXECUTION} AND id = ANY(%(ids)s)"
    found = await _select(sql, query, id=execution_id, ids=list(ids)) if ids else []
    return {step.id: step for step in found}


async def due(sql: Sql, execution_id: UUID, *, or_at: datetime | None = None) -> list[StepState]:
    """Return the steps whose `due_at` has come, or is the time `or_at`."""
    query = f"""SELECT * {_UNFINISHED} AND (due_at <= clock_timestamp() OR due_at = %(at)s)
        ORDER BY position"""
    return await _select(sql, query, id=execution_id, at=or_at)


async def ready(sql: Sql, execution_id: UUID, max_parallel: int) -> list[StepState]:
    """Return the steps that can start, as many as `max_parallel` leaves room for.

    A human step takes no room.
    """
    query = f"""({_READY} AND human ORDER BY position LIMIT 100) UNION ALL (
        {_READY} AND NOT human ORDER BY position LIMIT greatest(0, %(max_parallel)s - (
            SELECT count(*) {_UNFINISHED} AND status = 'running' AND NOT human)))"""
    return await _select(sql, query, id=execution_id, max_parallel=max_parallel)


async def under_way(sql: Sql, execution_id: UUID) -> list[StepState]:
    """Return the steps that run or wait for people."""
    query = f"SELECT * {_UNFINISHED} AND status <> 'pending' ORDER BY position"
    return await _select(sql, query, id=execution_id)


async def ids_under_way(sql: Sql, execution_ids: Collection[UUID]) -> dict[UUID, list[str]]:
    """Return, for each of these executions, the ids of the steps that run or wait for people."""
    rows = await sql.all(
        f"""SELECT execution_id, array_agg(id ORDER BY position) AS ids FROM steps
        WHERE execution_id = ANY(%(ids)s) AND unmet = 0 AND status IN ('running', 'waiting')
            AND id <> '{JUDGING}'
        GROUP BY execution_id""",
        ids=list(execution_ids),
    )
    return {row["execution_id"]: row["ids"] for row in rows}


async def count_unfinished(sql: Sql, execution_id: UUID) -> StepCounts:
    """Count the steps whose needs are met and that have not ended, by state."""
    [row] = await sql.all(
        f"""SELECT count(*) FILTER (WHERE due_at <= clock_timestamp()) AS due,
            count(*) FILTER (WHERE status = 'pending' AND due_at IS NULL) AS ready,
            count(*) FILTER (WHERE status = 'pending' AND due_at IS NOT NULL) AS backing_off,
            count(*) FILTER (WHERE status = 'running') AS running,
            count(*) FILTER (WHERE status = 'waiting') AS waiting
        {_UNFINISHED}""",
        id=execution_id,
    )
    return StepCounts(**row)


async def save(tx: Transaction, execution_id: UUID, step: StepState) -> None:
    """Store a step. If it has ended, count it off for the steps that need it.

    A step that has ended must therefore be saved only once.
    """
    await tx.all(
        f"""WITH met AS (
            UPDATE steps SET unmet = unmet - 1 WHERE %(ended)s AND execution_id = %(id)s
                AND id = ANY((SELECT dependants {_OF_EXECUTION} AND id = %(step)s)::text[])
        )
        UPDATE steps SET status = %(status)s, due_at = %(due_at)s, task_id = %(task_id)s,
            progress = %(progress)s, result = %(result)s, started_at = %(started_at)s,
            ended_at = %(ended_at)s
        WHERE execution_id = %(id)s AND id = %(step)s""",
        id=execution_id,
        step=step.id,
        ended=step.status in ENDED,
        progress=Json(step.progress.model_dump(exclude_defaults=True)),
        result=Json(step.result.model_dump(exclude_defaults=True)),
        **step.model_dump(include={"status", "due_at", "task_id", "started_at", "ended_at"}),
    )


async def mark_due(tx: Transaction, execution_id: UUID, step: str, task_id: UUID) -> bool:
    """Have the scheduler look at a step, because its task has news.

    Returns False if the step no longer waits for that task.
    """
    # `status || ''` hides the test from the planner, so that it finds the row by its primary key
    # and does not scan the partial index `steps_in_play`.
    row = await tx.one(
        """UPDATE steps SET due_at = %(at_once)s WHERE execution_id = %(id)s AND id = %(step)s
            AND task_id = %(task_id)s AND status || '' IN ('running', 'waiting') RETURNING 1""",
        at_once=AT_ONCE,
        id=execution_id,
        step=step,
        task_id=task_id,
    )
    return row is not None


async def mark_ready_due(tx: Transaction, execution_id: UUID) -> None:
    """Mark the ready steps as due, so that a run which is about to sleep looks at them first."""
    await tx.all(
        """UPDATE steps SET due_at = %(at_once)s
        WHERE execution_id = %(id)s AND unmet = 0 AND status = 'pending' AND due_at IS NULL""",
        at_once=AT_ONCE,
        id=execution_id,
    )


async def move_to_history(
    tx: Transaction,
    execution_id: UUID,
    ids: Collection[str],
    cause: Literal["rewind", "replan"],
    by: str,
) -> None:
    """Move steps to the history. One that a rewind finds untouched has nothing to keep."""
    await tx.all(
        f"""WITH gone AS (DELETE {_OF_EXECUTION} AND id = ANY(%(ids)s) RETURNING *)
        INSERT INTO step_history (execution_id, step, cause, replaced_by)
        SELECT execution_id, to_json(gone), %(cause)s, %(by)s FROM gone
        WHERE %(cause)s = 'replan' OR status <> 'pending' OR started_at IS NOT NULL
        ORDER BY position""",
        id=execution_id,
        ids=list(ids),
        cause=cause,
        by=by,
    )


async def history(sql: Sql, execution_id: UUID) -> list[Row]:
    """Return the steps that rewinds and new plans have replaced, oldest first."""
    query = """SELECT step, cause, replaced_by, replaced_at FROM step_history
        WHERE execution_id = %(id)s ORDER BY id"""
    return await sql.all(query, id=execution_id)


async def add_task(
    tx: Transaction, execution_id: UUID, step: str, purpose: Purpose, run: Run
) -> None:
    """Record that a step has started the run's task."""
    await tx.all(
        """INSERT INTO step_tasks
        VALUES (%(task_id)s, %(thread_id)s, %(id)s, %(step)s, %(purpose)s, %(agent)s)""",
        task_id=run.task_id,
        thread_id=run.thread_id,
        id=execution_id,
        step=step,
        purpose=purpose,
        agent=run.target.name,
    )


async def tasks(sql: Sql, execution_id: UUID, step_id: str | None = None) -> list[Row]:
    """Return every task that an execution's steps, or one of them, have started, oldest first."""
    of_step = "AND step_id = %(step)s" if step_id else ""
    query = f"""SELECT step_id, task_id, thread_id AS conversation_id, purpose, agent, created_at
        FROM step_tasks WHERE execution_id = %(id)s {of_step} ORDER BY created_at"""
    return await sql.all(query, id=execution_id, step=step_id)


async def usage(sql: Sql, execution_id: UUID) -> dict[str, Usage]:
    """Return the usage of each step that has called a model, with that of its nested steps."""
    query = f"""{_THREADS}
        SELECT step_id, {TOTALS} FROM thread JOIN model_calls USING (thread_id) GROUP BY step_id"""
    return {row["step_id"]: Usage(**row) for row in await sql.all(query, id=execution_id)}


async def total_usage(sql: Sql, execution_id: UUID) -> Usage:
    """Return the usage of all of an execution's steps together."""
    query = f"{_THREADS} SELECT {TOTALS} FROM thread JOIN model_calls USING (thread_id)"
    [row] = await sql.all(query, id=execution_id)
    return Usage(**row)


async def outward_calls(sql: Sql, execution_id: UUID, ids: Collection[str]) -> list[Row]:
    """Return the calls that change something and that these steps have made, or may have."""
    # `effects` is the ledger. Its PIN rows record no call.
    return await sql.all(
        f"""{_THREADS}
        SELECT step_id AS step, name, done, started_at FROM thread JOIN effects USING (thread_id)
        WHERE step_id = ANY(%(ids)s) AND tries > 0 AND NOT read_only AND name <> '{PIN}'
        ORDER BY started_at""",
        id=execution_id,
        ids=list(ids),
    )


async def ids_with_running_agent(sql: Sql, execution_id: UUID, ids: Collection[str]) -> list[str]:
    """Return the ids of those of these steps in which an agent runs now."""
    # A run with a role is the orchestrator's own or a nested workflow's, and not an agent's.
    rows = await sql.all(
        f"""{_THREADS}
        SELECT DISTINCT step_id FROM thread JOIN runs USING (thread_id)
        WHERE step_id = ANY(%(ids)s) AND status IN ('pending', 'running')
            AND target ->> 'role' IS NULL""",
        id=execution_id,
        ids=list(ids),
    )
    return [row["step_id"] for row in rows]
