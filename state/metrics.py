"""What one process counts for Prometheus. No label names a user, an organisation or an agent."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._seconds(
            "request", "Until a response begins", "method", "route", "status"
        )
        self.queue_waits = self._seconds("queue_wait", "From submitting a run to starting it")
        self.runs = self._seconds("run", "One attempt at a run", "status")
        self.model_calls = self._seconds("model_call", "One call to a model", "model", "outcome")
        self.tokens = Counter(
            "interlock_model_tokens", "Tokens", ["model", "direction"], registry=self.registry
        )

    def _seconds(self, name: str, about: str, *labels: str) -> Histogram:
        name = f"interlock_{name}_seconds"
        return Histogram(name, about, labels, registry=self.registry, buckets=_SECONDS)
