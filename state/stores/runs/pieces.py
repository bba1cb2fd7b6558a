"""Copying, rewriting and deleting the pieces that a thread's long values share."""

from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from interlock.state.base.pace import off_the_loop
from interlock.state.base.pieces import keys_in
from interlock.state.db.arrays import pack
from interlock.state.db.langgraph.outlined_values import OUTLINE
from interlock.state.db.outlines import INSERT, Encoding, Piece, head_of, parameters_of
from interlock.state.db.pool import Transaction
from interlock.state.stores.runs import events
from interlock.state.stores.runs.threads import BUSY


@dataclass(frozen=True)
class _Place:
    """A column that holds outlines."""

    table: str
    column: str
    where: str
    """Selects the rows with an outline of the thread `id`."""
    encoding: Encoding
    prefix: bytes = b""
    """What the column has before the outline."""

    @property
    def query(self) -> str:
        outline = f"substring({self.column} FROM {len(self.prefix) + 1})"
        return f"SELECT ctid::text, {outline} AS outline FROM {self.table} WHERE {self.where}"


_IN_CHECKPOINTS = f"thread_id = %(id)s::uuid::text AND type = '{OUTLINE}'"
_IN_EVENTS = f"run_id IN (SELECT id FROM runs WHERE thread_id = %(id)s) AND {events.IS_OUTLINE}"
_PLACES = (
    _Place("checkpoint_blobs", "blob", _IN_CHECKPOINTS, "msgpack"),
    _Place("checkpoint_writes", "blob", _IN_CHECKPOINTS, "msgpack"),
    _Place("runs", "output_outline", "thread_id = %(id)s AND output_outline IS NOT NULL", "json"),
    _Place("events", "data", _IN_EVENTS, "json", events.OUTLINE_MARK),
)


async def copy(tx: Transaction, source: UUID, thread_id: UUID) -> None:
    """Give a new thread the pieces that its checkpoints, copied from `source`, refer to."""
    await tx.all(
        """INSERT INTO pieces (thread_id, key, is_group, data)
        SELECT %(id)s, key, is_group, data FROM pieces WHERE thread_id = %(source)s""",
        id=thread_id,
        source=source,
    )
    await delete_unused(tx, thread_id)


async def delete_unused(tx: Transaction, thread_id: UUID) -> None:
    """Delete the pieces that nothing in a thread refers to, unless the thread is busy.

    A run may yet refer to any piece that it has seen. The lock keeps a new run out.
    """
    await tx.all("SELECT FROM threads WHERE id = %(id)s FOR UPDATE", id=thread_id)
    if await tx.one(f"SELECT 1 FROM threads t WHERE id = %(id)s AND {BUSY}", id=thread_id):
        return
    outlines = " UNION ".join(f"SELECT outline FROM ({place.query}) found" for place in _PLACES)
    unread = [row["outline"] for row in await tx.all(outlines, id=thread_id)]
    rows = await tx.all(
        """SELECT key, CASE WHEN is_group THEN data ELSE '' END AS members FROM pieces
        WHERE thread_id = %(id)s""",
        id=thread_id,
    )

    def unused_keys() -> list[bytes]:
        unused = {row["key"]: row["members"] for row in rows}
        while unread:
            unread.extend(unused.pop(key) for key in keys_in(unread.pop()) if key in unused)
        return list(unused)

    await _delete(tx, thread_id, await off_the_loop(unused_keys))


async def _delete(tx: Transaction, thread_id: UUID, keys: list[bytes]) -> None:
    if keys:
        query = "DELETE FROM pieces WHERE thread_id = %(id)s AND key = ANY(%(keys)b::bytea[])"
        await tx.all(query, id=thread_id, keys=await off_the_loop(pack, "bytea", keys))


async def rewrite(
    tx: Transaction, thread_id: UUID, change: Callable[[bytes, Encoding], bytes]
) -> None:
    """Apply a change to each piece of a thread's long values. The thread is locked, and not busy.

    A piece that changes gets a new key, as do the groups above it, so no digest of it stays.
    """
    rows = await tx.all(
        "SELECT key, is_group, data FROM pieces WHERE thread_id = %(id)s", id=thread_id
    )
    old = {row["key"]: Piece(**row) for row in rows}
    new: dict[bytes, Piece] = {}

    def rewritten(outline: bytes, encoding: Encoding) -> bytes:
        keys = keys_in(outline)
        for key in keys:
            if key not in new:
                piece = old[key]
                data = (rewritten if piece.is_group else change)(piece.data, encoding)
                new[key] = Piece.of(data, is_group=piece.is_group)
        return head_of(outline) + b"".join(new[key].key for key in keys)

    for place in _PLACES:
        for row in await tx.all(f"{place.query} FOR NO KEY UPDATE", id=thread_id):
            outline = await off_the_loop(rewritten, row["outline"], place.encoding)
            if outline != row["outline"]:
                await tx.all(
                    f"UPDATE {place.table} SET {place.column} = %(new)s WHERE ctid = %(ctid)s::tid",
                    new=place.prefix + outline,
                    ctid=row["ctid"],
                )
    kept = {piece.key: piece for piece in new.values()}
    changed = (piece for key, piece in kept.items() if key not in old)
    await tx.all(INSERT, id=thread_id, **parameters_of(changed))
    await _delete(tx, thread_id, list(old.keys() - kept.keys()))
