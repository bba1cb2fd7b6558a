"""Reading, editing and copying a thread's state outside a run."""

from collections.abc import AsyncGenerator, Sequence
from functools import partial
from itertools import chain
from typing import Any
from uuid import UUID, uuid4

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command, StateSnapshot, StateUpdate

from interlock.graphs.user_code.code_graph import Compiled
from interlock.server.core import Core
from interlock.server.runs.node_names import check_goto
from interlock.server.runs.open_graph import open_as_last_run
from interlock.server.runs.snapshots import output_of, still_asking
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.db.langgraph.edit_checkpointer import EditCheckpointer
from interlock.state.db.langgraph.internal_keys import CHECKPOINTER_KEY
from interlock.state.db.langgraph.state_limit import StateLimit
from interlock.state.db.pool import Transaction
from interlock.state.db.signals import notify
from interlock.state.records.runs import Target
from interlock.state.stores.access import audit
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.approvals import asking
from interlock.state.stores.runs import (
    artifacts,
    attachments,
    checkpoints,
    earlier_messages,
    messages,
    runs,
    threads,
)
from interlock.state.stores.runs.threads import StateCopy, Thread

CheckpointRef = dict[str, Any] | None
"""A checkpoint's id and namespace. None is the thread's latest."""

_STATES_AT_ONCE = 10


