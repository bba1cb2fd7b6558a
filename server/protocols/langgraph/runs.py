"""Runs: create, wait for, list, cancel and delete them."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal
from uuid import UUID

from litestar import Response, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import approvers_output, readable_run, sees_inside
from interlock.server.protocols.langgraph.bodies import Body, RunBody, selected
from interlock.server.protocols.langgraph.submitting import locations, start, submission_of
from interlock.server.runs.cancel import cancel_on_disconnect, cancel_run
from interlock.server.runs.delete import delete_run
from interlock.server.runs.follow import wait_until_ended, wait_with_heartbeats
from interlock.server.runs.refusals import auditing_refusals
from interlock.server.runs.submit import submit_within, unconfirmed
from interlock.server.runs.views import run_view
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, json_response
from interlock.server.web.streams import slow_json
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.db.pool import Transaction
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import CancelAction, Run
from interlock.state.stores.runs import runs, threads

MAX_BATCH = 1000
RUN = "/threads/{thread_id:uuid}/runs/{run_id:uuid}"
Id = FromPath[UUID]
OptionalId = FromPath[UUID | None]
Listed = Literal["pending", "running", "success", "error", "interrupted", "timeout"]


def _view(run: Run, *, inside: bool) -> dict[str, Any]:
    return run_view(run) | ({} if inside else {"kwargs": {}, "metadata": {}})


@post(["/runs", "/threads/{thread_id:uuid}/runs"], status_code=200)
async def create(
    data: JSONBody[RunBody], caller: TheCaller, core: TheCore, thread_id: OptionalId = None
) -> Response[Any]:
    run = await start(core, caller, thread_id, data, streamed=True)
    return json_response(_view(run, inside=await sees_inside(core, caller, run)), locations(run))


class Batched(RunBody):
    @model_validator(mode="before")
    @classmethod
    def _as_javascript_sends_it(cls, data: Any) -> Any:
        return {to_snake(name): data[name] for name in data} if isinstance(data, dict) else data


@post("/runs/batch", status_code=200)
async def create_batch(
    data: JSONBody[list[Batched]], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """All of them are accepted, or none."""
    if len(data) > MAX_BATCH:
        raise InvalidError("", f"A batch holds at most {MAX_BATCH} runs.")
    submissions = [await submission_of(core, caller, None, body, streamed=True) for body in data]

    async def submit_all(tx: Transaction) -> list[Run]:
        # A commit whose reply was lost has already made them.
        made = [await runs.find(tx, each.run_id) for each in submissions[:1]]
        if any(made):
            return [run for each in submissions if (run := await runs.find(tx, each.run_id))]
        return [await submit_within(core, tx, caller, each, limited=True) for each in submissions]

    with unconfirmed("The runs"):
        async with auditing_refusals(core, caller):
            started = await core.db.transact(submit_all)
    return json_response([_view(r, inside=await sees_inside(core, caller, r)) for r in started])


async def _result(
    core: Core, caller: Caller, run: Run, *, inside: bool, cancel: bool
) -> AsyncGenerator[bytes]:
    async with cancel_on_disconnect(core, caller, run, enabled=cancel and inside):
        async for ended in wait_with_heartbeats(core, run):
            if ended:
                break
            yield b""
        else:
            ended = None
    if ended is None:
        yield dumps({"__error__": {"error": "NotFound", "message": "The run was deleted."}})
    elif not inside:
        yield dumps(await approvers_output(core, caller, ended))
    elif ended.error:
        yield dumps({"__error__": failure_view(ended.error, caller)})
    else:
        yield dumps({} if ended.output is None else ended.output)


@post(["/runs/wait", "/threads/{thread_id:uuid}/runs/wait"], status_code=200)
async def wait(
    data: JSONBody[RunBody], caller: TheCaller, core: TheCore, thread_id: OptionalId = None
) -> Response[Any]:
    run = await start(core, caller, thread_id, data, streamed=False)
    inside, cancel = await sees_inside(core, caller, run), data.on_disconnect == "cancel"
    return slow_json(
        _result(core, caller, run, inside=inside, cancel=cancel), locations(run, "join")
    )


@get(f"{RUN}/join")
async def join(
    thread_id: Id,
    run_id: Id,
    caller: TheCaller,
    core: TheCore,
    cancel_on_disconnect: FromQuery[bool] = False,
) -> Response[Any]:
    run, inside = await readable_run(core, caller, thread_id, run_id)
    result = _result(core, caller, run, inside=inside, cancel=cancel_on_disconnect)
    return slow_json(result, locations(run, "join"))


@get("/threads/{thread_id:uuid}/runs")
async def list_runs(
    thread_id: Id,
    caller: TheCaller,
    core: TheCore,
    limit: Limit = 10,
    offset: Annotated[int, QueryParameter(ge=0, le=2**31)] = 0,
    status: FromQuery[Listed | None] = None,
    select: FromQuery[list[str] | None] = None,
) -> Response[Any]:
    await threads.get(core.db, caller, thread_id)
    found = await runs.of_thread(core.db, thread_id, status=status, limit=limit, offset=offset)
    return json_response([selected(run_view(run), select) for run in found])


@get(RUN)
async def read(thread_id: Id, run_id: Id, caller: TheCaller, core: TheCore) -> Response[Any]:
    run, inside = await readable_run(core, caller, thread_id, run_id)
    return json_response(_view(run, inside=inside))


async def _own(core: Core, caller: Caller, thread_id: UUID, run_id: UUID) -> Run:
    run, inside = await readable_run(core, caller, thread_id, run_id)
    if not inside:
        raise runs.unknown(run_id)
    return run


@post(f"{RUN}/cancel", status_code=204)
async def cancel(
    thread_id: Id,
    run_id: Id,
    caller: TheCaller,
    core: TheCore,
    wait: FromQuery[bool] = False,
    action: FromQuery[CancelAction] = "interrupt",
    reason: FromQuery[Literal["taken"] | None] = None,
) -> None:
    run = await _own(core, caller, thread_id, run_id)
    if (run.ended and action == "rollback") or not await cancel_run(
        core, caller, run, action, reason
    ):
        raise ConflictError(f"The run {run_id} has already ended.")
    if wait:
        await wait_until_ended(core, run)


class CancelMany(Body):
    thread_id: UUID | None = None
    run_ids: list[UUID] = Field(default=[], max_length=1000)
    status: Literal["pending", "running", "all"] | None = None


@post("/runs/cancel", status_code=204)
async def cancel_many(
    data: JSONBody[CancelMany],
    caller: TheCaller,
    core: TheCore,
    action: FromQuery[CancelAction] = "interrupt",
) -> None:
    if data.status and not (data.thread_id or data.run_ids):
        statuses = ["pending", "running"] if data.status == "all" else [data.status]
        found = await runs.active_for(core.db, caller, statuses)
    elif data.thread_id and data.run_ids and not data.status:
        found = [await _own(core, caller, data.thread_id, run_id) for run_id in data.run_ids]
    else:
        raise InvalidError("", "Give either a status, or a thread_id with run_ids.")
    # The last in line goes first, so that none starts in the place of one just cancelled.
    for run in sorted(found, key=lambda each: each.created_at, reverse=True):
        await cancel_run(core, caller, run, action)


@delete(RUN)
async def remove(thread_id: Id, run_id: Id, caller: TheCaller, core: TheCore) -> None:
    await delete_run(core, await _own(core, caller, thread_id, run_id))


handlers = [create, create_batch, wait, join, list_runs, read, cancel, cancel_many, remove]
