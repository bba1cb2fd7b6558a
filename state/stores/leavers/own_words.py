"""A user's own threads, and their words in the rows that outlive those."""

from collections.abc import Collection
from uuid import UUID

from interlock.state.db.pool import Sql, Transaction

ERASED = "[erased]"
"""Stands where a row stays and its words have gone."""

_NOT_SPARED = "coalesce(a.thread_id <> ALL(%(spared)s::uuid[]), true)"
_REQUESTED = f"a.org = %(org)s AND a.requested_by = %(user)s AND {_NOT_SPARED}"
_OWN_ROWS = (
    "DELETE FROM crons WHERE org = %(org)s AND owner = %(user)s",
    "DELETE FROM triggers WHERE org = %(org)s AND owner = %(user)s",
    # Other people's reports stay. Each loses the user's tasks as their threads are deleted.
    "DELETE FROM rehearsals WHERE org = %(org)s AND user_id = %(user)s",
    f"UPDATE api_keys SET name = '{ERASED}' WHERE org = %(org)s AND user_id = %(user)s",
    """UPDATE identities SET email = NULL, name = NULL, sealed = NULL
    WHERE org = %(org)s AND user_id = %(user)s""",
    # The digest and the fingerprint go too: short arguments could be guessed from them.
    f"""UPDATE approvals a
    SET action = json_build_object('name', action -> 'name', 'args', '{{}}'::json), preview = NULL,
        request = NULL, message = NULL, cause = NULL, digest = NULL, fingerprint = NULL
    WHERE {_REQUESTED}""",
    f"""UPDATE decisions SET message = NULL, args = NULL
    WHERE approval_id IN (SELECT id FROM approvals a WHERE {_REQUESTED})""",
    # An approval keeps a copy of the note that settled it.
    f"""WITH blanked AS (
        UPDATE decisions d SET message = NULL, args = NULL FROM approvals a
        WHERE a.id = d.approval_id AND a.org = %(org)s AND d.decided_by = %(user)s AND {_NOT_SPARED}
        RETURNING d.id, d.approval_id
    )
    UPDATE approvals a SET message = NULL FROM blanked
    WHERE a.id = blanked.approval_id AND a.status IN ('approved', 'rejected', 'responded')
        AND blanked.id = (SELECT max(id) FROM decisions WHERE approval_id = a.id)""",
    # A notice of a failed task carries the error, which may quote them.
    f"""UPDATE procrastinate_jobs SET args = jsonb_set(args, '{{task,error}}', '"{ERASED}"')
    WHERE task_name = 'notify' AND args ->> 'org' = %(org)s
        AND args #>> '{{task,user}}' = %(user)s""",
    # The timer that watches an external task carries its caller's profile.
    """UPDATE procrastinate_jobs SET args = args #- '{caller,profile}'
    WHERE task_name = 'remote' AND args #>> '{caller,org}' = %(org)s
        AND args #>> '{caller,id}' = %(user)s""",
)


async def is_known(sql: Sql, org: str, user: str) -> bool:
    """Return whether the user has left any sign of having been here."""
    row = await sql.one(
        """SELECT 1 WHERE EXISTS (SELECT FROM threads WHERE org = %(org)s AND owner = %(user)s)
            OR EXISTS (SELECT FROM identities WHERE org = %(org)s AND user_id = %(user)s)
            OR EXISTS (SELECT FROM crons WHERE org = %(org)s AND owner = %(user)s)
            OR EXISTS (SELECT FROM memories WHERE org = %(org)s AND told_by = %(user)s)
            OR EXISTS (SELECT FROM workspaces WHERE org = %(org)s AND %(user)s = ANY(readers))
            OR EXISTS (SELECT FROM audit WHERE org = %(org)s AND actor = %(user)s)""",
        org=org,
        user=user,
    )
    return row is not None


async def threads_of(sql: Sql, org: str, user: str) -> list[UUID]:
    """Return the user's conversations, and the copies of them that nobody has carried on.

    The threads of workspaces and of workflows' steps are left out: they go with what owns them.
    """
    rows = await sql.all(
        """WITH RECURSIVE own AS (
            SELECT id::text FROM threads WHERE org = %(org)s AND owner = %(user)s
        UNION
            SELECT subject FROM audit
            WHERE org = %(org)s AND action = 'thread.deleted' AND detail ->> 'owner' = %(user)s
        ), with_copies AS (
            SELECT id FROM own
        UNION
            SELECT detail ->> 'copy' FROM with_copies JOIN audit ON subject = with_copies.id
            WHERE org = %(org)s AND action = 'thread.copied'
        )
        SELECT t.id FROM with_copies JOIN threads t ON t.id = with_copies.id::uuid
        WHERE org = %(org)s AND part_of IS NULL AND workspace_id IS NULL AND (
            owner = %(user)s OR with_copies.id NOT IN (SELECT id FROM own)
                AND NOT EXISTS (SELECT FROM runs WHERE thread_id = t.id)
        )""",
        org=org,
        user=user,
    )
    return [row["id"] for row in rows]


async def erase_rows(tx: Transaction, org: str, user: str, *, spared: Collection[UUID]) -> None:
    """Delete the user's crons, triggers and rehearsals, and blank their words in other rows.

    The approvals of the `spared` threads are left as they are.
    """
    for statement in _OWN_ROWS:
        await tx.all(statement, org=org, user=user, spared=list(spared))
