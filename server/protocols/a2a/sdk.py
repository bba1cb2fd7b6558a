"""The A2A SDK's routes, built for one request."""

import hashlib
from email.utils import formatdate
from typing import Any
from urllib.parse import quote

from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from interlock.server.protocols.a2a.card import agent_card
from interlock.server.protocols.a2a.handler import AgentHandler
from interlock.server.tasks.listings import listing_of
from interlock.server.web.mounting import App
from interlock.state.base.caller import GLOBAL
from interlock.state.base.json_data import dumps

# Clients from before 0.3 look for the second.
_CARD_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")


async def app(handler: AgentHandler, path: str) -> App:
    routes: list[Any]
    if path in _CARD_PATHS:
        routes = [await _card_route(handler, path)]
    elif path == "/":
        routes = list(map(_rpc, create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)))
    else:
        # Without the mount for a tenant: here that is the organisation in the agent's URL.
        found = create_rest_routes(handler, enable_v0_3_compat=True)
        routes = [_rest(each) for each in found if isinstance(each, Route)]
    return Router(routes, redirect_slashes=False)


def _rpc(route: Route) -> Route:
    async def serve(request: Request) -> Response:
        kind = request.headers.get("content-type", "application/json")
        if "json" not in kind.lower():
            error = ContentTypeNotSupportedError(f"Send application/json, not {kind}.")
            return JSONResponse(build_error_response(None, error))
        response: Response = await route.endpoint(request)
        return response

    return Route(route.path, serve, methods=route.methods)


def _rest(route: Route) -> Route:
    """Every client reads plain JSON, so A2A's own media type goes to those that ask for it."""

    async def serve(request: Request) -> Response:
        response: Response = await route.endpoint(request)
        asks = A2A_JSON_MEDIA_TYPE in request.headers.get("accept", "")
        if response.media_type == A2A_JSON_MEDIA_TYPE and not asks:
            response.headers["Content-Type"] = "application/json"
        return response

    return Route(route.path, serve, methods=route.methods)


async def _card_route(handler: AgentHandler, path: str) -> Route:
    """One document for both versions: each kind of client finds its own fields in it."""
    core, org, slug = handler.core, handler.org, handler.agent
    target = await core.compiler.target(handler.caller.org, slug, only_global=org == GLOBAL)
    agent = await listing_of(core, target)
    url = f"{handler.base_url}/a2a/{quote(org, safe='')}/{quote(slug, safe='')}"
    card = dumps(agent_card_to_dict(agent_card(agent, url)))
    tag = f'"{hashlib.sha256(card).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "private, max-age=60"}
    if agent.created:
        headers["Last-Modified"] = formatdate(agent.created, usegmt=True)

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        return Response(card, headers=headers, media_type="application/json")

    return Route(path, serve)
