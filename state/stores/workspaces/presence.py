"""Who is connected to a workspace, over all servers."""

from collections.abc import Collection
from uuid import UUID

from pydantic import BaseModel

from interlock.state.db.pool import Sql


class Presence(BaseModel):
    """Who is connected to a workspace. `online` counts the users."""

    online: int
    users: list[str]
    agents: list[str]
    """The outside agents that are attached."""


async def report(
    sql: Sql,
    workspace_id: UUID,
    server: str,
    users: Collection[str],
    agents: Collection[str],
    seconds: float,
) -> None:
    """Record who is connected to a workspace on this server. The record holds for `seconds`."""
    # `swept` clears what dead servers have left. With SKIP LOCKED no two servers wait on that.
    await sql.all(
        """WITH swept AS (
            DELETE FROM presence WHERE ctid IN (
                SELECT ctid FROM presence WHERE expires_at < now() - interval '1 minute'
                    AND server <> %(server)s
                FOR UPDATE SKIP LOCKED
            )
        )
        INSERT INTO presence VALUES (%(id)s, %(server)s, %(users)s, %(agents)s,
            now() + %(seconds)s::float8 * interval '1 second')
        ON CONFLICT (workspace_id, server) DO UPDATE
        SET users = excluded.users, agents = excluded.agents, expires_at = excluded.expires_at""",
        id=workspace_id,
        server=server,
        users=list(users),
        agents=list(agents),
        seconds=seconds,
    )


async def read(sql: Sql, workspace_id: UUID) -> Presence:
    """Return who is connected to a workspace, on any server."""
    rows = await sql.all(
        "SELECT users, agents FROM presence WHERE workspace_id = %(id)s AND expires_at > now()",
        id=workspace_id,
    )
    users = sorted({name for row in rows for name in row["users"]})
    agents = sorted({name for row in rows for name in row["agents"]})
    return Presence(online=len(users), users=users, agents=agents)
