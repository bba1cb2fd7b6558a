"""MCP over streamable HTTP. It keeps no session, so any server can take any request."""

import secrets
from typing import Any

import orjson
from litestar import Request, Response, post

from interlock.server.core import Core
from interlock.server.protocols.mcp.calls import CALL_KEY, Host
from interlock.server.runs.cancel import cancel_task
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.mounting import MountedAppResponse, import_in_thread, public_url
from interlock.state.base.caller import Caller
from interlock.state.stores.runs import runs

_SESSION = "Mcp-Session-Id"


@post("/mcp", status_code=200, tags=["mcp"])
async def serve_mcp(
    request: Request[Any, Any, Any], caller: TheCaller, core: TheCore
) -> Response[bytes]:
    """The caller's agents as MCP tools."""
    body = await request.body()
    host = Host(core, caller, public_url(core, request), request.headers.get(_SESSION))
    headers = {}
    # Before 2026-07-28 a cancel is a request of its own, which may reach another server. The
    # session's id only tells one client's request ids from another's.
    match _parsed(body):
        case {"method": "initialize"}:
            headers[_SESSION] = secrets.token_hex(16)
        case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
            await _cancel(core, caller, host.call_key(request_id))
    await import_in_thread("interlock.server.protocols.mcp.sdk")
    from interlock.server.protocols.mcp.sdk import app

    return MountedAppResponse(app(host), "/mcp", body, headers)


def _parsed(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return None  # the SDK says what is wrong with it


async def _cancel(core: Core, caller: Caller, key: str | None) -> None:
    for run in await runs.active_for(core.db, caller, ("pending", "running")) if key else ():
        if run.request.metadata.get(CALL_KEY) == key:
            await cancel_task(core, caller, run)
