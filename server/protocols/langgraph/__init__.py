"""The wire protocol of LangGraph's Agent Server."""

from importlib.metadata import version
from typing import Any

from litestar import Router, get

from interlock.server.protocols.langgraph import (
    assistants,
    authorizing,
    crons,
    protocol,
    runs,
    state,
    store,
    streams,
    threads,
)
from interlock.server.web.middleware.authentication import USER_CODE_AUTH


@get("/info")
async def info() -> dict[str, Any]:
    return {
        "version": version("interlock"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True},
        "host": {"kind": "self-hosted"},
    }


_MODULES = (assistants, crons, protocol, runs, state, store, streams, threads)
router = Router(
    "/",
    route_handlers=[info, *(handler for module in _MODULES for handler in module.handlers)],
    guards=[authorizing.guard],
    opt=USER_CODE_AUTH,
    tags=["langgraph"],
)
