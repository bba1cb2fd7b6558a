"""Taking an execution back to a step, and resuming one that has failed."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, InvalidError
from interlock.state.base.json_data import Input
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.scheduler.cancelling import cancel_step_task
from interlock.state.scheduler.step_tasks import reopen
from interlock.state.specs.agents import ApiAgent
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import Execution, StepResult, StepState
from interlock.state.workflows.spec import Step, upstream
from interlock.state.workflows.uses import human_steps

T = TypeVar("T")
_LISTED = 20


class Rewind(Input):
    step: str
    input: str | None = None
    """Run the step on this, in the place of what its template gives."""
    output: str | None = None
    """Take this as the step's output, and run only what depends on it."""
    repeat: bool | list[str] = False
    """Consent to repeat outward actions: all of them, or those of these steps."""
    dry_run: bool = False
    wait: bool = True


class PastAction(BaseModel):
    step: str
    name: str
    done: bool
    """False: it was started, and may or may not have happened."""
    started_at: datetime


class Consequences(BaseModel):
    steps: list[str]
    """Those that run again."""
    actions: list[PastAction]
    """What those have done outside, and would do again."""


async def _changing(
    core: Core, caller: Caller, run: Run, change: Callable[[Transaction, Execution], Awaitable[T]]
) -> T:
    if run.target.role != "workflow":
        raise ConflictError(f"The task {run.task_id} runs no workflow.")
    if run.request.step_of:
        raise ConflictError(f"It is a step of the task {run.request.charged_to}. Ask that one.")
    if caller.id != run.caller.id:
        raise ForbiddenError(f"Its steps act as {run.caller.id}, so only they can run them again.")

    async def locked(tx: Transaction) -> T:
        execution = await executions.lock(tx, run.task_id)
        thread = await threads.find(tx, run.thread_id)
        if not (execution and thread):
            raise threads.unknown(run.thread_id)
        others = {each.task_id for each in await runs.active(tx, thread.id)} | {thread.held_by}
        others |= {
            each.task_id for each in await approvals.pending(tx, thread.id) if not each.aside
        }
        if other := next(iter(others - {None, run.task_id}), None):
            raise ConflictError(f"The conversation is busy with the task {other}.")
        return await change(tx, execution)

    return await core.db.transact(locked)


async def resume(core: Core, caller: Caller, run: Run) -> None:
    """Go on from the steps that failed or were cancelled. What has ended stays as it is."""

    async def change(tx: Transaction, execution: Execution) -> None:
        if execution.status not in {"failed", "cancelled"}:
            raise ConflictError("Only a task that has failed or was cancelled can be resumed.")
        await audit.record(tx, caller.org, caller.id, "execution.resumed", execution.id)
        await reopen(tx, execution)

    await _changing(core, caller, run, change)


async def rewind(core: Core, caller: Caller, run: Run, asked: Rewind) -> Consequences:
    harmless = await _readers(core, run)

    async def change(tx: Transaction, execution: Execution) -> Consequences:
        every = {step.id: step for step in await steps.of_execution(tx, execution.id)}
        if asked.step not in every:
            raise InvalidError("step", f"there is no step {asked.step!r}")
        above = upstream([step.spec for step in every.values()])
        _check_edit(asked, every[asked.step])
        again = [name for name in every if name == asked.step or asked.step in above[name]]
        if asked.input is not None or asked.output is not None:
            passed = [every[name].spec for name in (*above[asked.step], asked.step)]
            ahead = [every[name].spec for name in again]
            await _check_reviews(tx, execution, caller, passed, ahead)
        rerun = [name for name in again if name != asked.step or asked.output is None]
        if not asked.dry_run:
            await _halt(tx, execution, [every[name] for name in again], caller)
        made = [PastAction(**row) for row in await steps.outward_calls(tx, execution.id, rerun)]
        found = Consequences(steps=rerun, actions=[a for a in made if a.name not in harmless])
        if not asked.dry_run:
            _check_consent(asked, found.actions)
            await steps.move_to_history(tx, execution.id, again, "rewind", caller.id)
            await steps.lay_out(tx, execution.id, [step.spec for step in every.values()])
            await _restart(tx, execution, asked, every[asked.step])
            edits = [name for name in ("input", "output") if getattr(asked, name) is not None]
            detail = {"step": asked.step, "edited": edits, "repeats": found.actions}
            await audit.record(
                tx, caller.org, caller.id, "execution.rewound", execution.id, **detail
            )
        return found

    return await _changing(core, caller, run, change)


