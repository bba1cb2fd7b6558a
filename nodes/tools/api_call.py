"""An API agent's call: its rules, its sending, and its result in words.

An OpenAPI operation is sent in the same way.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from uuid import UUID

import httpx2

from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.ledger import CompletedAction
from interlock.nodes.actions.send_check import check_destination, check_may_redirect, check_may_send
from interlock.nodes.clients.http import TokenRefusedError, build_url, just_before_headers, send
from interlock.nodes.run_context import current_handover, current_run_context
from interlock.state.base.allowance import Allowance
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ActionError, InterlockError, InvalidError, NotSentError
from interlock.state.base.expressions import TooCostlyError
from interlock.state.base.hops import header_of_call
from interlock.state.base.json_data import as_text
from interlock.state.base.templates import (
    CONTEXT_NAMES,
    Path,
    expressions,
    paths_read,
    render,
    template_values,
    without_time_of_day,
)
from interlock.state.files.picking import (
    MOST_CHARACTERS_IN_THE_SERVER,
    Picked,
    json_or_text,
    pick,
    pick_from_any_length,
)
from interlock.state.policies.requests import FilledRequest, fill
from interlock.state.records import sentences
from interlock.state.specs.agents import ApiAgent
from interlock.state.specs.http_call import HttpCall
from interlock.state.specs.policy import Action
from interlock.state.stores.access import connections

MESSAGE_SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string"}},
    "required": ["message"],
}
_RESULT_CHARACTERS = 2000


def api_gate(slug: str, spec: ApiAgent) -> Gate:
    """Return the rules for an API agent's call."""
    call = spec.http
    template = _request_template(call)

    def rendered_request(action: Action, caller: Caller) -> Any:
        try:
            return render(template, without_time_of_day(template_values(action, caller)))
        except InvalidError:  # sending it will say why
            return action

    return Gate(
        spec.approval,
        slug,
        MESSAGE_SCHEMA if call.parameters is None else call.parameters,
        template,
        request=template,
        name=slug,
        context=_context_keys(call),
        read_only=call.only_reads,
        idempotent=call.repeatable,
        retries=call.retries,
        repeat_has_effect=call.method in {"POST", "PATCH"},
        duplicates=spec.duplicates,
        identity=rendered_request if call.parameters is None else None,
        result_from_reply=lambda body: _result_from_body(
            body, call, partial(pick, allowance=Allowance())
        ),
        needs_intent=call.parameters is None,
    )


def _request_template(call: HttpCall) -> dict[str, Any]:
    """Return the parts of the request that the spec sets, with their templates unfilled."""
    parts = call.model_dump(include={"connection", "method", "path", "query", "headers"})
    bodies = call.model_dump(include={"body", "form"}, exclude_defaults=True)
    return {key: value for key, value in parts.items() if value} | bodies


def context_paths(call: HttpCall) -> list[Path]:
    """Return the paths into the time and a workflow's values that the call's templates read."""
    return [
        path
        for path in paths_read(expressions(_request_template(call)))
        if path[0] in CONTEXT_NAMES
    ]


def _context_keys(call: HttpCall) -> set[str]:
    """Return the keys of an action's context that the request reads, beside its arguments."""
    keys = {path[0] for path in context_paths(call)}
    return keys if call.parameters is None else {"message", *keys}


def request_sender(call: HttpCall) -> Perform:
    """Return the function that makes the call for an action, and returns its result."""
    template = _request_template(call)

    async def perform(action: Action, key: UUID) -> Any:
        body = await send_action(call, template, action, key)
        if call.response is None:  # there is nothing to pick, so no thread is needed
            return {"body": body}
        return await asyncio.to_thread(_result_from_body, body, call, pick_from_any_length)

    return perform


async def send_action(
    call: HttpCall, template: Mapping[str, Any], action: Action, key: UUID
) -> str:
    """Send the request that a gate has judged, and return the reply's body.

    `call` gives its limits, and says whether it only reads.
    """
    context = current_run_context()
    with _as_not_sent():
        filled = fill(template, template_values(action, context.run.caller))
        connection = await context.connection(call.connection, "http")
    check_destination(connection)

    async def send_through(connection: connections.Connection) -> str:
        client = context.clients.outbound.client_for(connection)
        with _as_not_sent():
            request = client.build_request(
                filled.method,
                build_url(connection.url, filled.path, filled.query, template.get("base", "")),
                headers=_headers(filled, connection, key),
                content=filled.content,
                timeout=httpx2.Timeout(call.timeout_seconds, connect=min(call.timeout_seconds, 10)),
            )
        if not call.only_reads:
            request.extensions["trace"] = just_before_headers(check_may_send)
        is_kept_whole = call.response is None
        return await send(
            client, request, connection, call, check_may_redirect, is_kept_whole=is_kept_whole
        )

    try:
        return await send_through(connection)
    except TokenRefusedError:  # nothing has happened, so a new token gets one more try
        renewed = await context.clients.connections.renewed(context.run.caller, connection)
    return await send_through(renewed)


@contextlib.contextmanager
def _as_not_sent() -> Iterator[None]:
    """Raise a fault in making up a request as NotSentError."""
    try:
        yield
    except (InterlockError, httpx2.InvalidURL) as error:
        cause = error.in_full if isinstance(error, InterlockError) else str(error)
        raise NotSentError("The request could not be sent.", detail=cause) from None


def _headers(
    filled: FilledRequest, connection: connections.Connection, key: UUID
) -> httpx2.Headers:
    """Return a request's headers, with its idempotency key and hops. The connection's own win."""
    headers = httpx2.Headers({"Idempotency-Key": str(key)} | header_of_call())
    if filled.media_type:
        headers["Content-Type"] = filled.media_type
    headers.update(filled.headers)
    headers.update(connection.headers)
    return headers


def _result_from_body(body: str, call: HttpCall, picker: Callable[[str, str], Picked]) -> Picked:
    """Return the text that `response` picks, or else `{"body": ...}` with what it lets through."""
    if call.response is None:
        return {"body": body}
    try:
        return picker(call.response, body)
    except TooCostlyError as error:
        if not call.only_reads:  # a write is done, whatever its reply says
            return {"body": ""}
        message = "The service's answer was too large to read."
        raise ActionError(message, detail=f"http.response: {error}.") from None


def result_reporter(call: HttpCall) -> Callable[[CompletedAction], str]:
    """Return the function that words a call's result.

    A program gets the result as it is, and someone who talks to a team gets a sentence.
    """

    def report(completed: CompletedAction) -> str:
        is_reply = isinstance(completed.result, dict) and completed.result.keys() == {"body"}
        body = as_text(completed.result["body"] if is_reply else completed.result)
        request = current_run_context().run.request
        is_kept = request.step_of or request.mode == "build"  # as a step's output or a deliverable
        is_for_a_program = is_kept or not current_handover().through_leader
        if request.step_of and not current_handover().through_leader:
            return body  # words of ours would flow on to later steps, as if they were the text
        if is_for_a_program or isinstance(completed.result, str):
            return body or "Done."
        name = sentences.name_of(completed.action) if call.parameters else completed.action["name"]
        facts = ""
        if body:
            data = json_or_text(body) if len(body) <= MOST_CHARACTERS_IN_THE_SERVER else body
            facts = sentences.in_words(data, _RESULT_CHARACTERS).rstrip(".")
        if call.only_reads:
            return f"{name} found this: {facts}." if facts else f"{name} found nothing to show."
        return f"{name} is done. The service says: {facts}." if facts else f"{name} is done."

    return report
