"""Following a task."""

from collections.abc import AsyncIterator
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.answers import joined_run
from interlock.server.runs.follow import follow_run, wait_until_ended
from interlock.server.runs.views import approval_view
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.updates import Update, UpdateTranslator
from interlock.state.base.caller import Caller
from interlock.state.records.runs import Run
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs

_AFTER_A_PAUSE = 1_000_000
"""In an id: later than each event that closed the stream at the pause."""


async def wait_until_settled(core: Core, run: Run, viewer: Caller | None = None) -> Task:
    """Wait until the task ends or pauses."""
    while True:
        task = await describe_task(core, await wait_until_ended(core, run), viewer)
        if task.status != "running":
            return task
        if joined := await joined_run(core, run):
            await wait_until_ended(core, joined)
        run = await runs.latest_of_task(core.db, run.task_id) or run


async def task_updates(
    core: Core, caller: Caller, task_id: UUID, *, answer_only: bool = False
) -> AsyncIterator[Update | None]:
    """The task's stream from its start until it ends or pauses, with None as a heartbeat.

    The tokens since the last `reset` add up to the task's content. With `answer_only` they leave
    out what a paused task waits for, which other protocols say in their own way.
    """
    teller, runs_told = UpdateTranslator(caller), 0
    while chain := (await runs.of_task(core.db, task_id))[runs_told:]:
        ended = None
        for run in chain:
            runs_told += 1
            if runs_told > 1 and not answer_only:  # a client may have been told what it waited for
                yield Update(f"{runs_told}-0-{_AFTER_A_PAUSE}", *teller.start_over())
            async for item in follow_run(core, run.id):
                if isinstance(item, Run):
                    ended = item
                    continue
                yield None
                for event in item:
                    for number, told in enumerate(teller.tell(event)):
                        yield Update(f"{runs_told}-{event.seq}-{number}", *told)
        if ended is None:
            return
        task = await describe_task(core, ended, caller)
        if task.status == "running" and "joined" in task.metadata:
            task = await wait_until_settled(core, ended, caller)
        if task.status == "running":
            continue
        closing = teller.complete(task.answer if answer_only else task.content)
        for approval_id in task.approvals:
            approval = await approvals.get(core.db, approval_id)
            closing.append(("approval", approval_view(approval, caller)))
        for number, told in enumerate([*closing, ("done", task)]):
            yield Update(f"{runs_told + 1}-0-{number}", *told)
        return
