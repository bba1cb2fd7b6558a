"""A cap on each user's requests to this server. A frame on `/ws` counts as one."""

import time
from collections.abc import Awaitable

from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.errors import TooManyError
from interlock.state.base.shares import NOBODY, Holder

_BURST_SECONDS = 5
_MAX_USERS = 10_000


class RateLimiter:
    """Lets each user send `per_second` requests, and five seconds' worth of them at once."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        # When each user's requests so far would have ended, had they come at the full rate.
        self._clear_at: dict[Holder, float] = {}

    def count_request(self, user: Holder) -> None:
        """Count one request, or raise `TooManyError` if the user is over the limit."""
        now = time.monotonic()
        clear_at = max(self._clear_at.get(user, now), now)
        if clear_at - now >= _BURST_SECONDS:
            raise TooManyError(
                f"You sent more than {self._per_second:g} requests a second. Slow down."
            )
        if user not in self._clear_at and len(self._clear_at) >= _MAX_USERS:
            self._forget_idle_users(now)
        self._clear_at[user] = clear_at + 1 / self._per_second

    def _forget_idle_users(self, now: float) -> None:
        self._clear_at = {user: at for user, at in self._clear_at.items() if at > now}


def limit_rate(app: ASGIApp, ordinary: RateLimiter, urgent: RateLimiter) -> ASGIApp:
    """Wrap `app` so that each request with a sender counts against that user's limit."""

    def limited_app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if (sender := scope["state"]["sender"]) != NOBODY:
            limiter = urgent if "urgent" in scope["route_handler"].opt else ordinary
            limiter.count_request(sender)
        return app(scope, receive, send)

    return limited_app
