"""The `/threads` routes. A thread holds a graph's state from one run to the next."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

from langgraph.types import StateUpdate
from litestar import Response, delete, get, patch, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody
from pydantic import Field, field_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import readable_thread
from interlock.server.protocols.langgraph.bodies import (
    MAX_AT_ONCE,
    Body,
    CommandBody,
    Paged,
    messages_in_update,
    select_fields,
)
from interlock.server.protocols.langgraph.interrupts import TheViewer, Viewer, WaitingGates
from interlock.server.runs.delete import delete_thread
from interlock.server.runs.history import prune_history
from interlock.server.runs.snapshots import command_of
from interlock.server.runs.thread_state import copy_thread, edit_state
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import endless_list_response, large_response
from interlock.server.web.responses import json_response
from interlock.state.base.allowance import STEPS_IN_A_THREAD, Allowance
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError
from interlock.state.base.expressions import check_expression, check_length, evaluate
from interlock.state.base.json_data import Encoded, Labels, Strict, merged_metadata, plain
from interlock.state.base.json_pieces import dumps_in_pieces, loads_in_pieces
from interlock.state.db.langgraph.state_limit import check_message_count
from interlock.state.db.pool import Transaction
from interlock.state.graph import messages_in
from interlock.state.stores.runs import threads
from interlock.state.stores.runs.threads import SortKey, Thread, ThreadFilter, ThreadStatus, Ttl

ThreadId = FromPath[UUID]


def thread_view(thread: Thread, values: bytes) -> dict[str, Any]:
    """Return a thread as LangGraph's clients expect it. Its `values` are JSON, and stay so."""
    return {
        "thread_id": thread.id,
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
        "state_updated_at": thread.state_updated_at,
        "metadata": thread.metadata,
        "status": "busy" if thread.busy else thread.status,
        "config": {},
        "context": {},
        "values": Encoded(values),
        "interrupts": thread.interrupts,
    }


async def _shown_to(core: Core, viewer: Viewer, thread: Thread, values: bytes) -> dict[str, Any]:
    """Return a thread's view, with its interrupts as this viewer sees them."""
    if not thread.interrupts:
        return thread_view(thread, values)
    gates = await WaitingGates.read(core, viewer, thread.id)
    return thread_view(thread, values) | {"interrupts": gates.show_by_task(thread.interrupts)}


async def _thread_response(core: Core, thread: Thread) -> Response[Any]:
    """Respond with a thread that the caller may read, and its latest values."""
    values = await threads.latest_values(core.db, thread.id)
    return await large_response(thread_view(thread, values))


class TtlBody(Strict):
    """The minutes that a thread lives unchanged, and whether it or only its history then goes."""

    ttl: float = Field(gt=0, le=1e8)
    strategy: Literal["delete", "keep_latest"] = "delete"


class Changes(Body):
    """The fields of a thread that an update can set."""

    metadata: Labels = Field(default_factory=dict)
    ttl: TtlBody | None = None

    def time_to_live(self) -> Ttl | None:
        return Ttl(self.ttl.ttl, self.ttl.strategy) if self.ttl else None


class Update(Strict):
    """One write to a new thread's state, as if a node had made it."""

    values: Any = None
    command: CommandBody | None = None
    as_node: str


class Superstep(Strict):
    """The writes that make one checkpoint of a new thread."""

    updates: list[Update] = Field(max_length=MAX_AT_ONCE)

    @field_validator("updates")
    @classmethod
    def _with_few_messages(cls, updates: list[Update]) -> list[Update]:
        messages = []
        for update in updates:
            messages += messages_in(update.values)
            messages += messages_in_update(update.command and update.command.update)
        check_message_count(messages)
        return updates


class NewThread(Changes):
    """A thread to create, its first state, and what to do if its id is taken."""

    thread_id: UUID | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[Superstep] = Field(default_factory=list)


