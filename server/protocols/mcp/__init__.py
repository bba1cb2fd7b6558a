"""MCP over streamable HTTP. It keeps no session, so any server can take any request.

sdk        The MCP SDK's server: listing tools, and following a call's task to its result
catalog    Finding a tool by name, and paging through all of them
agents     One tool for each agent
workflows  One tool for each saved workflow
tasks      The tools GetTask and CancelTask
tools      The types that those share: a tool, a toolbox and the calling host
"""

import secrets
from typing import Any

import orjson
from litestar import Request, Response, post

from interlock.server.core import Core
from interlock.server.protocols.mcp.tools import CALL_KEY, Host
from interlock.server.runs.cancel import cancel_task
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.mounting import MountedAppResponse, import_sdk, public_url
from interlock.server.web.requests import read_json
from interlock.state.base.caller import Caller
from interlock.state.stores.runs import runs

_SESSION_HEADER = "Mcp-Session-Id"


@post("/mcp", status_code=200, tags=["mcp"])
async def serve_mcp(
    request: Request[Any, Any, Any], caller: TheCaller, core: TheCore
) -> Response[bytes]:
    """Call your agents and saved workflows as MCP tools, over streamable HTTP.

    A call returns when its task ends or pauses. The tools `GetTask` and `CancelTask` fetch and
    stop a task. No tool votes for an approver.
    """
    body = await request.body()
    host = Host(core, caller, public_url(core, request), request.headers.get(_SESSION_HEADER))
    headers = {}
    # Before 2026-07-28 a cancel is a request of its own, which may reach another server. The
    # session's id only tells one client's request ids from another's.
    match await _json_or_none(body):
        case {"method": "initialize"}:
            headers[_SESSION_HEADER] = secrets.token_hex(16)
        case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
            await _cancel_call(core, caller, host.call_key(request_id))
    # The SDK is slow to import, so the first request loads it, off the event loop.
    await import_sdk("mcp")
    from interlock.server.protocols.mcp.sdk import build_app

    return MountedAppResponse(build_app(host), "/mcp", body, headers)


async def _json_or_none(body: bytes) -> Any:
    """Parse a request's body. Invalid JSON gives None, and is left for the SDK to report."""
    try:
        return await read_json(body)
    except orjson.JSONDecodeError:
        return None


async def _cancel_call(core: Core, caller: Caller, call_key: str | None) -> None:
    """Cancel the caller's active task that the tool call with this key started."""
    if not call_key:
        return
    for run in await runs.active_for(core.db, caller, ("pending", "running")):
        if run.request.metadata.get(CALL_KEY) == call_key:
            await cancel_task(core, caller, run)
