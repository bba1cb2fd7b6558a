"""A2A 1.0 and 0.3, as JSON-RPC at an agent's URL and as REST below it."""

from typing import Any

from litestar import HttpMethod, Request, Response, Router, route
from litestar.params import FromPath

from interlock.server.tasks.start import check_org
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.mounting import MountedAppResponse, import_in_thread, public_url


@route(["/", "/{rest:path}"], http_method=[HttpMethod.GET, HttpMethod.POST, HttpMethod.DELETE])
async def serve_a2a(
    org: FromPath[str],
    agent: FromPath[str],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
) -> Response[bytes]:
    """The agent's card is at `.well-known/agent-card.json`."""
    check_org(caller, org, agent)
    await import_in_thread("interlock.server.protocols.a2a.sdk")
    from interlock.server.protocols.a2a.handler import AgentHandler
    from interlock.server.protocols.a2a.sdk import app

    handler = AgentHandler(core, caller, org, agent, public_url(core, request))
    path = "/" + request.path_params.get("rest", "").strip("/")
    return MountedAppResponse(await app(handler, path), path, await request.body())


router = Router("/a2a/{org:str}/{agent:str}", route_handlers=[serve_a2a], tags=["a2a"])
