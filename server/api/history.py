"""What has happened: the audit trail, and conversations in full."""

from uuid import UUID

from litestar import Router, get
from litestar.params import FromPath, FromQuery

from interlock.server.web import Limit, Page, Position, TheCaller, TheCore, page
from interlock.state.stores import audit, messages, threads
from interlock.state.stores.audit import AuditEntry
from interlock.state.stores.messages import Message


@get("/audit")
async def list_audit(
    caller: TheCaller,
    core: TheCore,
    actor: FromQuery[str | None] = None,
    action: FromQuery[str | None] = None,
    subject: FromQuery[str | None] = None,
    after: Position = None,
    limit: Limit = 100,
) -> Page[AuditEntry]:
    """Newest first. `action` matches a prefix, such as `approval.`."""
    caller.require_admin("read the audit trail")
    found = await audit.search(
        core.db,
        caller.org,
        actor=actor,
        action=action,
        subject=subject,
        before=after,
        limit=limit + 1,
    )
    return page(found, limit, lambda entry: entry.id)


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


router = Router("/api", route_handlers=[list_audit, list_messages], tags=["history"])
