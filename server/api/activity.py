"""Past tasks, conversations and usage figures.

A user sees their own, and an admin the organisation's.
"""

from datetime import datetime
from itertools import chain
from typing import Annotated
from uuid import UUID

from litestar import Response, Router, get
from litestar.params import FromPath, FromQuery, QueryParameter

from interlock.server.core import Core
from interlock.server.runs.failure_details import FailureReport, failure_report
from interlock.server.runs.past_steps import PastStep, past_steps
from interlock.server.runs.views import ApprovalView, approval_view
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.lookup import latest_run
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import large_response
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, NotFoundError
from interlock.state.records.runs import TaskStatus
from interlock.state.stores.approvals import approvals
from interlock.state.stores.reports import activity, figures
from interlock.state.stores.reports.activity import (
    ActivityFilter,
    Conversation,
    ConversationOrder,
    Moment,
    TaskSummary,
)
from interlock.state.stores.reports.figures import Figures
from interlock.state.stores.runs import messages, threads
from interlock.state.stores.runs.messages import Message


class PastTask(Task):
    """A task, with the agent that it was sent to, its first message and its start time."""

    agent: str
    message: str
    started_at: datetime
    requests: list[ApprovalView]
    """Its last 50 approvals and its steps', pending or not, oldest first."""


async def _describe_past_tasks(
    core: Core, caller: Caller, summaries: list[TaskSummary]
) -> list[PastTask]:
    """Return listed tasks in full, as the caller may see them."""
    ids_by_task = await activity.approval_ids(core.db, [each.latest.task_id for each in summaries])
    found = await approvals.by_ids(core.db, caller.org, [*chain(*ids_by_task.values())])
    views = {
        approval.id: approval_view(approval, caller)
        for approval in found.values()
        if approval.visible_to(caller)
    }
    return [
        PastTask(
            **dict(await describe_task(core, summary.latest, caller)),
            agent=summary.latest.target.name,
            message=summary.message,
            started_at=summary.started_at,
            requests=[views[each] for each in ids_by_task[summary.latest.task_id] if each in views],
        )
        for summary in summaries
    ]


@get("/tasks")
async def list_past_tasks(
    caller: TheCaller,
    core: TheCore,
    agent: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    status: FromQuery[TaskStatus | None] = None,
    conversation_id: FromQuery[UUID | None] = None,
    after: FromQuery[UUID | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 25,
) -> Page[PastTask]:
    """List your tasks, newest first. An admin sees the organisation's.

    `agent` matches the agent that a task was sent to, or a member that got the message. `user`
    matches the user who sent it.
    """
    task_filter = ActivityFilter(agent, status, conversation_id, sent_by=user)
    found = await activity.search_tasks(core.db, caller, task_filter, before=after, limit=limit + 1)
    tasks = await _describe_past_tasks(core, caller, found)
    return page(tasks, limit, lambda task: task.task_id)


@get("/tasks/{task_id:uuid}")
async def get_past_task(task_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> PastTask:
    """Get a task, with its agent, its first message and its start time."""
    await latest_run(core, caller, task_id)  # raises unless the caller may see the task
    if summary := await activity.find_task(core.db, task_id):
        [task] = await _describe_past_tasks(core, caller, [summary])
        return task
    raise NotFoundError(f"There is no task {task_id}.")


@get("/tasks/{task_id:uuid}/timeline")
async def get_timeline(task_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> Page[Moment]:
    """List a task's first 1,000 routing decisions, model calls, outward calls and approvals."""
    await latest_run(core, caller, task_id)  # raises unless the caller may see the task
    moments = await activity.timeline(core.db, task_id, for_builder=caller.is_builder)
    return Page(items=moments, next=None)


@get("/tasks/{task_id:uuid}/failure")
async def get_failure(task_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> FailureReport:
    """Get the node, the exception and the traceback with which a task failed. For builders."""
    run = await latest_run(core, caller, task_id)
    caller.require_builder("read a traceback")
    if run.error is None:
        raise ConflictError(f"The task {task_id} has not failed.")
    return failure_report(run.error)


@get("/tasks/{task_id:uuid}/steps")
async def list_steps(
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    after: FromQuery[UUID | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 10,
) -> Response[Page[PastStep]]:
    """List the steps that a task's graph took, newest first, each with its state. For builders."""
    run = await latest_run(core, caller, task_id)
    caller.require_builder("read the state at each step")
    steps = await past_steps(core, caller, run, before=after, limit=limit + 1)
    found = page(steps, limit, lambda step: step.id)
    items = [dict(step) | {"nodes": list(map(dict, step.nodes))} for step in found.items]
    return await large_response({"items": items, "next": found.next})


@get("/conversations")
async def list_own_conversations(
    caller: TheCaller,
    core: TheCore,
    q: FromQuery[str] = "",
    order: FromQuery[ConversationOrder] = "created_at",
    after: FromQuery[UUID | None] = None,
    limit: Limit = 100,
) -> Page[Conversation]:
    """List your own conversations, newest first, or with `order=updated_at` the last used first.

    `q` finds a text in their titles, agents and messages. To rename one, set `title` in its
    thread's metadata.
    """
    found = await activity.conversations(
        core.db, caller, text=q, order=order, before=after, limit=limit + 1
    )
    return page(found, limit, lambda conversation: conversation.id)


@get("/conversations/{conversation_id:uuid}/messages")
async def list_messages(
    conversation_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    after: Position = None,
    limit: Limit = 100,
) -> Page[Message]:
    """List a conversation's whole transcript, oldest first."""
    await threads.get(core.db, caller, conversation_id)  # raises unless the caller may see it
    found = await messages.transcript(core.db, conversation_id, after=after or 0, limit=limit + 1)
    return page(found, limit, lambda message: message.position)


@get("/activity")
async def get_figures(
    caller: TheCaller, core: TheCore, days: Annotated[int, QueryParameter(ge=1, le=366)] = 30
) -> Figures:
    """Get usage figures for the last `days` days.

    They cover use, success, latency and cost by agent, cost by user, approvals, projects and
    messages.
    """
    return await figures.for_last_days(core.db, caller, days)


router = Router(
    "/api",
    route_handlers=[
        list_past_tasks,
        get_past_task,
        get_timeline,
        get_failure,
        list_steps,
        list_own_conversations,
        list_messages,
        get_figures,
    ],
    tags=["history"],
)
