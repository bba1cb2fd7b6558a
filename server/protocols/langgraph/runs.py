"""The `/runs` routes that create, wait for, list, cancel and delete runs."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal
from uuid import UUID

from litestar import Response, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import (
    may_read_contents,
    output_for_approver,
    readable_run,
)
from interlock.server.protocols.langgraph.bodies import Body, RunBody, select_fields
from interlock.server.protocols.langgraph.interrupts import TheViewer, Viewer, with_interrupts_shown
from interlock.server.protocols.langgraph.submitting import (
    location_headers,
    start_from_body,
    submission_of,
)
from interlock.server.runs.cancel import cancel_on_disconnect, cancel_run
from interlock.server.runs.delete import delete_run
from interlock.server.runs.follow import wait_until_ended, wait_with_heartbeats
from interlock.server.runs.refusals import auditing_refusals
from interlock.server.runs.submit import submit_within, unconfirmed
from interlock.server.runs.views import run_view
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import list_response
from interlock.server.web.middleware.shedding import URGENT
from interlock.server.web.responses import Limit, json_response
from interlock.server.web.streams import slow_json
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.db.pool import Transaction
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import CancelAction, Run
from interlock.state.stores.runs import runs, threads

MAX_BATCH = 1000
RUN_PATH = "/threads/{thread_id:uuid}/runs/{run_id:uuid}"
Id = FromPath[UUID]
OptionalId = FromPath[UUID | None]
ListedStatus = Literal["pending", "running", "success", "error", "interrupted", "timeout"]
_MOST_FIELDS = 100


def _visible_view(run: Run, *, contents_visible: bool) -> dict[str, Any]:
    """Return a run's view, with `kwargs` and `metadata` emptied unless `contents_visible`."""
    return run_view(run) | ({} if contents_visible else {"kwargs": {}, "metadata": {}})


@post(["/runs", "/threads/{thread_id:uuid}/runs"], status_code=200)
async def create(
    data: JSONBody[RunBody], viewer: TheViewer, core: TheCore, thread_id: OptionalId = None
) -> Response[Any]:
    """Start a run in the background, or resume one with `command`, and return it at once.

    With no thread, the run gets a temporary one unless `on_completion` is `keep`.
    """
    run = await start_from_body(core, viewer, thread_id, data, streamed=True)
    contents_visible = await may_read_contents(core, viewer.caller, run)
    return json_response(
        _visible_view(run, contents_visible=contents_visible), location_headers(run)
    )


class Batched(RunBody):
    """One run of a batch. Field names may be in camelCase, as JavaScript's client sends them."""

    @model_validator(mode="before")
    @classmethod
    def _snake_case_names(cls, data: Any) -> Any:
        if not isinstance(data, dict) or len(data) > _MOST_FIELDS:
            return data
        # `to_snake` takes quadratic time, and no field has so long a name.
        return {to_snake(name[:100]): value for name, value in data.items()}


