"""The routes that stream one run, or every run on a thread, as server-sent events."""

from collections.abc import AsyncGenerator, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any
from uuid import UUID

import orjson
from langchain_core.messages import AIMessageChunk, message_chunk_to_message
from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import (
    may_read_contents,
    output_for_approver,
    readable_run,
)
from interlock.server.protocols.langgraph.bodies import RunBody
from interlock.server.protocols.langgraph.interrupts import (
    TheViewer,
    Viewer,
    is_for,
    with_interrupts_shown,
)
from interlock.server.protocols.langgraph.state import may_read_exceptions, shown_to, state_view
from interlock.server.protocols.langgraph.submitting import location_headers, start_from_body
from interlock.server.runs.cancel import cancel_on_disconnect
from interlock.server.runs.follow import (
    check_replayable,
    follow_resumes,
    follow_run,
    follow_thread,
    thread_cursor,
)
from interlock.server.runs.thread_state import read_state
from interlock.server.web.dependencies import TheCore
from interlock.server.web.streams import event_stream, sse
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.base.json_pieces import dumps_in_pieces, loads_in_pieces
from interlock.state.base.pace import give_way_if_long
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import Event, Run
from interlock.state.stores.runs import threads
from interlock.state.stores.runs.threads import Thread

LastEventId = Annotated[str | None, HeaderParameter(name="Last-Event-ID")]
Modes = FromQuery[list[str] | None]

_THREAD_MODES = ("run_modes", "lifecycle", "state_update")


class _EventRenderer:
    """Turns a run's logged events into server-sent events, for the stream modes of one client.

    The log holds each message chunk once. The `messages` mode is cumulative: it sends the whole
    message so far each time.
    """

    def __init__(self, modes: Collection[str]) -> None:
        self._forwarded_modes = {"metadata", *modes} - {"messages"}
        if "messages-tuple" in modes:
            self._forwarded_modes.add("messages")
        self.cumulative = "messages" in modes
        self._messages: dict[str, AIMessageChunk | None] = {}

    def frames(self, event: Event) -> list[tuple[str, bytes]]:
        """Return the name and data of each frame that the client gets for one logged event."""
        mode = event.name.partition("|")[0]
        frames = [(event.name, event.data)] if mode in self._forwarded_modes else []
        if self.cumulative and mode == "messages":
            for kind, data in self._accumulate(*orjson.loads(event.data)):
                frames.append((f"messages/{kind}", dumps(data)))
        return frames

    def _accumulate(self, message: dict[str, Any], metadata: Any) -> Iterator[tuple[str, Any]]:
        """Add a chunk to its message, and yield the kind and data of each `messages/` frame."""
        message_id = message["id"]
        if message_id not in self._messages:
            self._messages[message_id] = None
            yield "metadata", {message_id: {"metadata": metadata}}
        if message["type"] != "AIMessageChunk":
            yield "complete", [message]
            return
        earlier = self._messages[message_id]
        chunk = AIMessageChunk(**message)
        so_far = earlier + chunk if earlier else chunk
        self._messages[message_id] = so_far
        yield "partial", [message_chunk_to_message(so_far)]

    def render(self, batch: list[Event], after: int, id_prefix: str | None = "") -> bytes:
        """Return the bytes to send for the events of a batch that are numbered above `after`.

        Only an event's last frame has the id, so that a reconnect skips none of the others. With
        None for `id_prefix`, no frame has one.
        """
        parts = []
        sends_tokens_alone = "messages" in self._forwarded_modes and not self.cumulative
        for event in batch:
            seq, name, data = event
            if name == "messages" and sends_tokens_alone and seq > after and id_prefix == "":
                parts.append(sse(name, data, seq))  # the same as below, for most events
                continue
            frames = self.frames(event)
            if event.seq > after and frames:
                name, data = frames.pop()
                for frame in frames:
                    parts.append(sse(*frame))
                parts.append(
                    sse(name, data, None if id_prefix is None else f"{id_prefix}{event.seq}")
                )
        return b"".join(parts)


