"""Things that happen once per database."""

from interlock.state.db.pool import Sql


async def record_once(sql: Sql, name: str) -> bool:
    """Record a milestone, and return whether this call was the first to do so."""
    query = "INSERT INTO milestones (name) VALUES (%(name)s) ON CONFLICT DO NOTHING RETURNING 1"
    return await sql.one(query, name=name) is not None
