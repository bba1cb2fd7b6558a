"""A workspace's log as frames. WebSockets, server-sent events and polling all read it here."""

from typing import Any, Literal, NamedTuple
from uuid import UUID

from interlock.state.base.json_data import dumps
from interlock.state.db.pool import Sql
from interlock.state.stores.workspaces import message_log, shared_context

PAGE = 200
_STATUS_FIELDS = {"id", "conversation_id", "status", "deliveries"}


class Frame(NamedTuple):
    """One JSON message to a client. It is encoded once, however many clients get it."""

    type: str
    json: str
    cursor: int | str | None
    """None for what is not logged, such as a token or who is online."""


class _Change(NamedTuple):
    """One entry of the log, before it is encoded as a frame."""

    position: int
    kind: Literal["message", "status", "context"]
    fields: dict[str, Any]


def frame(kind: str, cursor: int | str | None = None, /, **fields: Any) -> Frame:
    """Return a frame of this type, with the fields and any cursor encoded in it."""
    position = {} if cursor is None else {"cursor": cursor}
    return Frame(kind, dumps({"type": kind, **position, **fields}).decode(), cursor)


async def read_log(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int = PAGE
) -> tuple[list[tuple[int, Frame]], int]:
    """Return the log's next frames, each after its position, and the position that they reach.

    `through` must be a revision that has committed.
    """
    if after >= through:
        return [], after
    changes = []
    for position, message in await message_log.changes(sql, workspace_id, after, through, limit):
        if position == message.cursor:
            changes.append(_Change(position, "message", {"message": message}))
        else:
            status = message.model_dump(include=_STATUS_FIELDS)
            changes.append(_Change(position, "status", {"message": status}))
    if len(changes) < through - after:  # or else messages fill every position
        entries = await shared_context.changes(sql, workspace_id, after, through, limit)
        changes += (_Change(entry.cursor, "context", {"entry": entry}) for entry in entries)
    changes.sort(key=lambda change: change.position)
    frames = [
        (position, frame(kind, position, workspace=workspace_id, **fields))
        for position, kind, fields in changes[:limit]
    ]
    is_full_page = len(frames) == limit
    return frames, changes[limit - 1].position if is_full_page else through
