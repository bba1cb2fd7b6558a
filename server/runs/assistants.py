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
from interlock.state.stores.agents.reach import Reach

_UUID_LENGTH = 36


def code_graphs(core: Core) -> list[dict[str, Any]]:
    """Return the graphs in code, as the rows that a search for assistants adds to the stored."""
    return [
        {"id": graph.target.assistant_id, "name": name, "description": graph.description}
        for name, graph in core.user_code.graphs.items()
    ]


def _as_uuid(reference: str) -> UUID | None:
    """Return the reference as a UUID if it is one in the usual form, with hyphens."""
    try:
        return UUID(reference) if len(reference) == _UUID_LENGTH else None
    except ValueError:
        return None


async def find_assistant(
    core: Core, caller: Caller, reference: str, reach: Reach | None = None
) -> Assistant:
    """Return the assistant with this id, slug or graph name, or raise NotFoundError.

    The `reach` is by default that of a caller who addresses it.
    """
    reach = reach or Reach.direct(caller)
    assistant_id = (
        _as_uuid(reference) or (await core.compiler.target(reach, reference)).assistant_id
    )
    found = await assistants.search(
        core.db, reach, code_graphs(core), AssistantFilter(assistant_id)
    )
    if not found:
        raise NotFoundError(f"There is no assistant {reference}.")
    return found[0]


async def target_of(core: Core, reach: Reach, assistant: Assistant) -> Target:
    """Return what the assistant runs, pinned to the current versions."""
    only_global = assistant.org == GLOBAL
    target = await core.compiler.target(reach, assistant.graph_id, only_global=only_global)
    return target.model_copy(update={"assistant_id": assistant.assistant_id})


async def resolve_assistant(
    core: Core, caller: Caller, reference: str, request: RunRequest
) -> tuple[Target, RunRequest]:
    """Return the target that a reference names, and the request over the assistant's settings."""
    if _as_uuid(reference) is None:
        target = await core.compiler.target(Reach.direct(caller), reference)
        return target, _with_defaults(request, config={}, context={}, metadata={})
    assistant = await find_assistant(core, caller, reference)
    metadata = assistant.metadata if assistant.created_by else {}
    request = _with_defaults(request, assistant.config, assistant.context, metadata)
    return await target_of(core, Reach.direct(caller), assistant), request


def presume_graph(
    core: Core, reference: str, request: RunRequest
) -> tuple[Target, RunRequest] | None:
    """Return what `resolve_assistant` usually would for a graph in code. It checks no access."""
    graph = core.compiler.code.get(reference)
    if graph is None or _as_uuid(reference):
        return None
    return graph.target, _with_defaults(request, config={}, context={}, metadata={})


def _with_defaults(
    request: RunRequest, config: dict[str, Any], context: dict[str, Any], metadata: dict[str, Any]
) -> RunRequest:
    """Return the request with an assistant's config, context and metadata beneath its own.

    Of `configurable` and `context`, one that is left out is filled from the other.
    """
    if not (config or context or metadata or request.config or request.context):
        return request
    saved = config.get("configurable") or {}
    requested = request.config.get("configurable") or {}
    configurable = unreserved((saved or context) | (requested or request.context or {}))
    merged_config = config | request.config
    if configurable:
        merged_config["configurable"] = configurable
    changes = {
        "config": merged_config,
        "context": (context or saved) | (request.context or requested),
        "metadata": metadata | request.metadata,
    }
    # What stays unset, a resume takes from the run that paused.
    return request.model_copy(update={name: value for name, value in changes.items() if value})
