"""A project: all of an organisation's specs, applied or exported at once."""

from typing import Any

from litestar import Request, Response, Router, get, post
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.params import JSONBody

from interlock.server.projects.applying import apply_project
from interlock.server.projects.exporting import export_project
from interlock.server.projects.parts.part import Job
from interlock.server.projects.shapes import Applied, ApplyRequest, ProjectSpecs
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import model_response
from interlock.server.web.requests import LongRequest

_MAX_PROJECT_BYTES = 100_000_000


async def _only_builders(
    connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler
) -> None:
    """Refuse others before their body is read, since it may be large."""
    connection.user.require_builder("apply a project")


@get("/")
async def get_project(caller: TheCaller, core: TheCore) -> Response[ProjectSpecs]:
    """Export your organisation's specs, with null for each secret and each document's content.

    A builder gets agents, workflows and triggers. An admin also gets the other kinds.
    """
    caller.require_builder("export a project")
    return await model_response(await export_project(Job(core, caller)))


@post(
    "/apply",
    status_code=200,
    guards=[_only_builders],
    request_class=LongRequest,
    request_max_body_size=_MAX_PROJECT_BYTES,
)
async def apply(
    data: JSONBody[ApplyRequest], request: Request[Any, Any, Any], caller: TheCaller, core: TheCore
) -> Response[Applied]:
    """Make the server match these specs: all of them or none.

    Each is checked and audited as its own PUT would be, and needs the same role. They may name
    each other in any order. One that equals what is stored makes no new version.
    """
    job = Job(core, caller, data, server_url=str(request.base_url))
    return await model_response(await apply_project(job))


router = Router("/api/project", route_handlers=[get_project, apply], tags=["project"])
