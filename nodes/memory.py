"""The nodes `recall` and `remember`, for graphs in code."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import HumanMessage
from typing_extensions import TypedDict

from interlock.nodes.actions.server_loop import on_server_loop
from interlock.nodes.prompts.memory import AgentMemory, MemorySearch
from interlock.nodes.run_context import in_replay
from interlock.state.base.errors import InvalidError
from interlock.state.graph import AgentState, Node, UserState, last_request
from interlock.state.specs.memory import MemoryScope, MemorySpec, Note


class RecallUpdate(TypedDict):
    """What `recall` writes to the state."""

    recalled: list[dict[str, Any]]


def recall(
    query: Callable[[UserState], str | dict[str, Any]] | None = None,
    *,
    scope: MemoryScope = "user",
    limit: int = 8,
) -> Node[UserState, RecallUpdate]:
    """Return a node that puts what is relevant to the latest message in the state's `recalled`.

    `query(state)` may give a text to search for instead, or a dict with any of `query`, `key`,
    `kind` and `where`. `call_model` shows `recalled` to the model.
    """
    memory = AgentMemory(None, MemorySpec.parse({"scopes": [scope], "recall": limit}))

    @on_server_loop
    async def step(state: UserState) -> RecallUpdate:
        if query is None:
            found = await memory.relevant(state)
        else:
            wanted = query(state)
            search = MemorySearch.parse({"query": wanted} if isinstance(wanted, str) else wanted)
            found = await memory.find(search.as_query(), limit)
        return {"recalled": [match.model_dump(mode="json") for match in found]}

    return step


def remember(
    note: Callable[[UserState], str | dict[str, Any] | None] | None = None,
    *,
    scope: MemoryScope = "user",
) -> Node[UserState, AgentState]:
    """Return a node that remembers what the user's latest message states.

    `note(state)` may give a fact to remember instead, None for nothing, or a dict with any of
    `text`, `key`, `kind`, `importance` and `data`.
    """
    memory = AgentMemory(None, MemorySpec.parse({"scopes": [scope]}))
    if note is None and scope == "agent":
        raise InvalidError("note", "is needed for the agent's scope, which all of its users share")

    @on_server_loop
    async def step(state: UserState) -> AgentState:
        if note is None:
            await memory.keep_latest_remark({"messages": [HumanMessage(last_request(state))]})
        elif not in_replay() and (fact := note(state)):
            await memory.save(Note.parse({"text": fact} if isinstance(fact, str) else fact), scope)
        return {}

    return step
