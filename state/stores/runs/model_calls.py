"""What each call to a model used, and how much of that a budget has left."""

from dataclasses import astuple, dataclass, fields
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.runs import Run
from interlock.state.specs.budgets import Allowance


@dataclass(frozen=True)
class ModelCall:
    id: UUID
    model: str
    input_tokens: int
    output_tokens: int
    usd: float | None
    estimated: bool
    seconds: float


_COLUMNS = ", ".join([*(each.name for each in fields(ModelCall)), "agent", "charged_to"])
_TYPES = ("uuid", "text", "int4", "int4", "float8", "bool", "float8", "text", "uuid")

# A call under a budget has a row from before it is made, which holds an estimate until then.
TABLE = Table(
    "model_calls",
    dict(zip(_COLUMNS.split(", "), _TYPES, strict=True)),
    f"""INSERT INTO model_calls (thread_id, task_id, {_COLUMNS})
    SELECT thread_id, task_id, {_COLUMNS} FROM {{rows}}
    ON CONFLICT (id) DO UPDATE SET input_tokens = excluded.input_tokens,
        output_tokens = excluded.output_tokens, usd = excluded.usd,
        estimated = excluded.estimated, seconds = excluded.seconds""",
    key=1,
)


def row_of(call: ModelCall, run: Run, agent: str) -> tuple[Any, ...]:
    return (*astuple(call), agent, run.request.charged_to or run.task_id)


class Usage(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    usd: float | None
    """None if some model that was used has no price."""
    estimated: bool
    """A provider reported no usage for some call, so it was worked out from the text."""


TOTALS = """count(*) AS calls, coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens,
    coalesce(sum(input_tokens + output_tokens), 0) AS total_tokens,
    CASE WHEN count(usd) = count(*) THEN coalesce(sum(usd), 0) END AS usd,
    coalesce(bool_or(estimated), false) AS estimated"""


async def usage(sql: Sql, task_id: UUID, agents: tuple[str, ...] | None = None) -> Usage:
    """Of a task and the tasks that are part of it; with `agents`, of their calls only."""
    [row] = await sql.all(
        f"""SELECT {TOTALS}
        FROM model_calls WHERE (task_id = %(id)s OR charged_to = %(id)s)
            AND (%(agents)s::text[] IS NULL OR agent = ANY(%(agents)s))""",
        id=task_id,
        agents=agents and list(agents),
    )
    return Usage(**row)


async def of_task(sql: Sql, task_id: UUID) -> list[dict[str, Any]]:
    return await sql.all(
        """SELECT agent, model, input_tokens, output_tokens, usd, estimated, seconds, created_at
        FROM model_calls WHERE task_id = %(id)s OR charged_to = %(id)s ORDER BY created_at""",
        id=task_id,
    )


async def lock_budget(tx: Transaction, run: Run, allowance: Allowance, at_least: int) -> int:
    """How many times the budget has been granted, once that is raised to `at_least`."""
    [row] = await tx.all(
        """INSERT INTO budgets VALUES (%(task_id)s, %(agent)s, %(grants)s)
        ON CONFLICT (task_id, agent)
            DO UPDATE SET grants = greatest(budgets.grants, excluded.grants)
        RETURNING grants""",
        task_id=allowance.task_id or run.task_id,
        agent=allowance.agent,
        grants=at_least,
    )
    return int(row["grants"])


async def reserve(tx: Transaction, run: Run, agent: str, call: ModelCall) -> None:
    values = dict(zip(TABLE.columns, row_of(call, run, agent), strict=True))
    await tx.all(
        f"""INSERT INTO model_calls (thread_id, task_id, {_COLUMNS})
        VALUES (%(thread_id)s, %(task_id)s, {", ".join(f"%({name})s" for name in values)})
        ON CONFLICT DO NOTHING""",
        thread_id=run.thread_id,
        task_id=run.task_id,
        **values,
    )


async def release(sql: Sql, call: ModelCall) -> None:
    await sql.all("DELETE FROM model_calls WHERE id = %(id)s", id=call.id)
