"""Streams of one run, and of every run on a thread."""

from collections.abc import AsyncGenerator, Collection, Iterator
from typing import Annotated, Any
from uuid import UUID

import orjson
from langchain_core.messages import AIMessageChunk, message_chunk_to_message
from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import approvers_output, readable_run, sees_inside
from interlock.server.protocols.langgraph.bodies import RunBody
from interlock.server.protocols.langgraph.state import reads_exceptions, state_view
from interlock.server.protocols.langgraph.submitting import locations, start
from interlock.server.runs.cancel import cancel_on_disconnect
from interlock.server.runs.follow import follow_run, follow_thread, thread_cursor
from interlock.server.runs.thread_state import read_state
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.streams import event_stream, sse
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import threads
from interlock.state.stores.runs.threads import Thread

LastEventId = Annotated[str | None, HeaderParameter(name="Last-Event-ID")]
Modes = FromQuery[list[str] | None]

_THREAD_MODES = ("run_modes", "lifecycle", "state_update")


class _Wire:
    """The log holds each message chunk once. `messages` mode sends the whole so far each time."""

    def __init__(self, modes: Collection[str]) -> None:
        self._passed = {"metadata", *modes} - {"messages"}
        if "messages-tuple" in modes:
            self._passed.add("messages")
        self.cumulative = "messages" in modes
        self._messages: dict[str, AIMessageChunk | None] = {}

    def frames(self, event: Event) -> Iterator[tuple[str, bytes]]:
        mode = event.name.partition("|")[0]
        if mode in self._passed:
            yield event.name, event.data
        if mode == "messages" and self.cumulative:
            for kind, data in self._accumulate(*orjson.loads(event.data)):
                yield f"messages/{kind}", dumps(data)

    def _accumulate(self, message: dict[str, Any], metadata: Any) -> Iterator[tuple[str, Any]]:
        key = message["id"]
        if key not in self._messages:
            self._messages[key] = None
            yield "metadata", {key: {"metadata": metadata}}
        if message["type"] != "AIMessageChunk":
            yield "complete", [message]
            return
        so_far, chunk = self._messages[key], AIMessageChunk(**message)
        self._messages[key] = so_far = so_far + chunk if so_far else chunk
        yield "partial", [message_chunk_to_message(so_far)]

    def render(self, batch: list[Event], after: int, prefix: str = "") -> bytes:
        """Only an event's last frame has the id, so that a reconnect skips none of the others."""
        parts = []
        for event in batch:
            frames = list(self.frames(event))
            if event.seq > after and frames:
                parts += [sse(*frame) for frame in frames[:-1]]
                parts.append(sse(*frames[-1], f"{prefix}{event.seq}"))
        return b"".join(parts)


def _listed(given: list[str] | None) -> list[str]:
    """Clients repeat the parameter, or send one JSON array, or leave it empty."""
    names = (name.strip('[]" ') for value in given or () for name in value.split(","))
    return [name for name in names if name]


async def _run_events(
    core: Core,
    caller: Caller,
    run: Run,
    modes: Collection[str],
    after: int,
    *,
    inside: bool,
    cancel: bool,
) -> AsyncGenerator[bytes]:
    wire, ended = _Wire(modes if inside else ()), None
    async with cancel_on_disconnect(core, caller, run, enabled=cancel and inside):
        async for item in follow_run(core, run.id, 0 if wire.cumulative else after):
            if isinstance(item, Run):
                ended = item
            else:
                yield wire.render(item, after)
    if ended and not inside:
        if waiting := await approvers_output(core, caller, ended):
            yield b"".join(sse(m, dumps(waiting)) for m in ("updates", "values") if m in modes)
    elif ended and ended.error:
        yield sse("error", dumps(failure_view(ended.error, caller)))