@post("/threads", status_code=200)
async def create(data: JSONBody[NewThread], caller: TheCaller, core: TheCore) -> Response[Any]:
    """Create a thread, with any first state in `supersteps`.

    If the id is taken the answer is 409, or the existing thread with `if_exists: do_nothing`.
    """
    thread_id = data.thread_id or uuid4()
    ttl = data.time_to_live() or core.default_ttl
    thread = await threads.create(core.db, caller, thread_id, metadata=data.metadata, ttl=ttl)
    if thread is None:  # the id is taken
        thread = await threads.get(core.db, caller, thread_id)
        if data.thread_id and data.if_exists == "raise":
            raise ConflictError(f"The thread {thread_id} already exists.")
    elif data.supersteps:
        steps = [[_state_update(change) for change in step.updates] for step in data.supersteps]
        try:
            await edit_state(core, caller, thread, steps)
        except Exception:  # a conditional edge can raise anything
            await _delete_thread(core, caller, thread_id)
            raise
        thread = await threads.get(core.db, caller, thread_id)
    else:
        return json_response(thread_view(thread, b"null"))
    return await _thread_response(core, thread)


def _state_update(update: Update) -> StateUpdate:
    """Return one write of a superstep as LangGraph's `StateUpdate`."""
    values: Any = (
        command_of(update.command.update_and_goto() or {}) if update.command else update.values
    )
    return StateUpdate(values, update.as_node)


@get("/threads/{thread_id:uuid}")
async def read(
    thread_id: ThreadId,
    viewer: TheViewer,
    core: TheCore,
    include: FromQuery[Literal["ttl"] | None] = None,
) -> Response[Any]:
    """Return a thread with its latest values. `include=ttl` adds when it expires.

    An approver of someone else's thread gets it with only the interrupts that they may decide.
    """
    thread = await readable_thread(core, viewer.caller, thread_id)
    # A stateless run's thread exists for clients only while the run is going or paused.
    if thread.stateless and not thread.busy and thread.status != "interrupted":
        raise threads.unknown(thread_id)
    is_visible = thread.visible_to(viewer.caller)
    values = await threads.latest_values(core.db, thread.id) if is_visible else b"{}"
    view = await _shown_to(core, viewer, thread, values)
    if include and thread.ttl_minutes:
        view["ttl"] = {
            "strategy": thread.ttl_strategy,
            "ttl_minutes": thread.ttl_minutes,
            "expires_at": thread.expires_at,
        }
    return await large_response(view)


@patch("/threads/{thread_id:uuid}")
async def update(
    thread_id: ThreadId,
    data: JSONBody[Changes],
    caller: TheCaller,
    core: TheCore,
    prefer: Annotated[str, HeaderParameter(name="Prefer")] = "",
) -> Response[Any]:
    """Merge `metadata` into a thread's, or set its time to live.

    With `Prefer: return=minimal` the answer is 204, with no body.
    """
    (await threads.get(core.db, caller, thread_id)).check_changeable()

    async def change(tx: Transaction) -> None:
        if thread := await threads.lock(tx, thread_id):
            await asyncio.to_thread(merged_metadata, thread.metadata, data.metadata)
            await threads.update(tx, thread_id, data.metadata, data.time_to_live())

    await core.db.transact(change)
    if "return=minimal" in prefer:
        return Response(None, status_code=204)
    return await _thread_response(core, await threads.get(core.db, caller, thread_id))


async def _delete_thread(core: Core, caller: Caller, thread_id: UUID) -> None:
    """Delete a thread in a transaction of its own. The caller's access is not checked."""
    await core.db.transact(lambda tx: delete_thread(tx, thread_id, caller.id))


@delete("/threads/{thread_id:uuid}")
async def remove(thread_id: ThreadId, caller: TheCaller, core: TheCore) -> None:
    """Delete a thread, with its runs and checkpoints."""
    (await threads.get(core.db, caller, thread_id)).check_changeable()
    await _delete_thread(core, caller, thread_id)


