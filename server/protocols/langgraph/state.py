"""The routes that read and edit a thread's state, and read its history."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any
from uuid import UUID

from langgraph.types import PregelTask, StateSnapshot, StateUpdate
from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from pydantic import Field, field_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import readable_thread
from interlock.server.protocols.langgraph.bodies import (
    Body,
    CheckpointRef,
    Selection,
    select_fields,
)
from interlock.server.protocols.langgraph.interrupts import TheViewer, Viewer, WaitingGates
from interlock.server.runs.config import CHECKPOINT_KEYS
from interlock.server.runs.snapshots import interrupt_view
from interlock.server.runs.thread_state import edit_state, read_history, read_state
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import endless_list_response, large_response
from interlock.server.web.responses import Limit, json_response
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import Labels
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.db.langgraph.state_limit import check_message_count
from interlock.state.graph import messages_in
from interlock.state.records.failures import STEP_FAILED
from interlock.state.stores.runs import threads
from interlock.state.stores.runs.threads import Thread

_EMPTY_STATE = StateSnapshot({}, (), {}, None, None, None, (), ())


def _checkpoint_view(config: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return the keys of a config that name its checkpoint, or None if it has no `configurable`."""
    configurable = (config or {}).get("configurable")
    if not configurable:
        return None
    keys = ("thread_id", *CHECKPOINT_KEYS)
    return {key: configurable[key] for key in keys if key in configurable}


def may_read_exceptions(caller: Caller, thread: Thread) -> bool:
    """Return whether the caller sees what a task raised. For a stored agent, only builders do."""
    return caller.is_builder or thread.target is None or thread.target.is_users_graph


def _task_view(task: PregelTask, *, is_waiting: bool, show_exceptions: bool) -> dict[str, Any]:
    """Return a LangGraph task as clients expect it, with its interrupts if it `is_waiting`."""
    # A subgraph's task holds its state if subgraphs were asked for, and otherwise its config.
    if isinstance(task.state, StateSnapshot):
        subgraph_checkpoint = None
        subgraph_state = state_view(task.state, show_exceptions=show_exceptions)
    else:
        subgraph_checkpoint = _checkpoint_view(task.state)
        subgraph_state = None
    raised = task.error if isinstance(task.error, str) else repr(task.error)
    interrupts = task.interrupts if is_waiting else ()
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": task.error and (raised if show_exceptions else STEP_FAILED),
        "interrupts": [interrupt_view(interrupt) for interrupt in interrupts],
        "checkpoint": subgraph_checkpoint,
        "state": subgraph_state,
        "result": task.result,
    }


def state_view(state: StateSnapshot | None, *, show_exceptions: bool = False) -> dict[str, Any]:
    """Return a state snapshot as LangGraph's clients expect it. None stands for an empty one."""
    state = state or _EMPTY_STATE
    checkpoint = _checkpoint_view(state.config)
    parent = _checkpoint_view(state.parent_config)
    tasks = [
        _task_view(task, is_waiting=task.name in state.next, show_exceptions=show_exceptions)
        for task in state.tasks
    ]
    return {
        "values": state.values,
        "next": state.next,
        "tasks": tasks,
        "interrupts": [interrupt for task in tasks for interrupt in task["interrupts"]],
        "metadata": state.metadata,
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint.get("checkpoint_id"),
        "parent_checkpoint_id": parent and parent.get("checkpoint_id"),
    }


def _approvers_view(thread: Thread) -> dict[str, Any]:
    """Return a state that holds nothing but the thread's interrupts."""
    tasks = [
        {"id": task, "name": "", "interrupts": interrupts}
        for task, interrupts in thread.interrupts.items()
    ]
    waiting = [interrupt for interrupts in thread.interrupts.values() for interrupt in interrupts]
    return state_view(None) | {"tasks": tasks, "interrupts": waiting}


async def shown_to(
    core: Core, viewer: Viewer, thread: Thread, view: dict[str, Any]
) -> dict[str, Any]:
    """Return a state's view, with the interrupts that still wait as this viewer sees them."""
    if not (view["interrupts"] and thread.interrupts):
        return view
    gates = await WaitingGates.read(core, viewer, thread.id)
    shown = gates.show_by_task({task["id"]: task["interrupts"] for task in view["tasks"]})
    return view | {
        "tasks": [task | {"interrupts": shown[task["id"]]} for task in view["tasks"]],
        "interrupts": [interrupt for of_task in shown.values() for interrupt in of_task],
    }


def _select_state_fields(view: dict[str, Any], select: list[str] | None) -> Mapping[str, Any]:
    """Return the fields of a state that `select` names. `values.KEY` names one of its values."""
    keys = [name.removeprefix("values.") for name in select or () if name.startswith("values.")]
    if select and keys and "values" not in select:
        values = view["values"] if isinstance(view["values"], dict) else {}
        view = view | {"values": {key: values[key] for key in keys if key in values}}
    return select_fields(view, select and [name.partition(".")[0] for name in select])


class StateQuery(Body):
    """The checkpoint whose state to read, and how much of it to return."""

    checkpoint: CheckpointRef = CheckpointRef()
    subgraphs: bool = False
    select: Selection = None


