"""OpenTelemetry spans. They hold names, ids and counts, and never what anyone said."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from langgraph.errors import GraphBubbleUp
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_NO_SPAN = nullcontext(trace.INVALID_SPAN)


def span(
    name: str,
    attributes: Mapping[str, Any],
    *,
    kind: SpanKind = SpanKind.INTERNAL,
    parent: str | None = None,
) -> AbstractContextManager[Span]:
    """Record the block as a span, if tracing is on.

    `parent` is a W3C `traceparent`. An error is recorded by its type alone.
    """
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # tracing is off
        return _NO_SPAN
    return _recorded(name, attributes, kind, parent)


@contextmanager
def _recorded(
    name: str, attributes: Mapping[str, Any], kind: SpanKind, parent: str | None
) -> Iterator[Span]:
    context = TraceContextTextMapPropagator().extract({"traceparent": parent}) if parent else None
    with trace.get_tracer("interlock").start_as_current_span(
        name, context, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            # A pause or a drain is no failure.
            if not isinstance(error, GraphBubbleUp):
                current.set_status(StatusCode.ERROR, type(error).__name__)
            raise


def traceparent() -> str | None:
    """Return the current span's W3C `traceparent`, for work that goes on in another process."""
    if not trace.get_current_span().is_recording():
        return None
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")
