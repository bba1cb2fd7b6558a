"""Refusing jumps and breakpoints that name no node of their graph."""

from typing import Any, cast

from langgraph.constants import END, START
from langgraph.types import Command, Send

from interlock.graphs.user_code.code_graph import Compiled
from interlock.server.core import Core
from interlock.server.runs.open_graph import open_as_last_run, open_graph
from interlock.server.runs.snapshots import command_of
from interlock.server.runs.submit import Submission
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.stores.runs import threads


async def check_nodes(core: Core, caller: Caller, submission: Submission) -> None:
    """Raise InvalidError if a submission's jumps or breakpoints name an unknown node.

    This comes before the run is submitted, so that a refusal costs no answer to an interrupt.
    """
    target = submission.target
    request = submission.request
    command = command_of(request.command or {})
    if not (command.goto or request.breakpoints):
        return
    thread = await threads.find(core.db, submission.thread_id)
    if thread and not thread.visible_to(caller):
        return  # submitting refuses it
    if thread and submission.answer is not None and not request.config:
        opening = open_as_last_run(core, caller, thread, target, "threads.read")
    else:
        opening = open_graph(
            core, caller, target, "threads.read", submission.thread_id, request.config
        )
    async with opening as (graph, _):
        check_goto(graph, command)
        for field, name in request.breakpoints:
            _check_node(graph, field, name)


def check_goto(graph: Compiled, command: Command[Any]) -> None:
    """Raise InvalidError if the command jumps to a node that the graph lacks."""
    for jump in cast("list[str | Send]", command.goto):
        if jump != END:
            _check_node(graph, "command.goto", jump.node if isinstance(jump, Send) else jump)


def _check_node(graph: Compiled, field: str, name: str) -> None:
    """Raise InvalidError for `field` if the graph has no node of this name.

    LangGraph drops a jump or a breakpoint that names no node, and goes on.
    """
    if name not in graph.nodes:
        known = ", ".join(node for node in graph.nodes if node != START)
        raise InvalidError(field, f"there is no node {name!r}; use one of {known}")
