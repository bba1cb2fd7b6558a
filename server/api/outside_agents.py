"""The routes by which an outside agent takes a workspace's messages and acknowledges them."""

from uuid import UUID

from litestar import Router, post
from litestar.params import FromPath, JSONBody

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.workspaces import outside_agents
from interlock.server.workspaces.outside_agents import Ack, Poll, Taken

Id = FromPath[UUID]


@post("/agents/{agent:str}/take", status_code=200)
async def take_message(
    workspace_id: Id, agent: FromPath[str], data: JSONBody[Poll], caller: TheCaller, core: TheCore
) -> Taken | None:
    """Take an outside agent's next message, or get null if none comes within `wait_seconds`.

    The agent gets no other until it acknowledges this one or its lease runs out.
    """
    return await outside_agents.take(
        core, caller, workspace_id, agent, data.lease_seconds, data.wait_seconds
    )


@post("/deliveries/{delivery_id:uuid}/ack", status_code=204)
async def acknowledge_message(
    workspace_id: Id, delivery_id: Id, data: JSONBody[Ack], caller: TheCaller, core: TheCore
) -> None:
    """Acknowledge a message that an outside agent took, with its reply or its error.

    A message that failed is offered again while the workspace allows retries.
    """
    await outside_agents.acknowledge(core, caller, workspace_id, delivery_id, data)


router = Router(
    "/api/workspaces/{workspace_id:uuid}",
    route_handlers=[take_message, acknowledge_message],
    tags=["workspaces"],
)
