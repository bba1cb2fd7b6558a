"""Spending limits, and the running sums that model calls are checked against."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Sql, Transaction
from interlock.state.db.signals import notify
from interlock.state.specs.spending_limits import SpendingLimit
from interlock.state.stores.access import audit
from interlock.state.stores.versions import ExpectedVersion, lock_version

TOPIC = "spending-limits"
"""The topic that says that some limit was saved or deleted."""
NO_AGENT = "(no agent)"
"""Stands for the agent of a call that a user has caused without one."""
_MOST_SPENDERS_SHOWN = 100

_SINCE = "date_trunc(per, now(), 'UTC')"
_RESETS_AT = """(date_trunc(per, now() AT TIME ZONE 'UTC') + ('1 ' || per)::interval)
    AT TIME ZONE 'UTC' """
_IS_USED_UP = """coalesce(
    coalesce(s.usd, 0) >= l.usd OR coalesce(s.tokens, 0) >= l.tokens, false
)"""
# The limits that a call comes under. The lock waits out a change of one, whose sums may start anew.
_OF_CALL = f"""SELECT l.*, spender, {_SINCE} AS since
    FROM spending_limits l, LATERAL (
        SELECT CASE scope WHEN 'user' THEN %(user)s WHEN 'agent' THEN %(agent)s ELSE org END
    ) whose (spender)
    WHERE org = %(org)s AND coalesce(only_for = spender, true)
    ORDER BY name FOR KEY SHARE OF l"""
_USD = "round(%(usd)s::float8::numeric, 12)"
# In the order of the names, so that two calls cannot deadlock. An amount below zero corrects an
# estimate, and must not give credit in a later period than the estimate's.
_ADD = f"""WITH limits AS MATERIALIZED ({_OF_CALL})
    INSERT INTO spending AS s
    SELECT org, name, spender, since, greatest(0, {_USD}), greatest(0, %(tokens)s::int8)
    FROM limits ORDER BY name
    ON CONFLICT (org, name, spender) DO UPDATE SET since = greatest(s.since, excluded.since),
        usd = greatest(0, {_USD} + CASE WHEN s.since < excluded.since THEN 0 ELSE s.usd END),
        tokens = greatest(
            0, %(tokens)s::int8 + CASE WHEN s.since < excluded.since THEN 0 ELSE s.tokens END
        )"""
_STANDINGS = f"""WITH limits AS MATERIALIZED ({_OF_CALL})
    SELECT name, l.usd::float8, l.tokens, per, scope, {_RESETS_AT} AS resets_at,
        {_IS_USED_UP} AS is_used_up, (l.usd - coalesce(s.usd, 0))::float8 AS usd_left,
        l.tokens - coalesce(s.tokens, 0) AS tokens_left
    FROM limits l LEFT JOIN spending s USING (org, name, spender, since)
    ORDER BY resets_at DESC, name"""


@dataclass(frozen=True)
class Payer:
    """Whom a model call is counted for."""

    org: str
    user: str
    agent: str


class Standing(BaseModel):
    """A limit, with what it has left for one payer."""

    name: str
    usd: float | None
    tokens: int | None
    per: Literal["day", "month"]
    scope: Literal["org", "user", "agent"]
    resets_at: datetime
    is_used_up: bool
    usd_left: float | None
    tokens_left: int | None


class Spent(BaseModel):
    """What model calls have used in this day or month."""

    usd: float
    tokens: int


class Spender(Spent):
    """What one user, one agent or the organisation has used."""

    name: str
    reached: bool


class SavedLimit(BaseModel):
    """A limit, with what is spent under it."""

    name: str
    version: int
    usd: float | None
    tokens: int | None
    per: Literal["day", "month"]
    scope: Literal["org", "user", "agent"]
    only: str | None
    resets_at: datetime
    spent: Spent
    """By all whom it is for, together."""
    spenders: list[Spender]
    """The 100 that are nearest to the limit, the nearest first."""


async def limited_orgs(sql: Sql) -> frozenset[str]:
    """Return the organisations that have a limit."""
    rows = await sql.all("SELECT DISTINCT org FROM spending_limits")
    return frozenset(row["org"] for row in rows)


async def standings(sql: Sql, payer: Payer) -> list[Standing]:
    """Return the limits that a payer's calls come under. The last to start again is first."""
    return [Standing(**row) for row in await sql.all(_STANDINGS, **asdict(payer))]


