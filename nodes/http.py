"""The steps of an API agent: prepare one request, and send it."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx2

from interlock.nodes.approve import Perform
from interlock.nodes.clients.http import send
from interlock.nodes.model import chat_of, prompt
from interlock.nodes.scope import Node, current_scope
from interlock.nodes.workflow.values import values_of
from interlock.state.errors import InterlockError, NotSentError
from interlock.state.graph import last_request
from interlock.state.plain import as_text, dumps
from interlock.state.policy import Action
from interlock.state.specs import ApiAgent, HttpCall
from interlock.state.stores import connections, executions, steps
from interlock.state.templates import (
    WORKFLOW_NAMES,
    Path,
    cut_to,
    evaluate,
    expressions,
    paths_read,
    render,
    render_text,
    template_values,
)
from interlock.state.workflows.reads import steps_in

MESSAGE_SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string"}},
    "required": ["message"],
}
_HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


def preview(call: HttpCall) -> dict[str, Any]:
    shown = {"connection", "method", "path", "query", "headers", "body"}
    return {key: value for key, value in call.model_dump(include=shown).items() if value}


def _workflow_reads(call: HttpCall) -> list[Path]:
    return [path for path in paths_read(expressions(preview(call))) if path[0] in WORKFLOW_NAMES]


def context_keys(call: HttpCall) -> set[str]:
    """What the request reads beside its arguments."""
    keys = {path[0] for path in _workflow_reads(call)}
    return keys if call.parameters is None else {"message", *keys}


async def _from_workflow(paths: list[Path]) -> dict[str, Any]:
    """What these paths reach, of all that the run's step may read. Outside a workflow, nothing."""
    scope = current_scope()
    place = scope.run.request.step_of
    if not (paths and place and (execution := await executions.find(scope.db, place[0]))):
        return {}
    named = None if ("steps",) in paths else steps_in(paths)
    above = [] if named == set() else await steps.upstream_of(scope.db, *place, only=named)
    return dict(cut_to(values_of(execution, above), paths))


def prepare_request(agent: str, spec: ApiAgent) -> Node:
    """Fills the arguments. Without `parameters` the one argument is the message itself."""
    schema, reads = spec.http.parameters, _workflow_reads(spec.http)
    task = (
        "Reply with only the JSON arguments for the user's latest request, in this schema: "
        f"{json.dumps(schema)}"
    )

    async def prepare(state: Any) -> dict[str, Any]:
        scope, message = current_scope(), last_request(state)
        # Nobody should be asked to approve a call that has nowhere to go.
        await connections.summary(scope.db, scope.run.caller.org, spec.http.connection)
        args, context = {"message": message}, await _from_workflow(reads)
        if schema is not None:
            told = prompt(spec.instructions or spec.description, state, task)
            args = await chat_of(agent, spec.model).structured(told, "arguments", schema)
            context["message"] = message
        return {"action": {"name": agent, "args": args} | ({"context": context} if context else {})}

    return prepare


def send_request(call: HttpCall) -> Perform:
    async def perform(action: Action, key: UUID) -> Any:
        scope = current_scope()
        caller, clients = scope.run.caller, scope.clients
        try:
            connection = await scope.connection(call.connection, "http")
            client = clients.outbound.client(trusted=connection.trusted)
            request = _request(client, call, connection, template_values(action, caller), key)
        except (InterlockError, httpx2.InvalidURL) as error:
            raise NotSentError(str(error)) from None
        return _result(await send(client, request, connection, call), call.response)

    return perform


def _request(
    client: httpx2.AsyncClient,
    call: HttpCall,
    connection: connections.Connection,
    values: Mapping[str, Any],
    key: UUID,
) -> httpx2.Request:
    headers = httpx2.Headers({"Idempotency-Key": str(key)})
    if call.body is not None:
        headers["Content-Type"] = "application/json"
    for name, template in call.headers.items():
        headers[name] = render_text(template, values, lambda v: quote(v, _HEADER_SAFE)).strip()
    headers.update(connection.headers)
    return client.build_request(
        call.method,
        request_url(connection.url, call, values),
        headers=headers,
        content=None if call.body is None else dumps(render(call.body, values)),
        timeout=httpx2.Timeout(call.timeout_seconds, connect=min(call.timeout_seconds, 10)),
    )


def request_url(base: str, call: HttpCall, values: Mapping[str, Any]) -> httpx2.URL:
    """Values fill their own path segment or query parameter, and reach no further."""
    path, _, query = render_text(call.path, values, lambda v: quote(v, safe="")).partition("?")
    shape = render_text(call.path, values, lambda _: "x").partition("?")[0]
    for filled, segment in zip(path.split("/"), shape.split("/"), strict=True):
        if filled != segment and re.fullmatch(r"(\.|%2[eE]){0,2}", filled):
            raise NotSentError(f"{filled!r} cannot be a segment of the path {call.path}.")
    url = httpx2.URL(base)
    prefix = url.raw_path.decode().partition("?")[0]
    url = url.copy_with(path=prefix.rstrip("/") + path if path else prefix)
    extra = [
        (name, as_text(item))
        for name, value in render(call.query, values).items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    params = [*url.params.multi_items(), *httpx2.QueryParams(query).multi_items(), *extra]
    return url.copy_with(params=tuple(params)) if params else url


def _result(body: str, response: str | None) -> str:
    """The call has happened, so a reply that `response` does not fit is shown whole."""
    with contextlib.suppress(ValueError, TypeError, RecursionError, InterlockError):
        if response and (picked := evaluate(response, json.loads(body))) is not None:
            return as_text(picked)
    return body or "Done."
