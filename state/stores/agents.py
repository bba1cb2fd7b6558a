"""Agents, their versions, and who is on whose team."""

import graphlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from psycopg.types.json import Json

from interlock.state.caller import GLOBAL
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.errors import InvalidError, NotFoundError, StaleError
from interlock.state.specs import AgentSpec, dump_spec, parse_spec
from interlock.state.stores import audit

# Each level lengthens a checkpoint's namespace, and Postgres caps an index entry at 2.7 kB.
MAX_LEVELS = 20

_CURRENT = "SELECT v.* FROM agents a JOIN agent_versions v ON v.id = a.version_id"
# The caller's own agent hides a global one of the same slug.
_VISIBLE = f"""(a.org = %(org)s OR a.org = '{GLOBAL}' AND NOT EXISTS (
    SELECT FROM agents own WHERE own.org = %(org)s AND own.slug = a.slug))"""


@dataclass(frozen=True)
class Agent:
    """One version of an agent."""

    id: int
    org: str
    slug: str
    version: int
    spec: AgentSpec
    created_by: str
    created_at: datetime

    @classmethod
    def of(cls, row: Row) -> Self:
        row["spec"] = parse_spec(row["spec"])
        return cls(**row)

    @property
    def name(self) -> str:
        return self.spec.name or self.slug


def assistant_id(org: str, slug: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_URL, f"interlock:agent/{org}/{slug}")


def unknown(slug: str) -> NotFoundError:
    return NotFoundError(f"There is no agent {slug!r}. `interlock agents list` shows them all.")


async def get(sql: Sql, org: str, slug: str) -> Agent:
    row = await sql.one(f"{_CURRENT} WHERE a.slug = %(slug)s AND {_VISIBLE}", org=org, slug=slug)
    if row is None:
        raise unknown(slug)
    return Agent.of(row)


async def search(sql: Sql, org: str, *, text: str, after: str, limit: int) -> list[Agent]:
    rows = await sql.all(
        f"""{_CURRENT}
        WHERE a.org IN (%(org)s, '{GLOBAL}') AND {_VISIBLE} AND a.slug > %(after)s
            AND NOT EXISTS (
                SELECT FROM unnest(%(words)s::text[]) word WHERE strpos(a.search_text, word) = 0
            )
        ORDER BY a.slug LIMIT %(limit)s""",
        org=org,
        words=text.casefold().split(),
        after=after,
        limit=limit,
    )
    return [Agent.of(row) for row in rows]


async def versions(sql: Sql, agent: Agent, *, below: int | None, limit: int) -> list[Agent]:
    rows = await sql.all(
        """SELECT * FROM agent_versions
        WHERE org = %(org)s AND slug = %(slug)s AND version < %(below)s
        ORDER BY version DESC LIMIT %(limit)s""",
        org=agent.org,
        slug=agent.slug,
        below=below or agent.version + 1,
        limit=limit,
    )
    return [Agent.of(row) for row in rows]


async def by_ids(sql: Sql, ids: Sequence[int]) -> list[Agent]:
    rows = await sql.all("SELECT * FROM agent_versions WHERE id = ANY(%(ids)s)", ids=list(ids))
    return [Agent.of(row) for row in rows]


async def pin_team(sql: Sql, org: str, slug: str, *, only_global: bool = False) -> tuple[int, ...]:
    """The current versions of an agent (first) and all below it. Empty if there is none."""
    rows = await sql.all(
        f"""WITH RECURSIVE crew AS (
            (SELECT org, slug, team, version_id, true AS leads FROM agents
            WHERE slug = %(slug)s AND org IN (%(org)s, '{GLOBAL}')
            ORDER BY org = '{GLOBAL}' LIMIT 1)
        UNION
            SELECT member.*, false FROM crew, LATERAL (
                SELECT org, slug, team, version_id FROM agents
                WHERE org = crew.org AND reports_to = crew.slug
            UNION ALL
                (SELECT DISTINCT ON (slug) org, slug, team, version_id FROM agents
                WHERE org IN (crew.org, '{GLOBAL}') AND slug = ANY(crew.team)
                ORDER BY slug, org = '{GLOBAL}')
            ) member
        )
        SELECT version_id FROM crew ORDER BY leads DESC, version_id""",
        org=GLOBAL if only_global else org,
        slug=slug,
    )
    return tuple(row["version_id"] for row in rows)


