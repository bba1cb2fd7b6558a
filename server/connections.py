"""Saving a connection with its OpenAPI document, and listing the tools that a connection has."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic import BaseModel

from interlock.nodes.clients.http import PassingError, build_url, secrets_of, send
from interlock.nodes.clients.outbound import redact
from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import (
    ActionError,
    ConflictError,
    InvalidError,
    NotSentError,
    SetupError,
)
from interlock.state.db.pool import Transaction
from interlock.state.openapi.operations import LeftOut, Operations
from interlock.state.openapi.reading import as_stored
from interlock.state.specs.connection_secrets import with_kept_secrets
from interlock.state.specs.http_call import HttpCall
from interlock.state.specs.slugs import check_slug
from interlock.state.stores.access import connections
from interlock.state.stores.access.connections import (
    ConnectionSpec,
    ConnectionSummary,
    OpenApiSummary,
)
from interlock.state.stores.access.openapi_documents import StoredDocument
from interlock.state.stores.versions import ExpectedVersion, check_version, lock_version

_MAX_DOCUMENT_BYTES = 30_000_000
_LISTING_SECONDS = 30


class ToolView(BaseModel):
    """An MCP server's tool, or an operation of an OpenAPI document."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""
    read_only: bool
    method: str | None = None
    path: str | None = None


class ToolList(BaseModel):
    """The tools that agents can be given from one connection."""

    items: list[ToolView]
    left_out: list[LeftOut] = []
    """The operations that cannot be offered."""


async def save_connection(
    core: Core, caller: Caller, name: str, data: dict[str, Any], expected: ExpectedVersion = None
) -> ConnectionSummary:
    """Save a connection for an admin. Its OpenAPI document is read now, and kept as it is now."""
    caller.require_admin("change connections")
    check_slug(name, "name")
    saved = None
    with suppress(SetupError):  # saving it anew is how one that no key decrypts is mended
        saved = await connections.saved_secrets(core.db, core.vault, caller.org, name)
    whole = with_kept_secrets(data, saved)
    spec = ConnectionSpec.parse(whole)
    if saved and whole != {"headers": {}} | data:
        # A secret that someone changes meanwhile must not be set back to the one that was read.
        check_version(f"connection {name}", saved.version, expected)
        expected = saved.version
    openapi = None if spec.openapi is None else await read_openapi(core, caller, name, spec)

    async def save(tx: Transaction) -> None:
        await lock_version(tx, "connection", caller.org, name, expected)
        await connections.save(
            tx, core.vault, caller.org, name, spec, by=caller.id, openapi=openapi
        )

    await core.db.transact(save)
    return await connections.summary(core.db, caller.org, name)


async def read_openapi(
    core: Core, caller: Caller, name: str, spec: ConnectionSpec
) -> tuple[StoredDocument, OpenApiSummary]:
    """Return a connection's document and what it offers, or raise InvalidError."""
    path = spec.openapi_path
    source = await _fetch(core, caller, name, spec, path) if path else spec.openapi
    in_url = parse_qsl(urlsplit(spec.url).query, keep_blank_values=True)
    given = frozenset(
        [("header", header.lower()) for header in spec.headers]
        + [("query", parameter.lower()) for parameter, _ in in_url]
    )
    document = await asyncio.to_thread(lambda: StoredDocument.of(as_stored(source or ""), given))
    operations = await core.clients.openapi.read(document)
    left_out = list(operations.left_out.values())
    return document, OpenApiSummary(
        path=path, operations=len(operations.offered), left_out=left_out
    )


async def _fetch(core: Core, caller: Caller, name: str, spec: ConnectionSpec, path: str) -> str:
    """Return the text at a path of a connection that is not saved yet, or raise InvalidError."""
    call = HttpCall(connection=name, max_response_bytes=_MAX_DOCUMENT_BYTES)
    path, _, query = path.partition("?")
    secrets: list[str] = []
    try:
        connection = await core.clients.connections.from_spec(caller, name, spec)
        secrets = secrets_of(connection)
        client = core.clients.outbound.client_for(connection)
        url = build_url(connection.url, path, parse_qsl(query, keep_blank_values=True))
        request = client.build_request(
            "GET", url, headers=connection.headers, timeout=call.timeout_seconds
        )
        # A header's value, such as a version, may stand in the document's paths, and must stay.
        unredacted = replace(connection, headers={})
        return await send(client, request, unredacted, call, check_redirect=lambda _: None)
    except PassingError as passing:
        cause = passing.failure.in_full
    except ActionError as error:
        cause = error.in_full
    except httpx2.InvalidURL as error:
        cause = str(error)
    raise InvalidError("openapi", f"{path} could not be read. {redact(cause, secrets)}")


async def list_tools(core: Core, caller: Caller, name: str) -> ToolList:
    """Return the tools of an MCP server, or the operations of a connection's document."""
    caller.require_builder("see connections")
    if not core.clients.mcp.command_for(caller.org, name):
        if (await connections.summary(core.db, caller.org, name)).kind != "mcp":
            operations = await core.clients.openapi.of_connection(caller.org, name)
            return await asyncio.to_thread(_as_tools, operations)
    load_connection = partial(core.clients.connections.resolve, caller, name, "mcp")
    try:
        _, listed = await core.clients.mcp.open(caller, name, load_connection, _LISTING_SECONDS)
    except NotSentError as error:
        raise ConflictError(error.in_full) from None
    items = [
        ToolView(
            name=tool.name,
            description=tool.description or "",
            parameters=tool.input_schema,
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
        )
        for tool in listed
    ]
    return ToolList(items=items)


def _as_tools(operations: Operations) -> ToolList:
    items = [
        ToolView(
            name=operation.name,
            description=operation.description,
            parameters=operation.parameters,
            read_only=operation.only_reads,
            method=operation.method,
            path=operation.path,
        )
        for operation in operations.offered.values()
    ]
    return ToolList(items=items, left_out=list(operations.left_out.values()))
