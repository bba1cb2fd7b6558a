"""Opening a graph outside a run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.types import Command, Send
from langgraph_sdk.runtime import AccessContext

from interlock.graphs.user_code.loader import Compiled
from interlock.server.auth.users import user_config
from interlock.server.core import Core
from interlock.server.runs.config import graph_config
from interlock.server.runs.snapshots import command_of
from interlock.server.runs.submit import Submission
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.records.runs import Target
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.threads import Thread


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