class Query(Body):
    """The conditions that threads must match."""

    metadata: Labels | None = None
    values: dict[str, Any] | None = None
    ids: list[UUID] | None = Field(default=None, max_length=10_000)
    status: ThreadStatus | None = None

    def filter(self) -> ThreadFilter:
        return ThreadFilter(self.metadata, self.values, self.ids, self.status)


class Search(Query, Paged):
    """A search of threads: conditions, order, page, and values to extract."""

    sort_by: SortKey = "created_at"
    extract: dict[str, str] = Field(default={}, max_length=10)

    @field_validator("extract")
    @classmethod
    def _check_paths(cls, extract: dict[str, str]) -> dict[str, str]:
        check_length(extract.values())
        for path in extract.values():
            check_expression(path)
        return extract


@post("/threads/search", status_code=200)
async def search(data: JSONBody[Search], viewer: TheViewer, core: TheCore) -> Response[Any]:
    """List the threads that match.

    `extract` maps names to paths in a thread, whose values are returned under `extracted`.
    """
    found = await threads.search(
        core.db,
        viewer.caller,
        data.filter(),
        by=data.sort_by,
        descending=data.sort_order == "desc",
        limit=data.limit,
        offset=data.offset,
    )
    allowance = Allowance(STEPS_IN_A_THREAD)  # one covers all the threads

    async def encoded() -> AsyncGenerator[bytes]:
        has_values = data.extract or not data.select or "values" in data.select
        each_values = threads.values_of(core.db, [thread.id for thread in found])
        for thread in found:
            values = await anext(each_values) if has_values else b"null"
            view = await _shown_to(core, viewer, thread, values)
            result = dict(select_fields(view, data.select))
            if data.extract:
                data_of_view = plain(view | {"values": None})
                data_of_view["values"] = await loads_in_pieces(values)
                result["extracted"] = await asyncio.to_thread(
                    _extract, data_of_view, data.extract, allowance
                )
            yield await dumps_in_pieces(result)

    return await endless_list_response(encoded())


def _extract(view: dict[str, Any], paths: dict[str, str], allowance: Allowance) -> dict[str, Any]:
    """Return the values at the paths in a thread's view."""
    return {alias: evaluate(path, view, allowance) for alias, path in paths.items()}


@post("/threads/count", status_code=200)
async def count(data: JSONBody[Query], caller: TheCaller, core: TheCore) -> int:
    """Count the threads that match."""
    return await threads.count(core.db, caller, data.filter())


@post("/threads/{thread_id:uuid}/copy", status_code=200)
async def copy(thread_id: ThreadId, caller: TheCaller, core: TheCore) -> Response[Any]:
    """Copy a thread, with its state, to a new one that the caller owns.

    Decisions are not copied: a gated action in the copy asks for approval again.
    """
    source = await threads.get(core.db, caller, thread_id)
    return await _thread_response(core, await copy_thread(core, caller, source))


class Prune(Body):
    """The threads to prune, and whether to delete them or only their history."""

    thread_ids: list[UUID] = Field(max_length=1000)
    strategy: Literal["delete", "keep_latest"] = "delete"


@post("/threads/prune", status_code=200)
async def prune(data: JSONBody[Prune], caller: TheCaller, core: TheCore) -> dict[str, int]:
    """Delete threads or, with `strategy: keep_latest`, only their history.

    `keep_latest` skips threads that are busy. `pruned_count` says how many were pruned.
    """
    wanted = ThreadFilter(ids=data.thread_ids)
    found = await threads.search(
        core.db, caller, wanted, by="thread_id", descending=False, limit=1000, offset=0
    )
    if data.strategy == "delete":
        for thread in found:
            await _delete_thread(core, caller, thread.id)
        return {"pruned_count": len(found)}
    idle = [thread.id for thread in found if not thread.busy]
    await prune_history(core, *idle)
    return {"pruned_count": len(idle)}


handlers = [create, read, update, remove, search, count, copy, prune]
