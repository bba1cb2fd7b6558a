"""Counting the servers that a message has passed, so that agents in a circle come to an end."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from interlock.state.base.errors import InvalidError

MAX_HOPS = 8
"""How many external agents one message may pass through."""
HOPS_OF_CALL = 3
"""What a webhook or a call of a model, an API or a tool counts for: a run may make several."""
HOPS_HEADER = "Interlock-Hops"
"""Carries the count with such a call, which may lead to an agent."""
HOPS_FIELD = "interlock/hops"
"""Carries it in the `_meta` of an MCP call, since one to a command has no headers."""
_LOOP_SUSPECTED = (
    "Too many agents have called one another, likely in a loop. Check that no agent's model, "
    "connection, tool or webhook leads back to that agent."
)

CURRENT_HOPS: ContextVar[int] = ContextVar("hops", default=0)
"""The count of the run or the request that this code is part of."""


def header_of_call(hops: int | None = None) -> dict[str, str]:
    """Return the header for a call that is made for a run with this count, by default this run."""
    return {HOPS_HEADER: str((CURRENT_HOPS.get() if hops is None else hops) + HOPS_OF_CALL)}


@contextmanager
def continuing_from(hops: int) -> Iterator[None]:
    """Have the runs that the block starts go on from a count. Raise InvalidError if it is over."""
    if hops > MAX_HOPS:
        raise InvalidError("", _LOOP_SUSPECTED)
    earlier = CURRENT_HOPS.set(hops)
    try:
        yield
    finally:
        CURRENT_HOPS.reset(earlier)


def as_metadata(hops: int) -> dict[str, int]:
    """Return the metadata that gives a run this count."""
    return {"hops": hops} if hops else {}


def hops_in(metadata: Mapping[str, Any]) -> int:
    """Return the count in a run's metadata. A client can put anything there."""
    hops = metadata.get("hops")
    return min(max(hops, 0), MAX_HOPS) if isinstance(hops, int) else 0
