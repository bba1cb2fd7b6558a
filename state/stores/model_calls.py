"""What each call to a model used."""

from uuid import UUID

from pydantic import BaseModel

from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql

TABLE = Table(
    "model_calls",
    {
        "id": "uuid",
        "agent": "text",
        "model": "text",
        "input_tokens": "int4",
        "output_tokens": "int4",
        "estimated": "bool",
        "seconds": "float8",
    },
    """INSERT INTO model_calls
        (id, thread_id, task_id, agent, model, input_tokens, output_tokens, estimated, seconds)
    SELECT id, thread_id, task_id, agent, model, input_tokens, output_tokens, estimated, seconds
    FROM {rows} ON CONFLICT DO NOTHING""",
)


class Usage(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    estimated: bool
    """A provider reported no usage for some call, so it was worked out from the text."""


async def usage(sql: Sql, task_id: UUID) -> Usage:
    [row] = await sql.all(
        """SELECT count(*) AS calls, coalesce(sum(input_tokens), 0) AS input_tokens,
            coalesce(sum(output_tokens), 0) AS output_tokens,
            coalesce(sum(input_tokens + output_tokens), 0) AS total_tokens,
            coalesce(bool_or(estimated), false) AS estimated
        FROM model_calls WHERE task_id = %(id)s""",
        id=task_id,
    )
    return Usage(**row)
