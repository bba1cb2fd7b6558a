"""The one place where an error becomes an HTTP status, as RFC 9457 problem details."""

import logging
from http import HTTPStatus
from typing import Any

import psycopg
from langgraph.store.base import InvalidNamespaceError
from litestar import Request, Response
from litestar.exceptions import HTTPException, SerializationException, ValidationException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge

from interlock.state.base import errors
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import dumps
from interlock.state.records.failures import shown_to

log = logging.getLogger(__name__)

_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_STATUSES: dict[type[Exception], int] = {
    errors.UnauthenticatedError: 401,
    errors.BudgetError: 402,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.CheckpointError: 409,
    errors.ExpiredError: 410,
    errors.StaleError: 412,
    errors.InvalidError: 422,
    errors.TooManyError: 429,
    errors.UnsupportedError: 501,
    errors.ModelError: 502,
    errors.UnavailableError: 503,
}


def _as_invalid_error(error: Exception) -> Exception:
    """Return a library's complaint about the input as an `InvalidError`, and any other as it is."""
    match error:
        case ValidationException(extra=[{"key": "data", "message": "'data'"}]):
            return errors.InvalidError("", "The request needs a JSON body.")
        case ValidationException(extra=[*faults]) if faults:
            first, *more = (
                (str(fault.get("key") or ""), str(fault["message"]).removeprefix("Value error, "))
                for fault in faults
            )
            return errors.InvalidError(*first, *more)
        case ValidationException() | SerializationException() | HTTPException(status_code=400):
            return errors.InvalidError("", getattr(error, "detail", str(error)))
        case HTTPException(detail="client disconnected prematurely"):
            return errors.InvalidError("", "The request ended before its body was whole.")
        case RecursionError():
            return errors.InvalidError("", "The input is nested too deeply.")
        case psycopg.DataError() | psycopg.errors.ProgramLimitExceeded() | InvalidNamespaceError():
            return errors.InvalidError("", str(error).partition("\n")[0])
    return error


def status_of(error: Exception) -> int:
    """Return the HTTP status for an error. It is 500 for one that is not expected."""
    if isinstance(error, HTTPException):
        return error.status_code
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    """Return an error as problem details, with no more of its cause than the caller may see."""
    error = _as_invalid_error(error)
    status = status_of(error)
    detail = error.detail if isinstance(error, HTTPException) else str(error)
    if isinstance(error, errors.InterlockError):
        user = request.scope.get("user")
        detail = shown_to(user if isinstance(user, Caller) else None, detail, error.detail)
    elif isinstance(error, RequestEntityTooLarge) and detail == RequestEntityTooLarge.detail:
        limit = request.route_handler.resolve_request_max_body_size()
        detail = f"The request's body is larger than {limit:,} bytes. Send less at once."
    elif status == 500:
        log.error("%s failed", request.url.path, exc_info=error)
        detail = "The server failed. Its log has the cause."
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    if isinstance(error, errors.InvalidError):
        body["errors"] = [{"field": field, "cause": cause} for field, cause in error.faults]
    headers = _HEADERS_BY_STATUS.get(status)
    if isinstance(error, errors.UnconfirmedError):
        headers = {"X-Should-Retry": "false"}  # or else OpenAI's clients send it again
    return Response(
        dumps(body), status_code=status, headers=headers, media_type="application/problem+json"
    )
