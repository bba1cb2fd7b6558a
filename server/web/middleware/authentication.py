"""Every route needs a token, unless it is declared with `opt=PUBLIC`."""

from typing import Any
from urllib.parse import parse_qs

from litestar.connection import ASGIConnection
from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.server.auth.credentials import Identified
from interlock.server.core import Core
from interlock.server.web.cookies import check_page_user, session_credential
from interlock.server.web.middleware.revocation import WatchedRequest
from interlock.server.web.user_handlers import authenticate_user
from interlock.state.base.errors import InvalidError, UnauthenticatedError
from interlock.state.base.shares import Holder
from interlock.state.stores.access import tickets
from interlock.state.stores.access.sessions import Presented

PUBLIC = {"public": True}
USER_CODE_AUTH = {"user_code_auth": True}
"""The `@auth.authenticate` handler may admit users here, because the `@auth.on` handlers apply."""
TICKETED = {"ticketed": True}
"""The route also takes `?ticket=`, which stands once for the credential that got it."""
DESPITE_OUTAGE = {"despite_outage": True}
"""The route takes a token of ours even while the database cannot say who is disabled."""


def header_token(scope: Scope) -> str | None:
    """Return the request's bearer token, or else its `X-Api-Key`."""
    headers = dict(scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    found = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key")
    return found.strip().decode("latin-1") if found else None


def has_auth_handler(core: Core, scope: Scope) -> bool:
    """Return whether the user code's auth handler may admit users to the request's route."""
    auth = core.user_code.auth
    return bool(auth and auth.authenticate and scope["route_handler"].opt.get("user_code_auth"))


async def _identify(core: Core, scope: Scope, receive: Receive) -> Identified:
    """Return who sent the request: by its credential, or else by the user code's auth handler."""
    opt = scope["route_handler"].opt
    try:
        presented = await _request_credential(core, scope)
        return await core.credentials.identify(presented, despite_outage="despite_outage" in opt)
    except UnauthenticatedError:
        auth = core.user_code.auth
        if not (auth and has_auth_handler(core, scope)):
            raise
    caller = await authenticate_user(core, auth, scope, receive)
    await core.standings.admit(caller)
    return Identified(caller, "auth_handler")


async def _request_credential(core: Core, scope: Scope) -> Presented:
    """Return the credential from the request's ticket, header or session cookie, in that order."""
    if scope["route_handler"].opt.get("ticketed"):
        query = parse_qs(scope["query_string"].decode("latin-1"))
        if "ticket" in query:
            return await tickets.redeem(core.db, core.vault, query["ticket"][0])
    if token := header_token(scope):
        return Presented(token)
    if presented := await session_credential(core, scope):
        return presented
    raise UnauthenticatedError(
        "Send a token as `Authorization: Bearer <token>`. `interlock token` prints one."
    )


async def _refuse_handshake(send: Send) -> None:
    """Answer a WebSocket's handshake with 401. Litestar would close it with a bare 403."""
    headers = [(b"www-authenticate", b"Bearer")]
    start: Any = {"type": "websocket.http.response.start", "status": 401, "headers": headers}
    body: Any = {"type": "websocket.http.response.body", "body": b""}
    await send(start)
    await send(body)


def authenticate(app: ASGIApp, core: Core) -> ASGIApp:
    """Wrap `app` so that it gets the caller in `scope`, and no URL with a NUL.

    A browser's preflight never gets here: the CORS middleware answers it before routing.
    """

    async def authenticated_app(scope: Scope, receive: Receive, send: Send) -> None:
        identified = None
        if not scope["route_handler"].opt.get("public"):
            try:
                identified = await _identify(core, scope, receive)
                check_page_user(ASGIConnection(scope), identified.caller)
            except UnauthenticatedError:
                if scope["type"] == ScopeType.WEBSOCKET:
                    return await _refuse_handshake(send)
                raise
            scope["user"] = identified.caller
            scope["state"]["sender"] = Holder.of(identified.caller)
            scope["auth"] = identified.kind
            scope["state"]["presented"] = identified.presented
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InvalidError("", "The URL holds a NUL; remove it.")
        if identified is None:
            return await app(scope, receive, send)
        return await WatchedRequest(core, identified, scope, receive, send).serve(app)

    return authenticated_app
