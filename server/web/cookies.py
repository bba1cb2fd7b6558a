"""The console's session cookie, which counts only on requests from the console's own pages."""

from typing import Any
from urllib.parse import unquote, urlsplit

from litestar.connection import ASGIConnection
from litestar.response import Redirect
from litestar.types import Scope

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import UnauthenticatedError
from interlock.state.stores.access import sessions
from interlock.state.stores.access.sessions import Presented

Connection = ASGIConnection[Any, Any, Any, Any]

DESTINATION = r"^((console|approvals)(/[A-Za-z0-9_-]+)+|docs)?$(?!\n)"
"""Where a browser may be sent after it has signed in, relative to the root."""
LINK_SECONDS = 24 * 3600
_COOKIE_NAME = "interlock_session"
_PAGE_USER_HEADER = "interlock-page-user"


def relative_root(connection: Connection) -> str:
    """Return the path from the requested page to the site's root, such as `../`.

    It is relative, so that it also holds behind a proxy that adds a prefix.
    """
    path = connection.scope["raw_path"].partition(b"?")[0]
    mount_depth = connection.scope.get("root_path", "").count("/")
    return "../" * (path.count(b"/") - 1 - mount_depth) or "./"


def check_origin(core: Core, connection: Connection) -> None:
    """Raise unless the request only reads, or comes from the console's own pages.

    Browsers name the page's origin on every write and every WebSocket, and no page can lie.
    """
    origin = connection.headers.get("origin")
    is_read = connection.scope.get("method") in {"GET", "HEAD"}
    # With `cancel_on_disconnect`, even a GET changes something.
    if origin is None and is_read and "cancel_on_disconnect" not in connection.query_params:
        return
    host = connection.headers.get("host")
    public_url = urlsplit(core.settings.public_url or "")
    own_origins = {f"https://{host}", f"{public_url.scheme}://{public_url.netloc}"}
    if not _is_secure(core, connection):
        own_origins.add(f"http://{host}")
    if origin not in own_origins:
        raise UnauthenticatedError(
            "This request did not come from the console's own pages. Behind a proxy, set "
            "INTERLOCK_PUBLIC_URL; from a program, send a token."
        )


def check_page_user(connection: Connection, caller: Caller) -> None:
    """Raise if the request comes from a page that was opened by another user than the caller.

    All of a browser's tabs share one cookie, so a sign-in in one of them changes it for all.
    """
    page_user = connection.headers.get(_PAGE_USER_HEADER)
    if page_user and [*map(unquote, page_user.split("/"))] != [caller.org, caller.id]:
        raise UnauthenticatedError("Someone else has signed in since this page was opened.")


def _is_secure(core: Core, connection: Connection) -> bool:
    """Return whether the browser uses HTTPS, even if a proxy passes plain HTTP on to here."""
    return (
        connection.scope["scheme"] in {"https", "wss"}
        or (core.settings.public_url or "").startswith("https:")
        or connection.headers.get("origin", "").startswith("https:")
    )


def session_secret(scope: Scope) -> str | None:
    """Return what the request's session cookie holds, if it has one."""
    connection: Connection = ASGIConnection(scope)
    return connection.cookies.get(_COOKIE_NAME)


async def session_credential(core: Core, scope: Scope) -> Presented | None:
    """Return the credential behind the request's session cookie, or None if it has no cookie.

    Raise if the session has ended, or the request comes from another site.
    """
    if not (secret := session_secret(scope)):
        return None
    check_origin(core, ASGIConnection(scope))
    return await sessions.credential(core.db, core.vault, secret)


async def sign_in(
    core: Core, connection: Connection, credential: str, seconds: int, destination: str = ""
) -> Redirect:
    """Start a session in place of any other, and redirect to `destination` with its cookie.

    The credential is checked anew on each request, so the session never outlasts it.
    """
    response = await sign_out(core, connection, destination)
    response.cookies.clear()  # the new cookie replaces the old one's deletion
    secret = await sessions.create(core.db, core.vault, credential, seconds)
    secure = _is_secure(core, connection)
    # Lax, because a notification's link comes from another site.
    response.set_cookie(_COOKIE_NAME, secret, seconds, secure=secure, httponly=True, samesite="lax")
    return response


async def sign_out(core: Core, connection: Connection, destination: str = "") -> Redirect:
    """End the request's session, and redirect to `destination` without its cookie."""
    if secret := connection.cookies.get(_COOKIE_NAME):
        await sessions.delete(core.db, secret)
    response = Redirect(relative_root(connection) + destination, status_code=303)
    response.delete_cookie(_COOKIE_NAME)
    return response


async def one_time_link(core: Core, url: str, credential: str) -> str:
    """Return a link to the server at `url` that signs one browser in with `credential`."""
    code = await sessions.create(core.db, core.vault, credential, LINK_SECONDS, is_link=True)
    return f"{url}/auth/link?code={code}"
