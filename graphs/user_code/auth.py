"""The `langgraph_sdk.Auth` object that `auth` in langgraph.json names."""

import inspect
from pathlib import Path

from langgraph_sdk import Auth

from interlock.graphs.user_code.loader import load_object
from interlock.graphs.user_code.schema import AuthConfig
from interlock.state.base.errors import SetupError
from interlock.state.db.langgraph.sdk import (
    AuthHandler,
    authenticate_handler,
    authorization_handlers,
)

_REQUEST_PARTS = frozenset(
    {"request", "body", "path", "method", "path_params", "query_params", "headers", "authorization"}
)
_COMMON_ACTIONS = {"*", "create", "read", "update", "delete", "search"}
_ACTIONS = {
    "threads": _COMMON_ACTIONS | {"create_run"},
    "assistants": _COMMON_ACTIONS,
    "crons": _COMMON_ACTIONS,
    "store": {"*", "put", "get", "search", "delete", "list_namespaces"},
}


class UserAuth:
    """The handlers that a user's `Auth` object registers, checked at start-up."""

    def __init__(self, config: AuthConfig, root: Path) -> None:
        auth = load_object(config.path, root)
        if not isinstance(auth, Auth):
            raise SetupError(f"auth: {config.path} is not a langgraph_sdk.Auth.")
        self.authenticate = authenticate_handler(auth)
        self.parameters = _requested_parts(self.authenticate) if self.authenticate else set()
        """The parts of a request that `authenticate` takes as arguments."""
        self._handlers = authorization_handlers(auth)
        known_actions = _ACTIONS | {"*": set().union(*_ACTIONS.values())}
        for resource, action in self._handlers:
            if action not in known_actions.get(resource, ()):
                raise SetupError(f"auth: nothing would call a handler for {resource}.{action}.")

    def handler(self, resource: str, action: str) -> AuthHandler | None:
        """Return the most specific `@auth.on` handler for an action. No other applies."""
        for key in ((resource, action), (resource, "*"), ("*", action), ("*", "*")):
            if handlers := self._handlers.get(key):
                return handlers[0]
        return None


def _requested_parts(authenticate: AuthHandler) -> set[str]:
    """Return the parts of a request that the handler names. Raise if it requires anything else."""
    parameters = inspect.signature(authenticate).parameters
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in {parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD}
        is_required = parameter.default is parameter.empty and not is_variadic
        if is_required and name not in _REQUEST_PARTS:
            raise SetupError(
                f"auth: the authenticate handler's parameter {name!r} is not supported; "
                f"use {', '.join(sorted(_REQUEST_PARTS))}."
            )
    return parameters.keys() & _REQUEST_PARTS
