"""The router's guard: it picks, from a request's method and path, the auth checks to make.

The checks change the parsed body in place, which is what the route then validates.
"""

from typing import Any
from urllib.parse import parse_qsl, urlencode

from litestar.connection import ASGIConnection
from litestar.enums import ScopeType
from litestar.handlers import BaseRouteHandler

from interlock.server.core import Core
from interlock.server.protocols.langgraph.authorizing import ID_FIELDS, Authorizer, parse_uuid
from interlock.server.web.requests import BoundedRequest
from interlock.state.base.errors import ForbiddenError, InvalidError
from interlock.state.base.json_data import check_storable

Connection = ASGIConnection[Any, Any, Any, Any]

# The guard skips these: every way to start a run passes `authorized_run`.
_RUN_START_PATHS = {"runs", "runs/wait", "runs/stream", "runs/batch"}
_READING_POSTS = {"state/checkpoint", "history", "commands", "stream/events", "versions", "copy"}
_STORE_ACTIONS = {"PUT": "put", "GET": "get", "DELETE": "delete"}


async def authorize_request(connection: Connection, _: BaseRouteHandler) -> None:
    """Put a request to the `@auth.on` handlers of langgraph.json."""
    core: Core = connection.app.state.core
    authorizer = Authorizer(core, connection.user)
    method = str(connection.scope.get("method", "GET"))
    # "/threads/{thread_id}/runs/wait" has the resource "threads" and the subpath "runs/wait".
    template = connection.scope["path_template"]
    resource, *segments = (part for part in template.split("/") if part and part[0] != "{")
    subpath = "/".join(segments)
    path_without_thread = subpath if resource == "threads" else "/".join([resource, *segments])
    if method == "POST" and path_without_thread in _RUN_START_PATHS:
        return
    body = await _parsed_body(connection)
    if resource == "store" and method == "GET":
        await _check_store_get(authorizer, connection)
    elif resource == "store":
        post_action = "search" if segments[-1] == "search" else "list_namespaces"
        await authorizer.check_store(_STORE_ACTIONS.get(method, post_action), body)
    elif "crons" in segments:
        await _check_cron_route(authorizer, method, segments[-1], connection.path_params, body)
    elif resource in ID_FIELDS and connection.path_params:
        await _check_item_route(authorizer, resource, method, subpath, connection, body)
    elif resource != "info":
        await _check_collection_route(authorizer, resource, subpath, body)


async def _parsed_body(connection: Connection) -> dict[str, Any]:
    """Return the request's JSON body: the very object that the route will get."""
    if connection.scope["type"] != ScopeType.HTTP:
        return {}
    request = BoundedRequest(connection.scope, connection.receive)
    body = await request.json() if await request.body() else {}
    if not isinstance(body, dict):
        raise InvalidError("", "The body must be a JSON object.")
    check_storable(body)
    return body


async def _check_store_get(authorizer: Authorizer, connection: Connection) -> None:
    """Check a read of a store item, and write the handler's changes into the query string."""
    query_string = connection.scope["query_string"].decode("latin-1")
    query: dict[str, Any] = dict(parse_qsl(query_string, keep_blank_values=True))
    query["namespace"] = query.get("namespace", "").split(".")
    await authorizer.check_store("get", query)
    if any("." in str(label) for label in query["namespace"]):
        raise InvalidError("namespace", "a label holds no '.'")
    query["namespace"] = ".".join(map(str, query["namespace"]))
    connection.scope["query_string"] = urlencode(query).encode()


async def _check_cron_route(
    authorizer: Authorizer,
    method: str,
    last_segment: str,
    path_ids: dict[str, Any],
    body: dict[str, Any],
) -> None:
    """Check a request that searches, creates, changes or deletes crons."""
    if last_segment in {"search", "count"}:
        await authorizer.narrow_search("crons", body)
    elif "cron_id" in path_ids:
        action = {"GET": "read", "DELETE": "delete"}.get(method, "update")
        await authorizer.check_item("crons", action, path_ids["cron_id"], body)
    else:
        thread_id = path_ids.get("thread_id")
        await authorizer.call_handler("crons", "create", body, thread_id=thread_id)
        # Or else a schedule would be a way round the handler for runs.
        keeps_thread = body.get("on_run_completed") == "keep"
        await authorizer.check_new_run(thread_id, body, keeps_thread=keeps_thread)


async def _check_item_route(
    authorizer: Authorizer,
    resource: str,
    method: str,
    subpath: str,
    connection: Connection,
    body: dict[str, Any],
) -> None:
    """Check a request whose path names one thread or assistant."""
    other_ids = dict(connection.path_params)
    item_id = other_ids.pop(ID_FIELDS[resource])
    if method == "GET" or subpath in _READING_POSTS:
        action = "read"
    elif method == "DELETE":
        action = "delete"
    else:
        action = "update"
    changes = body if method == "PATCH" else {}
    await authorizer.check_item(resource, action, item_id, changes, **other_ids)
    if subpath == "copy":
        source = {"metadata": await authorizer.find_metadata("threads", item_id)}
        await authorizer.call_handler("threads", "create", source)
    if connection.query_params.get("delete_threads", "false").lower() != "false":
        await authorizer.check_all_threads("delete")


async def _check_collection_route(
    authorizer: Authorizer, resource: str, subpath: str, body: dict[str, Any]
) -> None:
    """Check a request whose path names no item. A route with no check here is refused."""
    match resource, subpath:
        case "threads" | "assistants", "":
            await authorizer.check_create(resource, body)
        case "threads" | "assistants", "search" | "count":
            await authorizer.narrow_search(resource, body)
        case "threads", "prune":
            await authorizer.narrow_prune(body)
        case "runs", "cancel" if body.get("thread_id"):
            thread_id = parse_uuid(body["thread_id"], "thread_id")
            await authorizer.check_item("threads", "update", thread_id, {})
        case "runs", "cancel":
            await authorizer.check_all_threads("update")
        case _:
            raise ForbiddenError("This route is closed where langgraph.json has `auth`.")
