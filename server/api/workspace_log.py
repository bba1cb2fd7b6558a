"""A workspace's messages, and its log of messages, statuses and context changes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal
from uuid import UUID

import orjson
from litestar import Request, Response, Router, get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody, QueryParameter

from interlock.server.web.dependencies import TheCaller, TheCore, TheLiveWorkspaces
from interlock.server.web.long_replies import list_response
from interlock.server.web.middleware.revocation import ENDS_ON_EXPIRY
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.server.web.streams import event_stream, sse
from interlock.server.workspaces.live import start_cursor
from interlock.server.workspaces.log import read_log
from interlock.server.workspaces.writer import send
from interlock.state.base.errors import NotFoundError
from interlock.state.records.workspace_messages import Draft, Kind, Message, Status
from interlock.state.stores.workspaces import message_log, workspaces
from interlock.state.stores.workspaces.message_log import MessageFilter

Id = FromPath[UUID]
QueryText = Annotated[str | None, QueryParameter(max_length=1000)]


@post("/messages")
async def send_message(
    workspace_id: Id, data: JSONBody[Draft], caller: TheCaller, core: TheCore
) -> Message:
    """Send a message in a workspace, and get it back with its deliveries.

    Sending the same `id` again returns the first message and sends nothing.
    """
    return await send(core, caller, workspace_id, data)


@get("/messages")
async def list_workspace_messages(
    workspace_id: Id,
    caller: TheCaller,
    core: TheCore,
    q: QueryText = None,
    conversation_id: FromQuery[UUID | None] = None,
    sender: QueryText = None,
    recipient: QueryText = None,
    topic: QueryText = None,
    kind: FromQuery[Kind | None] = None,
    status: FromQuery[Status | None] = None,
    order: FromQuery[Literal["asc", "desc"]] = "asc",
    after: QueryText = None,
    limit: Limit = 100,
) -> Page[Message]:
    """List or search a workspace's messages, oldest first, or newest first with `order=desc`.

    `after` is a cursor or a message's id.
    """
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    message_filter = MessageFilter(
        q=q,
        conversation_id=conversation_id,
        sender=sender,
        recipient=recipient,
        topic=topic,
        kind=kind,
        status=status,
    )
    cursor = await message_log.cursor_of(core.db, workspace_id, after) if after else None
    found = await message_log.search(
        core.db, workspace_id, message_filter, after=cursor, limit=limit + 1, order=order
    )
    return page(found, limit, lambda message: message.cursor)


@get("/messages/{message_id:uuid}")
async def get_message(
    workspace_id: Id, message_id: Id, caller: TheCaller, core: TheCore
) -> Message:
    """Get one message of a workspace."""
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    return await message_log.get(core.db, workspace_id, message_id)


@get("/messages/{message_id:uuid}/trace")
async def trace_message(
    workspace_id: Id, message_id: Id, caller: TheCaller, core: TheCore
) -> Page[Message]:
    """List the messages that led to this one or followed from it, by `reply_to`, oldest first."""
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    message = await message_log.get(core.db, workspace_id, message_id)
    return Page(items=await message_log.trace(core.db, workspace_id, message), next=None)


@get("/events", opt=ENDS_ON_EXPIRY)
async def read_events(
    workspace_id: Id,
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    live_workspaces: TheLiveWorkspaces,
    after: Position = None,
    limit: Limit = 100,
    resumed: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0)] = None,
) -> Response[Any]:
    """Read a page of a workspace's log: its messages, their statuses and its context changes.

    With `Accept: text/event-stream`, it streams the frames of `/ws` as they come. Send
    `Last-Event-ID` to resume that stream.
    """
    workspace = await workspaces.get(core.db, caller, workspace_id)
    if "text/event-stream" not in request.headers.get("accept", ""):
        start = start_cursor(workspace, after or 0)
        frames, cursor = await read_log(core.db, workspace_id, start, workspace.revision, limit)
        # The frames are JSON already; a Fragment is written out as it is.
        items = [orjson.Fragment(frame.json) for _position, frame in frames]
        next_page = str(cursor) if cursor < workspace.revision else None
        return await list_response({"items": items, "next": next_page, "cursor": cursor})
    # A client that reconnects repeats its first URL, so `Last-Event-ID` wins over `after`.
    start = start_cursor(workspace, after if resumed is None else resumed)

    async def event_chunks() -> AsyncGenerator[bytes]:
        """Yield an `ok` event with the starting cursor, then the workspace's frames as events."""
        yield sse("ok", b'{"type":"ok","cursor":%d}' % start, start)
        # The stream ends when the caller loses the workspace.
        with suppress(NotFoundError):
            async with aclosing(live_workspaces.follow(caller, workspace, start)) as batches:
                async for batch in batches:
                    yield b"".join(
                        sse(frame.type, frame.json.encode(), frame.cursor) for frame in batch
                    )

    return event_stream(event_chunks())


router = Router(
    "/api/workspaces/{workspace_id:uuid}",
    route_handlers=[
        send_message,
        list_workspace_messages,
        get_message,
        trace_message,
        read_events,
    ],
    tags=["workspaces"],
)
