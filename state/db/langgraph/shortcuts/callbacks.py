"""Quicker ways through LangChain's callbacks, for the usual case that few or no handlers listen.

Each gives the result of the function that it stands in for, and calls that one for any other case.
"""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import uuid_utils
from langchain_core.callbacks import BaseCallbackHandler, manager
from langchain_core.callbacks.base import BaseCallbackManager
from langchain_core.callbacks.manager import (
    AsyncCallbackManager,
    AsyncCallbackManagerForChainRun,
    AsyncCallbackManagerForLLMRun,
    AsyncParentRunManager,
)
from langchain_core.utils import utils

log = logging.getLogger(manager.__name__)

_MERGED_DEEPLY = "lc_versions"
"""The one key of a run's metadata whose values LangChain merges."""
_TAKERS = "_interlock_token_takers"

_plain_add_metadata = BaseCallbackManager.add_metadata
_plain_get_child = AsyncParentRunManager.get_child
_plain_handle_event = manager.ahandle_event
_plain_on_chain_end = AsyncCallbackManagerForChainRun.on_chain_end
_plain_on_token = AsyncCallbackManagerForLLMRun.on_llm_new_token


def _add_metadata(
    self: BaseCallbackManager,
    metadata: dict[str, Any],
    inherit: bool = True,
) -> None:
    own = {**self.metadata, **metadata}
    if _MERGED_DEEPLY in own or _MERGED_DEEPLY in self.inheritable_metadata:
        _plain_add_metadata(self, metadata, inherit)
        return
    self.metadata = own
    if inherit:
        self.inheritable_metadata = {**self.inheritable_metadata, **metadata}


def _get_child(self: AsyncParentRunManager, tag: str | None = None) -> AsyncCallbackManager:
    tags = self.inheritable_tags
    metadata = self.inheritable_metadata
    if tag is None or tag in tags or _MERGED_DEEPLY in metadata:
        return _plain_get_child(self, tag)
    child = AsyncCallbackManager(
        [],
        parent_run_id=self.run_id,
        tags=[*tags, tag],
        inheritable_tags=[*tags],
        metadata={**metadata},
        inheritable_metadata={**metadata},
    )
    for handler in self.inheritable_handlers:
        child.add_handler(handler)
    return child


async def _handle_event(
    handlers: list[BaseCallbackHandler],
    event_name: str,
    ignore_condition_name: str | None,
    *args: Any,
    **kwargs: Any,
) -> None:
    if ignore_condition_name != "ignore_chain" or any_hears_chains(handlers):
        await _plain_handle_event(handlers, event_name, ignore_condition_name, *args, **kwargs)


async def _on_chain_end(self: AsyncCallbackManagerForChainRun, outputs: Any, **kwargs: Any) -> None:
    """LangChain's own starts a task, even if nobody listens."""
    if any_hears_chains(self.handlers):
        await _plain_on_chain_end(self, outputs, **kwargs)


def any_hears_chains(handlers: list[BaseCallbackHandler]) -> bool:
    """Return whether one of the handlers is told when a chain, such as a node, starts or ends."""
    return bool(handlers) and not all(getattr(one, "ignore_chain", False) for one in handlers)


async def _on_token(
    self: AsyncCallbackManagerForLLMRun, token: Any, *, chunk: Any = None, **kwargs: Any
) -> None:
    """LangChain's own works out for each token how every handler is to be called."""
    known = vars(self).get(_TAKERS)
    if known is None or known[0] != self.handlers:
        known = vars(self)[_TAKERS] = (list(self.handlers), _inline_takers(self.handlers))
    takers = known[1]
    if takers is None or kwargs:
        await _plain_on_token(self, token, chunk=chunk, **kwargs)
        return
    for handler, take in takers:
        try:
            take(
                token,
                chunk=chunk,
                run_id=self.run_id,
                parent_run_id=self.parent_run_id,
                tags=self.tags,
            )
        except Exception as error:
            log.warning("Error in %s.on_llm_new_token callback: %r", type(handler).__name__, error)
            if handler.raise_error and not isinstance(error, NotImplementedError):
                raise


def _inline_takers(
    handlers: list[BaseCallbackHandler],
) -> list[tuple[BaseCallbackHandler, Callable[..., Any]]] | None:
    """Return the handlers that hear tokens, with their methods. None if one must be waited for."""
    takers = []
    for handler in handlers:
        ignores = getattr(type(handler), "ignore_llm", None)
        if ignores is True and handler.ignore_llm:
            continue
        # A property of the handler's own may change its answer between two tokens.
        is_steady = ignores is vars(BaseCallbackHandler)["ignore_llm"]
        if not (is_steady and type(handler).run_inline is True and handler.run_inline):
            return None
        if inspect.iscoroutinefunction(handler.on_llm_new_token):
            return None
        takers.append((handler, handler.on_llm_new_token))
    return takers


SHORTCUTS: list[tuple[object, str, object]] = [
    (BaseCallbackManager, "add_metadata", _add_metadata),
    (AsyncParentRunManager, "get_child", _get_child),
    (manager, "ahandle_event", _handle_event),
    (AsyncCallbackManagerForChainRun, "on_chain_end", _on_chain_end),
    (AsyncCallbackManagerForLLMRun, "on_llm_new_token", _on_token),
    (utils, "uuid4", uuid_utils.uuid4),  # each chunk gets an id, which is only turned into text
]
