"""A route under /api refuses a query parameter that it does not take.

A filter that is ignored gives a wrong list, or erases too much. Other protocols' routes stay
lenient, because their clients send parameters of later versions.
"""

from collections.abc import Awaitable
from functools import cache
from urllib.parse import parse_qs

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import clean_text

_MAX_NAMED = 20


@cache
def _query_parameters(handler: BaseRouteHandler, path_parameters: frozenset[str]) -> list[str]:
    """Return the names of the query parameters that a handler declares, sorted."""
    # Litestar reads only the keys of its argument.
    model = handler.create_kwargs_model(dict.fromkeys(path_parameters))  # type: ignore[arg-type]
    return sorted(parameter.field_alias for parameter in model.expected_query_params)


def refuse_unknown_parameters(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that a request under /api with an unknown query parameter gets a 422."""

    def checking_app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["query_string"] and scope["path_template"].startswith("/api/"):
            known = _query_parameters(scope["route_handler"], frozenset(scope["path_params"]))
            sent = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
            cause = f"is not a parameter of this route, which takes {', '.join(known) or 'none'}"
            if faults := [(clean_text(name), cause) for name in sent if name not in known]:
                raise InvalidError(*faults[0], *faults[1:_MAX_NAMED])
        return app(scope, receive, send)

    return checking_app
