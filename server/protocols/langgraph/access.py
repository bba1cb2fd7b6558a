"""What a caller may read of a thread: all of it, or only the interrupts that they decide."""

import dataclasses
from uuid import UUID

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import Run
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.threads import Interrupts, Thread


async def decidable_interrupts(core: Core, caller: Caller, thread: Thread) -> Interrupts:
    pending = await approvals.pending(core.db, thread.id)
    ids = {approval.interrupt_id for approval in pending if approval.decidable_by(caller)}
    tasks = {
        task: [each for each in waiting if each["id"] in ids]
        for task, waiting in thread.interrupts.items()
    }
    return {task: waiting for task, waiting in tasks.items() if waiting}


async def readable_thread(core: Core, caller: Caller, thread_id: UUID) -> Thread:
    """For an approver, a thread with nothing in it but their interrupts."""
    thread = await threads.find(core.db, thread_id)
    if thread and thread.visible_to(caller):
        return thread
    if thread and (waiting := await decidable_interrupts(core, caller, thread)):
        return dataclasses.replace(thread, metadata={}, state_values={}, interrupts=waiting)
    raise threads.unknown(thread_id)


async def readable_run(
    core: Core, caller: Caller, thread_id: UUID | None, run_id: UUID
) -> tuple[Run, bool]:
    """The run, and whether the caller may see inside it. An approver sees that theirs exists."""
    run = await runs.find(core.db, run_id)
    thread = run and await threads.find(core.db, run.thread_id)
    if run and thread and thread_id in {None, thread.id} and thread.org == caller.org:
        if run.rolled_back:
            raise NotFoundError(f"The run {run_id} was rolled back.")
        if thread.visible_to(caller) or run.submitted_by == caller.id:
            return run, thread.visible_to(caller)
    raise runs.unknown(run_id)


async def sees_inside(core: Core, caller: Caller, run: Run) -> bool:
    """For a run that the caller has just submitted."""
    if run.caller.id == caller.id or caller.is_admin:
        return True
    return (await readable_run(core, caller, run.thread_id, run.id))[1]


async def approvers_output(core: Core, caller: Caller, run: Run) -> dict[str, object]:
    thread = await threads.find(core.db, run.thread_id)
    waiting = await decidable_interrupts(core, caller, thread) if thread else {}
    return (
        {"__interrupt__": [each for task in waiting.values() for each in task]} if waiting else {}
    )
