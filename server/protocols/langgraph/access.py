"""What a caller may read of a thread: all of it, or only the interrupts that they decide."""

import dataclasses
from typing import NamedTuple
from uuid import UUID

from interlock.server.core import Core
from interlock.server.protocols.langgraph.interrupts import Viewer, WaitingGates
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import Run
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.threads import Interrupts, Thread


class ReadableRun(NamedTuple):
    """A run that a caller may know of, and whether they may read its input and output too."""

    run: Run
    contents_visible: bool


async def decidable_interrupts(core: Core, caller: Caller, thread: Thread) -> Interrupts:
    """Return the thread's interrupts that the caller may decide, by LangGraph task id."""
    pending = await approvals.pending(core.db, thread.id)
    decidable_ids = {approval.interrupt_id for approval in pending if approval.decidable_by(caller)}
    by_task = {
        task_id: [interrupt for interrupt in interrupts if interrupt["id"] in decidable_ids]
        for task_id, interrupts in thread.interrupts.items()
    }
    return {task_id: interrupts for task_id, interrupts in by_task.items() if interrupts}


async def readable_thread(core: Core, caller: Caller, thread_id: UUID) -> Thread:
    """Return as much of a thread as the caller may read, or raise `NotFoundError`.

    An approver of someone else's thread gets it with nothing in it but their interrupts.
    """
    thread = await threads.find(core.db, thread_id)
    if thread and thread.visible_to(caller):
        return thread
    if thread and (interrupts := await decidable_interrupts(core, caller, thread)):
        return dataclasses.replace(thread, metadata={}, interrupts=interrupts)
    raise threads.unknown(thread_id)


async def readable_run(
    core: Core, caller: Caller, thread_id: UUID | None, run_id: UUID
) -> ReadableRun:
    """Return a run that the caller may know of, or raise `NotFoundError`.

    An approver who resumed someone else's thread sees that their run exists, but not its contents.
    """
    run = await runs.find(core.db, run_id)
    thread = run and await threads.find(core.db, run.thread_id)
    if run and thread and thread_id in {None, thread.id} and thread.org == caller.org:
        if run.rolled_back:
            raise NotFoundError(f"The run {run_id} was rolled back.")
        if thread.visible_to(caller) or run.submitted_by == caller.id:
            return ReadableRun(run, contents_visible=thread.visible_to(caller))
    raise runs.unknown(run_id)


async def may_read_contents(core: Core, caller: Caller, run: Run) -> bool:
    """Return whether the caller may read the input and output of a run that they just submitted."""
    if run.caller.id == caller.id or caller.is_admin:
        return True
    return (await readable_run(core, caller, run.thread_id, run.id)).contents_visible


async def output_for_approver(core: Core, viewer: Viewer, run: Run) -> dict[str, object]:
    """Return a run's output as an approver sees it: only the interrupts that they may decide."""
    thread = await threads.find(core.db, run.thread_id)
    by_task = await decidable_interrupts(core, viewer.caller, thread) if thread else {}
    interrupts = [interrupt for of_task in by_task.values() for interrupt in of_task]
    if not interrupts:
        return {}
    gates = await WaitingGates.read(core, viewer, run.thread_id)
    return {"__interrupt__": gates.show(interrupts)}
