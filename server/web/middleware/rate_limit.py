"""A cap on each user's requests to this server. A frame on `/ws` counts as one."""

import time

from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.caller import Caller
from interlock.state.base.errors import TooManyError

_BURST_SECONDS = 5
_MAX_USERS = 10_000


class RateLimiter:
    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        # When each user's requests so far would have ended, had they come at the full rate.
        self._clear_at: dict[tuple[str, str], float] = {}

    def count_request(self, caller: Caller) -> None:
        now, user = time.monotonic(), (caller.org, caller.id)
        clear_at = max(self._clear_at.get(user, now), now)
        if clear_at - now >= _BURST_SECONDS:
            raise TooManyError(
                f"You sent more than {self._per_second:g} requests a second. Slow down."
            )
        if user not in self._clear_at and len(self._clear_at) >= _MAX_USERS:
            self._clear_at = {each: at for each, at in self._clear_at.items() if at > now}
        self._clear_at[user] = clear_at + 1 / self._per_second


def limit_rate(app: ASGIApp, rate: RateLimiter) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(caller := scope.get("user"), Caller):
            rate.count_request(caller)
        await app(scope, receive, send)

    return limited
