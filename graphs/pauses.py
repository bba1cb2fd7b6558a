"""The label by which a graph's drawing shows where it waits for approval.

It is a node's metadata, and not a node of its own, because approval ids and idempotency keys are
hashed from the names and nesting of nodes.
"""

from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

PAUSES_FOR = "pauses_for"


def pause_label(*, gated: bool) -> dict[str, str] | None:
    """Return a node's metadata: the label if an approval policy can pause it, and else none."""
    return {PAUSES_FOR: "approval"} if gated else None


def has_pause_label(graph: Runnable[Any, Any]) -> bool:
    """Return whether any of a graph's nodes has the label."""
    nodes = graph.nodes.values() if isinstance(graph, Pregel) else ()
    return any(PAUSES_FOR in (node.metadata or {}) for node in nodes)
