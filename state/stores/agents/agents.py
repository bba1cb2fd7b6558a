"""Agents and their versions."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from psycopg.types.json import Json, Jsonb

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.pace import paced_map
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.specs.agent_parsing import dump_spec, parse_spec
from interlock.state.specs.agents import AgentSpec, GraphAgent, documents_of, with_documents
from interlock.state.specs.documents import DocumentRef
from interlock.state.specs.models import ModelSpec
from interlock.state.stores.access import audit
from interlock.state.stores.actions import holds
from interlock.state.stores.agents import hierarchy
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.versions import ExpectedVersion, check_version
from interlock.state.stores.workspaces import workspaces

DRAFT = 0
"""The version number of a spec that is previewed without being saved."""

_SELECT_CURRENT = "SELECT v.*, a.enabled FROM agents a JOIN agent_versions v ON v.id = a.version_id"
# The caller's own agent hides a global one of the same slug.
_VISIBLE = f"""a.org IN (%(org)s, '{GLOBAL}') AND (a.org = %(org)s OR NOT EXISTS (
    SELECT FROM agents own WHERE own.org = %(org)s AND own.slug = a.slug))"""
_FEATURES = ("approval", "budget", "documents", "knowledge", "memory")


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
        """Build an agent from a row of `agent_versions`, parsing its spec."""
        row["spec"] = parse_spec(row["spec"])
        return cls(**row)

    @property
    def name(self) -> str:
        return self.spec.name or self.slug


def assistant_id(org: str, slug: str) -> uuid.UUID:
    """Return the fixed id under which LangGraph's API shows the agent as an assistant."""
    return uuid.uuid5(uuid.NAMESPACE_URL, f"interlock:agent/{org}/{slug}")


def unknown(slug: str, detail: str = "") -> NotFoundError:
    """Return the error for an agent that does not exist, or that is out of the caller's reach."""
    message = f"There is no agent {slug!r}. `interlock agents list` shows them all."
    return NotFoundError(message, detail=detail)


async def find(
    sql: Sql, org: str, slugs: Sequence[str], reach: Reach | None = None
) -> dict[str, Agent]:
    """Return the current versions of these agents by slug, leaving out those that do not exist.

    With a `reach`, those beyond it are left out too.
    """
    query = f"{_SELECT_CURRENT} WHERE a.slug = ANY(%(slugs)s) AND {_VISIBLE}"
    params = {"org": org, "slugs": list(slugs)}
    if reach:
        query += f" AND {reach.to_agent('a')}"
        params |= reach.params
    return {row["slug"]: Agent.of(row) for row in await sql.all(query, **params)}


async def of_org(sql: Sql, org: str) -> dict[str, Agent]:
    """Return the current versions of all the organisation's own agents, by slug."""
    rows = await sql.all(f"{_SELECT_CURRENT} WHERE a.org = %(org)s ORDER BY a.slug", org=org)
    return {agent.slug: agent for agent in await paced_map(Agent.of, rows)}


async def names_beyond(sql: Sql, reach: Reach, names: Collection[str]) -> set[str]:
    """Return those of these names whose agent, or else whose graph in code, is out of reach."""
    rows = await sql.all(
        f"""SELECT name FROM unnest(%(names)s::text[]) name WHERE NOT coalesce(
            (SELECT {reach.to_agent("a")} FROM agents a WHERE a.slug = name AND {_VISIBLE}),
            {reach.to_graph("name")}
        )""",
        org=reach.caller.org,
        names=list(names),
        **reach.params,
    )
    return {row["name"] for row in rows}


async def get(sql: Sql, org: str, slug: str, reach: Reach | None = None) -> Agent:
    """Return the current version of an agent, or raise NotFoundError."""
    if found := await find(sql, org, [slug], reach):
        return found[slug]
    raise unknown(slug)


