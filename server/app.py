"""The Litestar application, and what langgraph.json puts around it."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

from litestar import Litestar
from litestar.config.cors import CORSConfig
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme, Server
from litestar.types import Scope

from interlock.server.api import (
    actions,
    activity,
    agents,
    approvals,
    audit,
    cases,
    catalogue,
    connections,
    dependencies,
    differences,
    documents,
    executions,
    freeze,
    health,
    identity,
    jwks,
    login,
    memories,
    models,
    notifications,
    outside_agents,
    policies,
    project,
    rehearsals,
    slack,
    spending_limits,
    traces,
    triggers,
    users,
    workflows,
    workspace_context,
    workspace_log,
    workspace_templates,
    workspaces,
)
from interlock.server.console import pages
from interlock.server.console.reference import ReferenceDocument, ReferencePage
from interlock.server.console.rendering import Site
from interlock.server.console.sign_in import ask_to_sign_in
from interlock.server.core import Core
from interlock.server.protocols import a2a, langgraph, mcp, openai, tasks
from interlock.server.protocols.websocket import connection
from interlock.server.web.dependencies import TheCore
from interlock.server.web.errors import problem_response
from interlock.server.web.long_replies import encode_pages
from interlock.server.web.middleware.admission import Senders, admit
from interlock.server.web.middleware.headers import forward_headers
from interlock.server.web.middleware.hops import count_hops
from interlock.server.web.middleware.known_parameters import refuse_unknown_parameters
from interlock.server.web.middleware.observe import observe
from interlock.server.web.middleware.prefix import mount_below
from interlock.server.web.middleware.rate_limit import RateLimiter, limit_rate
from interlock.server.web.middleware.shedding import RequestLine, shed_load
from interlock.server.web.mounting import App
from interlock.server.web.requests import BoundedRequest
from interlock.server.web.schemas import DescribedModels, ParsedBodies
from interlock.server.web.user_app import (
    CombinedApp,
    entrance_handler,
    pass_user_middleware,
    restore_path,
)
from interlock.server.workspaces.live import LiveWorkspaces
from interlock.state.base.caller import Caller
from interlock.state.base.errors import UnauthenticatedError
from interlock.state.base.json_sizes import MAX_BYTES

_REQUESTS_PER_CONNECTION = 6  # served at once: enough to keep the pool busy
# A browser's client needs these to name its run, to reconnect and to page.
_EXPOSED_HEADERS = ["Content-Location", "Location", "ETag", "Retry-After", "X-Pagination-Next"]


def _cors_config(core: Core) -> CORSConfig:
    """Return the CORS settings of langgraph.json. By default, they admit loopback origins."""
    options: dict[str, Any] = core.user_code.config.http.cors.model_dump()
    options["expose_headers"] += _EXPOSED_HEADERS
    return CORSConfig(**options)


def create_asgi_app(core: Core) -> App:
    """Build all that is served: Interlock's routes and the user's, below any `mount_prefix`."""
    interlock = create_app(core)
    app: App = interlock
    if user_app := core.user_code.app:
        entrance = Litestar(
            [entrance_handler(core)],
            openapi_config=None,
            state=interlock.state,
            middleware=[restore_path, *interlock.state.admission],
            **_shared_options(core),
        )
        app = CombinedApp(core, user_app, interlock=interlock, entrance=entrance)
    prefix = core.user_code.config.http.mount_prefix
    return mount_below(app, prefix) if prefix else app


def _admission(core: Core, rate_limiter: RateLimiter) -> list[Any]:
    """Return the middleware that every request passes, whoever's route it is for."""
    settings = core.settings
    new_line = partial(
        RequestLine,
        at_once=settings.database_connections * _REQUESTS_PER_CONNECTION,
        waiting=settings.waiting_requests,
        is_behind=lambda: core.db.is_busy,
    )
    urgent_rate_limiter = RateLimiter(settings.requests_per_second)
    return [
        partial(observe, metrics=core.clients.metrics),
        partial(
            admit,
            core=core,
            senders=Senders(core),
            limit_rate=partial(limit_rate, ordinary=rate_limiter, urgent=urgent_rate_limiter),
            shed_load=partial(shed_load, ordinary=new_line(), urgent=new_line()),
        ),
        count_hops,
    ]


