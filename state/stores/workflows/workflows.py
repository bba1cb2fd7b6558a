"""Saved workflows and their versions."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from psycopg.types.json import Json, Jsonb
from pydantic import BaseModel

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.pace import paced_map
from interlock.state.db.pool import Sql, Transaction
from interlock.state.stores.access import audit
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.versions import ExpectedVersion, check_version
from interlock.state.workflows.spec import Workflow
from interlock.state.workflows.uses import MAX_NESTING, agents_named, workflows_named

# The caller's own workflow hides a global one of the same slug.
_VISIBLE = f"""SELECT v.* FROM workflows w JOIN workflow_versions v USING (org, slug, version)
    WHERE (org = %(org)s OR org = '{GLOBAL}' AND NOT EXISTS (
        SELECT FROM workflows own WHERE own.org = %(org)s AND own.slug = w.slug))"""


class SavedWorkflow(BaseModel):
    """One version of a workflow."""

    org: str
    slug: str
    version: int
    spec: Workflow
    updated_by: str
    updated_at: datetime


async def _select(sql: Sql, query: str, **params: Any) -> list[SavedWorkflow]:
    """Return the workflow versions that a query finds."""
    return await paced_map(lambda row: SavedWorkflow(**row), await sql.all(query, **params))


async def find(
    sql: Sql, org: str, slugs: Collection[str], reach: Reach | None = None
) -> dict[str, SavedWorkflow]:
    """Return the current versions of those of these workflows that exist, by slug.

    With a `reach`, those beyond it are left out.
    """
    query = f"{_VISIBLE} AND slug = ANY(%(slugs)s)"
    params = {"org": org, "slugs": list(slugs)}
    if reach:
        query += f" AND {reach.is_listed('w')}"
        params |= reach.params
    return {saved.slug: saved for saved in await _select(sql, query, **params)}


async def get(sql: Sql, org: str, slug: str, reach: Reach) -> SavedWorkflow:
    """Return the current version of a workflow, or raise NotFoundError."""
    if found := await find(sql, org, [slug], reach):
        return found[slug]
    raise NotFoundError(f"There is no workflow {slug!r}. GET /api/workflows lists them all.")


async def of_org(sql: Sql, org: str) -> dict[str, SavedWorkflow]:
    """Return the current versions of all the organisation's own workflows, by slug."""
    found = await _select(sql, f"{_VISIBLE} AND org = %(org)s ORDER BY slug", org=org)
    return {saved.slug: saved for saved in found}


async def with_nested(sql: Sql, org: str, slugs: set[str]) -> dict[str, SavedWorkflow]:
    """Return those of these workflows that exist, and all that are nested in them, by slug."""
    found: dict[str, SavedWorkflow] = {}
    for _ in range(MAX_NESTING + 1):
        if slugs:
            level = await find(sql, org, slugs)
            found |= level
            named = {slug for saved in level.values() for slug in workflows_named(saved.spec.steps)}
            slugs = named - found.keys()
    return found


async def runnable(
    sql: Sql, caller: Caller, known: Mapping[str, SavedWorkflow]
) -> dict[str, SavedWorkflow]:
    """Return those of `known` of which the caller may use every part.

    `known` holds all that is nested in its workflows, as `with_nested` returns it.
    """
    if not known:
        return {}
    reach = Reach.delegated(caller)
    agents_of = {
        slug: {name for _, name in agents_named(saved.spec.steps)} for slug, saved in known.items()
    }
    barred = await agents.names_beyond(sql, reach, set().union(*agents_of.values()))
    listed = await find(sql, caller.org, known, reach)
    kept = {slug: known[slug] for slug in listed if not agents_of[slug] & barred}
    for _ in range(MAX_NESTING):
        dropped = known.keys() - kept.keys()
        kept = {
            slug: saved
            for slug, saved in kept.items()
            if not workflows_named(saved.spec.steps) & dropped
        }
    return kept


async def search(
    sql: Sql, reach: Reach, *, text: str = "", category: str | None = None, after: str, limit: int
) -> list[SavedWorkflow]:
    """Return a page of workflows whose slug, name or description has every word of `text`."""
    return await _select(
        sql,
        f"""{_VISIBLE} AND slug > %(after)s AND {reach.is_listed("w")}
            AND (%(category)s::text IS NULL OR category = %(category)s)
            AND NOT EXISTS (
                SELECT FROM unnest(%(words)s::text[]) word WHERE strpos(search_text, word) = 0
            )
        ORDER BY slug LIMIT %(limit)s""",
        org=reach.caller.org,
        words=text.casefold().split(),
        category=category,
        after=after,
        limit=limit,
        **reach.params,
    )


async def versions(
    sql: Sql, saved: SavedWorkflow, *, below: int | None, limit: int
) -> list[SavedWorkflow]:
    """Return a page of a workflow's versions, newest first."""
    return await _select(
        sql,
        """SELECT * FROM workflow_versions
        WHERE org = %(org)s AND slug = %(slug)s AND version < %(below)s
        ORDER BY version DESC LIMIT %(limit)s""",
        org=saved.org,
        slug=saved.slug,
        below=below or saved.version + 1,
        limit=limit,
    )


async def lock(
    tx: Transaction, org: str, slug: str, expected: ExpectedVersion
) -> SavedWorkflow | None:
    """Lock an organisation's workflows for an edit, and return its own of this slug, or None.

    Raises if that is not at the `expected` version. One lock covers all its workflows, because
    two edits that are each fine could together close a cycle.
    """
    # 8 is the class of this advisory lock. `IS NULL` turns its `void` result into a boolean.
    await tx.all("SELECT pg_advisory_xact_lock(8, hashtext(%(org)s)) IS NULL", org=org)
    found = (await find(tx, org, [slug])).get(slug)
    own = found if found and found.org == org else None
    check_version(f"workflow {slug}", own.version if own else None, expected)
    return own


async def add_version(
    tx: Transaction, org: str, slug: str, spec: Workflow, *, by: str
) -> SavedWorkflow:
    """Store a spec as the workflow's next version, and make that the current one."""
    [saved] = await _select(
        tx,
        """WITH added AS (
            INSERT INTO workflow_versions
            SELECT %(org)s, %(slug)s, coalesce(max(version), 0) + 1, %(spec)s, %(by)s
            FROM workflow_versions WHERE org = %(org)s AND slug = %(slug)s
            RETURNING *
        ), current AS (
            INSERT INTO workflows
            SELECT org, slug, version, %(category)s, %(text)s, %(access)s FROM added
            ON CONFLICT (org, slug) DO UPDATE SET version = excluded.version,
                category = excluded.category, search_text = excluded.search_text,
                access = excluded.access
        )
        SELECT * FROM added""",
        org=org,
        slug=slug,
        spec=Json(spec.dump()),
        by=by,
        category=spec.category,
        access=spec.access and Jsonb(spec.access),
        text=" ".join([slug, spec.name or "", spec.description]).casefold(),
    )
    await audit.record(tx, org, by, "workflow.saved", slug, version=saved.version)
    return saved


async def delete(tx: Transaction, org: str, slug: str, *, by: str) -> None:
    """Delete a workflow. Its versions stay, and executions have their own copies."""
    await tx.all(
        "DELETE FROM workflows WHERE org = %(org)s AND slug = %(slug)s", org=org, slug=slug
    )
    await audit.record(tx, org, by, "workflow.deleted", slug)
