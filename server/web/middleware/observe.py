"""Timing and tracing each request."""

import functools
import time

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from opentelemetry import trace

from interlock.server.web.errors import status_of
from interlock.state.base.metrics import Metrics
from interlock.state.base.tracing import span


def observe(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Wrap `app` so that each HTTP request has a span, and is timed until its response begins."""
    histogram_of = functools.cache(metrics.requests.labels)

    async def observed_app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != ScopeType.HTTP:
            return await app(scope, receive, send)
        method = scope["method"]
        route = scope["path_template"]
        started_at = time.perf_counter()
        parent = dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")
        attributes = {"http.request.method": method, "http.route": route}
        with span(
            f"{method} {route}", attributes, kind=trace.SpanKind.SERVER, parent=parent
        ) as request_span:

            def record_response(status: int) -> None:
                histogram_of(method, route, status).observe(time.perf_counter() - started_at)
                request_span.set_attribute("http.response.status_code", status)

            async def send_and_record(message: Message) -> None:
                if message["type"] == "http.response.start":
                    record_response(message["status"])
                await send(message)

            try:
                return await app(scope, receive, send_and_record)
            except Exception as error:  # from the middleware below, such as a bad token
                record_response(status_of(error))
                raise

    return observed_app
