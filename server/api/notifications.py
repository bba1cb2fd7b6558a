"""Notifications: the webhooks that tell approvers of a request. For admins only."""

from typing import Any

from litestar import Request, Router, delete, get, put
from litestar.params import FromPath, JSONBody

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Page
from interlock.state.specs.agents import check_slug
from interlock.state.stores.approvals import notifications
from interlock.state.stores.approvals.notifications import Notification, NotificationSpec


class SavedNotification(Notification):
    """A notification webhook that has just been saved."""

    secret: str | None
    """The signing secret, if the server made it. It is shown this once."""


@get("/")
async def list_notifications(caller: TheCaller, core: TheCore) -> Page[Notification]:
    """List the webhooks that notify your organisation's approvers. Needs the role admin."""
    caller.require_admin("see notifications")
    return Page(items=await notifications.of_org(core.db, caller.org), next=None)


@get("/{name:str}")
async def get_notification(name: FromPath[str], caller: TheCaller, core: TheCore) -> Notification:
    """Get a webhook that notifies approvers. Needs the role admin."""
    caller.require_admin("see notifications")
    return await notifications.get(core.db, caller.org, name)


@put("/{name:str}")
async def put_notification(
    name: FromPath[str],
    data: JSONBody[NotificationSpec],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
) -> SavedNotification:
    """Create or replace a webhook that notifies approvers. Needs the role admin.

    The URL and the secret are encrypted at rest. If you send no secret, a new one is made, and only
    this response shows it.
    """
    caller.require_admin("change notifications")
    check_slug(name, "name")
    vault = core.vault
    server_url = str(request.base_url)
    await core.db.transact(
        lambda tx: notifications.save(
            tx, vault, caller.org, name, data, server_url=server_url, by=caller.id
        )
    )
    # Without a secret in the request, `data.secret` holds the one that its default generated.
    generated_secret = None if "secret" in data.model_fields_set else data.secret
    saved = await notifications.get(core.db, caller.org, name)
    return SavedNotification(**dict(saved), secret=generated_secret)


@delete("/{name:str}")
async def delete_notification(name: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    """Delete a webhook that notifies approvers. Needs the role admin."""
    caller.require_admin("change notifications")
    await core.db.transact(lambda tx: notifications.delete(tx, caller.org, name, by=caller.id))


router = Router(
    "/api/notifications",
    route_handlers=[list_notifications, get_notification, put_notification, delete_notification],
    tags=["approvals"],
)
