"""Timing and tracing each request."""

import time

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from opentelemetry import trace

from interlock.server.web.errors import status_of
from interlock.state.base.metrics import Metrics
from interlock.state.base.tracing import span


def observe(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def observed(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != ScopeType.HTTP:
            return await app(scope, receive, send)
        method, route, started = scope["method"], scope["path_template"], time.perf_counter()
        parent = dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")
        about = {"http.request.method": method, "http.route": route}
        with span(f"{method} {route}", about, kind=trace.SpanKind.SERVER, parent=parent) as current:

            def answered(status: int) -> None:
                metrics.requests.labels(method, route, status).observe(
                    time.perf_counter() - started
                )
                current.set_attribute("http.response.status_code", status)

            async def sending(message: Message) -> None:
                if message["type"] == "http.response.start":
                    answered(message["status"])
                await send(message)

            try:
                return await app(scope, receive, sending)
            except Exception as error:  # from the middleware below, such as a bad token
                answered(status_of(error))
                raise

    return observed
