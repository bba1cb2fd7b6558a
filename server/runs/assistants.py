"""From an `assistant_id`, which is an id, a slug or a graph's name, to what should run."""

from typing import Any
from uuid import UUID

from interlock.server.core import Core
from interlock.state.caller import GLOBAL, Caller
from interlock.state.errors import NotFoundError
from interlock.state.runs import RunRequest, Target
from interlock.state.stores import assistants
from interlock.state.stores.assistants import Assistant, Filter


def code_graphs(core: Core) -> list[dict[str, Any]]:
    return [
        {"id": graph.target.assistant_id, "name": name, "description": graph.description}
        for name, graph in core.project.graphs.items()
    ]


def _as_id(reference: str) -> UUID | None:
    try:
        return UUID(reference) if len(reference) == len(str(UUID(int=0))) else None
    except ValueError:
        return None


async def find_assistant(core: Core, caller: Caller, reference: str) -> Assistant:
    wanted = _as_id(reference) or (await core.compiler.target(caller.org, reference)).assistant_id
    found = await assistants.search(core.db, caller.org, code_graphs(core), Filter(wanted))
    if not found:
        raise NotFoundError(f"There is no assistant {reference}.")
    return found[0]


async def target_of(core: Core, caller: Caller, assistant: Assistant) -> Target:
    only_global = assistant.org == GLOBAL
    target = await core.compiler.target(caller.org, assistant.graph_id, only_global=only_global)
    return target.model_copy(update={"assistant_id": assistant.assistant_id})


async def resolve(
    core: Core, caller: Caller, reference: str, request: RunRequest
) -> tuple[Target, RunRequest]:
    """Pin the target, and put the request's configuration over the assistant's."""
    if _as_id(reference) is None:
        return await core.compiler.target(caller.org, reference), request
    assistant = await find_assistant(core, caller, reference)
    saved, given = assistant.config, request.config
    configurable = (saved.get("configurable") or {}) | given.get("configurable", {})
    changes: dict[str, Any] = {}
    if saved:
        changes["config"] = saved | given | {"configurable": configurable}
    if assistant.context:
        changes["context"] = assistant.context | (request.context or {})
    return await target_of(core, caller, assistant), request.model_copy(update=changes)
