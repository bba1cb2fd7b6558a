"""Making, changing and deleting workspaces and their conversations."""

from typing import Any
from uuid import UUID, uuid4

from pydantic import Field

from interlock.server.core import Core
from interlock.server.runs.delete import delete_thread
from interlock.server.workspaces.writer import WorkspaceWriter, as_member
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_data import Input
from interlock.state.db.pool import Transaction
from interlock.state.specs.agents import Slug
from interlock.state.specs.memory import Owner
from interlock.state.specs.workspaces import Conversation, Name, Template, Workspace, WorkspaceSpec
from interlock.state.stores.access import audit
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import Holder
from interlock.state.stores.workspaces import conversations, templates, workspaces

_READ_ONLY = {"id", "owner", "access", "cursor", "created_at"}
_AUDITED = {"name", "agents", "members", "viewers", "everyone"}


class NewWorkspace(Template):
    name: Name
    template: Slug | None = None
    """Supplies the fields that are left out."""


class NewConversation(Input):
    title: str = Field(default="", max_length=200)
    agent: Slug | None = None
    """Makes it a direct chat with this agent."""


async def create(core: Core, caller: Caller, asked: NewWorkspace) -> Workspace:
    fields = asked.model_dump(include=asked.model_fields_set - {"template"})
    if slug := asked.template:
        found = await templates.search(core.db, caller.org, only=slug)
        if not found:
            raise InvalidError("template", f"there is no template {slug!r}")
        fields = found[slug].model_dump() | fields
    context = fields.pop("context", {})
    spec = WorkspaceSpec.parse(fields)

    async def make(tx: Transaction) -> Workspace:
        await _check_agents(core, tx, caller.org, spec, None)
        office = WorkspaceWriter(core, tx, made := await workspaces.create(tx, caller, spec))
        await conversations.create(tx, caller, made.id, made.id, "General")
        for key, value in context.items():
            await office.write(key, value, 0, caller.id)
        await office.close()
        await _record(tx, caller, "created", made)
        return await workspaces.get(tx, caller, made.id)

    return await core.db.transact(make)


async def update(
    core: Core, caller: Caller, workspace_id: UUID, changes: dict[str, Any]
) -> Workspace:
    async def change(office: WorkspaceWriter) -> Workspace:
        old, tx = office.workspace, office.tx
        old.require_owner(caller)
        for name, fixed in (("id", str(old.id)), ("owner", old.owner)):
            if changes.get(name, fixed) != fixed:
                raise InvalidError(name, f"must stay {fixed!r}, or be left out")
        given = {name: value for name, value in changes.items() if name not in _READ_ONLY}
        spec = WorkspaceSpec.parse(old.spec.model_dump() | given)
        await _check_agents(core, tx, caller.org, spec, old.spec)
        await office.change(await workspaces.update(tx, old, spec))
        await _record(tx, caller, "changed", office.workspace)
        return office.workspace

    return await as_member(core, caller, workspace_id, change)


async def delete(core: Core, caller: Caller, workspace_id: UUID) -> None:
    async def remove(office: WorkspaceWriter) -> None:
        office.workspace.require_owner(caller)
        await _clear(office, caller, None)
        remembered = Holder(caller.org, owner=Owner(caller.org, "workspace", str(workspace_id)))
        await memories.erase(office.tx, remembered, None)
        await workspaces.delete(office.tx, workspace_id)
        await _record(office.tx, caller, "deleted", office.workspace)

    await as_member(core, caller, workspace_id, remove)


async def open_conversation(
    core: Core, caller: Caller, workspace_id: UUID, asked: NewConversation
) -> Conversation:
    async def make(office: WorkspaceWriter) -> Conversation:
        if asked.agent and not office.workspace.spec.find_agent(asked.agent):
            raise InvalidError("agent", f"{asked.agent} is not in this workspace")
        title = asked.title or asked.agent or "Untitled"
        return await conversations.create(
            office.tx, caller, workspace_id, uuid4(), title, agent=asked.agent
        )

    return await as_member(core, caller, workspace_id, make)


async def delete_conversation(
    core: Core, caller: Caller, workspace_id: UUID, conversation_id: UUID
) -> None:
    async def remove(office: WorkspaceWriter) -> None:
        if (await office.conversation(conversation_id)).created_by != caller.id:
            office.workspace.require_owner(caller)
        if conversation_id == workspace_id:
            raise ConflictError("The first conversation goes only with its workspace.")
        await _clear(office, caller, conversation_id)
        office.touch_all()
        await audit.record(office.tx, caller.org, caller.id, "thread.deleted", conversation_id)

    await as_member(core, caller, workspace_id, remove)


async def _clear(office: WorkspaceWriter, caller: Caller, only: UUID | None) -> None:
    for thread_id in await conversations.live_threads(office.tx, office.workspace.id, only):
        await delete_thread(office.tx, thread_id, caller.id)
    await conversations.delete(office.tx, office.workspace.id, only)


async def _check_agents(
    core: Core, tx: Transaction, org: str, spec: WorkspaceSpec, old: WorkspaceSpec | None
) -> None:
    for index, seat in enumerate(spec.agents):
        if not (seat.user or (old and old.find_agent(seat.slug) == seat)):
            try:
                await core.compiler.target(org, seat.slug, sql=tx)
            except NotFoundError as error:
                raise InvalidError(f"agents.{index}.slug", str(error)) from None


async def _record(tx: Transaction, caller: Caller, what: str, workspace: Workspace) -> None:
    detail = workspace.spec.model_dump(include=_AUDITED, exclude_defaults=True)
    await audit.record(tx, caller.org, caller.id, f"workspace.{what}", workspace.id, **detail)
