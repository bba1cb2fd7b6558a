"""Connections to outside services. Admins write them; builders see which there are."""

from litestar import Router, delete, get, put
from litestar.params import FromPath, FromQuery, JSONBody

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, page
from interlock.state.specs.agents import check_slug
from interlock.state.stores.access import connections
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
    name: FromPath[str], data: JSONBody[ConnectionSpec], caller: TheCaller, core: TheCore
) -> ConnectionSummary:
    """Create or replace a connection. Needs the role admin.

    Header values are encrypted at rest and never returned.
    """
    caller.require_admin("change connections")
    check_slug(name, "name")
    vault = core.vault
    await core.db.transact(
        lambda tx: connections.save(tx, vault, caller.org, name, data, by=caller.id)
    )
    return await connections.summary(core.db, caller.org, name)


@delete("/{name:str}")
async def delete_connection(name: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    """Delete a connection. Needs the role admin."""
    caller.require_admin("change connections")
    await core.db.transact(lambda tx: connections.delete(tx, caller.org, name, by=caller.id))


router = Router(
    "/api/connections",
    route_handlers=[list_connections, get_connection, put_connection, delete_connection],
    tags=["connections"],
)
