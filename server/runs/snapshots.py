"""Between LangGraph's snapshots and commands, and plain data."""

from typing import Any

from langgraph.types import Command, Interrupt, Send, StateSnapshot

from interlock.graphs.user_code.code_graph import Compiled
from interlock.state.base.json_data import plain
from interlock.state.stores.runs.threads import Interrupts


def interrupt_view(interrupt: Interrupt[Any]) -> dict[str, Any]:
    """Return an interrupt as the JSON that is stored and shown to clients."""
    schema = {"response_schema": interrupt.response_schema} if interrupt.response_schema else {}
    return {"id": interrupt.id, "value": plain(interrupt.value), **schema}


def interrupts_of(state: StateSnapshot, *, failed: bool = False) -> Interrupts:
    """Return the interrupts that wait in a state, by the id of their LangGraph task.

    A task that failed after its answer still lists the interrupt, which no longer waits.
    """
    return {
        task.id: [interrupt_view(interrupt) for interrupt in task.interrupts]
        for task in state.tasks
        if task.interrupts and task.name in state.next and not (failed and task.error)
    }


def still_asking(state: StateSnapshot) -> Interrupts:
    """Return the interrupts that still wait, in a state that was read with its subgraphs.

    An edit inside a subgraph ends its question.
    """
    open_ids = open_interrupt_ids(state, retrying=False)
    waiting: Interrupts = {}
    for task_id, interrupts in interrupts_of(state).items():
        if still_open := [interrupt for interrupt in interrupts if interrupt["id"] in open_ids]:
            waiting[task_id] = still_open
    return waiting


def open_interrupt_ids(state: StateSnapshot, *, retrying: bool) -> set[str]:
    """Return the ids of the interrupts that have no answer yet, looking into subgraphs.

    A subgraph knows sooner than its parent that an interrupt was answered. A task that failed in an
    earlier attempt has saved its answer. Given it again, LangGraph would hand it to the task's next
    interrupt.
    """
    ids: set[str] = set()
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and task.state.created_at:
            ids |= open_interrupt_ids(task.state, retrying=retrying)
        elif task.name in state.next and not (retrying and task.error):
            ids |= {interrupt.id for interrupt in task.interrupts}
    return ids


def output_of(graph: Compiled, state: StateSnapshot) -> Any:
    """Return the values of a state that the graph declares as its output."""
    if isinstance(state.values, dict) and not isinstance(graph.output_channels, str):
        return {key: value for key, value in state.values.items() if key in graph.output_channels}
    return state.values


def command_of(command: dict[str, Any]) -> Command[Any]:
    """Return LangGraph's Command for the `command` of a run's request."""
    goto = command.get("goto") or []
    targets = [
        Send(jump["node"], jump.get("input")) if isinstance(jump, dict) else jump
        for jump in (goto if isinstance(goto, list) else [goto])
    ]
    update = command.get("update")
    if isinstance(update, list):
        update = [tuple(pair) for pair in update]
    return Command(update=update, goto=targets, resume=command.get("resume", command.get("answer")))