async def _readers(core: Core, run: Run) -> set[str]:
    """The names of calls that only read: for ledger entries that do not say so."""
    execution = await executions.find(core.db, run.task_id)
    pins = await executions.pinned_agents(core.db, execution) if execution else {}
    targets = [target for target in pins.values() if target.agents]
    crews = [(await core.compiler.team(target)).everyone() for target in targets]
    specs = [(slug, team.leader.spec) for crew in crews for slug, team in crew.items()]
    readers = {slug for slug, spec in specs if isinstance(spec, ApiAgent) and spec.http.only_reads}
    tools = {name for _, spec in specs for name in spec.allowed_tools}
    return (readers - tools) | {
        name for name, tool in core.compiler.tools.items() if tool.read_only
    }


def _check_edit(asked: Rewind, step: StepState) -> None:
    if step.unmet and asked.input is None:
        raise ConflictError(f"The step {step.id} has not been reached yet.")
    if asked.output is not None:
        if asked.input is not None:
            raise InvalidError("output", "change the input or the output, not both")
        if step.spec.approval:
            raise InvalidError("output", "a human step has its people's answer, and no other")
        if step.status != "completed" and not (step.status == "failed" and step.spec.agent):
            raise ConflictError(f"The step {step.id} is {step.status}, so it has no output.")


async def _check_reviews(
    tx: Transaction,
    execution: Execution,
    caller: Caller,
    passed: Sequence[Step],
    ahead: Sequence[Step],
) -> None:
    """An edit takes the authority of each review that it could get round.

    At or behind one it parts what is approved from what goes on. Before one that has a condition,
    it could have the review skipped.
    """
    pinned = await executions.pinned_workflows(tx, execution)
    avoidable = [
        step
        for step in ahead
        if step.steps_read("when")
        or any(each.when for each in human_steps(step, pinned) if each is not step)
    ]
    for review in (each for step in (*passed, *avoidable) for each in human_steps(step, pinned)):
        policy = review.approval
        if policy and not (
            policy.quorum == 1 and policy.admits(caller, requested_by=caller.id, escalated=False)
        ):
            raise ForbiddenError(
                f"This change could get round the review {review.id}, which is not yours alone to "
                "give. Make it before a review that always takes place, or start a new task."
            )


async def _halt(
    tx: Transaction, execution: Execution, affected: Sequence[StepState], caller: Caller
) -> None:
    """Withdraw what waits. A step that runs could act while its actions are being counted."""
    under_way = [step for step in affected if step.status in {"running", "waiting"}]
    ids = [step.id for step in affected]
    busy = await steps.ids_with_running_agent(tx, execution.id, ids)
    for step in under_way:
        await cancel_step_task(tx, step, caller.id, "The workflow was rewound.")
    if busy := busy or await steps.ids_with_running_agent(tx, execution.id, ids):
        raise ConflictError(f"The step {busy[0]} is running. Wait for it, or cancel the task.")


def _check_consent(asked: Rewind, actions: Sequence[PastAction]) -> None:
    allowed = asked.repeat if isinstance(asked.repeat, list) else []
    open_ones = [] if asked.repeat is True else [a for a in actions if a.step not in allowed]
    if listed := list(dict.fromkeys(f"{each.name} (step {each.step})" for each in open_ones)):
        more = f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
        raise ConflictError(
            f"This would repeat outward actions: {', '.join(listed[:_LISTED])}{more}. To consent, "
            'send "repeat": true, or the ids of those steps as "repeat".'
        )


async def _restart(tx: Transaction, execution: Execution, asked: Rewind, was: StepState) -> None:
    step = (await steps.by_id(tx, execution.id, [was.id]))[was.id]
    step.progress.edited_input = was.progress.edited_input if asked.input is None else asked.input
    if asked.output is not None:
        step.status, step.result = "completed", StepResult(output=asked.output)
        step.started_at = step.ended_at = execution.read_at
    await steps.save(tx, execution.id, step)
    await reopen(tx, execution)
