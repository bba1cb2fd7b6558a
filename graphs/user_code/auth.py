"""The `langgraph_sdk.Auth` object that `auth` in langgraph.json names."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from langgraph_sdk import Auth

from interlock.graphs.user_code.loader import load_object
from interlock.state.base.errors import SetupError
from interlock.state.base.json_data import Strict
from interlock.state.db.langgraph.sdk import authenticate_handler, authorization_handlers

_PARAMETERS = frozenset(
    {"request", "body", "path", "method", "path_params", "query_params", "headers", "authorization"}
)
_CHANGES = {"*", "create", "read", "update", "delete", "search"}
_ACTIONS = {
    "threads": _CHANGES | {"create_run"},
    "assistants": _CHANGES,
    "crons": _CHANGES,
    "store": {"*", "put", "get", "search", "delete", "list_namespaces"},
}


class AuthConfig(Strict):
    path: str
    disable_studio_auth: Literal[True] = True
    """Interlock never lets LangSmith vouch for a user."""


class UserAuth:
    """The handlers that a user's `Auth` object registers."""

    def __init__(self, config: AuthConfig, root: Path) -> None:
        auth = load_object(config.path, root)
        if not isinstance(auth, Auth):
            raise SetupError(f"auth: {config.path} is not a langgraph_sdk.Auth.")
        self.authenticate: Callable[..., Any] | None = authenticate_handler(auth)
        self.parameters = _parameters(self.authenticate) if self.authenticate else set()
        self._handlers = authorization_handlers(auth)
        known = _ACTIONS | {"*": set().union(*_ACTIONS.values())}
        for resource, action in self._handlers:
            if action not in known.get(resource, ()):
                raise SetupError(f"auth: nothing would call a handler for {resource}.{action}.")

    def handler(self, resource: str, action: str) -> Callable[..., Any] | None:
        """Only the most specific one applies."""
        keys = ((resource, action), (resource, "*"), ("*", action), ("*", "*"))
        return next((each for key in keys for each in self._handlers.get(key, ())), None)


def _parameters(authenticate: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(authenticate).parameters
    for name, each in parameters.items():
        is_variadic = each.kind in {each.VAR_POSITIONAL, each.VAR_KEYWORD}
        if name not in _PARAMETERS and each.default is each.empty and not is_variadic:
            raise SetupError(
                f"auth: the authenticate handler's parameter {name!r} is not supported; "
                f"use {', '.join(sorted(_PARAMETERS))}."
            )
    return parameters.keys() & _PARAMETERS
