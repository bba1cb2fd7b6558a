"""What each call to a model used, and how much of that a budget has left."""

from dataclasses import astuple, dataclass
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from interlock.state.base.caller import Caller
from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql
from interlock.state.records.runs import Run
from interlock.state.specs.budgets import Allowance


@dataclass(frozen=True)
class ModelCall:
    """The tokens, cost and duration of one call to a model."""

    id: UUID
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    usd: float | None
    estimated: bool
    seconds: float


# The fields of `ModelCall` in their order, then the values that `row_of` adds.
_COLUMN_TYPES = {
    "id": "uuid",
    "model": "text",
    "input_tokens": "int4",
    "output_tokens": "int4",
    "cached_tokens": "int4",
    "reasoning_tokens": "int4",
    "usd": "float8",
    "estimated": "bool",
    "seconds": "float8",
    "agent": "text",
    "charged_to": "uuid",
    "org": "text",
    "user_id": "text",
}
_COLUMNS = ", ".join(_COLUMN_TYPES)
# The calls of a deleted thread stay, and a new task may take their task's id.
_OF_TASK = "(task_id = %(id)s OR charged_to = %(id)s) AND thread_id IS NOT NULL"

# A call under a budget has a row from before it is made, which holds an estimate until then.
TABLE = Table(
    "model_calls",
    _COLUMN_TYPES,
    f"""INSERT INTO model_calls (thread_id, task_id, {_COLUMNS})
    SELECT thread_id, task_id, {_COLUMNS} FROM {{rows}}
    ON CONFLICT (id) DO UPDATE SET input_tokens = excluded.input_tokens,
        output_tokens = excluded.output_tokens, cached_tokens = excluded.cached_tokens,
        reasoning_tokens = excluded.reasoning_tokens, usd = excluded.usd,
        estimated = excluded.estimated, seconds = excluded.seconds""",
    key=1,
)


def row_of(call: ModelCall, run: Run, agent: str) -> tuple[Any, ...]:
    """Return a call as a row of TABLE, charged to the task that pays for the run."""
    charged_to = run.request.charged_to or run.task_id
    return (*astuple(call), agent, charged_to, run.caller.org, run.caller.id)


class Usage(BaseModel):
    """The totals of some calls to models."""

    calls: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    usd: float | None
    """None if some model that was used has no price."""
    estimated: bool
    """A provider reported no usage for some call, so it was worked out from the text."""


# The columns of `Usage`. `count(usd)` skips NULLs, so it equals `count(*)` if every call has a
# price.
TOTALS = """count(*) AS calls, coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens,
    coalesce(sum(input_tokens + output_tokens), 0) AS total_tokens,
    CASE WHEN count(usd) = count(*) THEN coalesce(sum(usd), 0) END AS usd,
    coalesce(bool_or(estimated), false) AS estimated"""


async def usage(sql: Sql, task_id: UUID, agents: tuple[str, ...] | None = None) -> Usage:
    """Return the totals of a task and the tasks that are part of it.

    With `agents`, only their calls count.
    """
    [row] = await sql.all(
        f"""SELECT {TOTALS}
        FROM model_calls WHERE {_OF_TASK}
            AND (%(agents)s::text[] IS NULL OR agent = ANY(%(agents)s))""",
        id=task_id,
        agents=agents and list(agents),
    )
    return Usage(**row)


async def of_task(sql: Sql, task_id: UUID) -> list[dict[str, Any]]:
    """Return the model calls of a task and the tasks that are part of it, oldest first."""
    return await sql.all(
        f"""SELECT agent, model, input_tokens, output_tokens, cached_tokens, reasoning_tokens, usd,
            estimated, seconds, created_at
        FROM model_calls WHERE {_OF_TASK} ORDER BY created_at""",
        id=task_id,
    )


async def grants_of(sql: Sql, run: Run, allowance: Allowance, at_least: int) -> int:
    """Return how many times a budget has been granted.

    That count is first raised to `at_least`.
    """
    [row] = await sql.all(
        """INSERT INTO budgets VALUES (%(task_id)s, %(agent)s, %(grants)s)
        ON CONFLICT (task_id, agent)
            DO UPDATE SET grants = greatest(budgets.grants, excluded.grants)
        RETURNING grants""",
        task_id=allowance.task_id or run.task_id,
        agent=allowance.agent,
        grants=at_least,
    )
    return int(row["grants"])


async def add_estimate(sql: Sql, run: Run, agent: str, call: ModelCall) -> None:
    """Record a call's estimate before the call is made, so that it counts against the budget."""
    values = dict(zip(TABLE.columns, row_of(call, run, agent), strict=True))
    await sql.all(
        f"""INSERT INTO model_calls (thread_id, task_id, {_COLUMNS})
        VALUES (%(thread_id)s, %(task_id)s, {", ".join(f"%({name})s" for name in values)})
        ON CONFLICT DO NOTHING""",
        thread_id=run.thread_id,
        task_id=run.task_id,
        **values,
    )


async def release(sql: Sql, call: ModelCall) -> None:
    """Delete the estimate that `add_estimate` recorded for a call."""
    await sql.all("DELETE FROM model_calls WHERE id = %(id)s", id=call.id)


async def add_of_sandbox(sql: Sql, call: ModelCall, key: UUID, payer: Caller, agent: str) -> None:
    """Record a call that belongs to no task, under the key of its rehearsal or test."""
    row = (*astuple(call), agent, key, payer.org, payer.id)
    values = dict(zip(TABLE.columns, row, strict=True))
    await sql.all(
        f"""INSERT INTO model_calls (in_sandbox, task_id, {_COLUMNS})
        VALUES (true, %(charged_to)s, {", ".join(f"%({name})s" for name in values)})
        ON CONFLICT DO NOTHING""",
        **values,
    )


async def add_without_task(sql: Sql, call: ModelCall, *, org: str, user: str, agent: str) -> None:
    """Record a call that counts for a user and an agent, and in no task's usage."""
    row = (*astuple(call), agent, call.id, org, user)
    values = dict(zip(TABLE.columns, row, strict=True))
    await sql.all(
        f"""INSERT INTO model_calls (task_id, {_COLUMNS})
        VALUES (%(charged_to)s, {", ".join(f"%({name})s" for name in values)})
        ON CONFLICT DO NOTHING""",
        **values,
    )


async def usage_of_sandbox(sql: Sql, key: UUID) -> Usage:
    """Return the totals of the calls that were recorded under this key."""
    query = f"SELECT {TOTALS} FROM model_calls WHERE task_id = %(id)s AND in_sandbox"
    [row] = await sql.all(query, id=key)
    return Usage(**row)
