"""A quicker way to run a node and write its update, when no handler hears of chains."""

import asyncio
from contextvars import copy_context
from typing import Any

from langchain_core.callbacks.manager import AsyncCallbackManager, AsyncCallbackManagerForChainRun
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import patch_config
from langgraph._internal._runnable import RunnableSeq
from langgraph.pregel._write import (
    ChannelWrite,
)
from uuid_utils.compat import uuid7

from interlock.state.db.langgraph.shortcuts.callbacks import any_hears_chains

_plain_invoke = RunnableSeq.ainvoke


async def _invoke(
    self: RunnableSeq,
    input: Any,
    config: RunnableConfig | None = None,
    **kwargs: Any,
) -> Any:
    """LangGraph's own makes four callback managers for a node and its writer. This makes two."""
    run = None if config is None or kwargs or _is_traced(self) else _unheard_run(config)
    if config is None or run is None:
        return await _plain_invoke(self, input, config, **kwargs)
    node, *writers = self.steps
    config = patch_config(config, callbacks=run.get_child("seq:step:1"))
    context = copy_context()
    context.run(var_child_runnable_config.set, config)
    update = await asyncio.create_task(node.ainvoke(input, config), context=context)
    for number, writer in enumerate(writers, 2):
        if type(writer) is ChannelWrite and type(update) is dict:
            writer._write(update, config)  # which passes the check in `node_writes`
        else:
            child = run.get_child(f"seq:step:{number}")
            update = await writer.ainvoke(update, patch_config(config, callbacks=child))
    return update


def _is_traced(sequence: RunnableSeq) -> bool:
    """Return whether it has functions for its trace, which are called even if nobody listens."""
    policy = sequence.trace_policy
    return bool(sequence.trace_inputs or policy.process_inputs or policy.process_outputs)


def _unheard_run(config: RunnableConfig) -> AsyncCallbackManagerForChainRun | None:
    """Return the run that the config's manager would start, or None if somebody would hear that."""
    parent = config.get("callbacks")
    if type(parent) is not AsyncCallbackManager or "run_id" in config:
        return None
    if any_hears_chains(parent.handlers):
        return None
    if tags := config.get("tags"):
        parent.add_tags(tags)
    if metadata := config.get("metadata"):
        parent.add_metadata(metadata)
    return AsyncCallbackManagerForChainRun(run_id=uuid7(), **vars(parent))


SHORTCUTS: list[tuple[object, str, object]] = [(RunnableSeq, "ainvoke", _invoke)]
