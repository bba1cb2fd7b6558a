"""The `/runs/crons` routes. A cron starts runs on a schedule."""

import asyncio
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID, uuid4

from litestar import Response, delete, patch, post
from litestar.params import FromPath, JSONBody
from pydantic import field_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body, Paged, RunOptions, select_fields
from interlock.server.runs.assistants import find_assistant, target_of
from interlock.server.runs.config import forwarded_headers, with_forwarded_headers
from interlock.server.tasks.crons import check_breakpoints, save_cron
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import list_response
from interlock.server.web.responses import json_response
from interlock.server.workflows.starting import cron_workflow_submission
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import Labels, merged_metadata
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import RunRequest
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.runs import crons, queue, threads
from interlock.state.stores.runs.crons import Cron, CronFilter, SortKey

# The fields of a body that belong to the cron itself, and not to the runs that it starts.
_CRON_FIELDS = {"schedule", "timezone", "end_time", "enabled", "on_run_completed"}


def _cron_view(cron: Cron) -> dict[str, Any]:
    """Return a cron as LangGraph's clients expect it."""
    request = cron.request.model_dump(exclude={"headers"}, exclude_defaults=True)
    renamed = {"subgraphs": "stream_subgraphs", "strategy": "multitask_strategy"}
    payload = {renamed.get(name, name): value for name, value in request.items()}
    return cron.model_dump(exclude={"id", "org", "owner", "roles", "request", "job_id"}) | {
        "cron_id": cron.id,
        "user_id": cron.owner,
        "payload": payload | {"assistant_id": cron.assistant_id},
        "now": datetime.now(UTC),
    }


class Changes(RunOptions):
    """The fields of a cron that an update can set."""

    schedule: str | None = None
    timezone: str | None = None
    end_time: datetime | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] = "delete"

    @field_validator("end_time")
    @classmethod
    def _default_to_utc(cls, end_time: datetime | None) -> datetime | None:
        return end_time and end_time.replace(tzinfo=end_time.tzinfo or UTC)


class NewCron(Changes):
    """A cron to create: an assistant, a schedule, and the options of its runs."""

    assistant_id: str
    schedule: str


@post(["/runs/crons", "/threads/{thread_id:uuid}/runs/crons"], status_code=200)
async def create(
    data: JSONBody[NewCron],
    caller: TheCaller,
    core: TheCore,
    thread_id: FromPath[UUID | None] = None,
) -> Response[Any]:
    """Create a cron, which runs an assistant on a schedule.

    With a thread in the path, every run is on that thread. Otherwise each run gets a new thread,
    which `on_run_completed` keeps or deletes.
    """
    if thread_id:
        (await threads.get(core.db, caller, thread_id)).check_changeable()
    assistant = await find_assistant(core, caller, data.assistant_id)
    target = await target_of(core, Reach.direct(caller), assistant)
    request = RunRequest.model_validate({"stream_mode": data.stream_mode} | data.request_fields())
    await check_breakpoints(core, caller, assistant.assistant_id, request)
    # An execution is a record that people come back to, so it is kept unless the cron says not.
    is_workflow = await cron_workflow_submission(core, caller, target, request) is not None
    on_run_completed = data.on_run_completed
    if is_workflow and "on_run_completed" not in data.model_fields_set:
        on_run_completed = "keep"
    queue_name = queue.for_target(target)
    cron = Cron(
        id=uuid4(),
        org=caller.org,
        owner=caller.id,
        roles=list(caller.roles),
        sealed=caller.profile,
        assistant_id=assistant.assistant_id,
        thread_id=thread_id,
        request=with_forwarded_headers(request),
        metadata=data.metadata,
        on_run_completed=None if thread_id else on_run_completed,
        **data.model_dump(include=_CRON_FIELDS - {"on_run_completed"}),
    )
    saved = await core.db.transact(lambda tx: save_cron(tx, cron, queue_name))
    return json_response(_cron_view(saved))


