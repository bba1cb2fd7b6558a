"""Workspaces, their conversations and their templates."""

from datetime import datetime
from typing import Any
from uuid import UUID

from litestar import Router, delete, get, patch, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, page
from interlock.server.workspaces import lifecycle
from interlock.server.workspaces.lifecycle import NewConversation, NewWorkspace
from interlock.server.workspaces.replay import Span, replay
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.specs.agents import check_slug
from interlock.state.specs.workspaces import Conversation, Template, Workspace, WorkspaceSpec
from interlock.state.stores.access import audit
from interlock.state.stores.workspaces import (
    conversations,
    deliveries,
    presence,
    templates,
    workspaces,
)
from interlock.state.stores.workspaces.deliveries import Activity
from interlock.state.stores.workspaces.presence import Presence

ONE = "/workspaces/{workspace_id:uuid}"
CONVERSATION = ONE + "/conversations/{conversation_id:uuid}"
TEMPLATE = "/workspace-templates/{slug:str}"
Id = FromPath[UUID]


class WorkspaceView(WorkspaceSpec):
    id: UUID
    owner: str
    access: str
    """The caller's: owner, member or viewer."""
    cursor: int
    """The end of its log."""
    created_at: datetime


class TemplateView(Template):
    slug: str


class SentTemplate(Template):
    slug: str | None = None


class Live(Presence):
    activity: list[Activity]


def _view(workspace: Workspace, caller: Caller) -> WorkspaceView:
    return WorkspaceView(
        **dict(workspace.spec),
        id=workspace.id,
        owner=workspace.owner,
        access=workspace.access_of(caller),
        cursor=workspace.revision,
        created_at=workspace.created_at,
    )


@post("/workspaces")
async def create_workspace(
    data: JSONBody[NewWorkspace], caller: TheCaller, core: TheCore
) -> WorkspaceView:
    return _view(await lifecycle.create(core, caller, data), caller)


@get("/workspaces")
async def list_workspaces(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[WorkspaceView]:
    """Those that the caller may see, newest first."""
    found = await workspaces.search(core.db, caller, after=after, limit=limit + 1)
    return page([_view(each, caller) for each in found], limit, lambda each: each.id)


@get(ONE)
async def get_workspace(workspace_id: Id, caller: TheCaller, core: TheCore) -> WorkspaceView:
    return _view(await workspaces.get(core.db, caller, workspace_id), caller)


@patch(ONE)
async def update_workspace(
    workspace_id: Id, data: JSONBody[dict[str, Any]], caller: TheCaller, core: TheCore
) -> WorkspaceView:
    """Replace the fields that are given. It takes what GET returned."""
    return _view(await lifecycle.update(core, caller, workspace_id, data), caller)


@delete(ONE)
async def delete_workspace(workspace_id: Id, caller: TheCaller, core: TheCore) -> None:
    await lifecycle.delete(core, caller, workspace_id)


@get(f"{ONE}/presence")
async def get_presence(workspace_id: Id, caller: TheCaller, core: TheCore) -> Live:
    """Who is online, and what each agent is doing."""
    doing = await deliveries.activity(core.db, await workspaces.get(core.db, caller, workspace_id))
    return Live(**dict(await presence.read(core.db, workspace_id)), activity=[*doing.values()])


@post(f"{ONE}/conversations")
async def create_conversation(
    workspace_id: Id, data: JSONBody[NewConversation], caller: TheCaller, core: TheCore
) -> Conversation:
    return await lifecycle.open_conversation(core, caller, workspace_id, data)


@get(f"{ONE}/conversations")
async def list_conversations(
    workspace_id: Id,
    caller: TheCaller,
    core: TheCore,
    after: FromQuery[UUID | None] = None,
    limit: Limit = 100,
) -> Page[Conversation]:
    """Oldest first. The first has the id of its workspace."""
    await workspaces.get(core.db, caller, workspace_id)
    found = await conversations.search(core.db, workspace_id, after=after, limit=limit + 1)
    return page(found, limit, lambda each: each.id)


@delete(CONVERSATION)
async def delete_conversation(
    workspace_id: Id, conversation_id: Id, caller: TheCaller, core: TheCore
) -> None:
    await lifecycle.delete_conversation(core, caller, workspace_id, conversation_id)


@post(f"{CONVERSATION}/replay")
async def replay_conversation(
    workspace_id: Id, conversation_id: Id, data: JSONBody[Span], caller: TheCaller, core: TheCore
) -> Conversation:
    """Send its messages again in a new conversation, where each outward action needs approval."""
    return await replay(core, caller, workspace_id, conversation_id, data)


@get("/workspace-templates")
async def list_templates(
    caller: TheCaller, core: TheCore, after: FromQuery[str] = "", limit: Limit = 100
) -> Page[TemplateView]:
    found = await templates.search(core.db, caller.org, after=after, limit=limit + 1)
    views = [TemplateView(**dict(template), slug=slug) for slug, template in found.items()]
    return page(views, limit, lambda each: each.slug)


@get(TEMPLATE)
async def get_template(slug: FromPath[str], caller: TheCaller, core: TheCore) -> TemplateView:
    if not (found := await templates.search(core.db, caller.org, only=slug)):
        raise NotFoundError(f"There is no template {slug!r}.")
    return TemplateView(**dict(found[slug]), slug=slug)


@put(TEMPLATE)
async def save_template(
    slug: FromPath[str], data: JSONBody[SentTemplate], caller: TheCaller, core: TheCore
) -> TemplateView:
    caller.require_builder("save a template")
    if data.slug not in {None, slug}:
        raise InvalidError("slug", f"must be {slug!r} here, or left out")
    template = Template(**data.model_dump(exclude={"slug"}))
    await templates.save(core.db, caller.org, check_slug(slug), template)
    await audit.record(core.db, caller.org, caller.id, "template.saved", slug)
    return TemplateView(**dict(template), slug=slug)


@delete(TEMPLATE)
async def delete_template(slug: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    caller.require_builder("delete a template")
    if not await templates.delete(core.db, caller.org, slug):
        raise NotFoundError(f"Your organisation has no template {slug!r}.")
    await audit.record(core.db, caller.org, caller.id, "template.deleted", slug)


router = Router(
    "/api",
    route_handlers=[
        create_workspace,
        list_workspaces,
        get_workspace,
        update_workspace,
        delete_workspace,
        get_presence,
        create_conversation,
        list_conversations,
        delete_conversation,
        replay_conversation,
        list_templates,
        get_template,
        save_template,
        delete_template,
    ],
    tags=["workspaces"],
)
