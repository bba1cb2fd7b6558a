"""Agents and their versions."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

from psycopg.types.json import Json

from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import NotFoundError, StaleError
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.specs.agents import AgentSpec, dump_spec, parse_spec
from interlock.state.stores.access import audit
from interlock.state.stores.agents import hierarchy
from interlock.state.stores.workspaces import workspaces

DRAFT = 0
Expected = int | Literal["present", "absent"] | None
"""What an edit rests on: a version, or only that the agent is there or is not."""

_CURRENT = "SELECT v.*, a.enabled FROM agents a JOIN agent_versions v ON v.id = a.version_id"
# The caller's own agent hides a global one of the same slug.
_VISIBLE = f"""a.org IN (%(org)s, '{GLOBAL}') AND (a.org = %(org)s OR NOT EXISTS (
    SELECT FROM agents own WHERE own.org = %(org)s AND own.slug = a.slug))"""
_FEATURES = ("approval", "budget", "knowledge", "memory")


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
    enabled: bool = True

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


async def find(sql: Sql, org: str, slugs: Sequence[str]) -> dict[str, Agent]:
    query = f"{_CURRENT} WHERE a.slug = ANY(%(slugs)s) AND {_VISIBLE}"
    return {row["slug"]: Agent.of(row) for row in await sql.all(query, org=org, slugs=list(slugs))}


async def get(sql: Sql, org: str, slug: str) -> Agent:
    if found := await find(sql, org, [slug]):
        return found[slug]
    raise unknown(slug)


async def search(
    sql: Sql,
    org: str,
    *,
    text: str,
    after: str,
    limit: int,
    skills: Sequence[str] = (),
    capabilities: Sequence[str] = (),
    enabled: bool | None = True,
) -> list[Agent]:
    rows = await sql.all(
        f"""{_CURRENT}
        WHERE {_VISIBLE} AND a.slug > %(after)s AND a.enabled = coalesce(%(enabled)s, a.enabled)
            AND a.skills @> %(skills)s::text[] AND a.capabilities @> %(capabilities)s::text[]
            AND NOT EXISTS (
                SELECT FROM unnest(%(words)s::text[]) word WHERE strpos(a.search_text, word) = 0
            )
        ORDER BY a.slug LIMIT %(limit)s""",
        org=org,
        words=text.casefold().split(),
        skills=[name.casefold() for name in skills],
        capabilities=[name.casefold() for name in capabilities],
        enabled=enabled,
        after=after,
        limit=limit,
    )
    return [Agent.of(row) for row in rows]


async def versions(sql: Sql, agent: Agent, *, below: int | None, limit: int) -> list[Agent]:
    rows = await sql.all(
        """SELECT * FROM agent_versions
        WHERE org = %(org)s AND slug = %(slug)s AND version > 0 AND version < %(below)s
        ORDER BY version DESC LIMIT %(limit)s""",
        org=agent.org,
        slug=agent.slug,
        below=agent.version + 1 if below is None else below,
        limit=limit,
    )
    return [Agent.of(row | {"enabled": agent.enabled}) for row in rows]


async def by_ids(sql: Sql, ids: Sequence[int]) -> list[Agent]:
    rows = await sql.all("SELECT * FROM agent_versions WHERE id = ANY(%(ids)s)", ids=list(ids))
    return [Agent.of(row) for row in rows]


async def save(
    tx: Transaction,
    org: str,
    specs: Mapping[str, AgentSpec],
    *,
    by: str,
    expected: Expected = None,
) -> list[Agent]:
    """Save all the specs or none. One that equals its current version makes no new one."""
    await _lock(tx, org)
    visible = await find(tx, org, list(specs))
    current = {slug: agent for slug, agent in visible.items() if agent.org == org}
    saved, moved = [], []
    for slug, spec in specs.items():
        agent = current.get(slug)
        check_version(f"agent {slug}", agent.version if agent else None, expected)
        place = (agent.spec.reports_to, agent.spec.team) if agent else (None, [])
        if place != (spec.reports_to, spec.team):
            moved.append(slug)
        if agent is None or dump_spec(agent.spec) != dump_spec(spec):
            agent = await _make_current(tx, await _add_version(tx, org, slug, spec, by))
            await audit.record(tx, org, by, "agent.saved", slug, version=agent.version)
        saved.append(agent)
    if moved:
        await hierarchy.check(tx, org, moved)
    return saved


async def rehearse(tx: Transaction, org: str, slug: str, spec: AgentSpec, *, by: str) -> Agent:
    """What `save` would return or raise. Nothing is kept."""
    async with tx.conn.transaction(force_rollback=True):
        [agent] = await save(tx, org, {slug: spec}, by=by)
    return agent


async def pin_draft(
    tx: Transaction, org: str, slug: str, spec: AgentSpec, *, by: str
) -> tuple[int, ...]:
    """The versions that a task would pin if the spec were saved. Only runs can see the draft."""
    await _lock(tx, org)
    [row] = await tx.all(
        f"""INSERT INTO agent_versions AS v (org, slug, version, spec, created_by)
        VALUES (%(org)s, %(slug)s, {DRAFT}, %(spec)s, %(by)s)
        ON CONFLICT (org, slug, md5(spec::text)) WHERE version = {DRAFT}
        DO UPDATE SET spec = v.spec RETURNING *""",
        org=org,
        slug=slug,
        spec=Json(dump_spec(spec)),
        by=by,
    )
    async with tx.conn.transaction(force_rollback=True):
        await _make_current(tx, Agent.of(row))
        await hierarchy.check(tx, org, [slug])
        pins = await hierarchy.pin(tx, org, slug)
    await audit.record(tx, org, by, "agent.previewed", slug, draft=row["id"])
    return pins.versions if pins else ()


async def set_enabled(tx: Transaction, agent: Agent, *, enabled: bool, by: str) -> Agent:
    changed = await tx.one(
        """UPDATE agents SET enabled = %(enabled)s
        WHERE org = %(org)s AND slug = %(slug)s AND enabled <> %(enabled)s RETURNING 1""",
        org=agent.org,
        slug=agent.slug,
        enabled=enabled,
    )
    if changed:
        action = "agent.enabled" if enabled else "agent.disabled"
        await audit.record(tx, agent.org, by, action, agent.slug)
        await workspaces.schedule_mailbox_checks(tx, agent.org, agent.slug)
    return replace(agent, enabled=enabled)


async def delete(tx: Transaction, agent: Agent, *, by: str, expected: Expected) -> None:
    """Its versions stay, for the paused tasks that pin them."""
    await _lock(tx, agent.org)
    current = await get(tx, agent.org, agent.slug)
    check_version(f"agent {agent.slug}", current.version, expected)
    query = "DELETE FROM agents WHERE org = %(org)s AND slug = %(slug)s"
    await tx.all(query, org=agent.org, slug=agent.slug)
    await audit.record(tx, agent.org, by, "agent.deleted", agent.slug)
    await workspaces.schedule_mailbox_checks(tx, agent.org, agent.slug)


async def _lock(tx: Transaction, org: str) -> None:
    """Two edits that are each fine could close a cycle together."""
    await tx.all("SELECT pg_advisory_xact_lock(1, hashtext(%(org)s)) IS NULL", org=org)


def check_version(what: str, version: int | None, expected: Expected) -> None:
    """`version` is that of the organisation's own agent or workflow, if it has one."""
    if expected in ((None, version, "present") if version else (None, "absent")):
        return
    now = f"is at version {version}" if version else "does not exist in your organisation"
    if isinstance(expected, int):
        raise StaleError(f"You edited version {expected}, but the {what} {now}. Read it again.")
    raise StaleError(f"The {what} should be {expected}, but it {now}.")


