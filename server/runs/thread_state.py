"""Reading, editing and copying a thread's state outside a run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain
from typing import Any, cast
from uuid import UUID, uuid4

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.constants import END, START
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command, Send, StateSnapshot, StateUpdate
from langgraph_sdk.runtime import AccessContext

from interlock.graphs.user_code.loader import Compiled
from interlock.server.auth.users import user_config
from interlock.server.core import Core
from interlock.server.runs.config import graph_config
from interlock.server.runs.snapshots import command_of, output_of, still_asking
from interlock.server.runs.submit import Submission
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.db.langgraph.checkpointer import CHECKPOINTER_KEY
from interlock.state.db.langgraph.edit_checkpointer import EditCheckpointer
from interlock.state.db.pool import Transaction
from interlock.state.db.signals import notify
from interlock.state.records.runs import Target
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import artifacts, checkpoints, messages, runs, threads
from interlock.state.stores.runs.threads import Thread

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
    config["configurable"] |= user_config(core.vault, caller)
    async with core.compiler.open(target, config, access) as graph:
        yield graph, config


@asynccontextmanager
async def _open_as_last_run(
    core: Core, caller: Caller, thread: Thread, target: Target, access: AccessContext
) -> AsyncIterator[tuple[Compiled, RunnableConfig]]:
    """A factory may build another graph for another config, so it gets the last run's."""
    is_made = not target.agents and core.compiler.code_graph(target.name).is_factory
    last = await runs.of_thread(core.db, thread.id, limit=1) if is_made else []
    given = last[0].request.config if last else None
    async with open_graph(core, caller, target, access, thread.id, given) as opened:
        yield opened


def _at(graph: Compiled, config: RunnableConfig, at: At) -> tuple[Any, RunnableConfig]:
    """The graph or the subgraph that the checkpoint belongs to, and its config."""
    config = patch_config(config, configurable=at or {})
    namespace = config["configurable"].get("checkpoint_ns")
    if not namespace:
        return graph, config
    parts = (part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    for _, subgraph in graph.get_subgraphs(namespace="|".join(parts), recurse=True):
        return subgraph, config
    raise NotFoundError(f"There is no subgraph at {namespace!r}.")


def _check_node(graph: Compiled, field: str, name: str) -> None:
    """LangGraph drops a jump or a breakpoint that names no node, and goes on."""
    if name not in graph.nodes:
        known = ", ".join(node for node in graph.nodes if node != START)
        raise InvalidError(field, f"there is no node {name!r}; use one of {known}")


def _check_goto(graph: Compiled, command: Command[Any]) -> None:
    for each in cast("list[str | Send]", command.goto):
        if each != END:
            _check_node(graph, "command.goto", each.node if isinstance(each, Send) else each)


async def check_nodes(core: Core, caller: Caller, submission: Submission) -> None:
    """Before the run is submitted, so that a refusal costs no answer to an interrupt."""
    target, request = submission.target, submission.request
    command = command_of(request.command or {})
    if not (command.goto or request.breakpoints):
        return
    thread = await threads.find(core.db, submission.thread_id)
    if thread and not thread.visible_to(caller):
        return  # submitting refuses it
    if thread and submission.answer is not None and not request.config:
        opening = _open_as_last_run(core, caller, thread, target, "threads.read")
    else:
        opening = open_graph(
            core, caller, target, "threads.read", submission.thread_id, request.config
        )
    async with opening as (graph, _):
        _check_goto(graph, command)
        for field, name in request.breakpoints:
            _check_node(graph, field, name)


async def read_state(
    core: Core, caller: Caller, thread: Thread, at: At = None, *, subgraphs: bool = False
) -> StateSnapshot | None:
    if thread.target is None:
        return None
    async with _open_as_last_run(core, caller, thread, thread.target, "threads.read") as opened:
        graph, config = _at(*opened, at)
        state = await graph.aget_state(config, subgraphs=subgraphs)
    if state.created_at is None and at and at.get("checkpoint_id"):
        raise NotFoundError(f"There is no checkpoint {at['checkpoint_id']} on this thread.")
    return state if state.created_at else None


async def read_history(
    core: Core, caller: Caller, thread: Thread, at: At, **query: Any
) -> list[StateSnapshot]:
    if thread.target is None:
        return []
    async with _open_as_last_run(core, caller, thread, thread.target, "threads.read") as opened:
        graph, config = _at(*opened, at)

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
    lock = partial(_lock_as_read, thread)
    saver = EditCheckpointer(
        core.db, core.user_code.allowed_classes, lock, in_stages=len(steps) > 1
    )
    async with _open_as_last_run(core, caller, thread, target, "threads.update") as (root, config):
        graph, there = _at(root, config, {"checkpoint_ns": "", **(at or {})})
        there["configurable"][CHECKPOINTER_KEY] = saver
        written = await _update(graph, there, steps)

        async def record(tx: Transaction, reader: AsyncPostgresSaver) -> None:
            latest = patch_config(config, configurable={CHECKPOINTER_KEY: reader})
            state = await root.aget_state(latest, subgraphs=True)
            status: threads.ThreadStatus = "interrupted" if state.next else "idle"
            values = output_of(root, state)
            await _set_state(tx, caller, thread.id, target, status, values, still_asking(state))
            detail = {
                "as_nodes": [update.as_node for step in steps for update in step],
                "checkpoint_id": written["configurable"]["checkpoint_id"],
            }
            await audit.record(tx, caller.org, caller.id, "thread.edited", thread.id, **detail)
            await notify(tx, thread.id)

        await saver.commit(record)
    return written


async def _update(
    graph: Compiled, config: RunnableConfig, steps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    for update in chain.from_iterable(steps):
        if isinstance(update.values, Command):
            _check_goto(graph, update.values)
    try:
        return await graph.abulk_update_state(config, steps)
    except (InvalidUpdateError, ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise InvalidError("values", str(error).partition("\n")[0]) from None


async def _lock_as_read(thread: Thread, tx: Transaction) -> None:
    now = await threads.lock(tx, thread.id)
    if now is None:
        raise threads.unknown(thread.id)
    if now.state_updated_at != thread.state_updated_at or await runs.active(tx, thread.id):
        raise ConflictError(
            "A run or another edit reached the thread first. Read its state, and edit it again."
        )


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
