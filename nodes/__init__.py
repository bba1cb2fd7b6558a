"""Single steps for your own graphs. Only the names in `__all__` are public."""

from interlock.nodes.approval import ask_approval, gated
from interlock.nodes.memory import recall, remember
from interlock.nodes.model import call_model
from interlock.nodes.routing import route
from interlock.nodes.run_context import current_caller
from interlock.state.base.errors import NotSentError

__all__ = [
    "NotSentError",
    "ask_approval",
    "call_model",
    "current_caller",
    "gated",
    "recall",
    "remember",
    "route",
]
