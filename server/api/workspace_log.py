"""What is said in a workspace: messages, shared context, and the log that holds both."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal
from uuid import UUID

import orjson
from litestar import Request, Response, Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody, QueryParameter

from interlock.server.web.dependencies import TheCaller, TheCore, TheLiveWorkspaces
from interlock.server.web.responses import Limit, Page, Position, json_response, page
from interlock.server.web.streams import event_stream, sse
from interlock.server.workspaces import outside_agents
from interlock.server.workspaces.live import start_cursor
from interlock.server.workspaces.log import read_log
from interlock.server.workspaces.outside_agents import Ack, Poll, Taken
from interlock.server.workspaces.writer import as_member, send
from interlock.state.base.errors import NotFoundError, UnauthenticatedError
from interlock.state.records.workspace_messages import Draft, Kind, Message, Status
from interlock.state.specs.workspaces import Entry, Write
from interlock.state.stores.workspaces import message_log, shared_context, workspaces
from interlock.state.stores.workspaces.message_log import MessageFilter

Id = FromPath[UUID]
QueryText = Annotated[str | None, QueryParameter(max_length=1000)]
# The fields that GET returns and PUT ignores.
_READ_ONLY = Entry.model_fields.keys() - Write.model_fields.keys()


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


@get("/events")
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
        return json_response({"items": items, "next": next_page, "cursor": cursor})
    # A client that reconnects repeats its first URL, so `Last-Event-ID` wins over `after`.
    start = start_cursor(workspace, after if resumed is None else resumed)
    check_credential = core.credentials.validity_check(request.scope["state"]["credential"])

    async def event_chunks() -> AsyncGenerator[bytes]:
        """Yield an `ok` event with the starting cursor, then the workspace's frames as events."""
        yield sse("ok", b'{"type":"ok","cursor":%d}' % start, start)
        # The stream ends when the caller loses the workspace or their credential stops being valid.
        with suppress(NotFoundError, UnauthenticatedError):
            async with aclosing(live_workspaces.follow(caller, workspace, start)) as batches:
                async for batch in batches:
                    await check_credential()
                    yield b"".join(
                        sse(frame.type, frame.json.encode(), frame.cursor) for frame in batch
                    )

    return event_stream(event_chunks())


@get("/context")
async def list_context(
    workspace_id: Id, caller: TheCaller, core: TheCore, after: QueryText = None, limit: Limit = 100
) -> Page[Entry]:
    """List the current entries of a workspace's shared context, by key."""
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    found = await shared_context.current(core.db, workspace_id, after=after or "", limit=limit + 1)
    return page(found, limit, lambda entry: entry.key)


@get("/context/{key:str}")
async def read_context(
    workspace_id: Id, key: FromPath[str], caller: TheCaller, core: TheCore
) -> Entry:
    """Get the current value and version of an entry of the shared context."""
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    return await shared_context.get(core.db, workspace_id, key)


@get("/context/{key:str}/versions")
async def list_context_versions(
    workspace_id: Id,
    key: FromPath[str],
    caller: TheCaller,
    core: TheCore,
    after: Position = None,
    limit: Limit = 100,
) -> Page[Entry]:
    """List the versions of an entry of the shared context, newest first."""
    await workspaces.get(core.db, caller, workspace_id)  # raises unless the caller may see it
    found = await shared_context.versions(core.db, workspace_id, key, below=after, limit=limit + 1)
    if not found and after is None:
        raise shared_context.unknown(key)
    return page(found, limit, lambda entry: entry.version)


@put("/context/{key:str}")
async def write_context(
    workspace_id: Id,
    key: FromPath[str],
    data: JSONBody[dict[str, Any]],
    caller: TheCaller,
    core: TheCore,
) -> Entry:
    """Create or change an entry of the shared context.

    Send `value` and the `version` that you read, or all that GET returned. A stale version gets
    409.
    """
    writable_fields = {name: value for name, value in data.items() if name not in _READ_ONLY}
    write = Write.parse(writable_fields | {"key": key})
    return await as_member(
        core,
        caller,
        workspace_id,
        lambda writer: writer.write_context(key, write.value, write.version, caller.id),
    )


@delete("/context/{key:str}")
async def delete_context(
    workspace_id: Id,
    key: FromPath[str],
    caller: TheCaller,
    core: TheCore,
    version: FromQuery[int] = 0,
) -> None:
    """Delete an entry of the shared context. Any `version` but the current one gets 409."""
    # Writing None deletes the entry.
    await as_member(
        core,
        caller,
        workspace_id,
        lambda writer: writer.write_context(key, None, version, caller.id),
    )


@post("/agents/{agent:str}/take", status_code=200)
async def take_message(
    workspace_id: Id, agent: FromPath[str], data: JSONBody[Poll], caller: TheCaller, core: TheCore
) -> Taken | None:
    """Take an outside agent's next message, or get null if none comes within `wait_seconds`.

    The agent gets no other until it acknowledges this one or its lease runs out.
    """
    return await outside_agents.take(
        core, caller, workspace_id, agent, data.lease_seconds, data.wait_seconds
    )


@post("/deliveries/{delivery_id:uuid}/ack", status_code=204)
async def acknowledge_message(
    workspace_id: Id, delivery_id: Id, data: JSONBody[Ack], caller: TheCaller, core: TheCore
) -> None:
    """Acknowledge a message that an outside agent took, with its reply or its error.

    A message that failed is offered again while the workspace allows retries.
    """
    await outside_agents.acknowledge(core, caller, workspace_id, delivery_id, data)


router = Router(
    "/api/workspaces/{workspace_id:uuid}",
    route_handlers=[
        send_message,
        list_workspace_messages,
        get_message,
        trace_message,
        read_events,
        list_context,
        read_context,
        list_context_versions,
        write_context,
        delete_context,
        take_message,
        acknowledge_message,
    ],
    tags=["workspaces"],
)
