"""Finding a task by its id, for a caller who may see it."""

from uuid import UUID

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import Run
from interlock.state.stores.runs import runs, threads


async def latest_run(core: Core, caller: Caller, task_id: UUID) -> Run:
    """Return the latest run of a task that the caller may see, or raise NotFoundError.

    The id may also be one that a client gave to a yes or no, which went on with a task.
    """
    run = await runs.latest_of_task(core.db, task_id)
    if run is None and (answered_task := await runs.task_with_id(core.db, task_id)):
        run = await runs.latest_of_task(core.db, answered_task)
    thread = run and await threads.find(core.db, run.thread_id)
    if not (run and thread and thread.visible_to(caller)):
        raise NotFoundError(f"There is no task {task_id}.")
    return run


async def latest_run_of(core: Core, caller: Caller, agent: str, task_id: UUID) -> Run:
    """Return what `latest_run` does, but only for a task that was sent to this agent."""
    run = await latest_run(core, caller, task_id)
    if run.target.name != agent:
        raise NotFoundError(f"There is no task {task_id} of {agent}.")
    return run
