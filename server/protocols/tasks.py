"""The tasks route: one way to talk to every agent."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any
from uuid import UUID

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody

from interlock.server.core import Core
from interlock.server.runs.cancel import cancel_task
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.follow import task_updates, wait_until_settled
from interlock.server.tasks.lookup import latest_run, latest_run_of
from interlock.server.tasks.start import TaskRequest, check_org, start_task
from interlock.server.tasks.updates import position_of
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import json_response
from interlock.server.web.streams import event_stream, sse
from interlock.server.workflows import rewind as rewinding
from interlock.server.workflows.rewind import Consequences, Rewind
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import dumps
from interlock.state.records.runs import Run


@post("/", status_code=200)
async def create_task(
    org: FromPath[str],
    agent: FromPath[str],
    data: JSONBody[TaskRequest],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
) -> Response[Task]:
    """Send an agent a message. The call returns when the task ends or pauses."""
    run = await start_task(core, caller, org, agent, data)
    headers = {"Content-Location": f"{request.url.path.rstrip('/')}/{run.task_id}"}
    if "text/event-stream" in request.headers.get("accept", ""):
        return event_stream(_events(core, caller, run.task_id, None), headers)
    return json_response(
        await (wait_until_settled if data.wait else describe_task)(core, run, caller), headers
    )


async def _find(core: Core, caller: Caller, org: str, agent: str, task_id: UUID) -> Run:
    check_org(caller, org, agent)
    return await latest_run_of(core, caller, agent, task_id)


@get("/{task_id:uuid}")
async def get_task(
    org: FromPath[str],
    agent: FromPath[str],
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
) -> Task:
    return await describe_task(core, await _find(core, caller, org, agent, task_id), caller)


@get("/{task_id:uuid}/stream")
async def stream_task(
    org: FromPath[str],
    agent: FromPath[str],
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    after: Annotated[str | None, HeaderParameter(name="Last-Event-ID")] = None,
) -> Response[bytes]:
    """Replay the task's events, or those after `Last-Event-ID`, and follow it."""
    await _find(core, caller, org, agent, task_id)
    return event_stream(
        _events(core, caller, task_id, position_of(after, "Last-Event-ID") if after else None)
    )


@post("/{task_id:uuid}/cancel", status_code=200)
async def cancel(
    org: FromPath[str],
    agent: FromPath[str],
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
) -> Task:
    """Stop the task and withdraw its pending approvals."""
    await cancel_task(core, caller, await _find(core, caller, org, agent, task_id))
    return await _outcome(core, caller, task_id, wait=True)


@post("/{task_id:uuid}/rewind", status_code=200)
async def rewind(
    org: FromPath[str],
    agent: FromPath[str],
    task_id: FromPath[UUID],
    data: JSONBody[Rewind],
    caller: TheCaller,
    core: TheCore,
) -> Task | Consequences:
    """Run a step and what depends on it again. A dry run says what that would repeat."""
    run = await _find(core, caller, org, agent, task_id)
    consequences = await rewinding.rewind(core, caller, run, data)
    return consequences if data.dry_run else await _outcome(core, caller, task_id, wait=data.wait)


@post("/{task_id:uuid}/resume", status_code=200)
async def resume(
    org: FromPath[str],
    agent: FromPath[str],
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    wait: FromQuery[bool] = True,
) -> Task:
    """Go on with a workflow from the steps that failed or were cancelled."""
    await rewinding.resume(core, caller, await _find(core, caller, org, agent, task_id))
    return await _outcome(core, caller, task_id, wait=wait)


async def _outcome(core: Core, caller: Caller, task_id: UUID, *, wait: bool) -> Task:
    run = await latest_run(core, caller, task_id)
    return await (wait_until_settled if wait else describe_task)(core, run, caller)


async def _events(
    core: Core, caller: Caller, task_id: UUID, after: tuple[int, ...] | None
) -> AsyncGenerator[bytes]:
    async for update in task_updates(core, caller, task_id):
        if update is None:
            yield b""
        elif after is None or update.name == "done" or position_of(update.id) > after:
            yield sse(update.name, dumps(update.data), update.id)


router = Router(
    "/agent-to-agent/{org:str}/{agent:str}/tasks",
    route_handlers=[create_task, get_task, stream_task, cancel, rewind, resume],
    tags=["tasks"],
)
