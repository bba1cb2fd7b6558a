"""Counting the servers that a message has passed, so that agents in a circle come to an end."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

MAX_HOPS = 8
"""How many external agents one message may pass through."""
HOPS_OF_CALL = 3
"""What a call of a model, an API or a tool counts for. A run makes several, so a circle widens."""
HOPS_HEADER = "Interlock-Hops"
"""Carries the count with such a call, which may lead to an agent."""

CURRENT_HOPS: ContextVar[int] = ContextVar("hops", default=0)
"""The count of the run or the request that this code is part of."""


def header_of_call() -> dict[str, str]:
    """Return the header for a call that this run makes."""
    return {HOPS_HEADER: str(CURRENT_HOPS.get() + HOPS_OF_CALL)}


def as_metadata(hops: int) -> dict[str, int]:
    """Return the metadata that gives a run this count."""
    return {"hops": hops} if hops else {}


def hops_in(metadata: Mapping[str, Any]) -> int:
    """Return the count in a run's metadata. A client can put anything there."""
    hops = metadata.get("hops")
    return min(max(hops, 0), MAX_HOPS) if isinstance(hops, int) else 0
