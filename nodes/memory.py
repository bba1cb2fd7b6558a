"""The nodes `recall` and `remember`, for graphs in code."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import HumanMessage

from interlock.nodes.prompts.memory import AgentMemory, Search, in_replay
from interlock.nodes.run_context import Node
from interlock.state.base.errors import InvalidError
from interlock.state.graph import last_request
from interlock.state.specs.memory import (
    MemoryScope,
    MemorySpec,
    Note,
)


def recall(
    query: Callable[[Any], str | dict[str, Any]] | None = None,
    *,
    scope: MemoryScope = "user",
    limit: int = 8,
) -> Node:
    """A node that puts what is relevant to the latest message in the state's `recalled`.

    `query(state)` may give a text to search for instead, or a dict with any of `query`, `key`,
    `kind` and `where`. `call_model` shows `recalled` to the model.
    """
    mind = AgentMemory(None, MemorySpec.parse({"scopes": [scope], "recall": limit}))

    async def step(state: Any) -> dict[str, Any]:
        if query is None:
            found = await mind.relevant(state)
        else:
            wanted = query(state)
            search = Search.parse({"query": wanted} if isinstance(wanted, str) else wanted)
            found = await mind.find(search.as_query(), limit)
        return {"recalled": [memory.model_dump(mode="json") for memory in found]}

    return step


def remember(
    note: Callable[[Any], str | dict[str, Any] | None] | None = None, *, scope: MemoryScope = "user"
) -> Node:
    """A node that remembers what the user's latest message states.

    `note(state)` may give a fact to remember instead, None for nothing, or a dict with any of
    `text`, `key`, `kind`, `importance` and `data`.
    """
    mind = AgentMemory(None, MemorySpec.parse({"scopes": [scope]}))
    if note is None and scope == "agent":
        raise InvalidError("note", "is needed for the agent's scope, which all of its users share")

    async def step(state: Any) -> dict[str, Any]:
        if note is None:
            await mind.listen({"messages": [HumanMessage(last_request(state))]})
        elif not in_replay() and (given := note(state)):
            await mind.save(Note.parse({"text": given} if isinstance(given, str) else given), scope)
        return {}

    return step
