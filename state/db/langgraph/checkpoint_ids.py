"""Keeps a thread's checkpoint ids rising, whatever the clocks of its servers say.

LangGraph takes the highest id for the latest checkpoint, and makes ids from the process's clock.
A process whose clock is behind would save checkpoints that are never read again. Idempotency keys
are derived from an id before it is saved, so it cannot be corrected on the way to the database.
"""

from langgraph.checkpoint.base import id as langgraph_ids


def make_new_ids_follow(checkpoint_id: str) -> None:
    """Make every checkpoint id that this process creates from now on higher than this one.

    LangGraph already keeps its ids above the last that it made. This raises that floor.
    """
    timestamp = langgraph_ids.UUID(checkpoint_id).time
    if timestamp > (langgraph_ids._last_v6_timestamp or 0):
        langgraph_ids._last_v6_timestamp = timestamp  # type: ignore[assignment]
