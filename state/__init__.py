"""What is remembered, and its types. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interlock.state.base.caller import Caller
    from interlock.state.graph import ActionState, AgentState
    from interlock.state.specs.policy import Action, ApprovalPolicy

__all__ = ["Action", "ActionState", "AgentState", "ApprovalPolicy", "Caller"]


def __getattr__(name: str) -> Any:
    # LangGraph takes a second to import, which `interlock token` should not pay.
    if name in __all__:
        for module in ("base.caller", "specs.policy", "graph"):
            if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
