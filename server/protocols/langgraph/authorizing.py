"""Puts each request to the project's `@auth.on` handlers. Interlock's own checks follow, so a
handler can only narrow what a caller may do.

The guard changes the parsed body in place, which is what the route then validates.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode
from uuid import UUID, uuid4

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.enums import ScopeType
from litestar.handlers import BaseRouteHandler

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import RunBody
from interlock.server.runs.assistants import find_assistant
from interlock.server.web.user_handlers import MetadataFilter, authorize, metadata_matches
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ForbiddenError, InvalidError, NotFoundError
from interlock.state.base.json_data import check_storable, plain
from interlock.state.stores.runs import crons, threads

# Every way to start a run passes `authorized_run`.
_STARTS = {"runs", "runs/wait", "runs/stream", "runs/batch"}
_READING_POSTS = {"state/checkpoint", "history", "commands", "stream/events", "versions", "copy"}
_STORE_ACTIONS = {"PUT": "put", "GET": "get", "DELETE": "delete"}
_SAVED_FIELDS = {"assistants": ("metadata", "config", "context")}
_ID_FIELDS = {"threads": "thread_id", "assistants": "assistant_id", "crons": "cron_id"}


@dataclass(frozen=True)
class _Check:
    core: Core
    caller: Caller

    async def ask(
        self, resource: str, action: str, body: dict[str, Any], **ids: Any
    ) -> MetadataFilter:
        """What the handler writes to the metadata goes into `body`."""
        value = plain(body) | {"metadata": plain(body.get("metadata") or {})} | ids
        if not isinstance(value["metadata"], dict):
            raise InvalidError("metadata", "must be an object")
        for name in _ID_FIELDS.values():
            with suppress(ValueError, KeyError):
                value[name] = UUID(str(value[name]))
        if resource == "crons":
            value["payload"] = plain(body)
        wanted = await authorize(self.core, self.caller, resource, action, value)
        for name in _SAVED_FIELDS.get(resource, ("metadata",)):
            if value.get(name) or body.get(name):
                body[name] = plain(value.get(name))
        return wanted

    async def one(
        self, resource: str, action: str, reference: Any, body: dict[str, Any], **more: Any
    ) -> None:
        wanted = await self.ask(resource, action, body, **more | {_ID_FIELDS[resource]: reference})
        await self.require(resource, reference, wanted)

    async def require(self, resource: str, reference: Any, wanted: MetadataFilter) -> None:
        """What does not exist is the route's to report."""
        found = await self.metadata(resource, reference) if wanted else None
        if found is not None and not metadata_matches(found, wanted):
            raise NotFoundError(f"There is no {resource.removesuffix('s')} {reference}.")

    async def metadata(self, resource: str, reference: Any) -> dict[str, Any] | None:
        if resource == "assistants":
            with suppress(NotFoundError):
                return (await find_assistant(self.core, self.caller, str(reference))).metadata
            return None
        if resource == "crons":
            cron = await crons.find(self.core.db, reference)
            return cron.metadata if cron else None
        thread = await threads.find(self.core.db, reference)
        return thread.metadata if thread and not thread.stateless else None

    async def create(self, resource: str, body: dict[str, Any]) -> None:
        wanted = await self.ask(resource, "create", body)
        if given := body.get(_ID_FIELDS[resource]):  # `if_exists` may return what is there
            reference = _uuid(given, _ID_FIELDS[resource])
            if await self.metadata(resource, reference) is not None:
                await self.require(resource, reference, wanted)
                await self.one(resource, "read", reference, {})

    async def search(self, resource: str, body: dict[str, Any]) -> None:
        """A search asks for what the metadata contains, so the filter joins the client's."""
        wanted = await self.ask(resource, "search", body)
        joined = dict(body.get("metadata") or {})
        for key, value in wanted.items():
            asked = joined.setdefault(key, value)
            if isinstance(asked, list) and isinstance(value, list):
                joined[key] = asked + value
            elif asked != value:
                joined[uuid4().hex] = "nothing matches both"
            else:
                joined[key] = value
        body["metadata"] = joined

    async def every_thread(self, action: str) -> None:
        if await self.ask("threads", action, {}):
            raise ForbiddenError("The project's auth handler filters threads: name each one.")

    async def prune(self, body: dict[str, Any]) -> None:
        given, kept = body.get("thread_ids"), []
        if not isinstance(given, list) or len(given) > 1000:
            raise InvalidError("thread_ids", "must be a list of at most 1000 ids")
        for each in given:
            with suppress(NotFoundError):
                await self.one("threads", "delete", _uuid(each, "thread_ids"), {})
                kept.append(each)
        body["thread_ids"] = kept

    async def store(self, action: str, body: dict[str, Any]) -> None:
        """Items have no metadata for a filter to match. A handler rewrites the namespace."""
        field = {"search": "namespace_prefix", "list_namespaces": "prefix"}.get(action, "namespace")
        if not isinstance(given := body.pop(field, None) or [], list):
            raise InvalidError(field, "must be a list of labels")
        value = plain(body) | {"namespace": tuple(given)}
        await authorize(self.core, self.caller, "store", action, value)
        body |= {name: plain(value.get(name)) for name in body}
        body[field] = list(value["namespace"] or ())

    async def new_run(self, thread_id: UUID | None, body: dict[str, Any], *, kept: bool) -> None:
        """With `kept`, a thread that is made for the run outlives it."""
        parts = ("input", "config", "context")
        kwargs = {name: plain(body.get(name)) for name in (*parts, "command")}
        kwargs["config"] = kwargs["config"] or {"configurable": {}}
        await self.one("threads", "create_run", thread_id, body, kwargs=kwargs)
        body |= {name: plain(kwargs[name]) for name in parts if kwargs.get(name) is not None}
        if kept and (thread_id is None or await self.metadata("threads", thread_id) is None):
            thread = {"metadata": body.get("metadata")}
            await self.ask("threads", "create", thread, thread_id=thread_id)
            body["metadata"] = thread["metadata"] or {}
        try:
            assistant = await find_assistant(self.core, self.caller, str(body.get("assistant_id")))
        except NotFoundError:
            return
        if assistant.created_by is not None:  # a graph itself is everyone's to run
            await self.one("assistants", "read", assistant.assistant_id, {})


