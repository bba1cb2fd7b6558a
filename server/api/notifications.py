"""The webhooks that tell approvers. They are the admins' alone."""

from typing import Any

from litestar import Request, Router, delete, get, put
from litestar.params import FromPath, JSONBody

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Page
from interlock.state.specs.agents import check_slug
from interlock.state.stores.approvals import notifications
from interlock.state.stores.approvals.notifications import Notification, NotificationSpec


class SavedNotification(Notification):
    secret: str | None
    """The signing secret, if the server made it. It is shown this once."""


@get("/")
async def list_notifications(caller: TheCaller, core: TheCore) -> Page[Notification]:
    caller.require_admin("see notifications")
    return Page(items=await notifications.of_org(core.db, caller.org), next=None)


@get("/{name:str}")
async def get_notification(name: FromPath[str], caller: TheCaller, core: TheCore) -> Notification:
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
    """The URL and the secret are encrypted at rest. Without a secret, a new one is made."""
    caller.require_admin("change notifications")
    check_slug(name, "name")
    vault, here = core.vault, str(request.base_url)
    await core.db.transact(
        lambda tx: notifications.save(
            tx, vault, caller.org, name, data, server_url=here, by=caller.id
        )
    )
    secret = None if "secret" in data.model_fields_set else data.secret
    return SavedNotification(
        **dict(await notifications.get(core.db, caller.org, name)), secret=secret
    )


@delete("/{name:str}")
async def delete_notification(name: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    caller.require_admin("change notifications")
    await core.db.transact(lambda tx: notifications.delete(tx, caller.org, name, by=caller.id))


router = Router(
    "/api/notifications",
    route_handlers=[list_notifications, get_notification, put_notification, delete_notification],
    tags=["approvals"],
)
