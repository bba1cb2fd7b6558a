"""What the people and agents of a workspace know together, by key and version."""

from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.db.pool import Sql, Transaction
from interlock.state.specs.workspaces import MAX_CONTEXT_KEYS, Entry

# The present version of a key that is not deleted.
_LIVE = "latest AND value IS NOT NULL"


def unknown(key: str) -> NotFoundError:
    """Return the error for a key that the shared context does not have."""
    return NotFoundError(f"The shared context has no key {key!r}.")


async def _select(sql: Sql, workspace_id: UUID, clauses: str, **params: Any) -> list[Entry]:
    """Return the workspace's entries that `clauses` find."""
    query = f"SELECT *, seq AS cursor FROM shared_context WHERE workspace_id = %(id)s AND {clauses}"
    return [Entry(**row) for row in await sql.all(query, id=workspace_id, **params)]


async def current(sql: Sql, workspace_id: UUID, *, after: str = "", limit: int) -> list[Entry]:
    """Return a page of the present entries, in the order of their keys."""
    clauses = f"{_LIVE} AND key > %(after)s ORDER BY key LIMIT %(limit)s"
    return await _select(sql, workspace_id, clauses, after=after, limit=limit)


async def get(sql: Sql, workspace_id: UUID, key: str) -> Entry:
    """Return the present entry of a key, or raise NotFoundError."""
    if found := await _select(sql, workspace_id, f"{_LIVE} AND key = %(key)s", key=key):
        return found[0]
    raise unknown(key)


async def versions(
    sql: Sql, workspace_id: UUID, key: str, *, below: int | None = None, limit: int
) -> list[Entry]:
    """Return a page of a key's versions, newest first."""
    clauses = "key = %(key)s AND version < %(below)s::int8 ORDER BY version DESC LIMIT %(limit)s"
    return await _select(sql, workspace_id, clauses, key=key, below=below or 2**31, limit=limit)


async def changes(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int
) -> list[Entry]:
    """Return the entries written after one position of the log and through another."""
    clauses = "seq > %(after)s AND seq <= %(through)s ORDER BY seq LIMIT %(limit)s"
    return await _select(sql, workspace_id, clauses, after=after, through=through, limit=limit)


async def outline(sql: Sql, workspace_id: UUID, *, keys: int, characters: int) -> list[str]:
    """Return a line for each of the keys written last, with its value cut to `characters`."""
    rows = await sql.all(
        f"""SELECT format('%%s (version %%s): %%s', key, version,
            CASE WHEN length(value::text) > %(length)s THEN left(value::text, %(length)s) || '...'
            ELSE value::text END) AS line
        FROM shared_context WHERE workspace_id = %(id)s AND {_LIVE}
        ORDER BY seq DESC LIMIT %(keys)s""",
        id=workspace_id,
        keys=keys,
        length=characters,
    )
    return [row["line"] for row in rows]


async def write(
    tx: Transaction,
    workspace_id: UUID,
    key: str,
    value: Any,
    *,
    version: int,
    by: str,
    seq: int,
    write_id: UUID | None = None,
) -> Entry:
    """Store a key's next version at the position `seq` of the log. A value of None deletes.

    Raises ConflictError unless `version` is the present one. A repeated `write_id` returns its
    entry and writes nothing. The caller holds the workspace's lock.
    """
    clauses = "key = %(key)s AND write_id = %(write_id)s"
    if already_written := await _select(tx, workspace_id, clauses, key=key, write_id=write_id):
        return already_written[0]
    last = next(iter(await versions(tx, workspace_id, key, limit=1)), None)
    if last is None or last.value is None:
        await _check_new_key(tx, workspace_id, key, value, version)
    elif last.version != version:
        raise ConflictError(
            f"{key!r} is at version {last.version}, by {last.updated_by}, and you gave {version}. "
            "Read it again, and write with its version."
        )
    [row] = await tx.all(
        """WITH old AS (
            UPDATE shared_context SET latest = false
            WHERE workspace_id = %(id)s AND key = %(key)s AND latest
        )
        INSERT INTO shared_context (workspace_id, key, version, value, seq, updated_by, write_id)
        VALUES (%(id)s, %(key)s, %(version)s, %(value)s, %(seq)s, %(by)s, %(write_id)s)
        RETURNING *, seq AS cursor""",
        id=workspace_id,
        key=key,
        version=last.version + 1 if last else 1,
        value=None if value is None else Json(value),
        seq=seq,
        by=by,
        write_id=write_id,
    )
    return Entry(**row)


async def _check_new_key(sql: Sql, workspace_id: UUID, key: str, value: Any, version: int) -> None:
    """Raise unless this write may create a key: with a value, version 0 and room for it."""
    if value is None:
        raise unknown(key)
    if version:
        raise ConflictError(f"{key!r} does not exist, or no longer. Write version 0 to create it.")
    query = f"SELECT count(*) FROM shared_context WHERE workspace_id = %(id)s AND {_LIVE}"
    [row] = await sql.all(query, id=workspace_id)
    if row["count"] >= MAX_CONTEXT_KEYS:
        raise InvalidError("key", f"a workspace holds at most {MAX_CONTEXT_KEYS}; delete one first")