@post(["/runs/stream", "/threads/{thread_id:uuid}/runs/stream"], status_code=200)
async def stream(
    data: JSONBody[RunBody],
    caller: TheCaller,
    core: TheCore,
    thread_id: FromPath[UUID | None] = None,
) -> Response[Any]:
    run = await start(core, caller, thread_id, data, streamed=True)
    inside, cancel = await sees_inside(core, caller, run), data.on_disconnect == "cancel"
    events = _run_events(core, caller, run, data.stream_mode, 0, inside=inside, cancel=cancel)
    return event_stream(events, locations(run, "stream"))


@get(["/threads/{thread_id:uuid}/runs/{run_id:uuid}/stream", "/runs/{run_id:uuid}/stream"])
async def join_run(
    run_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    thread_id: FromPath[UUID | None] = None,
    last: LastEventId = None,
    stream_mode: Modes = None,
    cancel_on_disconnect: FromQuery[bool] = False,
) -> Response[Any]:
    """Replay the run's events, or those after `Last-Event-ID`, and follow it."""
    run, inside = await readable_run(core, caller, thread_id, run_id)
    logged, wanted = run.request.stream_mode, _listed(stream_mode)
    if missing := set(wanted) - set(logged):
        raise InvalidError(
            "stream_mode", f"the run was not created with {', '.join(sorted(missing))}"
        )
    [after] = _numbers(last, 1) or [0]
    events = _run_events(
        core, caller, run, wanted or logged, after, inside=inside, cancel=cancel_on_disconnect
    )
    modes = "?" + "&".join(f"stream_mode={mode}" for mode in wanted) if wanted else ""
    return event_stream(events, locations(run, f"stream{modes}"))


def _numbers(event_id: str | None, count: int) -> list[int] | None:
    if not event_id:
        return None
    if event_id in {"-", "-1"}:  # from the beginning
        return [0] * count
    parts = event_id.split("-")
    if len(parts) != count or not all(part.isdecimal() and len(part) < 16 for part in parts):
        raise InvalidError("Last-Event-ID", "is not an id from this stream")
    return [int(part) for part in parts]


async def _thread_events(
    core: Core, caller: Caller, thread: Thread, modes: list[str], job: int, after: int
) -> AsyncGenerator[bytes]:
    wire, current = _Wire(()), None
    runs_shown = "run_modes" in modes or "lifecycle" in modes
    async for run, item in follow_thread(core, thread, job):
        skip = after if run and run.job_id == job else 0
        if run and run.id != current:
            wire, current = _Wire(run.request.stream_mode if "run_modes" in modes else ()), run.id
        if isinstance(item, Thread) and "state_update" in modes:
            snapshot = await read_state(core, caller, item)
            state = state_view(snapshot, exceptions=reads_exceptions(caller, item))
            yield sse("state_update", dumps({"state": state, "thread_id": item.id}))
        elif isinstance(item, Run) and runs_shown:
            failure = sse("error", dumps(failure_view(item.error, caller))) if item.error else b""
            done = dumps({"status": "run_done", "run_id": item.id})
            yield failure + sse("metadata", done, f"{(item.job_id or 0) + 1}-0")
        elif isinstance(item, list) and run and runs_shown:
            yield wire.render(item, skip, f"{run.job_id}-")
        else:
            yield b""


@get("/threads/{thread_id:uuid}/stream")
async def join_thread(
    thread_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    last: LastEventId = None,
    stream_mode: Modes = None,
    stream_modes: Modes = None,
) -> Response[Any]:
    """Follow every run on the thread, from the one in progress. It never ends by itself."""
    thread = await threads.get(core.db, caller, thread_id)
    modes = _listed(stream_mode) + _listed(stream_modes) or ["run_modes"]
    if set(modes) - set(_THREAD_MODES):
        raise InvalidError("stream_mode", f"must be among {', '.join(_THREAD_MODES)}")
    job, after = _numbers(last, 2) or [await thread_cursor(core, thread_id), 0]
    query = "&".join(f"stream_mode={mode}" for mode in modes)
    here = {"Location": f"/threads/{thread_id}/stream?{query}"}
    return event_stream(_thread_events(core, caller, thread, modes, job, after), here)


handlers = [stream, join_run, join_thread]
