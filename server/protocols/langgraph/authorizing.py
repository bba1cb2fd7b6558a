"""The checks that put an action to the `@auth.on` handlers of langgraph.json.

Interlock's own checks follow, so a handler can only narrow what a caller may do. What a handler
changes is written into the request's body in place.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import RunBody
from interlock.server.runs.assistants import find_assistant
from interlock.server.web.user_handlers import MetadataFilter, authorize, metadata_matches
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ForbiddenError, InvalidError, NotFoundError
from interlock.state.base.json_data import plain
from interlock.state.stores.runs import crons, threads

ID_FIELDS = {"threads": "thread_id", "assistants": "assistant_id", "crons": "cron_id"}
"""The field that holds the id, for each kind of resource."""

# The fields that a handler may change. For other resources it is the metadata alone.
_WRITABLE_FIELDS = {"assistants": ("metadata", "config", "context")}
_NAMESPACE_FIELDS = {"search": "namespace_prefix", "list_namespaces": "prefix"}


@dataclass(frozen=True)
class Authorizer:
    """Checks one caller's actions with the auth handlers. A check raises if it is refused."""

    core: Core
    caller: Caller

    async def call_handler(
        self, resource: str, action: str, body: dict[str, Any], **extra: Any
    ) -> MetadataFilter:
        """Call the action's handler with `body` and `extra`, and return its metadata filter.

        What the handler writes to the metadata goes into `body`.
        """
        value = plain(body) | {"metadata": plain(body.get("metadata") or {})} | extra
        if not isinstance(value["metadata"], dict):
            raise InvalidError("metadata", "must be an object")
        for name in ID_FIELDS.values():
            with suppress(ValueError, KeyError):
                value[name] = UUID(str(value[name]))
        if resource == "crons":
            value["payload"] = plain(body)
        metadata_filter = await authorize(self.core, self.caller, resource, action, value)
        for name in _WRITABLE_FIELDS.get(resource, ("metadata",)):
            if value.get(name) or body.get(name):
                body[name] = plain(value.get(name))
        return metadata_filter

    async def check_item(
        self, resource: str, action: str, item_id: Any, body: dict[str, Any], **extra: Any
    ) -> None:
        """Check an action on one thread, assistant or cron, which must match the filter."""
        extra[ID_FIELDS[resource]] = item_id
        metadata_filter = await self.call_handler(resource, action, body, **extra)
        await self._require_match(resource, item_id, metadata_filter)

    async def _require_match(
        self, resource: str, item_id: Any, metadata_filter: MetadataFilter
    ) -> None:
        """Raise `NotFoundError` if the item's metadata does not match the filter.

        An item that does not exist passes: that is the route's to report.
        """
        metadata = await self.find_metadata(resource, item_id) if metadata_filter else None
        if metadata is not None and not metadata_matches(metadata, metadata_filter):
            raise NotFoundError(f"There is no {resource.removesuffix('s')} {item_id}.")

    async def find_metadata(self, resource: str, item_id: Any) -> dict[str, Any] | None:
        """Return an item's metadata, or None if it does not exist or is a stateless thread."""
        if resource == "assistants":
            with suppress(NotFoundError):
                return (await find_assistant(self.core, self.caller, str(item_id))).metadata
            return None
        if resource == "crons":
            cron = await crons.find(self.core.db, item_id)
            return cron.metadata if cron else None
        thread = await threads.find(self.core.db, item_id)
        return thread.metadata if thread and not thread.stateless else None

    async def check_create(self, resource: str, body: dict[str, Any]) -> None:
        """Check the creation of a thread or an assistant.

        If its id is taken, the caller must be allowed to read it: `if_exists` may return it.
        """
        metadata_filter = await self.call_handler(resource, "create", body)
        if requested_id := body.get(ID_FIELDS[resource]):
            item_id = parse_uuid(requested_id, ID_FIELDS[resource])
            if await self.find_metadata(resource, item_id) is not None:
                await self._require_match(resource, item_id, metadata_filter)
                await self.check_item(resource, "read", item_id, {})

    async def narrow_search(self, resource: str, body: dict[str, Any]) -> None:
        """Check a search, and add the handler's filter to the metadata that it looks for."""
        metadata_filter = await self.call_handler(resource, "search", body)
        joined = dict(body.get("metadata") or {})
        for key, required in metadata_filter.items():
            requested = joined.setdefault(key, required)
            if isinstance(requested, list) and isinstance(required, list):
                joined[key] = requested + required
            elif requested != required:
                # No item has this random key, so the search finds nothing.
                joined[uuid4().hex] = "nothing matches both"
            else:
                joined[key] = required
        body["metadata"] = joined

    async def check_all_threads(self, action: str) -> None:
        """Check an action on threads that are not named. It is refused if the handler filters."""
        if await self.call_handler("threads", action, {}):
            raise ForbiddenError("The project's auth handler filters threads: name each one.")

    async def narrow_prune(self, body: dict[str, Any]) -> None:
        """Check a prune, and take the threads that the handler's filter hides out of its body."""
        thread_ids = body.get("thread_ids")
        if not isinstance(thread_ids, list) or len(thread_ids) > 1000:
            raise InvalidError("thread_ids", "must be a list of at most 1000 ids")
        allowed_ids = []
        for thread_id in thread_ids:
            with suppress(NotFoundError):
                await self.check_item("threads", "delete", parse_uuid(thread_id, "thread_ids"), {})
                allowed_ids.append(thread_id)
        body["thread_ids"] = allowed_ids

    async def check_store(self, action: str, body: dict[str, Any]) -> None:
        """Check an action on the store, and write the handler's changes into `body`.

        Store items have no metadata for a filter to match, so a handler rewrites the namespace.
        """
        field = _NAMESPACE_FIELDS.get(action, "namespace")
        namespace = body.pop(field, None) or []
        if not isinstance(namespace, list):
            raise InvalidError(field, "must be a list of labels")
        value = plain(body) | {"namespace": tuple(namespace)}
        await authorize(self.core, self.caller, "store", action, value)
        body |= {name: plain(value.get(name)) for name in body}
        body[field] = list(value["namespace"] or ())

    async def check_new_run(
        self, thread_id: UUID | None, body: dict[str, Any], *, keeps_thread: bool
    ) -> None:
        """Check the start of a run, the use of its assistant, and any thread that it creates.

        With `keeps_thread`, a thread that is made for the run outlives it.
        """
        writable = ("input", "config", "context")
        kwargs = {name: plain(body.get(name)) for name in (*writable, "command")}
        kwargs["config"] = kwargs["config"] or {"configurable": {}}
        await self.check_item("threads", "create_run", thread_id, body, kwargs=kwargs)
        body |= {name: plain(kwargs[name]) for name in writable if kwargs.get(name) is not None}
        if keeps_thread and (
            thread_id is None or await self.find_metadata("threads", thread_id) is None
        ):
            thread = {"metadata": body.get("metadata")}
            await self.call_handler("threads", "create", thread, thread_id=thread_id)
            body["metadata"] = thread["metadata"] or {}
        try:
            assistant = await find_assistant(self.core, self.caller, str(body.get("assistant_id")))
        except NotFoundError:
            return
        if assistant.created_by is not None:  # a graph itself is everyone's to run
            await self.check_item("assistants", "read", assistant.assistant_id, {})


def parse_uuid(value: Any, field: str) -> UUID:
    """Return the value as a UUID, or raise an `InvalidError` that names its field."""
    try:
        return UUID(str(value))
    except ValueError:
        raise InvalidError(field, "must be a UUID") from None


async def authorized_run(
    core: Core, caller: Caller, thread_id: UUID | None, run: RunBody
) -> RunBody:
    """Check a new run with the auth handlers, and return its body with their changes."""
    if core.user_code.auth is None:
        return run
    original = plain(run.model_dump(exclude_unset=True))
    body = dict(original)
    keeps_thread = run.if_not_exists == "create" if thread_id else run.on_completion == "keep"
    await Authorizer(core, caller).check_new_run(thread_id, body, keeps_thread=keeps_thread)
    if body["config"] == {"configurable": {}} and "config" not in original:
        del body["config"]  # a resume that sets none keeps that of the run that paused
    return RunBody.parse(body)
