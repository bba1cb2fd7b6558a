"""What is remembered: of a user, by an agent, and in a workspace."""

from typing import Annotated, Any, Literal
from uuid import UUID

from litestar import Request, Router, delete, get, post
from litestar.params import FromQuery, JSONBody, PathParameter

from interlock.server.core import Core
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.specs.agents import check_slug
from interlock.state.specs.memory import Kind, Memory, Note, Owner
from interlock.state.stores.access import audit
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import MemorySet
from interlock.state.stores.workspaces import workspaces


async def _holder(
    core: Core,
    caller: Caller,
    to: Literal["list", "add", "erase"],
    user: str | None,
    agent: str | None,
    workspace: UUID | None,
) -> MemorySet:
    if workspace:
        if (user, agent) != (None, None):
            raise InvalidError("workspace", "cannot be combined with `user` or `agent`")
        found = await workspaces.get(core.db, caller, workspace)
        if to != "list":
            (found.require_member if to == "add" else found.require_owner)(caller)
        return MemorySet(caller.org, owner=Owner(caller.org, "workspace", str(workspace)))
    if agent is None:
        if user not in {None, caller.id}:
            caller.require_admin("reach another user's memories")
        return MemorySet(caller.org, told_by=caller.id if user is None else user)
    if user is not None:
        raise InvalidError("user", "cannot be combined with `agent`")
    caller.require_builder("reach an agent's memories")
    return MemorySet(caller.org, owner=Owner(caller.org, "agent", check_slug(agent, "agent")))


@get("/")
async def list_memories(
    caller: TheCaller,
    core: TheCore,
    q: FromQuery[str] = "",
    kind: FromQuery[Kind | None] = None,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
    after: Position = None,
    limit: Limit = 100,
) -> Page[Memory]:
    """All that came from the user, newest first. With `agent` or `workspace`, all in that scope."""
    holder = await _holder(core, caller, "list", user, agent, workspace)
    found = await memories.list_newest(
        core.db, holder, text=q, kind=kind, before=after, limit=limit + 1
    )
    return page(found, limit, lambda memory: memory.id)


@post("/")
async def add_memory(
    data: JSONBody[Note],
    caller: TheCaller,
    core: TheCore,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
) -> Memory:
    """Remember something of the caller, or in the scope of an `agent` or a `workspace`."""
    if user not in {None, caller.id}:
        raise InvalidError("user", "only they can add to their memories")
    holder = await _holder(core, caller, "add", user, agent, workspace)
    owner = holder.owner or Owner(caller.org, "user", caller.id)
    return await core.clients.memories.save(owner, data, told_by=caller.id)


async def _erase(core: Core, caller: Caller, holder: MemorySet, only: int | None) -> int:
    async def erase(tx: Transaction) -> int:
        if count := await memories.erase(tx, holder, only):
            owner = holder.owner
            whose = f"{owner.scope} {owner.name}" if owner else holder.told_by
            await audit.record(tx, caller.org, caller.id, "memory.erased", whose, count=count)
        return count

    return await core.db.transact(erase)


@delete("/")
async def erase_memories(
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
) -> None:
    """Erase all that the same GET would list."""
    for name in request.query_params.keys() - {"user", "agent", "workspace"}:
        raise InvalidError(name, "does not narrow this call, which erases all; erase by id instead")
    await _erase(core, caller, await _holder(core, caller, "erase", user, agent, workspace), None)


@delete("/{memory_id:int}")
async def erase_memory(
    memory_id: Annotated[int, PathParameter(le=2**62)],
    caller: TheCaller,
    core: TheCore,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
) -> None:
    holder = await _holder(core, caller, "erase", user, agent, workspace)
    if not await _erase(core, caller, holder, memory_id):
        raise NotFoundError(f"There is no memory {memory_id}.")


router = Router(
    "/api/memories",
    route_handlers=[list_memories, add_memory, erase_memories, erase_memory],
    tags=["memories"],
)
