"""From an `assistant_id`, which is an id, a slug or a graph's name, to what should run."""

from typing import Any
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.config import unreserved
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import RunRequest, Target
from interlock.state.stores.agents import assistants
from interlock.state.stores.agents.assistants import Assistant, AssistantFilter


def code_graphs(core: Core) -> list[dict[str, Any]]:
    return [
        {"id": graph.target.assistant_id, "name": name, "description": graph.description}
        for name, graph in core.user_code.graphs.items()
    ]


def _as_id(reference: str) -> UUID | None:
    try:
        return UUID(reference) if len(reference) == len(str(UUID(int=0))) else None
    except ValueError:
        return None


async def find_assistant(core: Core, caller: Caller, reference: str) -> Assistant:
    wanted = _as_id(reference) or (await core.compiler.target(caller.org, reference)).assistant_id
    found = await assistants.search(core.db, caller.org, code_graphs(core), AssistantFilter(wanted))
    if not found:
        raise NotFoundError(f"There is no assistant {reference}.")
    return found[0]


async def target_of(core: Core, caller: Caller, assistant: Assistant) -> Target:
    only_global = assistant.org == GLOBAL
    target = await core.compiler.target(caller.org, assistant.graph_id, only_global=only_global)
    return target.model_copy(update={"assistant_id": assistant.assistant_id})


async def resolve_assistant(
    core: Core, caller: Caller, reference: str, request: RunRequest
) -> tuple[Target, RunRequest]:
    """Pin the target, and put the request's configuration over the assistant's."""
    if _as_id(reference) is None:
        return await core.compiler.target(caller.org, reference), _over(request, {}, {}, {})
    assistant = await find_assistant(core, caller, reference)
    metadata = assistant.metadata if assistant.created_by else {}
    request = _over(request, assistant.config, assistant.context, metadata)
    return await target_of(core, caller, assistant), request


def _over(
    request: RunRequest, config: dict[str, Any], context: dict[str, Any], metadata: dict[str, Any]
) -> RunRequest:
    """Of `configurable` and `context`, one that is left out is filled from the other."""
    saved, given = config.get("configurable") or {}, request.config.get("configurable") or {}
    configurable = unreserved((saved or context) | (given or request.context or {}))
    changes = {
        "config": config
        | request.config
        | ({"configurable": configurable} if configurable else {}),
        "context": (context or saved) | (request.context or given),
        "metadata": metadata | request.metadata,
    }
    # What stays unset, a resume takes from the run that paused.
    return request.model_copy(update={name: value for name, value in changes.items() if value})
