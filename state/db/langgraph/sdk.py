"""What a server needs from `langgraph_sdk`, and can reach only by private names."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph_sdk import Auth
from langgraph_sdk.runtime import AccessContext, _ExecutionRuntime, _ReadRuntime

from interlock.state.db.langgraph.internal_keys import RUNTIME_KEY

AuthHandler = Callable[..., Any]


def authenticate_handler(auth: Auth) -> AuthHandler | None:
    """Return the function that `@auth.authenticate` registered, if any."""
    return auth._authenticate_handler


def authorization_handlers(auth: Auth) -> dict[tuple[str, str], list[AuthHandler]]:
    """Return the functions that `@auth.on` registered, by resource and action. `*` means any."""
    return {**auth._handlers, ("*", "*"): auth._global_handlers}


def factory_runtime(
    config: RunnableConfig, access: AccessContext, context: Any
) -> _ExecutionRuntime[Any] | _ReadRuntime[Any]:
    """Return the `ServerRuntime` to pass to a graph's factory. Only a run's has the `context`."""
    configurable = config["configurable"]
    user = configurable.get("langgraph_auth_user")
    store = configurable[RUNTIME_KEY].store
    if access == "threads.create_run":
        return _ExecutionRuntime(access_context=access, user=user, store=store, context=context)
    return _ReadRuntime(access_context=access, user=user, store=store)
