"""Connections to outside services. Admins write them; builders see which there are."""

import asyncio
from typing import Annotated, Any

import orjson
from litestar import Response, Router, delete, get, put
from litestar.params import FromPath, FromQuery, JSONBody

from interlock.server.api.versioning import IfMatch, IfNoneMatch, expected_version
from interlock.server.connections import ToolList, list_tools, save_connection
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, json_response, page
from interlock.server.web.schemas import ParsedAs
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import dumps
from interlock.state.stores.access import connections, openapi_documents
from interlock.state.stores.access.connections import ConnectionSpec, ConnectionSummary


@get("/")
async def list_connections(
    caller: TheCaller, core: TheCore, after: FromQuery[str] = "", limit: Limit = 100
) -> Page[ConnectionSummary]:
    """List your organisation's connections by name. Needs the role builder or admin."""
    caller.require_builder("see connections")
    found = await connections.summaries(core.db, caller.org, after=after, limit=limit + 1)
    return page(found, limit, lambda connection: connection.name)


@get("/{name:str}")
async def get_connection(
    name: FromPath[str], caller: TheCaller, core: TheCore
) -> ConnectionSummary:
    """Get a connection, without its header values. Needs the role builder or admin."""
    caller.require_builder("see connections")
    return await connections.summary(core.db, caller.org, name)


@put("/{name:str}")
async def put_connection(
    name: FromPath[str],
    data: JSONBody[Annotated[dict[str, Any], ParsedAs(ConnectionSpec)]],
    caller: TheCaller,
    core: TheCore,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> ConnectionSummary:
    """Create or replace a connection. Needs the role admin.

    Header values and a client secret are encrypted at rest and never returned. Those that you leave
    out are kept while the URL's host stays the same. An OpenAPI document is read now, and the
    answer names its operations that cannot be offered.

    Send `If-Match` with the `version` that you read so as not to overwrite another's edit, or
    `If-None-Match: *` to create only.
    """
    return await save_connection(
        core, caller, name, data, expected_version(if_match, if_none_match)
    )


@get("/{name:str}/tools")
async def get_connection_tools(
    name: FromPath[str], caller: TheCaller, core: TheCore
) -> Response[ToolList]:
    """List an MCP server's tools, or an OpenAPI document's operations.

    Needs the role builder or admin.
    """
    tools = await list_tools(core, caller, name)
    # Together they can be megabytes of schemas, so other threads run between them.
    items = await asyncio.to_thread(lambda: [orjson.Fragment(dumps(tool)) for tool in tools.items])
    return json_response({"items": items, "left_out": tools.left_out})


@get("/{name:str}/openapi")
async def get_connection_document(
    name: FromPath[str], caller: TheCaller, core: TheCore
) -> Response[bytes]:
    """Get a connection's OpenAPI document as it was saved, in JSON. Needs the role admin."""
    caller.require_admin("see a connection's document")
    document = await openapi_documents.find(core.db, caller.org, name)
    if document is None:
        raise NotFoundError(f"There is no connection {name!r} with an OpenAPI document.")
    return Response(document.encoded, media_type="application/json")


@delete("/{name:str}")
async def delete_connection(name: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    """Delete a connection. Needs the role admin."""
    caller.require_admin("change connections")
    await core.db.transact(lambda tx: connections.delete(tx, caller.org, name, by=caller.id))


router = Router(
    "/api/connections",
    route_handlers=[
        list_connections,
        get_connection,
        put_connection,
        get_connection_tools,
        get_connection_document,
        delete_connection,
    ],
    tags=["connections"],
)
