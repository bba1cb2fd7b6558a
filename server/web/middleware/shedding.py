"""Serving a few requests at a time, and refusing those for which the line has no room.

Without this, a burst puts thousands of requests before the pool and the event loop at once, and
every later request waits for all of them.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.errors import TooManyError, UnavailableError
from interlock.state.base.shares import NOBODY, Holder, Shares
from interlock.state.db.fair_pool import IS_URGENT

URGENT = {"urgent": True}
"""The route stops or decides work, so it has its own line, rate and turn at the pool."""
NEVER_SHED = {"never_shed": True}
"""The route is a probe, which stands in no line."""

# A request that is open for longer than this waits for a run, a service or its own client, and no
# longer counts as being served. While the database is behind, it more likely waits for that.
_SERVING_SECONDS = 0.1
_SERVING_SECONDS_IF_BEHIND = 5.0
_LOOK_SECONDS = 0.02

Ticket = asyncio.Future[None]
"""Stands for one request. If that has to wait, it is done when the request may begin."""


class _Served(NamedTuple):
    holder: Holder
    began_at: float


class RequestLine:
    """Lets `at_once` requests be served, and `waiting` more wait. Each caller has a share of those.

    Organisations take turns, and so do the users of each. A user with no other request here
    passes the line, until twice `at_once` are served.
    """

    def __init__(self, *, at_once: int, waiting: int, is_behind: Callable[[], bool]) -> None:
        self._at_once = at_once
        self._is_behind = is_behind
        self._places = Shares(waiting)
        self._served: dict[Ticket, _Served] = {}
        self._waiting: dict[str, dict[str, deque[Ticket]]] = {}
        """By organisation and user. Whoever has had a turn goes to the end."""
        self._is_looking = False

    async def enter(self, ticket: Ticket, holder: Holder) -> None:
        """Return when the request may be served, or raise at once if it may not wait."""
        if self._may_begin_at_once(holder):
            self._served[ticket] = _Served(holder, time.monotonic())
            return
        if not self._places.has_room_for(holder):
            if holder != NOBODY and self._places.holds_any(holder):
                raise TooManyError("Too many of your requests wait at this server. Slow down.")
            raise UnavailableError("This server has too many requests. Try again shortly.")
        self._waiting.setdefault(holder.org, {}).setdefault(holder.user, deque()).append(ticket)
        self._places.take(holder)
        if not self._is_looking:
            self._is_looking = True
            asyncio.get_running_loop().call_soon(self._look)
        try:
            await ticket
        finally:
            self._places.give_back(holder)

    def leave(self, ticket: Ticket) -> None:
        """Note that a request is over, whether or not it was served."""
        self._served.pop(ticket, None)
        self._serve_waiting()

    def _may_begin_at_once(self, holder: Holder) -> bool:
        """Return whether there is room, or else whether the holder asks so little as to pass."""
        if len(self._served) < self._at_once and not self._waiting:
            return True
        if len(self._served) >= 2 * self._at_once or self._places.holds_any(holder):
            return False
        return all(served.holder != holder for served in self._served.values())

    def _serve_waiting(self) -> None:
        while self._waiting and len(self._served) < self._at_once:
            holder, ticket = self._next_in_turn()
            if not ticket.cancelled():
                self._served[ticket] = _Served(holder, time.monotonic())
                ticket.set_result(None)

    def _next_in_turn(self) -> tuple[Holder, Ticket]:
        """Take the oldest request of the next user of the next organisation out of the line."""
        org = next(iter(self._waiting))
        users = self._waiting.pop(org)
        user = next(iter(users))
        tickets = users.pop(user)
        ticket = tickets.popleft()
        if tickets:
            users[user] = tickets
        if users:
            self._waiting[org] = users
        return Holder(org, user), ticket

    def _look(self) -> None:
        """Stop counting the requests that take long, so that the line keeps moving.

        It is a callback of the loop, so those that were let in have had a turn to ask the database.
        """
        seconds = _SERVING_SECONDS_IF_BEHIND if self._is_behind() else _SERVING_SECONDS
        cutoff = time.monotonic() - seconds
        self._served = {
            ticket: served for ticket, served in self._served.items() if served.began_at > cutoff
        }
        self._serve_waiting()
        self._is_looking = bool(self._waiting)
        if self._is_looking:
            asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)


def shed_load(app: ASGIApp, ordinary: RequestLine, urgent: RequestLine) -> ASGIApp:
    """Wrap `app` so that each HTTP request passes through one of the lines."""

    async def shedding_app(scope: Scope, receive: Receive, send: Send) -> None:
        opt = scope["route_handler"].opt
        if scope["type"] != ScopeType.HTTP or "never_shed" in opt:
            return await app(scope, receive, send)
        is_urgent = "urgent" in opt
        line = urgent if is_urgent else ordinary
        urgency = IS_URGENT.set(is_urgent)
        ticket = Ticket()
        try:
            await line.enter(ticket, scope["state"]["sender"])
            return await app(scope, receive, send)
        finally:
            line.leave(ticket)
            IS_URGENT.reset(urgency)

    return shedding_app
