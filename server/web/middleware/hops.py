"""Taking up the count of hops that a request brings, and refusing one that is in a loop."""

from collections.abc import Awaitable

from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.errors import InvalidError
from interlock.state.base.hops import HOPS_HEADER, continuing_from

_HEADER = HOPS_HEADER.lower().encode()
_MOST_DIGITS = 9


def count_hops(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that the runs which a request starts go on from its count.

    A request that only reads starts no run, so it is served at any count.
    """

    async def serve_from(hops: int, scope: Scope, receive: Receive, send: Send) -> None:
        with continuing_from(hops):
            await app(scope, receive, send)

    def counting_app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        header = dict(scope["headers"]).get(_HEADER)
        if header is None or scope.get("method") in {"GET", "HEAD"}:
            return app(scope, receive, send)
        if not header.isdigit() or len(header) > _MOST_DIGITS:
            raise InvalidError(HOPS_HEADER, "must be a small whole number")
        return serve_from(int(header), scope, receive, send)

    return counting_app
