"""Workspaces and their templates."""

from collections.abc import Collection
from uuid import UUID, uuid4

from psycopg.types.json import Jsonb

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.db.signals import CHANNEL, notify
from interlock.state.specs.workspaces import EVERYONE, Template, Workspace, WorkspaceSpec
from interlock.state.stores.runs import queue


def unknown(workspace_id: UUID) -> NotFoundError:
    return NotFoundError(f"There is no workspace {workspace_id}.")


def _of(row: Row) -> Workspace:
    row["spec"] = WorkspaceSpec.model_validate(row["spec"])
    row["readers"] = frozenset(row["readers"])
    return Workspace(**row)


def _stored(spec: WorkspaceSpec, owner: str) -> Row:
    return {"spec": Jsonb(spec), "readers": sorted(spec.readers(owner))}


async def create(tx: Transaction, owner: Caller, spec: WorkspaceSpec) -> Workspace:
    [row] = await tx.all(
        """INSERT INTO workspaces (id, org, owner, spec, readers)
        VALUES (%(id)s, %(org)s, %(owner)s, %(spec)s, %(readers)s) RETURNING *""",
        id=uuid4(),
        org=owner.org,
        owner=owner.id,
        **_stored(spec, owner.id),
    )
    return _of(row)


async def update(tx: Transaction, workspace: Workspace, spec: WorkspaceSpec) -> Workspace:
    [row] = await tx.all(
        """UPDATE workspaces SET spec = %(spec)s, readers = %(readers)s
        WHERE id = %(id)s RETURNING *""",
        id=workspace.id,
        **_stored(spec, workspace.owner),
    )
    return _of(row)


async def find(sql: Sql, workspace_id: UUID, *, lock: bool = False) -> Workspace | None:
    query = f"SELECT * FROM workspaces WHERE id = %(id)s {'FOR NO KEY UPDATE' * lock}"
    row = await sql.one(query, id=workspace_id)
    return _of(row) if row else None


async def get(sql: Sql, caller: Caller, workspace_id: UUID, *, lock: bool = False) -> Workspace:
    workspace = await find(sql, workspace_id, lock=lock)
    if workspace is None or not workspace.visible_to(caller):
        raise unknown(workspace_id)
    return workspace


async def search(sql: Sql, caller: Caller, *, after: UUID | None, limit: int) -> list[Workspace]:
    """Newest first."""
    rows = await sql.all(
        """SELECT * FROM workspaces WHERE org = %(org)s AND (%(admin)s OR readers && %(me)s::text[])
            AND (%(after)s::uuid IS NULL OR created_at
                < (SELECT created_at FROM workspaces WHERE id = %(after)s AND org = %(org)s))
        ORDER BY created_at DESC LIMIT %(limit)s""",
        org=caller.org,
        admin=caller.is_admin,
        me=[caller.id, EVERYONE],
        after=after,
        limit=limit,
    )
    return [_of(row) for row in rows]


async def advance_revision(
    tx: Transaction, workspace_id: UUID, revision: int, changed: Collection[int]
) -> None:
    """Close a write that took the log to `revision`, and wake its readers.

    The messages at the positions `changed` have a new status, and each gets a place after that.
    """
    await tx.all(
        f"""WITH noted AS (
            UPDATE messages
            SET revision = %(revision)s::int8 + array_position(%(seqs)s::int8[], seq)
            WHERE workspace_id = %(id)s AND seq = ANY(%(seqs)s::int8[])
        )
        UPDATE workspaces SET revision = %(revision)s::int8 + cardinality(%(seqs)s::int8[])
        WHERE id = %(id)s RETURNING pg_notify('{CHANNEL}', '* ' || id) IS NULL""",
        id=workspace_id,
        revision=revision,
        seqs=sorted(changed),
    )


async def delete(tx: Transaction, workspace_id: UUID) -> None:
    await tx.all("DELETE FROM workspaces WHERE id = %(id)s", id=workspace_id)
    await notify(tx, workspace_id)


async def schedule_mailbox_checks(tx: Transaction, org: str, agent: str) -> None:
    """Have the workspaces of an agent that was switched or deleted look at its mailbox."""
    rows = await tx.all(
        f"""SELECT id FROM workspaces
        WHERE %(org)s IN (org, '{GLOBAL}') AND spec -> 'agents' @> %(seat)s""",
        org=org,
        seat=Jsonb([{"slug": agent}]),
    )
    for row in rows:
        await queue.set_timer(tx, queue.TimerKind.MAILBOXES, None, id=row["id"])


async def save_template(sql: Sql, org: str, slug: str, template: Template) -> None:
    await sql.all(
        """INSERT INTO workspace_templates VALUES (%(org)s, %(slug)s, %(spec)s)
        ON CONFLICT (org, slug) DO UPDATE SET spec = excluded.spec""",
        org=org,
        slug=slug,
        spec=Jsonb(template),
    )


async def templates(
    sql: Sql, org: str, *, only: str | None = None, after: str = "", limit: int = 1
) -> dict[str, Template]:
    """An organisation's own template hides a global one of the same slug."""
    rows = await sql.all(
        f"""SELECT DISTINCT ON (slug) slug, spec FROM workspace_templates
        WHERE org IN (%(org)s, '{GLOBAL}') AND slug > %(after)s
            AND slug = coalesce(%(only)s, slug)
        ORDER BY slug, org = '{GLOBAL}' LIMIT %(limit)s""",
        org=org,
        only=only,
        after=after,
        limit=limit,
    )
    return {row["slug"]: Template.model_validate(row["spec"]) for row in rows}


async def delete_template(sql: Sql, org: str, slug: str) -> bool:
    query = "DELETE FROM workspace_templates WHERE org = %(org)s AND slug = %(slug)s RETURNING 1"
    return await sql.one(query, org=org, slug=slug) is not None
