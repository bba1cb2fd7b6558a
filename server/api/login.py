"""Signing in through a provider. Every route here is public."""

from typing import Annotated, Any, Literal, Self

from litestar import Request, Response, Router, get, post
from litestar.datastructures import CacheControlHeader
from litestar.params import FromPath, JSONBody, QueryParameter
from litestar.response import Redirect
from pydantic import BaseModel

from interlock.server.auth.login import LOGIN_SECONDS, SignedIn
from interlock.server.auth.tokens import DEFAULT_SECONDS
from interlock.server.core import Core
from interlock.server.web import cookies
from interlock.server.web.dependencies import TheCore
from interlock.server.web.middleware.authentication import PUBLIC
from interlock.server.web.mounting import public_url
from interlock.server.web.responses import Page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input


class LoginOption(BaseModel):
    name: str
    login_url: str


class LoginCode(Input):
    code: str
    verifier: str


class User(BaseModel):
    id: str
    org: str
    roles: tuple[str, ...]

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(id=caller.id, org=caller.org, roles=caller.roles)


class Token(BaseModel):
    access_token: str
    token_type: Literal["Bearer"] = "Bearer"  # noqa: S105
    expires_in: int
    user: User


def _cookie(state: str) -> str:
    """One for each login, so that two tabs do not spoil each other's."""
    return f"interlock_login_{state}"


def _token(core: Core, signed_in: SignedIn) -> Token:
    token = core.tokens.issue(signed_in.caller, signed_in.seconds)
    return Token(access_token=token, expires_in=signed_in.seconds, user=User.of(signed_in.caller))


async def _hand_over(
    core: Core, request: Request[Any, Any, Any], signed_in: SignedIn
) -> Response[Any]:
    """Give the finished login to whoever started it."""
    match signed_in.then:
        case {"port": port, "challenge": challenge}:
            code = core.logins.code_for(signed_in, challenge)
            return Redirect(f"http://127.0.0.1:{port}/?code={code}")
        case {"console": page}:
            token = _token(core, signed_in).access_token
            seconds = min(signed_in.seconds, DEFAULT_SECONDS)
            return await cookies.sign_in(core, request, token, seconds, page)
    return Response(_token(core, signed_in))


@get("/providers", opt=PUBLIC)
async def list_providers(core: TheCore, request: Request[Any, Any, Any]) -> Page[LoginOption]:
    base = f"{public_url(core, request)}/auth/login"
    options = [LoginOption(name=name, login_url=f"{base}/{name}") for name in core.logins.providers]
    return Page(items=options, next=None)


@get("/login/{provider:str}", status_code=302, opt=PUBLIC)
async def start_login(
    provider: FromPath[str],
    core: TheCore,
    request: Request[Any, Any, Any],
    port: Annotated[int | None, QueryParameter(ge=1, le=65535)] = None,
    challenge: Annotated[str | None, QueryParameter(pattern="^[A-Za-z0-9_-]{43}$")] = None,
    console: Annotated[str | None, QueryParameter(pattern=cookies.DESTINATION)] = None,
) -> Redirect:
    """Sends a browser to the provider.

    A program on the browser's machine gives its loopback `port` and an S256 `challenge`. It is
    sent a code for POST /auth/token.

    With `console`, the browser itself is signed in, and sent to that page.
    """
    if (port is None) != (challenge is None):
        raise InvalidError("challenge", "give port and challenge together")
    callback = f"{public_url(core, request)}/auth/callback/{provider}"
    then: dict[str, Any] = {"port": port, "challenge": challenge} if port else {}
    then |= {"console": console} if console is not None else {}
    started = await core.logins.start(provider, callback, then)
    response = Redirect(started.url)
    response.set_cookie(
        _cookie(started.state),
        started.ticket,
        max_age=LOGIN_SECONDS,
        secure=callback.startswith("https:"),
        httponly=True,
    )
    return response


@get("/callback/{provider:str}", opt=PUBLIC)
async def finish_login(
    provider: FromPath[str], core: TheCore, request: Request[Any, Any, Any]
) -> Response[Token]:
    """Where the provider sends the browser back."""
    answer = dict(request.query_params.items())
    cookie = _cookie(answer.get("state", ""))
    signed_in = await core.logins.finish(provider, answer, request.cookies.get(cookie, ""))
    response = await _hand_over(core, request, signed_in)
    response.delete_cookie(cookie)
    return response


@post("/token", status_code=200, opt=PUBLIC)
async def redeem_code(data: JSONBody[LoginCode], core: TheCore) -> Token:
    return _token(core, core.logins.redeem(data.code, data.verifier))


router = Router(
    "/auth",
    route_handlers=[list_providers, start_login, finish_login, redeem_code],
    security=[{}],
    cache_control=CacheControlHeader(no_store=True),
    tags=["identity"],
)
