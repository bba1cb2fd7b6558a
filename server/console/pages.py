"""The console's routes: its pages and assets, and signing in and out."""

import re
import time
from dataclasses import dataclass
from typing import Any

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect

from interlock.server.auth.tokens import DEFAULT_SECONDS
from interlock.server.console.rendering import SECTIONS, site_of
from interlock.server.core import Core
from interlock.server.web import cookies
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.errors import problem
from interlock.server.web.middleware.authentication import PUBLIC
from interlock.state.base.errors import NotFoundError, UnauthenticatedError
from interlock.state.stores.access import sessions

AnyRequest = Request[Any, Any, Any]


def _destination(wanted: str) -> str:
    return wanted if re.match(cookies.DESTINATION, wanted) else ""


def _sign_in_page(
    request: AnyRequest, status: int, destination: str = "", error: str = ""
) -> Response[str]:
    core: Core = request.app.state.core
    providers = list(core.logins.providers)
    response = site_of(request).page(
        request, "sign_in.html", status, providers=providers, destination=destination, error=error
    )
    if status == 401:
        response.set_header("WWW-Authenticate", "Bearer")
    return response


def ask_to_sign_in(request: AnyRequest, error: Exception) -> Response[Any]:
    """A browser that opens a page gets the sign-in page, and comes back afterwards."""
    if request.scope.get("method") != "GET" or "text/html" not in request.headers.get("accept", ""):
        return problem(request, error)
    path = request.scope["path"].strip("/")
    failed = str(error) if path.startswith("auth/") else ""
    return _sign_in_page(request, 401, _destination(path), failed)


async def _is_signed_in(core: Core, request: AnyRequest) -> bool:
    try:
        credential = await cookies.session_credential(core, request.scope)
        return bool(credential and await core.credentials.identify(credential))
    except UnauthenticatedError:
        return False


@get("/", opt=PUBLIC)
async def home(request: AnyRequest, core: TheCore) -> Response[Any]:
    if await _is_signed_in(core, request):
        return Redirect("console/inbox", status_code=303)
    return _sign_in_page(request, 200)


@get("/console/{place:path}")
async def console_page(
    place: FromPath[str], request: AnyRequest, caller: TheCaller
) -> Response[str]:
    section, *parts = place.strip("/").split("/")
    if section not in SECTIONS:
        raise NotFoundError(f"The console has no page {section}. It has: {', '.join(SECTIONS)}.")
    me = {"id": caller.id, "org": caller.org, "admin": caller.is_admin}
    given = {
        "me": me | {"builder": caller.is_builder},
        "section": section,
        "parts": parts,
        "now": int(time.time() * 1000),
    }
    return site_of(request).page(request, "console.html", section=section, given=given)


@get("/assets/{version:str}/{name:path}", opt=PUBLIC, sync_to_thread=False)
def asset(version: FromPath[str], name: FromPath[str], request: AnyRequest) -> Response[bytes]:
    return site_of(request).asset(version, name)


@dataclass
class Pasted:
    token: str = ""
    destination: str = ""


@post("/auth/session", opt=PUBLIC)
async def sign_in(
    data: URLEncodedBody[Pasted], request: AnyRequest, core: TheCore
) -> Response[Any]:
    token, destination = data.token.strip(), _destination(data.destination)
    try:
        cookies.check_origin(core, request)
        await core.credentials.identify(token)
    except UnauthenticatedError as error:
        return _sign_in_page(request, 401, destination, str(error))
    return await cookies.sign_in(core, request, token, DEFAULT_SECONDS, destination)


@get("/auth/link", opt=PUBLIC)
async def follow_link(request: AnyRequest, core: TheCore, code: FromQuery[str] = "") -> Redirect:
    if credential := await sessions.redeem_link(core.db, core.vault, code):
        return await cookies.sign_in(core, request, credential, DEFAULT_SECONDS)
    if await _is_signed_in(core, request):
        return Redirect("../", status_code=303)
    raise UnauthenticatedError("That link has been used, or is too old. Sign in with a token.")


@post("/auth/sign-out", opt=PUBLIC)
async def sign_out(request: AnyRequest, core: TheCore) -> Redirect:
    cookies.check_origin(core, request)
    return await cookies.sign_out(core, request)


router = Router(
    "/",
    route_handlers=[home, console_page, asset, sign_in, follow_link, sign_out],
    include_in_schema=False,
)
