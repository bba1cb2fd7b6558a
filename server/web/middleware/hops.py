"""Taking up the count of hops that a request brings, and refusing one that is in a loop."""

from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.errors import InvalidError
from interlock.state.base.hops import CURRENT_HOPS, HOPS_HEADER, MAX_HOPS

_HEADER = HOPS_HEADER.lower().encode()
_MOST_DIGITS = 9
_LOOP_SUSPECTED = (
    "Too many agents have called one another, likely in a loop. Check that no agent's model, "
    "connection or tool leads back to that agent."
)


def count_hops(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that the runs which a request starts go on from its count.

    A request that only reads starts no run, so it is served at any count.
    """

    async def counting_app(scope: Scope, receive: Receive, send: Send) -> None:
        header = dict(scope["headers"]).get(_HEADER)
        if header is None or scope.get("method") in {"GET", "HEAD"}:
            return await app(scope, receive, send)
        if not header.isdigit() or len(header) > _MOST_DIGITS:
            raise InvalidError(HOPS_HEADER, "must be a small whole number")
        if int(header) > MAX_HOPS:
            raise InvalidError("", _LOOP_SUSPECTED)
        earlier = CURRENT_HOPS.set(int(header))
        try:
            return await app(scope, receive, send)
        finally:
            CURRENT_HOPS.reset(earlier)

    return counting_app
