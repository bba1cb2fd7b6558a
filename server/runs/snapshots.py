"""Between LangGraph's snapshots and commands, and plain data."""

from typing import Any

from langgraph.types import Command, Interrupt, Send, StateSnapshot

from interlock.graphs.user_code.loader import Compiled
from interlock.state.base.json_data import plain
from interlock.state.stores.runs.threads import Interrupts


def interrupt_view(interrupt: Interrupt[Any]) -> dict[str, Any]:
    schema = {"response_schema": interrupt.response_schema} if interrupt.response_schema else {}
    return {"id": interrupt.id, "value": plain(interrupt.value), **schema}


def interrupts_of(state: StateSnapshot, *, failed: bool = False) -> Interrupts:
    """A task that failed after its answer still lists the interrupt, which no longer waits."""
    return {
        task.id: [interrupt_view(each) for each in task.interrupts]
        for task in state.tasks
        if task.interrupts and task.name in state.next and not (failed and task.error)
    }


def still_asking(state: StateSnapshot) -> Interrupts:
    """For a state read with its subgraphs: an edit inside one ends its question."""
    ids = open_interrupt_ids(state, retrying=False)
    tasks = interrupts_of(state).items()
    return {task: kept for task, its in tasks if (kept := [e for e in its if e["id"] in ids])}


def open_interrupt_ids(state: StateSnapshot, *, retrying: bool) -> set[str]:
    """A subgraph knows sooner than its parent that an interrupt was answered.

    A task that failed in an earlier attempt has saved its answer. Given it again, LangGraph
    would hand it to the task's next interrupt.
    """
    ids: set[str] = set()
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and task.state.created_at:
            ids |= open_interrupt_ids(task.state, retrying=retrying)
        elif task.name in state.next and not (retrying and task.error):
            ids |= {each.id for each in task.interrupts}
    return ids


def output_of(graph: Compiled, state: StateSnapshot) -> Any:
    if isinstance(state.values, dict) and not isinstance(graph.output_channels, str):
        return {key: value for key, value in state.values.items() if key in graph.output_channels}
    return state.values


def command_of(command: dict[str, Any]) -> Command[Any]:
    goto = command.get("goto") or []
    targets = [
        Send(each["node"], each.get("input")) if isinstance(each, dict) else each
        for each in (goto if isinstance(goto, list) else [goto])
    ]
    update = command.get("update")
    if isinstance(update, list):
        update = [tuple(pair) for pair in update]
    return Command(update=update, goto=targets, resume=command.get("resume", command.get("answer")))
