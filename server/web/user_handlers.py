"""Calls a project's own `@auth.authenticate` and `@auth.on` handlers."""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import starlette.exceptions
import starlette.requests
from langgraph_sdk import Auth
from litestar import Request
from litestar.enums import ScopeType
from litestar.exceptions import HTTPException
from litestar.types import Receive, Scope

from interlock.graphs.user_code.auth import UserAuth
from interlock.server.auth.users import caller_of, user_of
from interlock.server.core import Core
from interlock.state.base import errors
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import plain

MetadataFilter = dict[str, Any]
"""What metadata must hold: a single value equals, and a list is contained."""

_ERRORS = {401: errors.UnauthenticatedError, 403: errors.ForbiddenError, 404: errors.NotFoundError}


@contextmanager
def _refusals(failed_assertion: type[errors.InterlockError]) -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, starlette.exceptions.HTTPException) as error:
        if kind := _ERRORS.get(error.status_code):
            raise kind(str(error.detail)) from None
        raise HTTPException(status_code=error.status_code, detail=str(error.detail)) from None
    except AssertionError as error:
        raise failed_assertion(str(error) or "The project's auth handler refused this.") from None


async def authenticate_user(core: Core, auth: UserAuth, scope: Scope, receive: Receive) -> Caller:
    handler = cast("Any", auth.authenticate)
    offered = await _request_parts(scope, receive, auth.parameters)
    arguments = {name: offered[name] for name in auth.parameters}
    with _refusals(errors.UnauthenticatedError):
        if inspect.iscoroutinefunction(handler):
            user = await handler(**arguments)
        elif inspect.isawaitable(user := await asyncio.to_thread(handler, **arguments)):
            user = await user
    return caller_of(core.vault, user)


async def _request_parts(scope: Scope, receive: Receive, wanted: set[str]) -> dict[str, Any]:
    # A copy, so that the handler's `request.state` cannot disturb Litestar's.
    own_scope = {**scope, "state": {}}
    request, body = starlette.requests.HTTPConnection(own_scope), None
    if scope["type"] == ScopeType.HTTP and wanted & {"request", "body"}:
        ours: Request[Any, Any, Any] = Request(scope, receive)
        content = await ours.body()  # which Litestar keeps for the route

        async def replay() -> dict[str, Any]:
            return {"type": "http.request", "body": content}

        request = starlette.requests.Request(own_scope, replay)
        body = plain(await ours.json()) if "body" in wanted else None
    return {
        "request": request,
        "body": body,
        "path": scope["path"],
        "method": scope.get("method", "GET"),
        "path_params": {name: str(value) for name, value in scope["path_params"].items()},
        "query_params": dict(request.query_params),
        "headers": dict(scope["headers"]),
        "authorization": request.headers.get("authorization"),
    }


async def authorize(
    core: Core, caller: Caller, resource: Any, action: Any, value: dict[str, Any]
) -> MetadataFilter:
    """Raise if the project's handler refuses. It may change `value`."""
    handler = core.user_code.auth and core.user_code.auth.handler(resource, action)
    if not handler:
        return {}
    user = user_of(core.vault, caller)
    context = Auth.types.AuthContext(user.permissions, user, resource, action)
    with _refusals(errors.ForbiddenError):
        verdict = await handler(ctx=context, value=value)
    if verdict is False:
        raise errors.ForbiddenError(f"The project's auth handler refuses {resource}.{action}.")
    return {} if verdict is None or verdict is True else _filter(plain(verdict))


def _filter(verdict: Any) -> MetadataFilter:
    """One that is not understood lets nothing through."""

    def wanted(key: str, condition: Any) -> Any:
        match condition:
            case {"$contains": members, **rest} if not rest:
                value = members = members if isinstance(members, list) else [members]
            case {"$eq": value, **rest} if not rest:
                members = [value]
            case value:
                members = [value]
        if key.startswith("$") or any(isinstance(each, dict | list) for each in members):
            raise errors.SetupError(
                f"An auth handler's filter on {key!r} is not supported. "
                "Use a single value, $eq or $contains."
            )
        return value

    if not isinstance(verdict, dict):
        raise errors.SetupError("An auth handler must return None, True, False or a filter.")
    return {key: wanted(key, condition) for key, condition in verdict.items()}


def metadata_matches(metadata: dict[str, Any], wanted: MetadataFilter) -> bool:
    def holds(found: Any, value: Any) -> bool:
        if isinstance(value, list):
            return isinstance(found, list) and all(each in found for each in value)
        return bool(found == value)

    return all(key in metadata and holds(metadata[key], value) for key, value in wanted.items())
