"""The order in which a request is authenticated, counted against its rate, and put in line.

An API key, a session or a provider's token is looked up in Postgres. Were that done first, a burst
would take every connection before any of it is refused. So a request waits as the user whom its
credential stood for last time, and is authenticated when its turn has come.
"""

from collections.abc import Callable
from contextlib import suppress

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.server.core import Core
from interlock.server.web.cookies import session_secret
from interlock.server.web.middleware.authentication import (
    authenticate,
    has_auth_handler,
    header_token,
)
from interlock.state.base.errors import UnauthenticatedError
from interlock.state.base.secrets import fingerprint
from interlock.state.base.shares import NOBODY, Holder

Middleware = Callable[[ASGIApp], ASGIApp]

_MAX_REMEMBERED = 20_000


class Senders:
    """Whom credentials stood for when they were last used. That grants nothing but a place."""

    def __init__(self, core: Core) -> None:
        self._tokens = core.tokens
        self._by_digest: dict[bytes, Holder] = {}

    def presume(self, secret: str) -> Holder | None:
        """Return whose this credential is, if that can be told without the database."""
        if holder := self._by_digest.get(fingerprint(secret)):
            return holder
        with suppress(UnauthenticatedError):
            return self.remember(secret, Holder.of(self._tokens.verify(secret).caller))
        return None

    def remember(self, secret: str, holder: Holder) -> Holder:
        if len(self._by_digest) >= _MAX_REMEMBERED:
            self._by_digest.clear()
        self._by_digest[fingerprint(secret)] = holder
        return holder

    def forget(self, secret: str) -> None:
        self._by_digest.pop(fingerprint(secret), None)


def _secret_of(scope: Scope) -> str | None:
    """Return the token, key or session by which an HTTP request will be identified, if any."""
    if scope["type"] != ScopeType.HTTP or scope["route_handler"].opt.get("public"):
        return None
    return header_token(scope) or session_secret(scope)


def admit(
    app: ASGIApp, core: Core, senders: Senders, limit_rate: Middleware, shed_load: Middleware
) -> ASGIApp:
    """Wrap `app` in authentication and in the two limits, which go by the request's `sender`."""

    def remembering(inner: ASGIApp) -> ASGIApp:
        async def remembering_app(scope: Scope, receive: Receive, send: Send) -> None:
            # An auth handler may go by any part of a request, not only by its secret.
            if (secret := _secret_of(scope)) and scope["auth"] != "auth_handler":
                senders.remember(secret, scope["state"]["sender"])
            await inner(scope, receive, send)

        return remembering_app

    for_known = limit_rate(shed_load(authenticate(app, core)))
    for_strangers = shed_load(authenticate(remembering(limit_rate(app)), core))
    for_others = authenticate(remembering(limit_rate(shed_load(app))), core)

    async def admitting_app(scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]
        secret = _secret_of(scope)
        if secret and (sender := senders.presume(secret)):
            state["sender"] = sender
            try:
                await for_known(scope, receive, send)
            except UnauthenticatedError:
                senders.forget(secret)  # or a key that was revoked could use up its user's share
                raise
        elif secret and not has_auth_handler(core, scope):
            # Each new credential has a user's share, and all together have an organisation's.
            state["sender"] = Holder(NOBODY.org, fingerprint(secret).hex())
            await for_strangers(scope, receive, send)
        else:
            state["sender"] = NOBODY
            await for_others(scope, receive, send)

    return admitting_app
