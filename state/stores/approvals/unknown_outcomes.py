"""Asking a person about each write that was under way when its task was cancelled or failed."""

from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.approvals import approvals, ledger
from interlock.state.stores.runs import runs, tasks_aside


async def keep_open(tx: Transaction, run: Run) -> None:
    """Open a question for each such write, and keep its step if the answer can still resume it.

    The caller holds the thread's lock, and the task has no run at work.
    """
    questions = await ledger.open_questions(tx, run.task_id)
    for question in questions:
        await approvals.ask_after_run(tx, run, question)
    is_open = any(a.needs_a_person and a.is_open for a in await approvals.of_task(tx, run))
    if is_open and await _can_go_on_aside(tx, run):
        await tasks_aside.add(tx, run.thread_id, run.task_id)


async def _can_go_on_aside(tx: Transaction, run: Run) -> bool:
    """A stored agent can settle a call and stop. A graph in code would run its other nodes too.

    A workflow's step and a workspace's turn are taken up again by their own means.
    """
    request = run.request
    if run.target.graphs or request.step_of or request.turn or run.cancel_action == "rollback":
        return False
    if any(each.detached for each in await approvals.of_task(tx, run) if each.is_open):
        return False  # the thread has moved on from its step
    return all(each.status == "pending" for each in await runs.active(tx, run.thread_id))
