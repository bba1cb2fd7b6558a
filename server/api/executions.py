"""Executions of workflows: list them, and read one with its steps."""

from uuid import UUID

from litestar import Router, get
from litestar.params import FromPath, FromQuery

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, page
from interlock.server.workflows import executions as execution_views
from interlock.server.workflows.executions import ExecutionDetail, ExecutionSummary
from interlock.state.records.runs import TaskStatus
from interlock.state.stores.workflows import executions


@get("/executions")
async def list_executions(
    caller: TheCaller,
    core: TheCore,
    status: FromQuery[TaskStatus | None] = None,
    workflow: FromQuery[str | None] = None,
    after: FromQuery[UUID | None] = None,
    limit: Limit = 50,
) -> Page[ExecutionSummary]:
    """List your executions of workflows, newest first. An admin sees the organisation's."""
    found = await executions.search(
        core.db, caller, status=status, workflow=workflow, before=after, limit=limit + 1
    )
    summaries = await execution_views.summaries(core, found, caller)
    return page(summaries, limit, lambda summary: summary.task_id)


@get("/executions/{task_id:uuid}")
async def get_execution(
    task_id: FromPath[UUID], caller: TheCaller, core: TheCore
) -> ExecutionDetail:
    """Get an execution of a workflow, with its inputs, its steps and its output."""
    return await execution_views.detail(core, caller, task_id)


router = Router("/api", route_handlers=[list_executions, get_execution], tags=["workflows"])
