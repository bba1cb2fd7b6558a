"""A2A 1.0 and 0.3, as JSON-RPC at an agent's URL and as REST below it.

sdk      The A2A SDK's routes, and the route of the card
handler  What each of A2A's methods does
parsing  Reading requests as Interlock's own types
streams  A task's updates as A2A events
errors   Interlock's errors as A2A's
card     An agent's card
"""

from typing import Any

from litestar import HttpMethod, Request, Response, Router, route
from litestar.params import FromPath

from interlock.server.tasks.start import check_org
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.mounting import MountedAppResponse, import_sdk, public_url
from interlock.state.base.json_sizes import check_request_size

_MAX_VALUES = 10_000  # the SDK turns each into a message of its own, in Python


@route(["/", "/{rest:path}"], http_method=[HttpMethod.GET, HttpMethod.POST, HttpMethod.DELETE])
async def serve_a2a(
    org: FromPath[str],
    agent: FromPath[str],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
) -> Response[bytes]:
    """Talk to an agent over A2A 1.0 or 0.3.

    Post JSON-RPC to the agent's URL, or use A2A's REST paths below it. The agent's card is at
    `.well-known/agent-card.json`.
    """
    check_org(caller, org, agent)
    body = await request.body()
    await check_request_size(body, _MAX_VALUES)
    # The SDK is slow to import, so the first request loads it, off the event loop.
    await import_sdk("a2a")
    from interlock.server.protocols.a2a.handler import AgentHandler
    from interlock.server.protocols.a2a.sdk import build_app

    handler = AgentHandler(core, caller, org, agent, public_url(core, request))
    path = "/" + request.path_params.get("rest", "").strip("/")
    return MountedAppResponse(await build_app(handler, path), path, body)


router = Router("/a2a/{org:str}/{agent:str}", route_handlers=[serve_a2a], tags=["a2a"])