async def search(
    sql: Sql,
    org: str,
    reach: Reach,
    *,
    text: str,
    after: str,
    limit: int,
    skills: Sequence[str] = (),
    capabilities: Sequence[str] = (),
    enabled: bool | None = True,
) -> list[Agent]:
    """Return a page of the agents that have all these words, skills and capabilities, by slug.

    With `enabled=None`, both enabled and disabled agents match.
    """
    # NOT EXISTS ... strpos = 0: no word of the text is missing from the agent's `search_text`.
    rows = await sql.all(
        f"""{_SELECT_CURRENT}
        WHERE {_VISIBLE} AND a.slug > %(after)s AND a.enabled = coalesce(%(enabled)s, a.enabled)
            AND {reach.to_agent("a")}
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
        **reach.params,
    )
    return await paced_map(Agent.of, rows)


async def model_specs(sql: Sql, org: str | None = None) -> list[tuple[str, ModelSpec]]:
    """Return the different `model` settings of enabled agents, each with its organisation.

    Without `org`, they are those of every organisation.
    """
    rows = await sql.all(
        """SELECT DISTINCT a.org, v.spec::jsonb -> 'model' AS model
        FROM agents a JOIN agent_versions v ON v.id = a.version_id
        WHERE a.enabled AND a.org = coalesce(%(org)s, a.org) AND v.spec ->> 'model' IS NOT NULL
        ORDER BY 1, 2""",
        org=org,
    )
    return [(row["org"], ModelSpec.parse(row["model"])) for row in rows]


async def versions(sql: Sql, agent: Agent, *, below: int | None, limit: int) -> list[Agent]:
    """Return a page of the agent's saved versions, newest first, without drafts."""
    rows = await sql.all(
        """SELECT * FROM agent_versions
        WHERE org = %(org)s AND slug = %(slug)s AND version > 0 AND version < %(below)s
        ORDER BY version DESC LIMIT %(limit)s""",
        org=agent.org,
        slug=agent.slug,
        below=agent.version + 1 if below is None else below,
        limit=limit,
    )
    return await paced_map(lambda row: Agent.of(row | {"enabled": agent.enabled}), rows)


async def by_ids(sql: Sql, ids: Sequence[int]) -> list[Agent]:
    """Return the agent versions that have these ids, in no particular order."""
    rows = await sql.all("SELECT * FROM agent_versions WHERE id = ANY(%(ids)s)", ids=list(ids))
    return await paced_map(Agent.of, rows)


async def save(
    tx: Transaction,
    org: str,
    specs: Mapping[str, AgentSpec],
    *,
    by: str,
    expected: Mapping[str, ExpectedVersion] | None = None,
) -> list[Agent]:
    """Save each spec as its agent's current version, all or none, and return the agents.

    A spec that equals its current version makes no new one. Each agent keeps its documents.
    """
    await _lock_org_agents(tx, org)
    visible = await find(tx, org, list(specs))
    current = {slug: agent for slug, agent in visible.items() if agent.org == org}
    saved = []
    moved = []  # the slugs whose leader, team or called agents change
    for slug, spec in specs.items():
        agent = current.get(slug)
        check_version(f"agent {slug}", agent.version if agent else None, (expected or {}).get(slug))
        spec = with_documents(spec, documents_of(agent.spec) if agent else [])
        if _links_of(spec) != (_links_of(agent.spec) if agent else (None, [], [])):
            moved.append(slug)
        if agent is None or dump_spec(agent.spec) != dump_spec(spec):
            agent = await _make_current(tx, await _add_version(tx, org, slug, spec, by))
            await audit.record(tx, org, by, "agent.saved", slug, version=agent.version)
        saved.append(agent)
    if moved:
        await hierarchy.check_cycles_and_depth(tx, org, moved)
    return saved


def _links_of(spec: AgentSpec) -> tuple[str | None, list[str], list[str]]:
    """Return the fields by which a spec puts agents above or below its own."""
    return spec.reports_to, spec.team, spec.called_agents


async def lock(tx: Transaction, agent: Agent) -> Agent:
    """Return the agent's current version, which stays that until the transaction ends."""
    await _lock_org_agents(tx, agent.org)
    current = await get(tx, agent.org, agent.slug)
    if current.org != agent.org:  # it was deleted, and no longer hides a global one
        raise unknown(agent.slug)
    return current


async def set_documents(
    tx: Transaction, locked: Agent, documents: list[DocumentRef], *, by: str
) -> Agent:
    """Return the agent's version that lists these documents, which is new if they differ."""
    spec = with_documents(locked.spec, documents)
    if spec is locked.spec:
        return locked
    return await _make_current(tx, await _add_version(tx, locked.org, locked.slug, spec, by))


async def dry_run_save(tx: Transaction, org: str, slug: str, spec: AgentSpec, *, by: str) -> Agent:
    """Return or raise what `save` would, and keep nothing."""
    async with tx.conn.transaction(force_rollback=True):
        [agent] = await save(tx, org, {slug: spec}, by=by)
    return agent


async def pin_draft(
    tx: Transaction, builder: Caller, slug: str, spec: AgentSpec
) -> tuple[int, ...]:
    """Store a draft, and return the version ids that a task would pin if the spec were saved.

    Only runs can see the draft. Its own list does not hold its builder back, but its members' do.
    """
    org = builder.org
    by = builder.id
    await _lock_org_agents(tx, org)
    saved = (await find(tx, org, [slug])).get(slug)
    spec = with_documents(spec, documents_of(saved.spec) if saved and saved.org == org else [])
    # The update changes nothing. It makes RETURNING give the row of an equal, earlier draft.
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
    # The draft is current only inside this savepoint, for as long as it takes to read its team.
    async with tx.conn.transaction(force_rollback=True):
        await _make_current(tx, Agent.of(row))
        await hierarchy.check_cycles_and_depth(tx, org, [slug])
        pins = await hierarchy.pin_versions(tx, org, slug, Reach.delegated(builder))
    await audit.record(tx, org, by, "agent.previewed", slug, draft=row["id"])
    return pins.versions


async def set_enabled(tx: Transaction, agent: Agent, *, enabled: bool, by: str) -> Agent:
    """Enable or disable an agent. After a change, its workspaces check its mailboxes."""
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
        await holds.look_again(tx, agent.org)
        await workspaces.schedule_mailbox_checks(tx, agent.org, agent.slug)
    return replace(agent, enabled=enabled)


async def delete(tx: Transaction, agent: Agent, *, by: str, expected: ExpectedVersion) -> None:
    """Delete an agent. Its versions stay, for the paused tasks that pin them."""
    await _lock_org_agents(tx, agent.org)
    current = await get(tx, agent.org, agent.slug)
    check_version(f"agent {agent.slug}", current.version, expected)
    query = "DELETE FROM agents WHERE org = %(org)s AND slug = %(slug)s"
    await tx.all(query, org=agent.org, slug=agent.slug)
    await audit.record(tx, agent.org, by, "agent.deleted", agent.slug)
    await workspaces.schedule_mailbox_checks(tx, agent.org, agent.slug)


async def leave_out_all(tx: Transaction, org: str) -> None:
    """Take an organisation's agents away with no record, in a transaction that will be undone."""
    await _lock_org_agents(tx, org)
    await tx.all("DELETE FROM agents WHERE org = %(org)s", org=org)


async def _lock_org_agents(tx: Transaction, org: str) -> None:
    """Make other edits of the organisation's agents wait until this transaction ends.

    Two edits that are each fine could close a cycle together.
    """
    # The 1 sets these locks apart from other advisory locks. IS NULL turns `void` into a boolean.
    await tx.all("SELECT pg_advisory_xact_lock(1, hashtext(%(org)s)) IS NULL", org=org)


async def _add_version(tx: Transaction, org: str, slug: str, spec: AgentSpec, by: str) -> Agent:
    """Store the spec under the agent's next version number, without making it current."""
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
    """Make this version the agent's current one, and update the columns that searches read."""
    spec = agent.spec
    skill_texts = (f"{skill.name} {skill.description}" for skill in spec.skills)
    [row] = await tx.all(
        """INSERT INTO agents (org, slug, version_id, reports_to, team, search_text, skills,
            capabilities, assistant_id, access, internal, graph, calls)
        VALUES (%(org)s, %(slug)s, %(id)s, %(reports_to)s, %(team)s, %(text)s, %(skills)s,
            %(capabilities)s, %(assistant_id)s, %(access)s, %(internal)s, %(graph)s, %(calls)s)
        ON CONFLICT (org, slug) DO UPDATE SET version_id = excluded.version_id,
            reports_to = excluded.reports_to, team = excluded.team, skills = excluded.skills,
            capabilities = excluded.capabilities, search_text = excluded.search_text,
            access = excluded.access, internal = excluded.internal, graph = excluded.graph,
            calls = excluded.calls
        RETURNING enabled""",
        org=agent.org,
        slug=agent.slug,
        id=agent.id,
        reports_to=spec.reports_to,
        team=spec.team,
        calls=spec.called_agents,
        text=" ".join([agent.slug, agent.name, spec.description, *skill_texts]).casefold(),
        skills=[skill.name.casefold() for skill in spec.skills],
        capabilities=[name.casefold() for name in _capabilities(spec)],
        assistant_id=assistant_id(agent.org, agent.slug),
        access=spec.access and Jsonb(spec.access),
        internal=spec.internal,
        graph=spec.graph if isinstance(spec, GraphAgent) else None,
    )
    return replace(agent, enabled=row["enabled"])


def _capabilities(spec: AgentSpec) -> list[str]:
    """Return the capabilities that a search finds the agent by.

    They are those that the spec declares, its type, the features that it uses, and its tools.
    """
    features = (feature for feature in _FEATURES if getattr(spec, feature, None))
    return [*spec.capabilities, spec.type, *features, *spec.allowed_tools, *spec.called_agents]
