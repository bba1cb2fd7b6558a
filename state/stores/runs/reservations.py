"""The queue of model calls under budgets and spending limits, with what each may spend."""

from collections.abc import Collection
from uuid import UUID

from interlock.state.db.pool import Sql
from interlock.state.specs.budgets import Headroom

_EXPIRY = "now() + make_interval(secs => %(seconds)s)"


async def add(
    sql: Sql, key: UUID, org: str, pots: Collection[UUID], most: Headroom, *, seconds: float
) -> int:
    """Reserve an amount in these pots for some seconds, and return its place in the queue."""
    # The lock lasts until the commit, so whoever has a ticket can see all lower ones.
    [row] = await sql.all(
        f"""WITH turn AS MATERIALIZED (
            SELECT pg_advisory_xact_lock(hashtextextended('reservations ' || %(org)s, 0))
        )
        INSERT INTO reservations (id, pots, tokens, usd, expires_at)
        SELECT %(id)s, %(pots)s::uuid[], %(tokens)s::float8, %(usd)s::float8, {_EXPIRY} FROM turn
        ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at
        RETURNING ticket""",
        id=key,
        org=org,
        pots=list(pots),
        seconds=seconds,
        **most._asdict(),
    )
    return int(row["ticket"])


async def ahead_of(sql: Sql, ticket: int | None, pots: Collection[UUID]) -> dict[UUID, Headroom]:
    """Return what earlier calls have reserved, for each of these pots that has any.

    With no ticket, all calls are earlier.
    """
    rows = await sql.all(
        """SELECT pot, sum(tokens) AS tokens, sum(usd) AS usd FROM reservations, unnest(pots) pot
        WHERE coalesce(ticket < %(ticket)s::int8, true) AND expires_at > now()
            AND pot = ANY(%(pots)s::uuid[])
        GROUP BY pot""",
        ticket=ticket,
        pots=list(pots),
    )
    return {row["pot"]: Headroom(row["tokens"], row["usd"]) for row in rows}


async def lower(sql: Sql, key: UUID, most: Headroom) -> None:
    """Reserve less than before."""
    query = "UPDATE reservations SET tokens = %(tokens)s, usd = %(usd)s WHERE id = %(id)s"
    await sql.all(query, id=key, **most._asdict())


async def renew(sql: Sql, keys: Collection[UUID], *, seconds: float) -> None:
    """Keep these reservations for some more seconds, and delete those that a crash left behind."""
    await sql.all(
        f"""WITH left_behind AS (
            DELETE FROM reservations
            WHERE expires_at < now() - interval '1 hour' AND id <> ALL(%(ids)s::uuid[])
        )
        UPDATE reservations SET expires_at = {_EXPIRY} WHERE id = ANY(%(ids)s::uuid[])""",
        ids=list(keys),
        seconds=seconds,
    )


async def delete(sql: Sql, keys: Collection[UUID]) -> None:
    await sql.all("DELETE FROM reservations WHERE id = ANY(%(ids)s::uuid[])", ids=list(keys))
