"""Where a process sends its log and its traces."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from opentelemetry import trace
from prometheus_client import start_http_server

from interlock.state.base.errors import SetupError
from interlock.state.base.json_data import dumps
from interlock.state.base.metrics import Metrics
from interlock.state.base.settings import Settings
from interlock.state.records.runs import Run

CURRENT_RUN: ContextVar[Run | None] = ContextVar("run", default=None)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if run := CURRENT_RUN.get():
            line |= {"run_id": run.id, "task_id": run.task_id, "thread_id": run.thread_id}
        if (context := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(context.trace_id)
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return dumps(line).decode()


def configure_log(settings: Settings) -> None:
    # Libraries stay at warnings: below that they log URLs and headers.
    logging.getLogger("interlock").setLevel(settings.log_level.upper())
    if settings.log_format == "json":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_Json())
        logging.captureWarnings(True)


@contextmanager
def tracing() -> Iterator[None]:
    """Traces leave the process only if the operator has named a collector."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP{kind}_ENDPOINT") for kind in ("", "_TRACES")):
        yield
        return
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        raise SetupError("OTEL_EXPORTER_OTLP_PROTOCOL: only http/protobuf is supported.")

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "interlock")}
    provider = TracerProvider(resource=Resource.create(service))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def export_metrics(metrics: Metrics, host: str, port: int) -> None:
    """For a worker, which has no API to serve them from."""
    try:
        start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise SetupError(f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None
