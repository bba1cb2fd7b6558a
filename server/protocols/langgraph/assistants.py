"""The `/assistants` routes. An assistant is a graph with a saved config and context."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal
from uuid import UUID, uuid4

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody
from pydantic import Field

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body, Config, Paged, Range, select_fields
from interlock.server.protocols.langgraph.schemas import schemas_of
from interlock.server.runs.assistants import code_graphs, find_assistant, target_of
from interlock.server.runs.delete import delete_thread
from interlock.server.runs.open_graph import open_graph
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import list_response
from interlock.server.web.responses import json_response
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from interlock.state.base.json_data import Labels, merged_metadata
from interlock.state.db.pool import Transaction
from interlock.state.stores.agents import assistants
from interlock.state.stores.agents.assistants import (
    Assistant,
    AssistantFilter,
    Definition,
    SortKey,
    Version,
)
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.runs import threads

AssistantReference = FromPath[str]
"""An assistant's id, or the name of a graph or stored agent."""


class Changes(Body):
    """The fields of an assistant that an update can set."""

    graph_id: str | None = None
    name: str | None = None
    description: str | None = None
    config: Config = Config()
    context: Labels = {}
    metadata: Labels = {}


class NewAssistant(Changes):
    """An assistant to create, and what to do if its id is taken."""

    graph_id: str
    assistant_id: UUID | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


@post("/assistants", status_code=200)
async def create(data: JSONBody[NewAssistant], caller: TheCaller, core: TheCore) -> Assistant:
    """Create an assistant: a graph with a saved config and context.

    If the id is taken the answer is 409, or the existing assistant with `if_exists: do_nothing`.
    """
    reach = Reach.direct(caller)
    await core.compiler.target(reach, data.graph_id)
    assistant_id = data.assistant_id or uuid4()
    definition = Definition.model_validate(
        dict(data) | {"name": data.name or "Untitled", "config": data.config.to_dict()}
    )
    existing = await assistants.search(
        core.db, reach, code_graphs(core), AssistantFilter(assistant_id)
    )
    if existing and data.if_exists == "do_nothing":
        return existing[0].shown_to(caller)
    if existing or not await core.db.transact(
        lambda tx: assistants.create(tx, caller, assistant_id, definition)
    ):
        raise ConflictError(f"The assistant {assistant_id} already exists.")
    return await find_assistant(core, caller, str(assistant_id))


class Query(Body):
    """The conditions that assistants must match."""

    graph_id: str | None = None
    name: str | None = None
    metadata: Labels | None = None

    def filter(self) -> AssistantFilter:
        return AssistantFilter(graph_id=self.graph_id, name=self.name, metadata=self.metadata)


class Search(Query, Paged):
    """A search of assistants: conditions, order and page."""

    sort_by: SortKey = "created_at"


@post("/assistants/search", status_code=200)
async def search(
    data: JSONBody[Search], caller: TheCaller, core: TheCore
) -> Response[list[Assistant]]:
    """List the assistants that match.

    If there are more, the `X-Pagination-Next` header holds the next page's offset.
    """
    found = await assistants.search(
        core.db,
        Reach.direct(caller),
        code_graphs(core),
        data.filter(),
        by=data.sort_by,
        descending=data.sort_order == "desc",
        limit=data.limit + 1,  # the extra one shows whether there is a next page
        offset=data.offset,
    )
    has_next_page = len(found) > data.limit
    headers = {"X-Pagination-Next": str(data.offset + data.limit)} if has_next_page else {}
    page = [
        select_fields(assistant.shown_to(caller).model_dump(), data.select)
        for assistant in found[: data.limit]
    ]
    return await list_response(page, headers)


@post("/assistants/count", status_code=200)
async def count(data: JSONBody[Query], caller: TheCaller, core: TheCore) -> int:
    """Count the assistants that match."""
    return await assistants.count(core.db, Reach.direct(caller), code_graphs(core), data.filter())


@get("/assistants/{assistant_id:str}")
async def read(assistant_id: AssistantReference, caller: TheCaller, core: TheCore) -> Assistant:
    """Return an assistant, by its id or by the name of its graph.

    Its `config` and `context` are empty unless you made it or are a builder.
    """
    return (await find_assistant(core, caller, assistant_id)).shown_to(caller)


async def _changeable_assistant(core: Core, caller: Caller, reference: str) -> Assistant:
    """Return an assistant, or raise `ForbiddenError` if the caller may not change it."""
    assistant = await find_assistant(core, caller, reference)
    if assistant.created_by is None:
        raise ForbiddenError(
            f"This assistant is {assistant.graph_id} itself. Create your own with that graph_id."
        )
    if assistant.created_by != caller.id:
        caller.require_builder("change another user's assistant")
    return assistant


@patch("/assistants/{assistant_id:str}")
async def update(
    assistant_id: AssistantReference, data: JSONBody[Changes], caller: TheCaller, core: TheCore
) -> Assistant:
    """Save a new version of an assistant.

    Fields that are left out keep their values, and `metadata` is merged.
    """
    assistant = await _changeable_assistant(core, caller, assistant_id)
    wanted = AssistantFilter(assistant.assistant_id)
    if data.graph_id:
        await core.compiler.target(Reach.direct(caller), data.graph_id)
    changes = {name: getattr(data, name) for name in data.model_fields_set}
    if "config" in changes:
        changes["config"] = data.config.to_dict()

    async def add_version(tx: Transaction) -> None:
        await assistants.lock(tx, UUID(assistant_id))
        for current in await assistants.search(tx, Reach.direct(caller), [], wanted):
            metadata = await asyncio.to_thread(merged_metadata, current.metadata, data.metadata)
            merged = dict(current) | changes | {"metadata": metadata}
            await assistants.add_version(
                tx, current.assistant_id, Definition.model_validate(merged)
            )

    await core.db.transact(add_version)
    return await find_assistant(core, caller, assistant_id)


