"""/assistants"""

from collections.abc import Callable
from typing import Any, Literal
from uuid import UUID, uuid4

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody
from pydantic import Field

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body, Config, Paged, Range, selected
from interlock.server.protocols.langgraph.schemas import schemas_of
from interlock.server.runs.assistants import code_graphs, find_assistant, target_of
from interlock.server.runs.delete import delete_thread
from interlock.server.runs.open_graph import open_graph
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import json_response
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.stores.agents import assistants
from interlock.state.stores.agents.assistants import (
    Assistant,
    AssistantFilter,
    Definition,
    SortKey,
    Version,
)
from interlock.state.stores.runs import threads

Reference = FromPath[str]


class Changes(Body):
    graph_id: str | None = None
    name: str | None = None
    description: str | None = None
    config: Config = Config()
    context: dict[str, Any] = {}
    metadata: dict[str, Any] = {}


class NewAssistant(Changes):
    graph_id: str
    assistant_id: UUID | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


@post("/assistants", status_code=200)
async def create(data: JSONBody[NewAssistant], caller: TheCaller, core: TheCore) -> Assistant:
    await core.compiler.target(caller.org, data.graph_id)
    assistant_id = data.assistant_id or uuid4()
    first = Definition.model_validate(
        dict(data) | {"name": data.name or "Untitled", "config": data.config.given()}
    )
    existing = await assistants.search(
        core.db, caller.org, code_graphs(core), AssistantFilter(assistant_id)
    )
    if existing and data.if_exists == "do_nothing":
        return existing[0]
    if existing or not await core.db.transact(
        lambda tx: assistants.create(tx, caller, assistant_id, first)
    ):
        raise ConflictError(f"The assistant {assistant_id} already exists.")
    return await find_assistant(core, caller, str(assistant_id))


class Query(Body):
    graph_id: str | None = None
    name: str | None = None
    metadata: dict[str, Any] | None = None

    def filter(self) -> AssistantFilter:
        return AssistantFilter(None, self.graph_id, self.name, self.metadata)


class Search(Query, Paged):
    sort_by: SortKey = "created_at"


@post("/assistants/search", status_code=200)
async def search(
    data: JSONBody[Search], caller: TheCaller, core: TheCore
) -> Response[list[Assistant]]:
    found = await assistants.search(
        core.db,
        caller.org,
        code_graphs(core),
        data.filter(),
        by=data.sort_by,
        descending=data.sort_order == "desc",
        limit=data.limit + 1,
        offset=data.offset,
    )
    more = {"X-Pagination-Next": str(data.offset + data.limit)} if found[data.limit :] else {}
    return json_response([selected(a.model_dump(), data.select) for a in found[: data.limit]], more)


@post("/assistants/count", status_code=200)
async def count(data: JSONBody[Query], caller: TheCaller, core: TheCore) -> int:
    return await assistants.count(core.db, caller.org, code_graphs(core), data.filter())


@get("/assistants/{assistant_id:str}")
async def read(assistant_id: Reference, caller: TheCaller, core: TheCore) -> Assistant:
    return await find_assistant(core, caller, assistant_id)


async def _changeable(core: Core, caller: Caller, reference: str) -> Assistant:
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
    assistant_id: Reference, data: JSONBody[Changes], caller: TheCaller, core: TheCore
) -> Assistant:
    wanted = AssistantFilter((await _changeable(core, caller, assistant_id)).assistant_id)
    if data.graph_id:
        await core.compiler.target(caller.org, data.graph_id)
    changes = {name: getattr(data, name) for name in data.model_fields_set}
    if "config" in changes:
        changes["config"] = data.config.given()

    async def add(tx: Transaction) -> None:
        await assistants.lock(tx, UUID(assistant_id))
        for now in await assistants.search(tx, caller.org, [], wanted):
            merged = dict(now) | changes | {"metadata": now.metadata | data.metadata}
            await assistants.add_version(tx, now.assistant_id, Definition.model_validate(merged))

    await core.db.transact(add)
    return await find_assistant(core, caller, assistant_id)


