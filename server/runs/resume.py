"""Resuming a paused task."""

from typing import Any
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.transcribing import transcribe_pause
from interlock.state.base.errors import ConflictError
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.scheduler.waking import notify_workflow
from interlock.state.specs.policy import Decision
from interlock.state.stores.runs import runs, tasks_aside
from interlock.state.stores.runs.new_runs import continue_task
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.threads import Thread


def resume_value(approval: Approval, decision: Decision) -> Any:
    """What `interrupt()` returns. Our own gates ignore it and read the stored decision."""
    asked = approval.action["args"].get("value") if approval.kind == "input" else None
    if isinstance(asked, dict) and isinstance(requests := asked.get("action_requests"), list):
        each = decision.model_dump(include={"type", "message"}, exclude_none=True)
        return decision.args or {"decisions": [each] * len(requests)}
    if approval.kind == "input" and decision.type == "respond":
        return decision.message if decision.args is None else decision.args
    return decision.type != "reject"


async def resume_task(
    core: Core,
    tx: Transaction,
    thread: Thread,
    approval: Approval,
    answers: dict[str, Any],
    run_id: UUID,
    *,
    by: str,
    changes: dict[str, Any] | None = None,
    seat: WorkerSlot | None = None,
) -> Run:
    """Go on as the user who asked, on the versions that the task began with."""
    previous = await runs.latest_of_task(tx, approval.task_id)
    target: Target | None = previous.target if previous else thread.target
    if target is None:
        raise ConflictError(f"The thread {thread.id} has no graph to resume.")
    for graph in target.graphs if by else ():
        core.compiler.code_graph(graph)
    if approval.aside:
        await transcribe_pause(tx, thread)
    changes = dict(changes or {})
    if previous and previous.ended and not previous.paused and approval.aside:
        answers = {}  # it was cut off before it could pause, so no interrupt waits
    if previous and previous.cancel_action and approval.aside:
        changes["stopping"] = True
    command = {**(changes.pop("command", None) or {}), **({"resume": answers} if answers else {})}
    fresh = {"input": None, "checkpoint": None, "strategy": "enqueue", "command": command or None}
    request = (previous.request if previous else RunRequest()).model_copy(update=changes | fresh)
    caller = approval.requester
    if previous and previous.caller == caller:
        caller = previous.caller  # which also has their profile
    run = await continue_task(
        tx,
        task_id=approval.task_id if previous else run_id,
        run_id=run_id,
        thread_id=thread.id,
        caller=caller,
        submitted_by=by,
        target=target,
        request=request,
        aside=await tasks_aside.contains(tx, approval.task_id),
        slot=seat,
    )
    await notify_workflow(tx, run)
    return run
