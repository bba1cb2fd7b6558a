"""An API agent's call: its rules, its request, and its result in words."""

import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx2

from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.hold import check_hold
from interlock.nodes.actions.ledger import Done
from interlock.nodes.clients.http import send
from interlock.nodes.run_context import current_handover, current_run_context
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, InvalidError, NotSentError
from interlock.state.base.json_data import as_text, dumps
from interlock.state.base.templates import (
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
from interlock.state.records import sentences
from interlock.state.specs.agents import ApiAgent, HttpCall
from interlock.state.specs.policy import Action
from interlock.state.stores.access import connections
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.reads import steps_in
from interlock.state.workflows.values import readable_values

MESSAGE_SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string"}},
    "required": ["message"],
}
_HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))
_RESULT_CHARACTERS = 2000
_COMPACT: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False}


def gate_of(slug: str, spec: ApiAgent) -> Gate:
    call, shown = spec.http, preview(spec.http)

    def request_of(action: Action, caller: Caller) -> Any:
        try:
            return render(shown, template_values(action, caller))
        except InvalidError:  # sending it will say why
            return action

    return Gate(
        spec.approval,
        slug,
        call.parameters or MESSAGE_SCHEMA,
        shown,
        name=slug,
        context=_context_keys(call),
        read_only=call.only_reads,
        idempotent=call.repeatable,
        retries=call.retries,
        adds_up=call.method in {"POST", "PATCH"},
        duplicates=spec.duplicates,
        identity=request_of if call.parameters is None else None,
        needs_intent=call.parameters is None,
    )


def preview(call: HttpCall) -> dict[str, Any]:
    shown = {"connection", "method", "path", "query", "headers", "body"}
    return {key: value for key, value in call.model_dump(include=shown).items() if value}


def _workflow_reads(call: HttpCall) -> list[Path]:
    return [path for path in paths_read(expressions(preview(call))) if path[0] in WORKFLOW_NAMES]


def _context_keys(call: HttpCall) -> set[str]:
    """What the request reads beside its arguments."""
    keys = {path[0] for path in _workflow_reads(call)}
    return keys if call.parameters is None else {"message", *keys}


def workflow_values(call: HttpCall) -> Callable[[], Awaitable[dict[str, Any]]]:
    """A reader of what the call's templates reach, of all that its step may read."""
    paths = _workflow_reads(call)

    async def read() -> dict[str, Any]:
        scope = current_run_context()
        place = scope.run.request.step_of
        if not (
            paths and place and (execution := await executions.find(scope.db, place.execution_id))
        ):
            return {}
        named = None if ("steps",) in paths else steps_in(paths)
        above = (
            []
            if named == set()
            else await steps.upstream_of(scope.db, place.execution_id, place.step_id, only=named)
        )
        return dict(cut_to(readable_values(execution, above), paths))

    return read


def send_request(call: HttpCall) -> Perform:
    async def perform(action: Action, key: UUID) -> Any:
        scope = current_run_context()
        caller, clients = scope.run.caller, scope.clients
        try:
            connection = await scope.connection(call.connection, "http")
            client = clients.outbound.client(trusted=connection.trusted)
            request = _request(client, call, connection, template_values(action, caller), key)
        except (InterlockError, httpx2.InvalidURL) as error:
            cause = error.in_full if isinstance(error, InterlockError) else str(error)
            raise NotSentError("The request could not be sent.", detail=cause) from None
        if not call.only_reads:
            request.extensions["trace"] = _check_hold_when_connected
        return _result(await send(client, request, connection, call), call.response)

    return perform


async def _check_hold_when_connected(event: str, _: Any) -> None:
    """Reading the connection and connecting can take long enough for the run to be lost."""
    if event.endswith(".send_request_headers.started"):
        await check_hold()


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


def _result(body: str, response: str | None) -> str | dict[str, str]:
    """A text that `response` picks, or else `{"body": ...}` with what it lets through."""
    if response is None:
        return {"body": body}
    picked = None
    with contextlib.suppress(RecursionError, InterlockError):
        picked = evaluate(response, _parsed(body))
    if isinstance(picked, str):
        return picked
    return {"body": "" if picked is None else json.dumps(picked, **_COMPACT)}


def _parsed(body: str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body


def report_result(call: HttpCall) -> Callable[[Done], str]:
    """The result as it is for a program, or in a sentence for someone who talks to a team."""

    def report(done: Done) -> str:
        is_reply = isinstance(done.result, dict) and done.result.keys() == {"body"}
        body = as_text(done.result["body"] if is_reply else done.result)
        request = current_run_context().run.request
        is_kept = request.step_of or request.mode == "build"  # as a step's output or a deliverable
        is_for_a_program = is_kept or not current_handover().through_leader
        if is_for_a_program or isinstance(done.result, str):
            return body or "Done."
        name = sentences.name_of(done.action) if call.parameters else done.action["name"]
        facts = sentences.in_words(_parsed(body), _RESULT_CHARACTERS).rstrip(".") if body else ""
        if call.only_reads:
            return f"{name} found this: {facts}." if facts else f"{name} found nothing to show."
        return f"{name} is done. The service says: {facts}." if facts else f"{name} is done."

    return report
