"""What has happened. A user sees their own, and an admin the organisation's."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from litestar import Router, get
from litestar.params import FromPath, FromQuery, QueryParameter

from interlock.server.core import Core
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.lookup import latest_run
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import TaskStatus
from interlock.state.stores.reports import activity, figures
from interlock.state.stores.reports.activity import (
    ActivityFilter,
    Conversation,
    Moment,
    TaskSummary,
)
from interlock.state.stores.reports.figures import Figures
from interlock.state.stores.runs import messages, threads
from interlock.state.stores.runs.messages import Message


class PastTask(Task):
    agent: str
    message: str
    started_at: datetime


async def _view(core: Core, caller: Caller, asked: TaskSummary) -> PastTask:
    return PastTask(
        **dict(await describe_task(core, asked.latest, caller)),
        agent=asked.latest.target.name,
        message=asked.message,
        started_at=asked.started_at,
    )


@get("/tasks")
async def list_past_tasks(
    caller: TheCaller,
    core: TheCore,
    agent: FromQuery[str | None] = None,
    status: FromQuery[TaskStatus | None] = None,
    conversation_id: FromQuery[UUID | None] = None,
    after: FromQuery[UUID | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 25,
) -> Page[PastTask]:
    """Newest first. `agent` is the one that was asked, or a member that got the message."""
    wanted = ActivityFilter(agent, status, conversation_id)
    found = await activity.search_tasks(core.db, caller, wanted, before=after, limit=limit + 1)
    return page(
        [await _view(core, caller, each) for each in found], limit, lambda each: each.task_id
    )


@get("/tasks/{task_id:uuid}")
async def get_past_task(task_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> PastTask:
    await latest_run(core, caller, task_id)
    if asked := await activity.find_task(core.db, task_id):
        return await _view(core, caller, asked)
    raise NotFoundError(f"There is no task {task_id}.")


@get("/tasks/{task_id:uuid}/timeline")
async def get_timeline(task_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> Page[Moment]:
    """Its first 1,000 routing decisions, model calls, outward calls and approvals."""
    await latest_run(core, caller, task_id)
    return Page(items=await activity.timeline(core.db, task_id), next=None)


@get("/conversations")
async def list_own_conversations(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[Conversation]:
    """The caller's own, newest first."""
    found = await activity.conversations(core.db, caller, before=after, limit=limit + 1)
    return page(found, limit, lambda each: each.id)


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


@get("/activity")
async def get_figures(
    caller: TheCaller, core: TheCore, days: Annotated[int, QueryParameter(ge=1, le=366)] = 30
) -> Figures:
    """Use, success, latency and cost by agent, with approvals, projects and messages."""
    return await figures.for_last_days(core.db, caller, days)


router = Router(
    "/api",
    route_handlers=[
        list_past_tasks,
        get_past_task,
        get_timeline,
        list_own_conversations,
        list_messages,
        get_figures,
    ],
    tags=["history"],
)