def _parse_modes(values: list[str] | None) -> list[str]:
    """Return the stream modes that a query parameter names.

    Clients repeat the parameter, or send one JSON array, or leave it empty.
    """
    names = (name.strip('[]" ') for value in values or () for name in value.split(","))
    return [name for name in names if name]


async def _shown_to(core: Core, viewer: Viewer, run: Run, batch: list[Event]) -> list[Event]:
    """Return a batch of a run's events, with their interrupts as this viewer sees them."""
    shown = []
    for event in batch:
        if event.name.startswith(("values", "updates")):
            if b'"approval_id"' in event.data:
                data = await loads_in_pieces(event.data)
                data = await with_interrupts_shown(core, viewer, run.thread_id, data)
                event = event._replace(data=await dumps_in_pieces(data))
            await give_way_if_long(event.data)
        shown.append(event)
    return shown


async def _run_events(
    core: Core,
    viewer: Viewer,
    run: Run,
    modes: Collection[str],
    after: int,
    *,
    contents_visible: bool,
    cancel: bool,
) -> AsyncGenerator[bytes]:
    """Yield a run's server-sent events after the number `after`, and then its error if it failed.

    Unless `contents_visible`, the caller gets only the run's metadata and the interrupts that they
    may decide. With `cancel`, a client that disconnects cancels the run. If the viewer keeps
    waiting, a pause that is for others to decide does not end the stream, which goes on after it.
    """
    caller = viewer.caller
    renderer = _EventRenderer(modes if contents_visible else ())
    ended = None
    # A cumulative message needs its earlier chunks too, though they are not sent again.
    read_after = 0 if renderer.cumulative else after
    async with cancel_on_disconnect(core, caller, run, enabled=cancel and contents_visible):
        async for item in follow_run(core, run.id, read_after):
            if isinstance(item, Run):
                ended = item
            else:
                yield renderer.render(await _shown_to(core, viewer, run, item), after)
    if ended and ended.paused and viewer.keeps_waiting and contents_visible:
        async for item in follow_resumes(core, ended, until=partial(is_for, caller)):
            if isinstance(item, Run):
                ended = item
            else:  # an id would be taken for one of the first run's
                yield renderer.render(await _shown_to(core, viewer, run, item), 0, None)
    if ended and not contents_visible:
        if waiting := await output_for_approver(core, viewer, ended):
            yield b"".join(
                sse(mode, dumps(waiting)) for mode in ("updates", "values") if mode in modes
            )
    elif ended and ended.error:
        yield sse("error", dumps(failure_view(ended.error, caller)))


@post(["/runs/stream", "/threads/{thread_id:uuid}/runs/stream"], status_code=200)
async def stream(
    data: JSONBody[RunBody],
    viewer: TheViewer,
    core: TheCore,
    thread_id: FromPath[UUID | None] = None,
) -> Response[Any]:
    """Start a run, and stream its events as server-sent events.

    After a disconnect, rejoin at the `Location` header's path with `Last-Event-ID`. A browser's
    stream that asks for `stream_resumable` stays open while other people decide.
    """
    run = await start_from_body(core, viewer, thread_id, data, streamed=True)
    contents_visible = await may_read_contents(core, viewer.caller, run)
    is_resumable = data.stream_resumable and "stream_resumable" in data.model_fields_set
    cancel = data.on_disconnect == "cancel"
    events = _run_events(
        core,
        replace(viewer, keeps_waiting=viewer.is_page and is_resumable),
        run,
        data.stream_mode,
        0,
        contents_visible=contents_visible,
        cancel=cancel,
    )
    return event_stream(events, location_headers(run, "stream"))