async def add(sql: Sql, payer: Payer, *, tokens: int, usd: float) -> None:
    """Add to the sums of a call's limits, or with amounts below zero take from them."""
    await sql.all(_ADD, tokens=tokens, usd=usd, **asdict(payer))


async def of_org(sql: Sql, org: str, name: str | None = None) -> list[SavedLimit]:
    """Return an organisation's limits by name, or only the one with this name."""
    of_limit = f"FROM spending s WHERE (s.org, s.name, s.since) = (l.org, l.name, {_SINCE})"
    rows = await sql.all(
        f"""SELECT name, version, usd::float8, tokens, per, scope, only_for AS only,
            {_RESETS_AT} AS resets_at,
            (SELECT json_build_object(
                'usd', coalesce(sum(s.usd), 0), 'tokens', coalesce(sum(s.tokens), 0)
            ) {of_limit}) AS spent,
            ARRAY(
                SELECT json_build_object(
                    'name', spender, 'usd', s.usd, 'tokens', s.tokens, 'reached', {_IS_USED_UP}
                ) {of_limit}
                ORDER BY greatest(s.usd / nullif(l.usd, 0), s.tokens::numeric / nullif(l.tokens, 0))
                    DESC, spender
                LIMIT {_MOST_SPENDERS_SHOWN}
            ) AS spenders
        FROM spending_limits l WHERE org = %(org)s AND coalesce(name = %(name)s, true)
        ORDER BY name""",
        org=org,
        name=name,
    )
    return [SavedLimit(**row) for row in rows]


async def get(sql: Sql, org: str, name: str) -> SavedLimit:
    """Return a limit, or raise NotFoundError."""
    if found := await of_org(sql, org, name):
        return found[0]
    raise _unknown(name)


def _unknown(name: str) -> NotFoundError:
    return NotFoundError(f"There is no spending limit {name!r}.")


async def save(
    tx: Transaction,
    org: str,
    name: str,
    limit: SpendingLimit,
    *,
    by: str,
    expected: ExpectedVersion,
) -> None:
    """Create or replace a limit. One that counts the same calls as before keeps its sums."""
    await lock_version(tx, "spending_limit", org, name, expected)
    params = {"org": org, "name": name, **limit.model_dump()}
    before = await tx.one(
        """SELECT per, scope, only_for AS only FROM spending_limits
        WHERE org = %(org)s AND name = %(name)s FOR UPDATE""",
        **params,
    )
    await tx.all(
        """INSERT INTO spending_limits AS l (org, name, usd, tokens, per, scope, only_for)
        VALUES (%(org)s, %(name)s, %(usd)s::float8, %(tokens)s, %(per)s, %(scope)s, %(only)s)
        ON CONFLICT (org, name) DO UPDATE SET version = l.version + 1, usd = excluded.usd,
            tokens = excluded.tokens, per = excluded.per, scope = excluded.scope,
            only_for = excluded.only_for""",
        **params,
    )
    if before != limit.model_dump(include={"per", "scope", "only"}):
        await _count_earlier_calls(tx, org, name)
    spec = limit.model_dump(exclude_none=True)
    await audit.record(tx, org, by, "spending_limit.saved", name, spec=spec)
    await notify(tx, TOPIC)


async def _count_earlier_calls(tx: Transaction, org: str, name: str) -> None:
    """Start a limit's sums from the calls that were recorded earlier in its day or month."""
    await tx.all("DELETE FROM spending WHERE org = %(org)s AND name = %(name)s", org=org, name=name)
    await tx.all(
        f"""INSERT INTO spending
        SELECT org, name, spender, {_SINCE}, coalesce(sum(c.usd::numeric), 0),
            sum(input_tokens::int8 + output_tokens)
        FROM spending_limits JOIN model_calls c USING (org), LATERAL (
            SELECT CASE scope WHEN 'user' THEN user_id WHEN 'agent' THEN agent ELSE org END
        ) whose (spender)
        WHERE org = %(org)s AND name = %(name)s AND c.created_at >= {_SINCE}
            AND coalesce(only_for = spender, true)
        GROUP BY org, name, per, spender""",
        org=org,
        name=name,
    )


async def delete(tx: Transaction, org: str, name: str, *, by: str) -> None:
    """Delete a limit and its sums, or raise NotFoundError."""
    query = "DELETE FROM spending_limits WHERE org = %(org)s AND name = %(name)s RETURNING 1"
    if not await tx.one(query, org=org, name=name):
        raise _unknown(name)
    await audit.record(tx, org, by, "spending_limit.deleted", name)
    await notify(tx, TOPIC)