async def _add_version(tx: Transaction, org: str, slug: str, spec: AgentSpec, by: str) -> Agent:
    [row] = await tx.all(
        """INSERT INTO agent_versions (org, slug, version, spec, created_by)
        SELECT %(org)s, %(slug)s, coalesce(max(version), 0) + 1, %(spec)s, %(by)s
        FROM agent_versions WHERE org = %(org)s AND slug = %(slug)s AND version > 0
        RETURNING *""",
        org=org,
        slug=slug,
        spec=Json(dump_spec(spec)),
        by=by,
    )
    return Agent.of(row)


async def _make_current(tx: Transaction, agent: Agent) -> Agent:
    spec = agent.spec
    about = (f"{skill.name} {skill.description}" for skill in spec.skills)
    [row] = await tx.all(
        """INSERT INTO agents (org, slug, version_id, reports_to, team, search_text, skills,
            capabilities, assistant_id)
        VALUES (%(org)s, %(slug)s, %(id)s, %(reports_to)s, %(team)s, %(text)s, %(skills)s,
            %(capabilities)s, %(assistant_id)s)
        ON CONFLICT (org, slug) DO UPDATE SET version_id = excluded.version_id,
            reports_to = excluded.reports_to, team = excluded.team, skills = excluded.skills,
            capabilities = excluded.capabilities, search_text = excluded.search_text
        RETURNING enabled""",
        org=agent.org,
        slug=agent.slug,
        id=agent.id,
        reports_to=spec.reports_to,
        team=spec.team,
        text=" ".join([agent.slug, agent.name, spec.description, *about]).casefold(),
        skills=[skill.name.casefold() for skill in spec.skills],
        capabilities=[name.casefold() for name in _capabilities(spec)],
        assistant_id=assistant_id(agent.org, agent.slug),
    )
    return replace(agent, enabled=row["enabled"])


def _capabilities(spec: AgentSpec) -> list[str]:
    """Those that the spec declares, its type, the features that it uses, and its tools."""
    features = (feature for feature in _FEATURES if getattr(spec, feature, None))
    return [*spec.capabilities, spec.type, *features, *spec.allowed_tools]
