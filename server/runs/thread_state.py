"""Reading, editing and copying a thread's state outside a run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID, uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.errors import InvalidUpdateError
from langgraph.types import StateSnapshot, StateUpdate
from langgraph_sdk.runtime import AccessContext

from interlock.graphs.loader import Compiled
from interlock.server.auth.users import user_config
from interlock.server.core import Core
from interlock.server.runs.config import graph_config
from interlock.server.runs.snapshots import output_of, still_asking
from interlock.state.caller import Caller
from interlock.state.db.pool import Transaction
from interlock.state.db.signals import notify
from interlock.state.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.runs import Target
from interlock.state.stores import approvals, artifacts, audit, checkpoints, messages, runs, threads
from interlock.state.stores.threads import Thread

At = dict[str, Any] | None
"""A checkpoint's id and namespace. None is the thread's latest."""


@asynccontextmanager
async def open_graph(
    core: Core,
    caller: Caller,
    target: Target,
    access: AccessContext,
    thread_id: UUID | None = None,
    given: dict[str, Any] | None = None,
) -> AsyncIterator[tuple[Compiled, RunnableConfig]]:
    config = graph_config(
        caller, target, thread_id, core.checkpointer, core.store_of(caller), given
    )
    config["configurable"] |= user_config(core.clients.vault, caller)
    async with core.compiler.open(target, config, access) as graph:
        yield graph, config


@asynccontextmanager
async def _open_at(
    core: Core, caller: Caller, thread: Thread, target: Target, access: AccessContext, at: At
) -> AsyncIterator[tuple[Compiled, RunnableConfig]]:
    """A factory may build another graph for another config, so it gets the last run's."""
    is_made = not target.agents and core.compiler.code_graph(target.name).is_factory
    last = await runs.of_thread(core.db, thread.id, limit=1) if is_made else []
    given = last[0].request.config if last else None
    async with open_graph(core, caller, target, access, thread.id, given) as (graph, config):
        config["configurable"] |= at or {}
        found: Any = graph
        if namespace := config["configurable"].get("checkpoint_ns"):
            parts = (part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
            subgraphs = graph.get_subgraphs(namespace="|".join(parts), recurse=True)
            _, found = next(subgraphs, (None, None))
            if found is None:
                raise NotFoundError(f"There is no subgraph at {namespace!r}.")
        yield found, config


async def read_state(
    core: Core, caller: Caller, thread: Thread, at: At = None, *, subgraphs: bool = False
) -> StateSnapshot | None:
    if thread.target is None:
        return None
    async with _open_at(core, caller, thread, thread.target, "threads.read", at) as (graph, config):
        state = await graph.aget_state(config, subgraphs=subgraphs)
    if state.created_at is None and at and at.get("checkpoint_id"):
        raise NotFoundError(f"There is no checkpoint {at['checkpoint_id']} on this thread.")
    return state if state.created_at else None


async def read_history(
    core: Core, caller: Caller, thread: Thread, at: At, **query: Any
) -> list[StateSnapshot]:
    if thread.target is None:
        return []
    async with _open_at(core, caller, thread, thread.target, "threads.read", at) as (graph, config):

        async def read() -> list[StateSnapshot]:
            return [state async for state in graph.aget_state_history(config, **query)]

        return await core.db.retrying(read)


async def _todays_target(core: Core, caller: Caller, thread: Thread) -> Target:
    """An edit or a copy begins a new task, so it does not keep the old one's versions."""
    name = thread.target.name if thread.target else thread.metadata.get("graph_id")
    if not isinstance(name, str):
        raise InvalidError("", "The thread has no graph yet. Run it, or set metadata.graph_id.")
    if thread.target and not thread.target.agents:
        return thread.target
    return (await core.compiler.target(caller.org, name)).for_new_task()


async def edit_state(
    core: Core,
    caller: Caller,
    thread: Thread,
    steps: Sequence[Sequence[StateUpdate]],
    at: At = None,
) -> RunnableConfig:
    thread.changeable().check_free()
    if thread.busy:
        raise ConflictError("The thread is busy. Wait for its run to end, or cancel it.")
    target = await _todays_target(core, caller, thread)
    await checkpoints.check_exists(core.db, thread.id, at or {})
    async with _open_at(core, caller, thread, target, "threads.update", at) as (graph, config):
        config["configurable"].setdefault("checkpoint_ns", "")
        try:
            written = await graph.abulk_update_state(config, steps)
        except (InvalidUpdateError, ValueError, TypeError, KeyError, NotImplementedError) as error:
            raise InvalidError("values", str(error).partition("\n")[0]) from None
    async with _open_at(core, caller, thread, target, "threads.read", None) as (graph, config):
        state = await graph.aget_state(config, subgraphs=True)
        values = output_of(graph, state)

    async def record(tx: Transaction) -> None:
        if await threads.lock(tx, thread.id):
            status: threads.ThreadStatus = "interrupted" if state.next else "idle"
            await _set_state(tx, caller, thread.id, target, status, values, still_asking(state))
            detail = {
                "as_nodes": [update.as_node for step in steps for update in step],
                "checkpoint_id": written["configurable"]["checkpoint_id"],
            }
            await audit.record(tx, caller.org, caller.id, "thread.edited", thread.id, **detail)
            await notify(tx, thread.id)

    await core.db.transact(record)
    return written


async def _set_state(
    tx: Transaction,
    caller: Caller,
    thread_id: UUID,
    target: Target,
    status: threads.ThreadStatus,
    values: Any,
    waiting: threads.Interrupts,
) -> None:
    await threads.set_state(tx, thread_id, target, status=status, values=values, interrupts=waiting)
    await approvals.match_interrupts(tx, thread_id, waiting, caller, uuid4(), target.name)


async def copy_thread(core: Core, caller: Caller, source: Thread) -> Thread:
    """Decisions are not copied: a gate in the copy asks again."""
    source.check_free()
    target = source.target and await _todays_target(core, caller, source)
    copy_id = uuid4()

    async def copy(tx: Transaction) -> None:
        thread = await threads.lock(tx, source.id) or source
        made = await threads.create(
            tx, caller, copy_id, metadata=thread.metadata, ttl=core.default_ttl
        )
        if made:
            await audit.record(tx, caller.org, caller.id, "thread.copied", thread.id, copy=copy_id)
        if made and target:
            await checkpoints.copy(tx, thread.id, copy_id)
            await messages.copy(tx, thread.id, copy_id)
            await artifacts.copy(tx, thread.id, copy_id)
            await _set_state(
                tx, caller, copy_id, target, thread.status, thread.state_values, thread.interrupts
            )

    await core.db.transact(copy)
    return await threads.get(core.db, caller, copy_id)
