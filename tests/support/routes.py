"""The application's real route table, so that a test of every route cannot miss a new one."""

import asyncio
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

from litestar.routes import HTTPRoute, WebSocketRoute

from interlock.graphs.user_code.config import UserCode
from interlock.server.app import create_app
from interlock.server.core import open_core, postgres
from interlock.state.base.settings import Settings

WEBSOCKET = "WEBSOCKET"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@dataclass(frozen=True)
class Route:
    method: str
    template: str
    """As declared, such as /threads/{thread_id:uuid}."""

    def __str__(self):
        return f"{self.method} {re.sub(r':[a-z]+}', '}', self.template)}"

    def path(self, **values):
        """With the parameters that are not given made up."""

        def fill(found):
            return str(values.get(found[1], 1 if found[2] == "int" else uuid.uuid4()))

        return re.sub(r"{(\w+):(\w+)}", fill, self.template)


def routes_of(server):
    """One per method. A mounted application takes any method, at and below its path."""
    settings = Settings(data_dir=Path(server.env["INTERLOCK_DATA_DIR"]), embeddings="none")

    async def declared(address):
        async with open_core(settings, UserCode(), address) as core:
            return create_app(core).routes

    with postgres(settings) as address:
        return [each for route in asyncio.run(declared(address)) for each in _spread(route)]


def _spread(route):
    if isinstance(route, HTTPRoute):
        return [Route(method, route.path) for method in sorted(route.route_handler_map)]
    if isinstance(route, WebSocketRoute):
        return [Route(WEBSOCKET, route.path)]
    below = [f"{route.path.rstrip('/')}/{{below:str}}"] if route.route_handler.is_mount else []
    return [Route(how, path) for path in (route.path, *below) for how in (*_METHODS, WEBSOCKET)]
