"""Each run's ordered log of events."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from interlock.state.base.json_data import dumps
from interlock.state.db.journal import Table
from interlock.state.db.pool import Sql, Transaction
from interlock.state.db.signals import CHANNEL
from interlock.state.records.runs import Event

PAGE = 500

# Numbered by the worker, so a batch that is sent again after a lost reply adds nothing.
TABLE = Table(
    "events",
    {"seq": "int4", "name": "text", "data": "bytea"},
    """INSERT INTO events (run_id, seq, name, data)
    SELECT run_id, seq, name, data FROM {rows} ON CONFLICT DO NOTHING""",
)


async def read(sql: Sql, run_id: UUID, after: int, limit: int = PAGE) -> tuple[list[Event], bool]:
    """The next events, and whether the run had ended (or was gone) in the same snapshot."""
    rows = await sql.all(
        """SELECT status IN ('pending', 'running') AS live, seq, name, data FROM runs
        LEFT JOIN LATERAL (
            SELECT * FROM events WHERE run_id = runs.id AND seq > %(after)s
            ORDER BY seq LIMIT %(limit)s
        ) event ON true
        WHERE runs.id = %(id)s ORDER BY seq""",
        id=run_id,
        after=after,
        limit=limit,
    )
    events = [Event(row["seq"], row["name"], row["data"]) for row in rows if row["seq"]]
    return events, not (rows and rows[0]["live"])


async def append(tx: Transaction, run_id: UUID, name: str, each: Sequence[Any]) -> None:
    """Add to the log of a run that sleeps. The caller holds its thread's lock."""
    await tx.all(
        f"""WITH added AS (
            INSERT INTO events (run_id, seq, name, data)
            SELECT %(id)s, last.seq + new.seq, %(name)s, new.data
            FROM unnest(%(data)b::bytea[]) WITH ORDINALITY new (data, seq),
                (SELECT coalesce(max(seq), 0) AS seq FROM events WHERE run_id = %(id)s) last
        ) SELECT pg_notify('{CHANNEL}', '* ' || %(id)s) IS NULL""",
        id=run_id,
        name=name,
        data=[dumps(data) for data in each],
    )