@post("/runs/batch", status_code=200)
async def create_batch(
    data: JSONBody[list[Batched]], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Start up to 1,000 runs in the background. All of them are accepted, or none."""
    if len(data) > MAX_BATCH:
        raise InvalidError("", f"A batch holds at most {MAX_BATCH} runs.")
    submissions = [await submission_of(core, caller, None, body, streamed=True) for body in data]

    async def submit_all(tx: Transaction) -> list[Run]:
        # A commit whose reply was lost has already made them.
        if submissions and await runs.find(tx, submissions[0].run_id):
            found = [await runs.find(tx, submission.run_id) for submission in submissions]
            return [run for run in found if run]
        return [
            await submit_within(core, tx, caller, submission, limited=True)
            for submission in submissions
        ]

    await core.queue_limit.check(core.db, caller, len(submissions))
    with unconfirmed("The runs"):
        async with auditing_refusals(core, caller):
            started = await core.db.transact(submit_all)
    core.queue_limit.note_queued(caller, len(started))
    return json_response(
        [
            _visible_view(run, contents_visible=await may_read_contents(core, caller, run))
            for run in started
        ]
    )


async def _stream_result(
    core: Core, viewer: Viewer, run: Run, *, contents_visible: bool, cancel: bool
) -> AsyncGenerator[bytes]:
    """Yield empty heartbeats until a run ends, and then its output or error as JSON.

    With `cancel`, a client that disconnects cancels the run.
    """
    caller = viewer.caller
    async with cancel_on_disconnect(core, caller, run, enabled=cancel and contents_visible):
        async for ended in wait_with_heartbeats(core, run):
            if ended:
                break
            yield b""
        else:
            ended = None
    if ended is None:
        yield dumps({"__error__": {"error": "NotFound", "message": "The run was deleted."}})
    elif not contents_visible:
        yield dumps(await output_for_approver(core, viewer, ended))
    elif ended.error:
        yield dumps({"__error__": failure_view(ended.error, caller)})
    else:
        # The JavaScript SDK throws on null, as it looks for `__error__` in it.
        output = {} if ended.output is None else ended.output
        output = await with_interrupts_shown(core, viewer, ended.thread_id, output)
        yield await dumps_in_pieces(output) if ended.is_output_large else dumps(output)


@post(["/runs/wait", "/threads/{thread_id:uuid}/runs/wait"], status_code=200)
async def wait(
    data: JSONBody[RunBody], viewer: TheViewer, core: TheCore, thread_id: OptionalId = None
) -> Response[Any]:
    """Start a run, wait until it ends or pauses, and return its output.

    If the run fails, the status is still 200 and the body holds `__error__`.
    """
    run = await start_from_body(core, viewer, thread_id, data, streamed=False)
    contents_visible = await may_read_contents(core, viewer.caller, run)
    cancel = data.on_disconnect == "cancel"
    result = _stream_result(core, viewer, run, contents_visible=contents_visible, cancel=cancel)
    return slow_json(result, location_headers(run, "join"))


@get(f"{RUN_PATH}/join")
async def join(
    thread_id: Id,
    run_id: Id,
    viewer: TheViewer,
    core: TheCore,
    cancel_on_disconnect: FromQuery[bool] = False,
) -> Response[Any]:
    """Wait until a run ends or pauses, and return its output.

    If the run fails, the status is still 200 and the body holds `__error__`.
    """
    run, contents_visible = await readable_run(core, viewer.caller, thread_id, run_id)
    result = _stream_result(
        core, viewer, run, contents_visible=contents_visible, cancel=cancel_on_disconnect
    )
    return slow_json(result, location_headers(run, "join"))


@get("/threads/{thread_id:uuid}/runs")
async def list_runs(
    thread_id: Id,
    caller: TheCaller,
    core: TheCore,
    limit: Limit = 10,
    offset: Annotated[int, QueryParameter(ge=0, le=2**31)] = 0,
    status: FromQuery[ListedStatus | None] = None,
    select: FromQuery[list[str] | None] = None,
) -> Response[Any]:
    """List a thread's runs."""
    await threads.get(core.db, caller, thread_id)
    found = await runs.of_thread(core.db, thread_id, status=status, limit=limit, offset=offset)
    return await list_response([select_fields(run_view(run), select) for run in found])


@get(RUN_PATH)
async def read(thread_id: Id, run_id: Id, caller: TheCaller, core: TheCore) -> Response[Any]:
    """Return a run and its status."""
    run, contents_visible = await readable_run(core, caller, thread_id, run_id)
    return json_response(_visible_view(run, contents_visible=contents_visible))


async def _fully_readable_run(core: Core, caller: Caller, thread_id: UUID, run_id: UUID) -> Run:
    """Return a run whose contents the caller may read, or raise `NotFoundError`."""
    run, contents_visible = await readable_run(core, caller, thread_id, run_id)
    if not contents_visible:
        raise runs.unknown(run_id)
    return run


@post(f"{RUN_PATH}/cancel", status_code=204, opt=URGENT)
async def cancel(
    thread_id: Id,
    run_id: Id,
    caller: TheCaller,
    core: TheCore,
    wait: FromQuery[bool] = False,
    action: FromQuery[CancelAction] = "interrupt",
    reason: FromQuery[Literal["taken"] | None] = None,
) -> None:
    """Cancel a run, or withdraw the approvals that it paused on.

    `action=rollback` also discards the run's checkpoints. With `wait`, the answer comes once the
    run has stopped. If there is nothing left to cancel, the answer is 409.
    """
    run = await _fully_readable_run(core, caller, thread_id, run_id)
    too_late_to_roll_back = run.ended and action == "rollback"
    if too_late_to_roll_back or not await cancel_run(core, caller, run, action, reason):
        raise ConflictError(f"The run {run_id} has already ended.")
    if wait:
        await wait_until_ended(core, run)


class CancelMany(Body):
    """The runs to cancel: either a `status`, or a `thread_id` with `run_ids`."""

    thread_id: UUID | None = None
    run_ids: list[UUID] = Field(default=[], max_length=1000)
    status: Literal["pending", "running", "all"] | None = None


@post("/runs/cancel", status_code=204, opt=URGENT)
async def cancel_many(
    data: JSONBody[CancelMany],
    caller: TheCaller,
    core: TheCore,
    action: FromQuery[CancelAction] = "interrupt",
) -> None:
    """Cancel several runs: those with a `status`, or the `run_ids` of one thread."""
    if data.status and not (data.thread_id or data.run_ids):
        statuses = ["pending", "running"] if data.status == "all" else [data.status]
        found = await runs.active_for(core.db, caller, statuses)
        if data.status != "running":  # what waits for people has not run yet either
            found += await runs.paused_for(core.db, caller)
    elif data.thread_id and data.run_ids and not data.status:
        found = [
            await _fully_readable_run(core, caller, data.thread_id, run_id)
            for run_id in data.run_ids
        ]
    else:
        raise InvalidError("", "Give either a status, or a thread_id with run_ids.")
    # The last in line goes first, so that none starts in the place of one just cancelled.
    for run in sorted(found, key=lambda run: run.created_at, reverse=True):
        await cancel_run(core, caller, run, action)


@delete(RUN_PATH)
async def remove(thread_id: Id, run_id: Id, caller: TheCaller, core: TheCore) -> None:
    """Delete a run. The answer is 409 if its task has not ended."""
    await delete_run(core, await _fully_readable_run(core, caller, thread_id, run_id))


handlers = [create, create_batch, wait, join, list_runs, read, cancel, cancel_many, remove]