@get(["/threads/{thread_id:uuid}/runs/{run_id:uuid}/stream", "/runs/{run_id:uuid}/stream"])
async def join_run(
    run_id: FromPath[UUID],
    viewer: TheViewer,
    core: TheCore,
    thread_id: FromPath[UUID | None] = None,
    last_event_id: LastEventId = None,
    stream_mode: Modes = None,
    cancel_on_disconnect: FromQuery[bool] = False,
) -> Response[Any]:
    """Replay a run's events, or those after `Last-Event-ID`, and follow it to its end.

    `stream_mode` may name only modes that the run was created with. Once its events have
    expired, the answer is 410.
    """
    run, contents_visible = await readable_run(core, viewer.caller, thread_id, run_id)
    await check_replayable(core, run)
    logged = run.request.stream_mode
    wanted = _parse_modes(stream_mode)
    if missing := set(wanted) - set(logged):
        raise InvalidError(
            "stream_mode", f"the run was not created with {', '.join(sorted(missing))}"
        )
    [after] = _parse_event_id(last_event_id, 1) or [0]
    events = _run_events(
        core,
        viewer,
        run,
        wanted or logged,
        after,
        contents_visible=contents_visible,
        cancel=cancel_on_disconnect,
    )
    query = "?" + "&".join(f"stream_mode={mode}" for mode in wanted) if wanted else ""
    return event_stream(events, location_headers(run, f"stream{query}"))


def _parse_event_id(event_id: str | None, count: int) -> list[int] | None:
    """Return the `count` numbers in a `Last-Event-ID`, split at dashes. None if it is empty."""
    if not event_id:
        return None
    if event_id in {"-", "-1"}:  # from the beginning
        return [0] * count
    parts = event_id.split("-")
    if len(parts) != count or not all(part.isdecimal() and len(part) < 16 for part in parts):
        raise InvalidError("Last-Event-ID", "is not an id from this stream")
    return [int(part) for part in parts]


async def _thread_events(
    core: Core, viewer: Viewer, thread: Thread, modes: list[str], from_job: int, after: int
) -> AsyncGenerator[bytes]:
    """Yield the server-sent events of a thread's runs and state edits.

    They start with the run whose job is `from_job`, after its event number `after`. An event's id
    is those two numbers.
    """
    caller = viewer.caller
    renderer = _EventRenderer(())
    current_run_id = None
    runs_shown = "run_modes" in modes or "lifecycle" in modes
    async for run, item in follow_thread(core, thread, from_job):
        sent_through = after if run and run.job_id == from_job else 0
        if run and run.id != current_run_id:
            renderer = _EventRenderer(run.request.stream_mode if "run_modes" in modes else ())
            current_run_id = run.id
        if isinstance(item, Thread) and "state_update" in modes:
            snapshot = await read_state(core, caller, item)
            state = state_view(snapshot, show_exceptions=may_read_exceptions(caller, item))
            state = await shown_to(core, viewer, item, state)
            yield sse("state_update", await dumps_in_pieces({"state": state, "thread_id": item.id}))
        elif isinstance(item, Run) and runs_shown:
            failure = sse("error", dumps(failure_view(item.error, caller))) if item.error else b""
            done = dumps({"status": "run_done", "run_id": item.id})
            # The id points at the next job, so that a reconnect does not replay this run.
            yield failure + sse("metadata", done, f"{(item.job_id or 0) + 1}-0")
        elif isinstance(item, list) and run and runs_shown:
            batch = await _shown_to(core, viewer, run, item)
            yield renderer.render(batch, sent_through, f"{run.job_id}-")
        else:
            yield b""


@get("/threads/{thread_id:uuid}/stream")
async def join_thread(
    thread_id: FromPath[UUID],
    viewer: TheViewer,
    core: TheCore,
    last_event_id: LastEventId = None,
    stream_mode: Modes = None,
    stream_modes: Modes = None,
) -> Response[Any]:
    """Follow every run on a thread, from the one in progress. The stream never ends by itself.

    `stream_mode` is any of `run_modes` (the default), `lifecycle` and `state_update`.
    """
    thread = await threads.get(core.db, viewer.caller, thread_id)
    modes = _parse_modes(stream_mode) + _parse_modes(stream_modes) or ["run_modes"]
    if set(modes) - set(_THREAD_MODES):
        raise InvalidError("stream_mode", f"must be among {', '.join(_THREAD_MODES)}")
    from_job, after = _parse_event_id(last_event_id, 2) or [await thread_cursor(core, thread_id), 0]
    query = "&".join(f"stream_mode={mode}" for mode in modes)
    headers = {"Location": f"/threads/{thread_id}/stream?{query}"}
    return event_stream(_thread_events(core, viewer, thread, modes, from_job, after), headers)


handlers = [stream, join_run, join_thread]