async def save(
    tx: Transaction,
    org: str,
    specs: Mapping[str, AgentSpec],
    *,
    by: str,
    if_version: int | None = None,
) -> list[Agent]:
    """Save all the specs or none. One that equals its current version makes no new one."""
    await _lock(tx, org)
    rows = await tx.all(
        f"{_CURRENT} WHERE a.org = %(org)s AND a.slug = ANY(%(slugs)s)", org=org, slugs=list(specs)
    )
    current = {row["slug"]: Agent.of(row) for row in rows}
    saved = []
    for slug, spec in specs.items():
        agent = current.get(slug)
        _check_version(agent, if_version)
        if agent is None or dump_spec(agent.spec) != dump_spec(spec):
            agent = await _add_version(tx, org, slug, spec, by)
        saved.append(agent)
    if any(spec.reports_to or spec.team for spec in specs.values()):
        await _check_hierarchy(tx, org)
    return saved


async def delete(tx: Transaction, agent: Agent, *, by: str, if_version: int | None) -> None:
    """Its versions stay, for the paused tasks that pin them."""
    await _lock(tx, agent.org)
    _check_version(await get(tx, agent.org, agent.slug), if_version)
    query = "DELETE FROM agents WHERE org = %(org)s AND slug = %(slug)s"
    await tx.all(query, org=agent.org, slug=agent.slug)
    await audit.record(tx, agent.org, by, "agent.deleted", agent.slug)


async def _lock(tx: Transaction, org: str) -> None:
    """Two edits that are each fine could close a cycle together."""
    await tx.all("SELECT pg_advisory_xact_lock(1, hashtext(%(org)s)) IS NULL", org=org)


def _check_version(agent: Agent | None, expected: int | None) -> None:
    if expected is not None and (agent is None or agent.version != expected):
        now = f"is at version {agent.version}" if agent else "does not exist"
        raise StaleError(f"You edited version {expected}, but the agent {now}. Read it again.")


async def _add_version(tx: Transaction, org: str, slug: str, spec: AgentSpec, by: str) -> Agent:
    skills = (f"{skill.name} {skill.description}" for skill in spec.skills)
    [row] = await tx.all(
        """WITH version AS (
            INSERT INTO agent_versions (org, slug, version, spec, created_by)
            SELECT %(org)s, %(slug)s, coalesce(max(version), 0) + 1, %(spec)s, %(by)s
            FROM agent_versions WHERE org = %(org)s AND slug = %(slug)s
            RETURNING *
        ), current AS (
            INSERT INTO agents (org, slug, version_id, reports_to, team, search_text, assistant_id)
            SELECT org, slug, id, %(reports_to)s, %(team)s, %(text)s, %(assistant_id)s FROM version
            ON CONFLICT (org, slug) DO UPDATE SET version_id = excluded.version_id,
                reports_to = excluded.reports_to, team = excluded.team,
                search_text = excluded.search_text
        )
        SELECT * FROM version""",
        org=org,
        slug=slug,
        spec=Json(dump_spec(spec)),
        by=by,
        reports_to=spec.reports_to,
        team=spec.team,
        text=" ".join([slug, spec.name or "", spec.description, *skills]).casefold(),
        assistant_id=assistant_id(org, slug),
    )
    await audit.record(tx, org, by, "agent.saved", slug, version=row["version"])
    return Agent.of(row)


async def _check_hierarchy(tx: Transaction, org: str) -> None:
    edges = await tx.all(
        """SELECT reports_to AS leader, slug AS member FROM agents
        WHERE org = %(org)s AND reports_to IS NOT NULL
        UNION SELECT slug, unnest(team) FROM agents WHERE org = %(org)s""",
        org=org,
    )
    leaders: dict[str, list[str]] = {}
    for edge in edges:
        leaders.setdefault(edge["member"], []).append(edge["leader"])
    try:
        order = list(graphlib.TopologicalSorter(leaders).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        cause = f"makes a cycle ({cycle}); an agent cannot be below itself"
        raise InvalidError("reports_to", cause) from None
    levels: dict[str, int] = {}
    for slug in order:
        levels[slug] = 1 + max((levels[leader] for leader in leaders.get(slug, ())), default=0)
        if levels[slug] > MAX_LEVELS:
            raise InvalidError("reports_to", f"puts {slug} more than {MAX_LEVELS} levels deep")
