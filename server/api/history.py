"""Conversations in full."""

from uuid import UUID

from litestar import Router, get
from litestar.params import FromPath

from interlock.server.web import Limit, Page, Position, TheCaller, TheCore, page
from interlock.state.stores import messages, threads
from interlock.state.stores.messages import Message


@get("/conversations/{conversation_id:uuid}/messages")
async def list_messages(
    conversation_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    after: Position = None,
    limit: Limit = 100,
) -> Page[Message]:
    """The whole transcript, oldest first."""
    await threads.get(core.db, caller, conversation_id)
    found = await messages.transcript(core.db, conversation_id, after=after or 0, limit=limit + 1)
    return page(found, limit, lambda message: message.position)


router = Router("/api", route_handlers=[list_messages], tags=["history"])
