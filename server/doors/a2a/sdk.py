"""The A2A SDK's routes, built for one request."""

import hashlib
from typing import Any

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from interlock.server.doors.a2a.handler import AgentHandler
from interlock.server.mounting import App
from interlock.state.plain import dumps

# Clients from before 0.3 look for the second.
_CARD_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")


async def app(handler: AgentHandler, path: str) -> App:
    routes: list[Any]
    if path in _CARD_PATHS:
        routes = [_card_route(path, dumps(agent_card_to_dict(await handler.card())))]
    elif path == "/":
        routes = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
    else:
        # Without the mount for a tenant: here that is the organisation in the agent's URL.
        found = create_rest_routes(handler, enable_v0_3_compat=True)
        routes = [each for each in found if isinstance(each, Route)]
    return Router(routes, redirect_slashes=False)


def _card_route(path: str, card: bytes) -> Route:
    tag = f'"{hashlib.sha256(card).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "private, max-age=60"}

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        return Response(card, headers=headers, media_type="application/json")

    return Route(path, serve)
