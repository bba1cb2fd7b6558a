"""What one process counts for Prometheus. No label names a user, an organisation or an agent."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.totals = CollectorRegistry()
        """Those whose labels hold no name that an organisation has chosen, as a model's do."""
        ProcessCollector(registry=self.totals)
        self.requests = _seconds(
            self.totals, "request", "Until a response begins", "method", "route", "status"
        )
        self.queue_waits = _seconds(
            self.totals, "queue_wait", "From submitting a run to starting it"
        )
        self.runs = _seconds(self.totals, "run", "One attempt at a run", "status")
        self.registry = CollectorRegistry()
        self.registry.register(self.totals)
        self.model_calls = _seconds(
            self.registry, "model_call", "One call to a model", "model", "outcome"
        )
        self.tokens = Counter(
            "interlock_model_tokens", "Tokens", ["model", "direction"], registry=self.registry
        )


def _seconds(registry: CollectorRegistry, name: str, about: str, *labels: str) -> Histogram:
    name = f"interlock_{name}_seconds"
    return Histogram(name, about, labels, registry=registry, buckets=_SECONDS)
