"""What the people and agents of a workspace know together, by key and version."""

from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.db.pool import Sql, Transaction
from interlock.state.specs.workspaces import MAX_CONTEXT_KEYS, Entry

_LIVE = "latest AND value IS NOT NULL"


def unknown(key: str) -> NotFoundError:
    return NotFoundError(f"The shared context has no key {key!r}.")


async def _select(sql: Sql, workspace_id: UUID, rest: str, **params: Any) -> list[Entry]:
    query = f"SELECT *, seq AS cursor FROM shared_context WHERE workspace_id = %(id)s AND {rest}"
    return [Entry(**row) for row in await sql.all(query, id=workspace_id, **params)]


async def current(sql: Sql, workspace_id: UUID, *, after: str = "", limit: int) -> list[Entry]:
    rest = f"{_LIVE} AND key > %(after)s ORDER BY key LIMIT %(limit)s"
    return await _select(sql, workspace_id, rest, after=after, limit=limit)


async def get(sql: Sql, workspace_id: UUID, key: str) -> Entry:
    for entry in await _select(sql, workspace_id, f"{_LIVE} AND key = %(key)s", key=key):
        return entry
    raise unknown(key)


async def versions(
    sql: Sql, workspace_id: UUID, key: str, *, below: int | None = None, limit: int
) -> list[Entry]:
    rest = "key = %(key)s AND version < %(below)s::int8 ORDER BY version DESC LIMIT %(limit)s"
    return await _select(sql, workspace_id, rest, key=key, below=below or 2**31, limit=limit)


async def changes(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int
) -> list[Entry]:
    rest = "seq > %(after)s AND seq <= %(through)s ORDER BY seq LIMIT %(limit)s"
    return await _select(sql, workspace_id, rest, after=after, through=through, limit=limit)


async def outline(sql: Sql, workspace_id: UUID, *, keys: int, characters: int) -> list[str]:
    """A line for each of the keys written last, with its value if that is short."""
    rows = await sql.all(
        f"""SELECT format('%%s (version %%s): %%s', key, version,
            CASE WHEN length(value::text) > %(most)s THEN left(value::text, %(most)s) || '...'
            ELSE value::text END) AS line
        FROM shared_context WHERE workspace_id = %(id)s AND {_LIVE}
        ORDER BY seq DESC LIMIT %(keys)s""",
        id=workspace_id,
        keys=keys,
        most=characters,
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
    """Add the version after `version`; None deletes. The caller holds the workspace's lock."""
    rest = "key = %(key)s AND write_id = %(write_id)s"
    for done in await _select(tx, workspace_id, rest, key=key, write_id=write_id):
        return done
    last = next(iter(await versions(tx, workspace_id, key, limit=1)), None)
    if last is None or last.value is None:
        await _check_new(tx, workspace_id, key, value, version)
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


async def _check_new(sql: Sql, workspace_id: UUID, key: str, value: Any, version: int) -> None:
    if value is None:
        raise unknown(key)
    if version:
        raise ConflictError(f"{key!r} does not exist, or no longer. Write version 0 to create it.")
    query = f"SELECT count(*) FROM shared_context WHERE workspace_id = %(id)s AND {_LIVE}"
    [row] = await sql.all(query, id=workspace_id)
    if row["count"] >= MAX_CONTEXT_KEYS:
        raise InvalidError("key", f"a workspace holds at most {MAX_CONTEXT_KEYS}; delete one first")