async def _state_response(
    core: Core, viewer: Viewer, thread_id: UUID, query: StateQuery
) -> Response[Any]:
    """Respond with as much of a thread's state as the caller may read.

    An approver gets only their interrupts, and cannot name a checkpoint.
    """
    caller = viewer.caller
    thread = await readable_thread(core, caller, thread_id)
    checkpoint = query.checkpoint.to_configurable()
    if thread.visible_to(caller):
        state = await read_state(core, caller, thread, checkpoint, subgraphs=query.subgraphs)
        view = state_view(state, show_exceptions=may_read_exceptions(caller, thread))
    elif checkpoint:
        raise threads.unknown(thread_id)
    else:
        view = _approvers_view(thread)
    return await large_response(
        _select_state_fields(await shown_to(core, viewer, thread, view), query.select)
    )


@get(["/threads/{thread_id:uuid}/state", "/threads/{thread_id:uuid}/state/{checkpoint_id:str}"])
async def read(
    thread_id: FromPath[UUID],
    viewer: TheViewer,
    core: TheCore,
    checkpoint_id: FromPath[str | None] = None,
    subgraphs: FromQuery[bool] = False,
    select: FromQuery[list[str] | None] = None,
) -> Response[Any]:
    """Return a thread's state: the latest, or that at a checkpoint.

    `select` names the fields to return, and `values.KEY` one of the values. An approver of someone
    else's thread gets only the interrupts that they may decide.
    """
    checkpoint = CheckpointRef(checkpoint_id=checkpoint_id)
    query = StateQuery.parse({"checkpoint": checkpoint, "subgraphs": subgraphs, "select": select})
    return await _state_response(core, viewer, thread_id, query)


@post("/threads/{thread_id:uuid}/state/checkpoint", status_code=200)
async def read_at(
    thread_id: FromPath[UUID], data: JSONBody[StateQuery], viewer: TheViewer, core: TheCore
) -> Response[Any]:
    """Return a thread's state at the checkpoint in the body, which may be a subgraph's."""
    return await _state_response(core, viewer, thread_id, data)


class Edit(Body):
    """Values to write to a thread's state, as which node, and on top of which checkpoint."""

    values: Any = None
    as_node: str | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    checkpoint_id: str | None = None


@post("/threads/{thread_id:uuid}/state", status_code=200)
async def edit(
    thread_id: FromPath[UUID], data: JSONBody[Edit], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Write values to a thread's state as if `as_node` had, and return the new checkpoint."""
    thread = await threads.get(core.db, caller, thread_id)
    checkpoint = data.checkpoint.to_configurable()
    checkpoint |= CheckpointRef(checkpoint_id=data.checkpoint_id).to_configurable()
    check_message_count(messages_in(data.values))
    steps = [[StateUpdate(data.values, data.as_node)]]
    written = _checkpoint_view(await edit_state(core, caller, thread, steps, checkpoint)) or {}
    return json_response(
        {"checkpoint": written, "configurable": written, "checkpoint_id": written["checkpoint_id"]}
    )


class HistoryQuery(Body):
    """Which of a thread's past states to return."""

    limit: int = Field(default=10, ge=1, le=1000)
    before: CheckpointRef | None = None
    metadata: Labels | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    select: Selection = None

    @field_validator("before", mode="before")
    @classmethod
    def _as_checkpoint_ref(cls, before: Any) -> Any:
        """Accept `before` as a checkpoint's id, as a checkpoint, or as a whole config."""
        if isinstance(before, str):
            return {"checkpoint_id": before}
        return before.get("configurable", before) if isinstance(before, dict) else before


async def _history_response(
    core: Core, viewer: Viewer, thread_id: UUID, query: HistoryQuery
) -> Response[Any]:
    """Respond with the past states of a thread that match the query."""
    caller = viewer.caller
    thread = await threads.get(core.db, caller, thread_id)
    states = read_history(
        core,
        caller,
        thread,
        query.checkpoint.to_configurable(),
        limit=query.limit,
        before_id=query.before.checkpoint_id if query.before else None,
        metadata=query.metadata,
    )
    show_exceptions = may_read_exceptions(caller, thread)

    async def encoded() -> AsyncGenerator[bytes]:
        async with aclosing(states):
            async for state in states:
                view = state_view(state, show_exceptions=show_exceptions)
                view = await shown_to(core, viewer, thread, view)
                yield await dumps_in_pieces(_select_state_fields(view, query.select))

    return await endless_list_response(encoded())


@post("/threads/{thread_id:uuid}/history", status_code=200)
async def search_history(
    thread_id: FromPath[UUID], data: JSONBody[HistoryQuery], viewer: TheViewer, core: TheCore
) -> Response[Any]:
    """List a thread's past states, newest first, filtered by their metadata."""
    return await _history_response(core, viewer, thread_id, data)


@get("/threads/{thread_id:uuid}/history")
async def history(
    thread_id: FromPath[UUID],
    viewer: TheViewer,
    core: TheCore,
    limit: Limit = 10,
    before: FromQuery[str | None] = None,
) -> Response[Any]:
    """List a thread's past states, newest first. `before` is a checkpoint's id."""
    query = HistoryQuery.parse({"limit": limit, "before": before})
    return await _history_response(core, viewer, thread_id, query)


handlers = [read, read_at, edit, search_history, history]
