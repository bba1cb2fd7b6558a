"""Memories of users, agents and workspaces: list, add and erase them."""

from typing import Annotated, Literal
from uuid import UUID

from litestar import Router, delete, get, post
from litestar.params import FromQuery, JSONBody, PathParameter

from interlock.nodes.clients.models.limits import EmbeddingMeter
from interlock.server.core import Core
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.specs.memory import Kind, Memory, Note, Owner
from interlock.state.specs.slugs import check_slug
from interlock.state.stores.access import audit
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import MemorySet
from interlock.state.stores.agents.spending import NO_AGENT, Payer
from interlock.state.stores.workspaces import workspaces


async def _authorize_memory_set(
    core: Core,
    caller: Caller,
    operation: Literal["list", "add", "erase"],
    user: str | None,
    agent: str | None,
    workspace: UUID | None,
) -> MemorySet:
    """Return the memories that a query names, or raise unless the caller may do `operation`.

    At most one of `user`, `agent` and `workspace` may be set. With none, they are the memories that
    came from the caller.
    """
    if workspace:
        if (user, agent) != (None, None):
            raise InvalidError("workspace", "cannot be combined with `user` or `agent`")
        found = await workspaces.get(core.db, caller, workspace)
        if operation == "add":
            found.require_member(caller)
        elif operation == "erase":
            found.require_owner(caller)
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
    """List the memories that came from you, newest first.

    With `agent` or `workspace`, it lists all in that scope. An admin may name another `user`.
    """
    memory_set = await _authorize_memory_set(core, caller, "list", user, agent, workspace)
    found = await memories.list_newest(
        core.db, memory_set, text=q, kind=kind, before=after, limit=limit + 1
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
    """Add a memory about yourself, or one in the scope of an `agent` or a `workspace`."""
    if user not in {None, caller.id}:
        raise InvalidError("user", "only they can add to their memories")
    memory_set = await _authorize_memory_set(core, caller, "add", user, agent, workspace)
    owner = memory_set.owner or Owner(caller.org, "user", caller.id)
    meter = EmbeddingMeter(core.clients.limits, Payer(caller.org, caller.id, agent or NO_AGENT))
    return await core.clients.memories.metered(meter).save(owner, data, told_by=caller.id)


async def _erase_and_audit(
    core: Core, caller: Caller, memory_set: MemorySet, memory_id: int | None
) -> int:
    """Erase one memory of a set, or all if `memory_id` is None. Audit it and return the count."""

    async def erase(tx: Transaction) -> int:
        if count := await memories.erase(tx, memory_set, memory_id):
            owner = memory_set.owner
            audit_subject = f"{owner.scope} {owner.name}" if owner else memory_set.told_by
            await audit.record(
                tx, caller.org, caller.id, "memory.erased", audit_subject, count=count
            )
        return count

    return await core.db.transact(erase)


@delete("/")
async def erase_memories(
    caller: TheCaller,
    core: TheCore,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
) -> None:
    """Erase all the memories that GET lists for the same `user`, `agent` or `workspace`.

    Any other query parameter is refused. To erase fewer, erase them by id.
    """
    memory_set = await _authorize_memory_set(core, caller, "erase", user, agent, workspace)
    await _erase_and_audit(core, caller, memory_set, memory_id=None)


@delete("/{memory_id:int}")
async def erase_memory(
    memory_id: Annotated[int, PathParameter(le=2**62)],
    caller: TheCaller,
    core: TheCore,
    user: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    workspace: FromQuery[UUID | None] = None,
) -> None:
    """Erase one memory. Send the `user`, `agent` or `workspace` with which it was listed."""
    memory_set = await _authorize_memory_set(core, caller, "erase", user, agent, workspace)
    if not await _erase_and_audit(core, caller, memory_set, memory_id):
        raise NotFoundError(f"There is no memory {memory_id}.")


router = Router(
    "/api/memories",
    route_handlers=[list_memories, add_memory, erase_memories, erase_memory],
    tags=["memories"],
)