def graph_at(
    graph: Compiled, config: RunnableConfig, at: CheckpointRef
) -> tuple[Any, RunnableConfig]:
    """Return the graph or the subgraph that the checkpoint belongs to, and its config."""
    config = patch_config(config, configurable=at or {})
    namespace = config["configurable"].get("checkpoint_ns")
    if not namespace:
        return graph, config
    parts = (part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    for _, subgraph in graph.get_subgraphs(namespace="|".join(parts), recurse=True):
        return subgraph, config
    raise NotFoundError(f"There is no subgraph at {namespace!r}.")


async def read_state(
    core: Core, caller: Caller, thread: Thread, at: CheckpointRef = None, *, subgraphs: bool = False
) -> StateSnapshot | None:
    """Return the thread's state at a checkpoint, or None if the thread has no state yet."""
    if thread.target is None:
        return None
    async with open_as_last_run(core, caller, thread, thread.target, "threads.read") as opened:
        graph, config = graph_at(*opened, at)
        state = await graph.aget_state(config, subgraphs=subgraphs)
    if state.created_at is None and at and at.get("checkpoint_id"):
        raise NotFoundError(f"There is no checkpoint {at['checkpoint_id']} on this thread.")
    return state if state.created_at else None


async def read_history(
    core: Core,
    caller: Caller,
    thread: Thread,
    at: CheckpointRef,
    *,
    limit: int,
    before_id: str | None,
    metadata: dict[str, Any] | None,
) -> AsyncGenerator[StateSnapshot]:
    """Yield the thread's past states, newest first. Large ones are read one at a time."""
    if thread.target is None:
        return
    async with open_as_last_run(core, caller, thread, thread.target, "threads.read") as opened:
        graph, config = graph_at(*opened, at)

        async def read(count: int, before_id: str | None) -> list[StateSnapshot]:
            before = before_id and {"configurable": {"checkpoint_id": before_id}}
            query: dict[str, Any] = {"limit": count, "before": before or None, "filter": metadata}
            return [state async for state in graph.aget_state_history(config, **query)]

        while limit:
            count = 1 if thread.has_large_states else min(limit, _STATES_AT_ONCE)
            states = await core.db.retrying(partial(read, count, before_id))
            for state in states:
                yield state
            if len(states) < count:
                return
            limit -= count
            before_id = states[-1].config["configurable"]["checkpoint_id"]


async def _current_target(core: Core, caller: Caller, thread: Thread) -> Target:
    """Return the thread's graph, pinned to the current versions of its agents.

    An edit or a copy begins a new task, so it does not keep the old one's versions.
    """
    name = thread.target.name if thread.target else thread.metadata.get("graph_id")
    if not isinstance(name, str):
        raise InvalidError("", "The thread has no graph yet. Run it, or set metadata.graph_id.")
    if thread.target and not thread.target.agents:
        return thread.target
    return (await core.compiler.target(Reach.direct(caller), name)).for_new_task()


async def edit_state(
    core: Core,
    caller: Caller,
    thread: Thread,
    steps: Sequence[Sequence[StateUpdate]],
    at: CheckpointRef = None,
) -> RunnableConfig:
    """Apply updates to the thread's state, audit that, and return the new checkpoint's config."""
    thread.check_changeable().check_no_workflow()
    if thread.busy:
        raise ConflictError("The thread is busy. Wait for its run to end, or cancel it.")
    target = await _current_target(core, caller, thread)
    target.check_steerable()
    await checkpoints.check_exists(core.db, thread.id, at or {})
    lock = partial(_lock_if_unchanged, thread)
    limit = StateLimit(str(thread.id), core.settings.state_bytes, may_finish=False)
    saver = EditCheckpointer(
        core.db, core.user_code.allowed_classes, lock, limit, in_stages=len(steps) > 1
    )
    async with open_as_last_run(core, caller, thread, target, "threads.update") as (root, config):
        graph, edit_config = graph_at(root, config, {"checkpoint_ns": "", **(at or {})})
        edit_config["configurable"][CHECKPOINTER_KEY] = saver
        written = await _apply_updates(graph, edit_config, steps)

        async def record(tx: Transaction, reader: AsyncPostgresSaver) -> None:
            latest = patch_config(config, configurable={CHECKPOINTER_KEY: reader})
            state = await root.aget_state(latest, subgraphs=True)
            status: threads.ThreadStatus = "interrupted" if state.next else "idle"
            values = await dumps_in_pieces(output_of(root, state))
            size = thread.state_size if limit.thread_size is None else limit.thread_size
            stored = StateCopy(values, size, limit.is_large)
            await _set_state(tx, caller, thread.id, target, status, stored, still_asking(state))
            detail = {
                "as_nodes": [update.as_node for step in steps for update in step],
                "checkpoint_id": written["configurable"]["checkpoint_id"],
            }
            await audit.record(tx, caller.org, caller.id, "thread.edited", thread.id, **detail)
            await notify(tx, thread.id)

        await saver.commit(record)
    return written


async def _apply_updates(
    graph: Compiled, config: RunnableConfig, steps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    """Have LangGraph apply the updates, and raise InvalidError for those that it refuses."""
    for update in chain.from_iterable(steps):
        if isinstance(update.values, Command):
            check_goto(graph, update.values)
    try:
        return await graph.abulk_update_state(config, steps)
    except (InvalidUpdateError, ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise InvalidError("values", str(error).partition("\n")[0]) from None


async def _lock_if_unchanged(thread: Thread, tx: Transaction) -> None:
    """Lock the thread, and raise ConflictError if a run or an edit has come since it was read."""
    current = await threads.lock(tx, thread.id)
    if current is None:
        raise threads.unknown(thread.id)
    if current.state_updated_at != thread.state_updated_at or await runs.active(tx, thread.id):
        raise ConflictError(
            "A run or another edit reached the thread first. Read its state, and edit it again."
        )


async def _set_state(
    tx: Transaction,
    caller: Caller,
    thread_id: UUID,
    target: Target,
    status: threads.ThreadStatus,
    state: StateCopy,
    waiting: threads.Interrupts,
) -> None:
    """Store a thread's state, and make its pending approvals match the interrupts that wait."""
    await threads.set_state(tx, thread_id, target, status=status, state=state, interrupts=waiting)
    await asking.sync_with_interrupts(tx, thread_id, waiting, caller, uuid4(), target.name)


async def copy_thread(core: Core, caller: Caller, source: Thread) -> Thread:
    """Return a new thread of the caller's with the source's state, messages and artifacts.

    Decisions are not copied: a gate in the copy asks again.
    """
    source.check_no_workflow()
    target = source.target and await _current_target(core, caller, source)
    copy_id = uuid4()

    async def copy(tx: Transaction) -> None:
        thread = await threads.lock(tx, source.id) or source
        created = await threads.create(
            tx, caller, copy_id, metadata=thread.metadata, ttl=core.default_ttl
        )
        if created:
            await audit.record(tx, caller.org, caller.id, "thread.copied", thread.id, copy=copy_id)
        if created and target:
            await checkpoints.copy(tx, thread.id, copy_id)
            await messages.copy(tx, thread.id, copy_id)
            await earlier_messages.copy(tx, thread.id, copy_id)
            await attachments.copy(tx, thread.id, copy_id)
            await artifacts.copy(tx, thread.id, copy_id)
            values = await threads.latest_values(tx, thread.id)
            state = StateCopy(values, thread.state_size, thread.has_large_states)
            await _set_state(tx, caller, copy_id, target, thread.status, state, thread.interrupts)

    await core.db.transact(copy)
    return await threads.get(core.db, caller, copy_id)
