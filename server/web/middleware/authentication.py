"""Every route needs a token, unless it is declared with `opt=PUBLIC`."""

from typing import Any
from urllib.parse import parse_qs

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.server.core import Core
from interlock.server.web.cookies import session_credential
from interlock.server.web.user_handlers import authenticate_user
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, UnauthenticatedError
from interlock.state.stores.access import tickets

PUBLIC = {"public": True}
# The project's own authenticate handler may admit users here, because its other handlers apply.
USER_CODE_AUTH = {"project_auth": True}
TICKETED = {"ticketed": True}
"""The route also takes `?ticket=`, which stands once for the credential that got it."""


def _token(scope: Scope) -> str | None:
    headers = dict(scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    found = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key")
    return found.strip().decode("latin-1") if found else None


async def _identify(core: Core, scope: Scope, receive: Receive) -> tuple[Caller, str]:
    try:
        scope["state"]["credential"] = credential = await _credential(core, scope)
        return await core.credentials.identify(credential)
    except UnauthenticatedError:
        auth = core.user_code.auth
        if not (auth and auth.authenticate and scope["route_handler"].opt.get("project_auth")):
            raise
    return await authenticate_user(core, auth, scope, receive), "project"


async def _credential(core: Core, scope: Scope) -> str:
    if scope["route_handler"].opt.get("ticketed"):
        for ticket in parse_qs(scope["query_string"].decode("latin-1")).get("ticket", ()):
            return await tickets.redeem(core.db, core.vault, ticket)
    if credential := _token(scope) or await session_credential(core, scope):
        return credential
    raise UnauthenticatedError(
        "Send a token as `Authorization: Bearer <token>`. `interlock token` prints one."
    )


async def _refuse_handshake(send: Send) -> None:
    """Left to Litestar, a WebSocket without a token would be closed with a bare 403."""
    headers = [(b"www-authenticate", b"Bearer")]
    start: Any = {"type": "websocket.http.response.start", "status": 401, "headers": headers}
    body: Any = {"type": "websocket.http.response.body", "body": b""}
    await send(start)
    await send(body)


def authenticate(app: ASGIApp, core: Core) -> ASGIApp:
    """A browser's preflight never gets here: the CORS middleware answers it before routing."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["route_handler"].opt.get("public"):
            try:
                scope["user"], scope["auth"] = await _identify(core, scope, receive)
            except UnauthenticatedError:
                if scope["type"] == ScopeType.WEBSOCKET:
                    return await _refuse_handshake(send)
                raise
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InvalidError("", "The URL holds a NUL; remove it.")
        return await app(scope, receive, send)

    return guarded
