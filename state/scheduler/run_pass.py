"""One pass of the scheduler: take in what has ended, and start what is ready."""

from collections.abc import Mapping
from typing import Any

from interlock.state.base.conditions import UndecidedError
from interlock.state.base.errors import InvalidError, StepError
from interlock.state.base.templates import render_text
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import StepOrigin
from interlock.state.records.runs import Run
from interlock.state.scheduler import branches, step_outcomes, step_tasks
from interlock.state.scheduler.cancelling import cancel_steps
from interlock.state.scheduler.for_each import start_items
from interlock.state.scheduler.judging import start_judging
from interlock.state.scheduler.pass_state import SchedulerPass
from interlock.state.scheduler.step_outcomes import AnnouncedState
from interlock.state.scheduler.text_flow import input_of
from interlock.state.scheduler.waking import wake
from interlock.state.stores.runs import events, runs
from interlock.state.stores.runs.queue_limit import QueueLimit
from interlock.state.stores.runs.runs import Outcome
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows import items
from interlock.state.workflows.execution import JUDGING, Execution, Status, StepProgress, StepState
from interlock.state.workflows.values import join_outputs, readable_values

MAX_INPUT_CHARACTERS = 5_000_000


async def run_pass(tx: Transaction, execution: Execution, limit: QueueLimit) -> SchedulerPass:
    """Bring the due steps up to date, and start the ready ones or else try to end the execution.

    The caller holds the execution's lock.
    """
    scheduler = SchedulerPass(tx, execution, execution.read_at)
    if execution.status != "active":
        return scheduler
    for step in await steps.due(tx, execution.id):
        before = AnnouncedState.of(step)
        if step.status == "pending":
            step.due_at = None  # its back-off is over, which makes it ready
        else:
            await step_outcomes.reconcile(scheduler, step)
        await step_outcomes.save_and_announce(scheduler, step, before)
    ready = [] if execution.error else await _steps_to_start(scheduler, limit)
    for step in ready:
        if execution.error:  # a step has failed as it started
            break
        before = AnnouncedState.of(step)
        await _start_step(scheduler, step)
        await step_outcomes.save_and_announce(scheduler, step, before)
        # Another pass may start more steps: one that ended at once may have made others ready,
        # and one that waits for a person does not count towards `max_parallel`.
        scheduler.again |= step.status != "running" or step.spec.approval is not None
        scheduler.busy |= step.status == "running"
    if not ready:
        await _end_if_done(scheduler)
    return scheduler


async def _steps_to_start(scheduler: SchedulerPass, limit: QueueLimit) -> list[StepState]:
    """Return the ready steps that the caller's queue has room for, and count them as queued.

    With no room, a step starts only if no other runs. It then takes the place of a run that has
    left the queue, and its end brings the next pass, so the workflow goes on one step at a time.
    """
    tx = scheduler.tx
    execution = scheduler.execution
    ready = await steps.ready(tx, execution.id, execution.outline.max_parallel)
    if not ready:
        return []
    room = await limit.room_for(tx, execution.caller, len(ready))
    if not room and not (await steps.count_unfinished(tx, execution.id)).running:
        room = 1
    limit.note_queued(execution.caller, room)
    return ready[:room]


async def _start_step(scheduler: SchedulerPass, step: StepState) -> None:
    """Start a ready step, or skip it if its branch is not chosen. A retry may resume its task."""
    if await step_tasks.resume_last_task(scheduler, step):
        return
    spec = step.spec
    step.task_id = None
    step.progress = StepProgress(
        edited_input=step.progress.edited_input, failures=step.progress.failures
    )
    read = await steps.by_id(
        scheduler.tx, scheduler.execution.id, {*spec.needs, *spec.steps_read()}
    )
    refusals = await branches.refusals_after(scheduler, [read[need] for need in spec.needs])
    try:
        is_chosen = await branches.is_chosen(scheduler, spec, read, refusals)
    except UndecidedError as error:
        cause = f"Its `when` cannot be judged: {error}."
        if refusals.names:  # `on_error` would be a way past them
            await step_outcomes.fail_step_and_execution(scheduler, step, cause)
        else:
            await step_outcomes.fail(scheduler, step, cause, retry=False)
        return
    if not is_chosen:
        step_outcomes.end(scheduler, step, "skipped", refusals.carried_past(spec))
        return
    step.progress.chosen_after = sorted(refusals.names)
    step.started_at = step.started_at or scheduler.now
    try:
        await _start_first_task(scheduler, step, read)
    except InvalidError as error:
        await step_outcomes.fail(scheduler, step, str(error), retry=False)


async def _start_first_task(
    scheduler: SchedulerPass, step: StepState, read: Mapping[str, StepState]
) -> None:
    """Make the step's input, and give it to people, to an agent or to a nested workflow."""
    spec = step.spec
    values = readable_values(scheduler.execution, read.values())
    if spec.for_each is not None:
        await start_items(scheduler, step, spec.for_each, values)
        return
    message = await input_of(scheduler, step, read)
    if len(message) > MAX_INPUT_CHARACTERS:
        raise InvalidError("input", f"is longer than {MAX_INPUT_CHARACTERS} characters")
    step.progress.input = message
    if spec.approval:
        await _ask_people(scheduler, step, message, values)
    elif spec.agent:
        stand_in = "" if step.item else spec.name or spec.id  # an empty item is no name
        await step_tasks.start_work(scheduler, step, message or stand_in)
    else:
        await step_tasks.start_nested(scheduler, step, message, values)


