"""A workspace's log as frames. WebSockets, server-sent events and polling all read it here."""

from typing import Any, NamedTuple
from uuid import UUID

from interlock.state.base.json_data import dumps
from interlock.state.db.pool import Sql
from interlock.state.stores.workspaces import message_log, shared_context

PAGE = 200
_STATUS = {"id", "conversation_id", "status", "deliveries"}


class Frame(NamedTuple):
    """Encoded once, however many clients get it."""

    type: str
    json: str
    cursor: int | str | None
    """None for what is not logged, such as a token or who is online."""


def frame(kind: str, cursor: int | str | None = None, /, **fields: Any) -> Frame:
    position = {} if cursor is None else {"cursor": cursor}
    return Frame(kind, dumps({"type": kind, **position, **fields}).decode(), cursor)


async def read_log(
    sql: Sql, workspace_id: UUID, after: int, through: int, limit: int = PAGE
) -> tuple[list[tuple[int, Frame]], int]:
    """The next frames up to a revision that has committed, and the position that they reach."""
    if after >= through:
        return [], after
    found: list[tuple[int, str, dict[str, Any]]] = [
        (at, "message", {"message": message})
        if at == message.cursor
        else (at, "status", {"message": message.model_dump(include=_STATUS)})
        for at, message in await message_log.changes(sql, workspace_id, after, through, limit)
    ]
    if len(found) < through - after:
        entries = await shared_context.changes(sql, workspace_id, after, through, limit)
        found += ((entry.cursor, "context", {"entry": entry}) for entry in entries)
    found = sorted(found, key=lambda each: each[0])[:limit]
    frames = [(at, frame(kind, at, workspace=workspace_id, **rest)) for at, kind, rest in found]
    return frames, frames[-1][0] if len(frames) == limit else through
