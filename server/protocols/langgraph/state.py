"""/threads/{id}/state and /threads/{id}/history"""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langgraph.types import PregelTask, StateSnapshot, StateUpdate
from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from pydantic import Field, field_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.access import readable_thread
from interlock.server.protocols.langgraph.bodies import Body, CheckpointRef, selected
from interlock.server.runs.config import CHECKPOINT_KEYS
from interlock.server.runs.snapshots import interrupt_view
from interlock.server.runs.thread_state import edit_state, read_history, read_state
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, json_response
from interlock.state.base.caller import Caller
from interlock.state.records.failures import STEP_FAILED
from interlock.state.stores.runs import threads
from interlock.state.stores.runs.threads import Thread

_EMPTY = StateSnapshot({}, (), {}, None, None, None, (), ())


def _checkpoint(config: Mapping[str, Any] | None) -> dict[str, Any] | None:
    at = (config or {}).get("configurable")
    return {key: at[key] for key in ("thread_id", *CHECKPOINT_KEYS) if key in at} if at else None


def reads_exceptions(caller: Caller, thread: Thread) -> bool:
    """Whether the caller sees what a task raised. For a stored agent, only builders do."""
    return caller.is_builder or thread.target is None or thread.target.is_users_graph


def _task_view(task: PregelTask, *, waits: bool, exceptions: bool) -> dict[str, Any]:
    inner = task.state
    raised = task.error if isinstance(task.error, str) else repr(task.error)
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": task.error and (raised if exceptions else STEP_FAILED),
        "interrupts": [interrupt_view(each) for each in task.interrupts] if waits else [],
        "checkpoint": None if isinstance(inner, StateSnapshot) else _checkpoint(inner),
        "state": state_view(inner, exceptions=exceptions)
        if isinstance(inner, StateSnapshot)
        else None,
        "result": task.result,
    }


def state_view(state: StateSnapshot | None, *, exceptions: bool = False) -> dict[str, Any]:
    state = state or _EMPTY
    checkpoint, parent = _checkpoint(state.config), _checkpoint(state.parent_config)
    tasks = [
        _task_view(task, waits=task.name in state.next, exceptions=exceptions)
        for task in state.tasks
    ]
    return {
        "values": state.values,
        "next": state.next,
        "tasks": tasks,
        "interrupts": [each for task in tasks for each in task["interrupts"]],
        "metadata": state.metadata,
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint.get("checkpoint_id"),
        "parent_checkpoint_id": parent and parent.get("checkpoint_id"),
    }


def _approvers_view(thread: Thread) -> dict[str, Any]:
    tasks = [{"id": task, "name": "", "interrupts": its} for task, its in thread.interrupts.items()]
    waiting = [each for its in thread.interrupts.values() for each in its]
    return state_view(None) | {"tasks": tasks, "interrupts": waiting}


def _select(view: dict[str, Any], select: list[str] | None) -> Mapping[str, Any]:
    keys = [name.removeprefix("values.") for name in select or () if name.startswith("values.")]
    if select and keys and "values" not in select:
        values = view["values"] if isinstance(view["values"], dict) else {}
        view = view | {"values": {key: values[key] for key in keys if key in values}}
    return selected(view, select and [name.partition(".")[0] for name in select])


class StateQuery(Body):
    checkpoint: CheckpointRef = CheckpointRef()
    subgraphs: bool = False
    select: list[str] | None = None


async def _read(core: Core, caller: Caller, thread_id: UUID, query: StateQuery) -> Response[Any]:
    thread, at = await readable_thread(core, caller, thread_id), query.checkpoint.at()
    if thread.visible_to(caller):
        state = await read_state(core, caller, thread, at, subgraphs=query.subgraphs)
        view = state_view(state, exceptions=reads_exceptions(caller, thread))
    elif at:
        raise threads.unknown(thread_id)
    else:
        view = _approvers_view(thread)
    return json_response(_select(view, query.select))


@get(["/threads/{thread_id:uuid}/state", "/threads/{thread_id:uuid}/state/{checkpoint_id:str}"])
async def read(
    thread_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    checkpoint_id: FromPath[str | None] = None,
    subgraphs: FromQuery[bool] = False,
    select: FromQuery[list[str] | None] = None,
) -> Response[Any]:
    at = CheckpointRef(checkpoint_id=checkpoint_id)
    return await _read(
        core, caller, thread_id, StateQuery(checkpoint=at, subgraphs=subgraphs, select=select)
    )


@post("/threads/{thread_id:uuid}/state/checkpoint", status_code=200)
async def read_at(
    thread_id: FromPath[UUID], data: JSONBody[StateQuery], caller: TheCaller, core: TheCore
) -> Response[Any]:
    return await _read(core, caller, thread_id, data)


class Edit(Body):
    values: Any = None
    as_node: str | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    checkpoint_id: str | None = None


@post("/threads/{thread_id:uuid}/state", status_code=200)
async def edit(
    thread_id: FromPath[UUID], data: JSONBody[Edit], caller: TheCaller, core: TheCore
) -> Response[Any]:
    thread = await threads.get(core.db, caller, thread_id)
    at = data.checkpoint.at() | CheckpointRef(checkpoint_id=data.checkpoint_id).at()
    steps = [[StateUpdate(data.values, data.as_node)]]
    written = _checkpoint(await edit_state(core, caller, thread, steps, at)) or {}
    return json_response(
        {"checkpoint": written, "configurable": written, "checkpoint_id": written["checkpoint_id"]}
    )


class HistoryQuery(Body):
    limit: int = Field(default=10, ge=1, le=1000)
    before: CheckpointRef | None = None
    metadata: dict[str, Any] | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    select: list[str] | None = None

    @field_validator("before", mode="before")
    @classmethod
    def _in_any_form(cls, before: Any) -> Any:
        if isinstance(before, str):
            return {"checkpoint_id": before}
        return before.get("configurable", before) if isinstance(before, dict) else before


async def _history(
    core: Core, caller: Caller, thread_id: UUID, query: HistoryQuery
) -> Response[Any]:
    thread = await threads.get(core.db, caller, thread_id)
    states = await read_history(
        core,
        caller,
        thread,
        query.checkpoint.at(),
        limit=query.limit,
        before=query.before and {"configurable": {"checkpoint_id": query.before.checkpoint_id}},
        filter=query.metadata,
    )
    views = (state_view(state, exceptions=reads_exceptions(caller, thread)) for state in states)
    return json_response([_select(view, query.select) for view in views])


@post("/threads/{thread_id:uuid}/history", status_code=200)
async def search_history(
    thread_id: FromPath[UUID], data: JSONBody[HistoryQuery], caller: TheCaller, core: TheCore
) -> Response[Any]:
    return await _history(core, caller, thread_id, data)


@get("/threads/{thread_id:uuid}/history")
async def history(
    thread_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    limit: Limit = 10,
    before: FromQuery[str | None] = None,
) -> Response[Any]:
    query = HistoryQuery.parse({"limit": limit, "before": before})
    return await _history(core, caller, thread_id, query)


handlers = [read, read_at, edit, search_history, history]