async def _ask_people(
    scheduler: SchedulerPass, step: StepState, text: str, values: dict[str, Any]
) -> None:
    """Start the task that puts a human step's text and question to its approvers."""
    spec = step.spec
    execution = scheduler.execution
    question = render_text(spec.question or spec.name or "", values)
    context = {
        "question": step.item.question if step.item else question,
        "options": spec.options,
        "feedback": spec.feedback,
        "workflow": execution.workflow,
        "success_criteria": execution.outline.success_criteria,
    }
    shown = {name: value for name, value in context.items() if value}
    action = {"name": step.id, "args": {"text": text}, "context": shown}
    await step_tasks.start_orchestrator_task(
        scheduler, step, "decision", text, action=action, policy=spec.approval
    )


async def _end_if_done(scheduler: SchedulerPass) -> None:
    """End the execution if nothing is left to wait for.

    After a step has failed, only the steps that still run are waited for.
    """
    tx = scheduler.tx
    execution = scheduler.execution
    counts = await steps.count_unfinished(tx, execution.id)
    scheduler.busy = bool(counts.running or counts.backing_off)
    error = execution.error
    has_more_steps = counts.waiting or counts.ready or counts.backing_off
    if counts.running or (has_more_steps and not error):
        return
    if error is None:
        try:
            await _end_with_output(scheduler)
            return
        except InvalidError as fault:
            error = f"The output cannot be made: {fault}"
    await cancel_steps(tx, execution, None, "Another step failed.")
    # A result that could not be judged is still kept.
    judging = (await steps.by_id(tx, execution.id, [JUDGING])).get(JUDGING)
    output = judging.progress.input if judging else None
    await executions.set_status(tx, execution, "failed", output=output, error=error)


async def _end_with_output(scheduler: SchedulerPass) -> None:
    """End the execution as its steps and its verdict say, or first have its result judged."""
    tx = scheduler.tx
    execution = scheduler.execution
    all_steps = await steps.of_execution(tx, execution.id)
    if execution.items_of:
        status, result = items.outcome_of(all_steps)
        ending: Status = "rejected" if status == "rejected" else "completed"
        await executions.set_status(tx, execution, ending, output=result.message or result.output)
        return
    final_steps = [step for step in all_steps if not step.dependants]
    refused_ids = (await branches.refusals_after(scheduler, final_steps)).names
    refused = [step for step in all_steps if step.id in refused_ids]
    if refused:
        await executions.set_status(tx, execution, "rejected", output=_describe_refusals(refused))
        return
    output = _deliverable(scheduler, all_steps)
    if execution.is_judged and execution.verdict is None:
        await start_judging(scheduler, output, all_steps)
        return
    unmet = execution.verdict.error if execution.verdict else None
    await executions.set_status(
        tx, execution, "failed" if unmet else "completed", output=output, error=unmet
    )


def _deliverable(scheduler: SchedulerPass, all_steps: list[StepState]) -> str:
    """Return what the `output` template gives, or else the outputs of the final steps."""
    execution = scheduler.execution
    if execution.outline.output is not None:
        return render_text(execution.outline.output, readable_values(execution, all_steps))
    final_steps = [step for step in all_steps if not step.dependants]
    completed = [step for step in all_steps if step.status == "completed"]
    completed.sort(key=lambda step: step.ended_at or scheduler.now)
    # If the final steps have no output, the step that completed last supplies it.
    output = join_outputs(final_steps) or join_outputs(completed[-1:])
    return "Done." if completed and not output else output


def _describe_refusals(refused: list[StepState]) -> str:
    """Return a line for each step that people did not approve, with their reason."""
    lines = (
        f"The step {step.id} was not approved. {step.result.message or ''}" for step in refused
    )
    return "\n".join(line.strip() for line in lines)


async def after_run(tx: Transaction, run: Run, outcome: Outcome, limit: QueueLimit) -> None:
    """Move a workflow on, in the commit that ends its own run or that of one of its steps.

    The run of a nested workflow is both.
    """
    if run.target.role == "workflow":
        await _after_workflow_run(tx, run, outcome)
    if origin := run.request.step_of:
        await _after_step_run(tx, run, origin, limit)


async def _after_workflow_run(tx: Transaction, run: Run, outcome: Outcome) -> None:
    """Fail the execution if its run has failed. Then free its thread, or wake it if need be."""
    execution = await executions.lock(tx, run.task_id)
    if execution is None:
        return
    failure = outcome.error
    # A StepError only reports that the execution had ended, and it may be reopened by now.
    if execution.status == "active" and failure and not failure.is_a(StepError):
        await cancel_steps(tx, execution, None, "The workflow failed.")
        await executions.set_status(tx, execution, "failed", error=failure.message)
    if execution.status != "active":
        await executions.release_thread(tx, execution)
    elif not outcome.paused or (await steps.count_unfinished(tx, execution.id)).due:
        await wake(tx, execution)  # something happened while the run was ending


async def _after_step_run(tx: Transaction, run: Run, origin: StepOrigin, limit: QueueLimit) -> None:
    """Mark the step as due and, if its workflow sleeps, run the next pass here.

    That spares a wake for each step. The workflow is woken if the pass leaves it anything to do
    but sleep, such as to pause or to end.
    """
    execution = await executions.lock(tx, origin.execution_id)
    if not (execution and await steps.mark_due(tx, execution.id, origin.step_id, run.task_id)):
        return
    if sleeping_run_id := await runs.sleeping_run_id(tx, execution.thread_id):
        # If the pass fails here, it fails again in the workflow's own run, which reports it.
        if scheduler := await tx.try_in_savepoint(lambda: run_pass(tx, execution, limit)):
            await events.append(tx, sleeping_run_id, "step", scheduler.events)
            if scheduler.busy and not scheduler.again and execution.status == "active":
                return
    await wake(tx, execution)
