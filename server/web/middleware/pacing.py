"""Beginning only so many requests in each turn of the event loop.

Even a refusal takes a fraction of a millisecond. Thousands of them in one turn would hold up the
probes, and every run and stream of the process.
"""

import asyncio
from collections import deque

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

_REQUESTS_PER_TURN = 128
_PROBES = ("/ok", "/live")  # how their paths end, since this comes before routing


class _Pacer:
    """Counts the requests that begin in this turn, and keeps the others in order."""

    def __init__(self) -> None:
        self._begun = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    def wait_if_needed(self) -> asyncio.Future[None] | None:
        """Return what a request has to await, or None if it may begin now."""
        if not self._begun:
            asyncio.get_running_loop().call_soon(self._next_turn)
        if self._begun < _REQUESTS_PER_TURN:
            self._begun += 1
            return None
        self._waiting.append(asyncio.Future())
        return self._waiting[-1]

    def _next_turn(self) -> None:
        self._begun = min(len(self._waiting), _REQUESTS_PER_TURN)
        for _ in range(self._begun):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
        if self._begun:
            asyncio.get_running_loop().call_soon(self._next_turn)


def pace(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that a burst of requests is spread over turns, and probes pass it."""
    pacer = _Pacer()

    async def paced_app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == ScopeType.HTTP and not scope["path"].endswith(_PROBES):
            if turn := pacer.wait_if_needed():
                await turn
        await app(scope, receive, send)

    return paced_app