def _require_own_cron(caller: Caller, cron_id: UUID, cron: Cron | None) -> Cron:
    """Return the cron, or raise `NotFoundError` unless the caller is its owner or an admin."""
    if not (cron and cron.org == caller.org and (cron.owner == caller.id or caller.is_admin)):
        raise NotFoundError(f"There is no cron {cron_id}.")
    return cron


@patch("/runs/crons/{cron_id:uuid}")
async def update(
    cron_id: FromPath[UUID], data: JSONBody[Changes], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Change a cron. Fields that are left out keep their values, and `metadata` is merged.

    Whoever changes the options of its runs becomes its owner, and it runs as them.
    """
    old = _require_own_cron(caller, cron_id, await crons.find(core.db, cron_id))
    assistant = await find_assistant(core, caller, str(old.assistant_id))
    target = await target_of(core, Reach.direct(caller), assistant)
    # Called for its check of a workflow's input.
    await cron_workflow_submission(core, caller, target, RunRequest(input=data.input))
    if request_changes := data.request_fields():
        request_changes["headers"] = forwarded_headers()  # the new owner's
        request = old.request.model_copy(update=request_changes)
        await check_breakpoints(core, caller, old.assistant_id, request)
    queue_name = queue.for_target(target)

    async def change(tx: Transaction) -> Cron:
        cron = _require_own_cron(caller, cron_id, await crons.lock(tx, cron_id))
        changes = data.model_dump(include=_CRON_FIELDS & data.model_fields_set) | {
            "request": cron.request.model_copy(update=request_changes),
            "metadata": await asyncio.to_thread(merged_metadata, cron.metadata, data.metadata),
        }
        # Whoever changes what it runs answers for it: nobody runs their input as another user.
        if request_changes or cron.owner == caller.id:
            changes |= {"owner": caller.id, "roles": list(caller.roles), "sealed": caller.profile}
        return await save_cron(tx, cron.model_copy(update=changes), queue_name, before=cron)

    return json_response(_cron_view(await core.db.transact(change)))


@delete("/runs/crons/{cron_id:uuid}")
async def remove(cron_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> None:
    """Delete a cron, so that it starts no more runs."""

    async def unschedule(tx: Transaction) -> None:
        cron = _require_own_cron(caller, cron_id, await crons.lock(tx, cron_id))
        if cron.job_id:
            await queue.withdraw(tx, cron.job_id)
        await crons.delete(tx, cron_id)

    await core.db.transact(unschedule)


class Query(Body):
    """The conditions that crons must match."""

    assistant_id: str | None = None
    thread_id: UUID | None = None
    enabled: bool | None = None
    metadata: Labels | None = None

    async def filter(self, core: Core, caller: Caller) -> CronFilter:
        """Return the conditions as a `CronFilter`, with a graph's name turned into an id."""
        assistant_id = None
        if self.assistant_id:
            try:
                assistant_id = UUID(self.assistant_id)
            except ValueError:
                assistant_id = (await find_assistant(core, caller, self.assistant_id)).assistant_id
        return CronFilter(assistant_id, self.thread_id, self.enabled, self.metadata)


class Search(Query, Paged):
    """A search of crons: conditions, order and page."""

    sort_by: SortKey = "created_at"


@post("/runs/crons/search", status_code=200)
async def search(data: JSONBody[Search], caller: TheCaller, core: TheCore) -> Response[Any]:
    """List the crons that match."""
    found = await crons.search(
        core.db,
        caller,
        await data.filter(core, caller),
        by=data.sort_by,
        descending=data.sort_order == "desc",
        limit=data.limit,
        offset=data.offset,
    )
    return await list_response([select_fields(_cron_view(cron), data.select) for cron in found])


@post("/runs/crons/count", status_code=200)
async def count(data: JSONBody[Query], caller: TheCaller, core: TheCore) -> int:
    """Count the crons that match."""
    return await crons.count(core.db, caller, await data.filter(core, caller))


handlers = [create, update, remove, search, count]