def _shared_options(core: Core) -> dict[str, Any]:
    """Return Litestar's options that hold for Interlock's routes and for the user's."""
    return {
        "exception_handlers": {Exception: problem_response, UnauthenticatedError: ask_to_sign_in},
        "request_max_body_size": MAX_BYTES,
        "cors_config": _cors_config(core),
        "logging_config": None,
    }


def _configured_middleware(core: Core) -> Iterator[Any]:
    """Yield the middleware that langgraph.json adds to Interlock's routes."""
    http = core.user_code.config.http
    if http.app and http.middleware_order == "auth_first":
        yield partial(pass_user_middleware, core=core)
    if http.configurable_headers.includes:
        yield partial(forward_headers, rules=http.configurable_headers)


def create_app(core: Core) -> Litestar:
    """Build the application: its routes, dependencies, middleware and OpenAPI page."""
    live_workspaces = LiveWorkspaces(core)
    rate_limiter = RateLimiter(core.settings.requests_per_second)
    admission = _admission(core, rate_limiter)

    async def the_core() -> Core:
        return core

    async def the_live_workspaces() -> LiveWorkspaces:
        return live_workspaces

    # It names `core` only to come after it: Litestar resolves independent ones in a task each.
    async def the_caller(scope: Scope, core: TheCore) -> Caller:
        caller: Caller = scope["user"]  # set by the `authenticate` middleware
        return caller

    bearer = SecurityScheme(type="http", scheme="bearer", bearer_format="JWT")
    return Litestar(
        request_class=BoundedRequest,
        after_request=encode_pages,
        route_handlers=[
            *health.handlers,
            pages.router,
            actions.router,
            policies.router,
            freeze.router,
            rehearsals.router,
            activity.router,
            traces.router,
            agents.router,
            dependencies.list_dependencies,
            differences.compare,
            project.router,
            documents.router,
            catalogue.router,
            memories.router,
            approvals.router,
            approvals.open_link,
            approvals.withdraw,
            approvals.retry_action,
            audit.router,
            connections.router,
            models.router,
            identity.router,
            users.router,
            jwks.jwks,
            notifications.router,
            spending_limits.router,
            cases.router,
            slack.router,
            slack.from_slack,
            login.router,
            workflows.router,
            executions.router,
            triggers.router,
            triggers.receive_event,
            workspaces.router,
            workspace_templates.router,
            workspace_log.router,
            workspace_context.router,
            outside_agents.router,
            connection.connect,
            connection.create_ticket,
            tasks.router,
            a2a.router,
            mcp.serve_mcp,
            openai.router,
            langgraph.router(has_auth_handlers=core.user_code.auth is not None),
        ],
        dependencies={
            "core": Provide(the_core),
            "caller": Provide(the_caller),
            "live_workspaces": Provide(the_live_workspaces),
        },
        state=State({"site": Site(), "core": core, "rate": rate_limiter, "admission": admission}),
        middleware=[
            *admission,
            refuse_unknown_parameters,
            *_configured_middleware(core),
        ],
        **_shared_options(core),
        plugins=[DescribedModels(), ParsedBodies()],
        openapi_config=OpenAPIConfig(
            title="Interlock",
            version=version("interlock"),
            path="/docs",
            render_plugins=[ReferencePage(), ReferenceDocument()],
            use_handler_docstrings=True,
            components=Components(security_schemes={"token": bearer}),
            security=[{"token": []}],
            servers=[Server(url=core.user_code.config.http.mount_prefix or "/")],
        ),
    )