@delete("/assistants/{assistant_id:str}")
async def remove(
    assistant_id: AssistantReference,
    caller: TheCaller,
    core: TheCore,
    delete_threads: FromQuery[bool] = False,
) -> None:
    """Delete an assistant. With `delete_threads`, delete its threads too."""
    assistant = await _changeable_assistant(core, caller, assistant_id)
    its_threads = threads.ThreadFilter(metadata={"assistant_id": str(assistant.assistant_id)})

    async def remove_some_threads(tx: Transaction) -> bool:
        """Delete a batch of the assistant's threads, and return whether there were any."""
        found = await threads.search(
            tx, caller, its_threads, by="thread_id", descending=False, limit=50, offset=0
        )
        for thread in found:
            await delete_thread(tx, thread.id, caller.id)
        return bool(found)

    while delete_threads and await core.db.transact(remove_some_threads):
        pass
    await assistants.delete(core.db, assistant.assistant_id)


class Versions(Range):
    """A page of an assistant's versions, and the metadata that they must contain."""

    metadata: dict[str, Any] = {}


@post("/assistants/{assistant_id:str}/versions", status_code=200)
async def versions(
    assistant_id: AssistantReference, data: JSONBody[Versions], caller: TheCaller, core: TheCore
) -> list[Version]:
    """List an assistant's versions."""
    assistant = await find_assistant(core, caller, assistant_id)
    if assistant.created_by is None:  # a graph itself, which has one version
        return [Version(**dict(assistant))][data.offset :]
    if not assistant.is_readable_by(caller):
        caller.require_builder("read the versions of another user's assistant")
    return await assistants.versions(
        core.db, assistant.assistant_id, data.metadata, limit=data.limit, offset=data.offset
    )


class Latest(Body):
    """The version that an assistant is to use."""

    version: int = Field(ge=1, lt=2**31)


@post("/assistants/{assistant_id:str}/latest", status_code=200)
async def set_latest(
    assistant_id: AssistantReference, data: JSONBody[Latest], caller: TheCaller, core: TheCore
) -> Assistant:
    """Make one of an assistant's versions the one that new runs use."""
    assistant = await _changeable_assistant(core, caller, assistant_id)
    if not await assistants.set_latest(core.db, assistant.assistant_id, data.version):
        raise NotFoundError(f"The assistant has no version {data.version}.")
    return await find_assistant(core, caller, assistant_id)


async def _describe_graph(
    core: Core, reach: Reach, reference: str, describe: Callable[[Any, str], Any]
) -> Response[Any]:
    """Open an assistant's graph, and respond with `describe(graph, graph_id)`."""
    caller = reach.caller
    assistant = await find_assistant(core, caller, reference, reach)
    target = await target_of(core, reach, assistant)
    async with open_graph(core, caller, target, "assistants.read", None, assistant.config) as (
        graph,
        _,
    ):
        return json_response(describe(graph, assistant.graph_id))


@get("/assistants/{assistant_id:str}/schemas")
async def schemas(
    assistant_id: AssistantReference, caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Return the JSON Schemas of the input, output, state and context of an assistant's graph."""
    return await _describe_graph(core, Reach.direct(caller), assistant_id, schemas_of)


@get("/assistants/{assistant_id:str}/graph")
async def drawing(
    assistant_id: AssistantReference,
    caller: TheCaller,
    core: TheCore,
    xray: FromQuery[str] = "false",
) -> Response[Any]:
    """Return the nodes and edges of an assistant's graph.

    `xray` expands subgraphs: `true` for all of them, or a number for that many levels.
    """
    if not (xray.isdecimal() or xray.lower() in {"true", "false"}):
        raise InvalidError("xray", "must be true, false or a depth")
    depth = int(xray[:4]) if xray.isdecimal() else xray.lower() == "true"
    return await _describe_graph(
        core,
        Reach.reading(caller),
        assistant_id,
        lambda graph, _: graph.get_graph(xray=depth).to_json(),
    )


@get(
    [
        "/assistants/{assistant_id:str}/subgraphs",
        "/assistants/{assistant_id:str}/subgraphs/{namespace:str}",
    ]
)
async def subgraphs(
    assistant_id: AssistantReference,
    caller: TheCaller,
    core: TheCore,
    namespace: FromPath[str | None] = None,
    recurse: FromQuery[bool] = False,
) -> Response[Any]:
    """Return the JSON Schemas of an assistant's subgraphs, by namespace.

    With `recurse`, the subgraphs of subgraphs are included.
    """

    def describe(graph: Any, name: str) -> dict[str, Any]:
        found = graph.get_subgraphs(namespace=namespace, recurse=recurse)
        return {path: schemas_of(subgraph, name) for path, subgraph in found}

    return await _describe_graph(core, Reach.direct(caller), assistant_id, describe)


handlers = [
    create,
    search,
    count,
    read,
    update,
    remove,
    versions,
    set_latest,
    schemas,
    drawing,
    subgraphs,
]