def _uuid(given: Any, field: str) -> UUID:
    try:
        return UUID(str(given))
    except ValueError:
        raise InvalidError(field, "must be a UUID") from None


async def authorized_run(
    core: Core, caller: Caller, thread_id: UUID | None, run: RunBody
) -> RunBody:
    if core.user_code.auth is None:
        return run
    given = plain(run.model_dump(exclude_unset=True))
    body = dict(given)
    kept = run.if_not_exists == "create" if thread_id else run.on_completion == "keep"
    await _Check(core, caller).new_run(thread_id, body, kept=kept)
    if body["config"] == {"configurable": {}} and "config" not in given:
        del body["config"]  # a resume that sets none keeps that of the run that paused
    return RunBody.parse(body)


async def guard(connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler) -> None:
    core: Core = connection.app.state.core
    if core.user_code.auth is None:
        return
    scope, check = connection.scope, _Check(core, connection.user)
    method, ids = str(scope.get("method", "GET")), connection.path_params
    head, *tail = (part for part in scope["path_template"].split("/") if part and part[0] != "{")
    rest = "/".join(tail)
    if method == "POST" and (rest if head == "threads" else "/".join([head, *tail])) in _STARTS:
        return
    body = await _body(connection)
    if head == "store" and method == "GET":
        await _get_item(check, connection)
    elif head == "store":
        searching = "search" if tail[-1] == "search" else "list_namespaces"
        await check.store(_STORE_ACTIONS.get(method, searching), body)
    elif "crons" in tail:
        await _crons(check, method, tail[-1], ids, body)
    elif head in _ID_FIELDS and ids:
        await _named(check, head, method, rest, connection, body)
    elif head != "info":
        await _collection(check, head, rest, body)


async def _body(connection: ASGIConnection[Any, Any, Any, Any]) -> dict[str, Any]:
    if connection.scope["type"] != ScopeType.HTTP:
        return {}
    request: Request[Any, Any, Any] = Request(connection.scope, connection.receive)
    body = await request.json() if await request.body() else {}
    if not isinstance(body, dict):
        raise InvalidError("", "The body must be a JSON object.")
    check_storable(body)
    return body


async def _get_item(check: _Check, connection: ASGIConnection[Any, Any, Any, Any]) -> None:
    query: dict[str, Any] = dict(
        parse_qsl(connection.scope["query_string"].decode("latin-1"), True)
    )
    query["namespace"] = query.get("namespace", "").split(".")
    await check.store("get", query)
    if any("." in str(label) for label in query["namespace"]):
        raise InvalidError("namespace", "a label holds no '.'")
    query["namespace"] = ".".join(map(str, query["namespace"]))
    connection.scope["query_string"] = urlencode(query).encode()


async def _crons(
    check: _Check, method: str, last: str, ids: dict[str, Any], body: dict[str, Any]
) -> None:
    if last in {"search", "count"}:
        await check.search("crons", body)
    elif "cron_id" in ids:
        action = {"GET": "read", "DELETE": "delete"}.get(method, "update")
        await check.one("crons", action, ids["cron_id"], body)
    else:
        thread_id = ids.get("thread_id")
        await check.ask("crons", "create", body, thread_id=thread_id)
        # Or else a schedule would be a way round the handler for runs.
        await check.new_run(thread_id, body, kept=body.get("on_run_completed") == "keep")


async def _named(
    check: _Check,
    resource: str,
    method: str,
    rest: str,
    connection: ASGIConnection[Any, Any, Any, Any],
    body: dict[str, Any],
) -> None:
    ids = dict(connection.path_params)
    reference = ids.pop(_ID_FIELDS[resource])
    reads = method == "GET" or rest in _READING_POSTS
    action = "read" if reads else "delete" if method == "DELETE" else "update"
    await check.one(resource, action, reference, body if method == "PATCH" else {}, **ids)
    if rest == "copy":
        source = {"metadata": await check.metadata("threads", reference)}
        await check.ask("threads", "create", source)
    if connection.query_params.get("delete_threads", "false").lower() != "false":
        await check.every_thread("delete")


async def _collection(check: _Check, head: str, rest: str, body: dict[str, Any]) -> None:
    match head, rest:
        case "threads" | "assistants", "":
            await check.create(head, body)
        case "threads" | "assistants", "search" | "count":
            await check.search(head, body)
        case "threads", "prune":
            await check.prune(body)
        case "runs", "cancel" if body.get("thread_id"):
            await check.one("threads", "update", _uuid(body["thread_id"], "thread_id"), {})
        case "runs", "cancel":
            await check.every_thread("update")
        case _:
            raise ForbiddenError("This route is closed where langgraph.json has `auth`.")
