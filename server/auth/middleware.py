"""Every route needs a token, unless it is declared with `opt=PUBLIC`."""

from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.server.auth.tokens import Tokens
from interlock.state.errors import InvalidError, UnauthenticatedError

PUBLIC = {"public": True}


def _token(scope: Scope) -> str:
    headers = dict(scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    found = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key")
    if not found:
        raise UnauthenticatedError(
            "Send a token as `Authorization: Bearer <token>`. `interlock token` prints one."
        )
    return found.strip().decode("latin-1")


def authenticate(app: ASGIApp, tokens: Tokens) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if not (scope["route_handler"].opt.get("public") or scope.get("method") == "OPTIONS"):
            scope["user"] = tokens.verify(_token(scope))
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InvalidError("", "The URL holds a NUL; remove it.")
        await app(scope, receive, send)

    return guarded
