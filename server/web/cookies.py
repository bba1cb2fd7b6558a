"""The console's session cookie, which counts only on requests from the console's own pages."""

from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.response import Redirect
from litestar.types import Scope

from interlock.server.core import Core
from interlock.state.base.errors import UnauthenticatedError
from interlock.state.stores.access import sessions

Connection = ASGIConnection[Any, Any, Any, Any]

DESTINATION = r"^((console|approvals)(/[A-Za-z0-9_-]+)+|docs)?$(?!\n)"
"""Where a browser may be sent after it has signed in, relative to the root."""
LINK_SECONDS = 24 * 3600
_NAME = "interlock_session"


def relative_root(connection: Connection) -> str:
    """Relative, so that it also holds behind a proxy that adds a prefix."""
    path = connection.scope["raw_path"].partition(b"?")[0]
    return "../" * (path.count(b"/") - 1) or "./"


def check_origin(core: Core, connection: Connection) -> None:
    """Browsers name the page's origin on every write and every WebSocket, and no page can lie."""
    origin = connection.headers.get("origin")
    reads = connection.scope.get("method") in {"GET", "HEAD"}
    if origin is None and reads and "cancel_on_disconnect" not in connection.query_params:
        return
    host, public = connection.headers.get("host"), urlsplit(core.settings.public_url or "")
    own = {f"https://{host}", f"{public.scheme}://{public.netloc}"}
    if not _is_secure(core, connection):
        own.add(f"http://{host}")
    if origin not in own:
        raise UnauthenticatedError(
            "This request did not come from the console's own pages. Behind a proxy, set "
            "INTERLOCK_PUBLIC_URL; from a program, send a token."
        )


def _is_secure(core: Core, connection: Connection) -> bool:
    public = core.settings.public_url or ""
    page = connection.headers.get("origin", "")
    return connection.scope["scheme"] in {"https", "wss"} or "https:" in {public[:6], page[:6]}


async def session_credential(core: Core, scope: Scope) -> str | None:
    """None if the request has no session cookie."""
    connection: Connection = ASGIConnection(scope)
    if not (secret := connection.cookies.get(_NAME)):
        return None
    check_origin(core, connection)
    if credential := await sessions.credential(core.db, core.vault, secret):
        return credential
    raise UnauthenticatedError("Your session has ended. Sign in again.")


async def sign_in(
    core: Core, connection: Connection, credential: str, seconds: int, destination: str = ""
) -> Redirect:
    """The credential is checked anew on each request, so the session never outlasts it."""
    response = await sign_out(core, connection, destination)
    response.cookies.clear()
    secret = await sessions.create(core.db, core.vault, credential, seconds)
    secure = _is_secure(core, connection)
    # Lax, because a notification's link comes from another site.
    response.set_cookie(_NAME, secret, seconds, secure=secure, httponly=True, samesite="lax")
    return response


async def sign_out(core: Core, connection: Connection, destination: str = "") -> Redirect:
    if secret := connection.cookies.get(_NAME):
        await sessions.delete(core.db, secret)
    response = Redirect(relative_root(connection) + destination, status_code=303)
    response.delete_cookie(_NAME)
    return response


async def one_time_link(core: Core, url: str, credential: str) -> str:
    code = await sessions.create(core.db, core.vault, credential, LINK_SECONDS, is_link=True)
    return f"{url}/auth/link?code={code}"
