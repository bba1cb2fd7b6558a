"""The wire protocol of LangGraph's Agent Server.

Routes: `assistants`, `threads`, `state` (and history), `runs`, `streams`, `crons`, `store`, and
the package `protocol` (commands and events for a whole thread).

Shared by the routes: `bodies` (what clients send), `submitting` (from a body to a run), `access`
(what a caller may read), `interrupts` (how a gate's are shown and answered) and
 `schemas` (a graph's JSON Schemas).

The `@auth.on` handlers of langgraph.json: `guard` picks the checks that a request needs, and
`authorizing` makes them.
"""

from importlib.metadata import version
from typing import Any

from litestar import Router, get
from litestar.di import Provide

from interlock.server.protocols.langgraph import (
    assistants,
    crons,
    guard,
    protocol,
    runs,
    state,
    store,
    streams,
    threads,
)
from interlock.server.protocols.langgraph.interrupts import the_viewer
from interlock.server.web.middleware.authentication import USER_CODE_AUTH


@get("/info")
async def info() -> dict[str, Any]:
    """Return the server's version and the features of the protocol that it supports."""
    return {
        "version": version("interlock"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True},
        "host": {"kind": "self-hosted"},
    }


_MODULES = (assistants, crons, protocol, runs, state, store, streams, threads)


def router(*, has_auth_handlers: bool) -> Router:
    """Return the protocol's routes. With handlers in langgraph.json, each request passes those."""
    return Router(
        "/",
        route_handlers=[info, *(handler for module in _MODULES for handler in module.handlers)],
        dependencies={"viewer": Provide(the_viewer)},
        guards=[guard.authorize_request] if has_auth_handlers else [],
        opt=USER_CODE_AUTH,
        tags=["langgraph"],
    )