@delete("/assistants/{assistant_id:str}")
async def remove(
    assistant_id: Reference,
    caller: TheCaller,
    core: TheCore,
    delete_threads: FromQuery[bool] = False,
) -> None:
    assistant = await _changeable(core, caller, assistant_id)
    its = threads.ThreadFilter(metadata={"assistant_id": str(assistant.assistant_id)})

    async def remove_some_threads(tx: Transaction) -> bool:
        found = await threads.search(
            tx, caller, its, by="thread_id", descending=False, limit=50, offset=0
        )
        for thread in found:
            await delete_thread(tx, thread.id, caller.id)
        return bool(found)

    while delete_threads and await core.db.transact(remove_some_threads):
        pass
    await assistants.delete(core.db, assistant.assistant_id)


class Versions(Range):
    metadata: dict[str, Any] = {}


@post("/assistants/{assistant_id:str}/versions", status_code=200)
async def versions(
    assistant_id: Reference, data: JSONBody[Versions], caller: TheCaller, core: TheCore
) -> list[Version]:
    assistant = await find_assistant(core, caller, assistant_id)
    if assistant.created_by is None:
        return [Version(**dict(assistant))][data.offset :]
    return await assistants.versions(
        core.db, assistant.assistant_id, data.metadata, limit=data.limit, offset=data.offset
    )


class Latest(Body):
    version: int = Field(ge=1, lt=2**31)


@post("/assistants/{assistant_id:str}/latest", status_code=200)
async def set_latest(
    assistant_id: Reference, data: JSONBody[Latest], caller: TheCaller, core: TheCore
) -> Assistant:
    assistant = await _changeable(core, caller, assistant_id)
    if not await assistants.set_latest(core.db, assistant.assistant_id, data.version):
        raise NotFoundError(f"The assistant has no version {data.version}.")
    return await find_assistant(core, caller, assistant_id)


async def _inspect(
    core: Core, caller: Caller, reference: str, look: Callable[[Any, str], Any]
) -> Response[Any]:
    assistant = await find_assistant(core, caller, reference)
    target = await target_of(core, caller, assistant)
    async with open_graph(
        core, caller, target, "assistants.read", None, assistant.config
    ) as opened:
        return json_response(look(opened[0], assistant.graph_id))


@get("/assistants/{assistant_id:str}/schemas")
async def schemas(assistant_id: Reference, caller: TheCaller, core: TheCore) -> Response[Any]:
    return await _inspect(core, caller, assistant_id, schemas_of)


@get("/assistants/{assistant_id:str}/graph")
async def drawing(
    assistant_id: Reference, caller: TheCaller, core: TheCore, xray: FromQuery[str] = "false"
) -> Response[Any]:
    if not (xray.isdecimal() or xray.lower() in {"true", "false"}):
        raise InvalidError("xray", "must be true, false or a depth")
    depth = int(xray[:4]) if xray.isdecimal() else xray.lower() == "true"
    return await _inspect(
        core, caller, assistant_id, lambda g, _: g.get_graph(xray=depth).to_json()
    )


@get(
    [
        "/assistants/{assistant_id:str}/subgraphs",
        "/assistants/{assistant_id:str}/subgraphs/{namespace:str}",
    ]
)
async def subgraphs(
    assistant_id: Reference,
    caller: TheCaller,
    core: TheCore,
    namespace: FromPath[str | None] = None,
    recurse: FromQuery[bool] = False,
) -> Response[Any]:
    def look(graph: Any, name: str) -> dict[str, Any]:
        found = graph.get_subgraphs(namespace=namespace, recurse=recurse)
        return {path: schemas_of(subgraph, name) for path, subgraph in found}

    return await _inspect(core, caller, assistant_id, look)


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
