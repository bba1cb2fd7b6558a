"""One turn of a workflow: take in what has ended, and start what is ready."""

from typing import Any

from interlock.state.base.conditions import UndecidedError
from interlock.state.base.errors import InvalidError, StepError
from interlock.state.base.templates import render_text
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run
from interlock.state.scheduler import branches, step_outcomes, step_tasks
from interlock.state.scheduler.cancelling import cancel_steps
from interlock.state.scheduler.step_tasks import SchedulerPass
from interlock.state.scheduler.text_flow import input_of
from interlock.state.scheduler.waking import wake
from interlock.state.stores.runs import events, runs
from interlock.state.stores.runs.runs import Outcome
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import Execution, StepProgress, StepState
from interlock.state.workflows.values import join_outputs, readable_values

MAX_INPUT_CHARACTERS = 5_000_000


async def run_pass(tx: Transaction, execution: Execution) -> SchedulerPass:
    """The caller holds the execution's lock."""
    turn = SchedulerPass(tx, execution, execution.read_at)
    if execution.status != "active":
        return turn
    for step in await steps.due(tx, execution.id):
        was = step.status, step.task_id
        if step.status == "pending":
            step.due_at = None
        else:
            await step_outcomes.reconcile(turn, step)
        await step_outcomes.save_and_announce(turn, step, was)
    cap = execution.outline.max_parallel
    ready = [] if execution.error else await steps.ready(tx, execution.id, cap)
    for step in ready:
        if not execution.error:
            was = step.status, step.task_id
            await _launch(turn, step)
            await step_outcomes.save_and_announce(turn, step, was)
            turn.again |= step.status != "running" or step.spec.approval is not None
            turn.busy |= step.status == "running"
    if not ready:
        await _conclude(turn)
    return turn


async def _launch(turn: SchedulerPass, step: StepState) -> None:
    if await step_tasks.resume_last_task(turn, step):
        return None
    spec, execution, kept = step.spec, turn.execution, {"edited_input", "failures"}
    step.task_id, step.progress = None, StepProgress(**step.progress.model_dump(include=kept))
    read = await steps.by_id(turn.tx, execution.id, {*spec.needs, *spec.steps_read()})
    values = readable_values(execution, read.values())
    refusals = await branches.refusals_after(turn, [read[need] for need in spec.needs])
    try:
        if not await branches.is_chosen(turn, spec, read, refusals):
            return step_outcomes.end(turn, step, "skipped", refusals.carried_past(spec))
    except UndecidedError as error:
        cause = f"Its `when` cannot be judged: {error}."
        if refusals.names:  # `on_error` would be a way past them
            return await step_outcomes.give_up(turn, step, cause)
        return await step_outcomes.fail(turn, step, cause, False)
    step.progress.chosen_after = sorted(refusals.names)
    try:
        step.started_at = step.started_at or turn.now
        message = await input_of(turn, step, read)
        if len(message) > MAX_INPUT_CHARACTERS:
            raise InvalidError("input", f"is longer than {MAX_INPUT_CHARACTERS} characters")
        step.progress.input = message
        if spec.approval:
            await _ask_people(turn, step, message, values)
        elif spec.agent:
            await step_tasks.start_work(turn, step, message or spec.name or spec.id)
        else:
            await step_tasks.start_nested(turn, step, message, values)
    except InvalidError as error:
        await step_outcomes.fail(turn, step, str(error), False)
    return None


async def _ask_people(
    turn: SchedulerPass, step: StepState, text: str, values: dict[str, Any]
) -> None:
    spec, execution = step.spec, turn.execution
    context = {
        "question": render_text(spec.question or spec.name or "", values),
        "options": spec.options,
        "feedback": spec.feedback,
        "workflow": execution.workflow,
        "success_criteria": execution.outline.success_criteria,
    }
    shown = {name: value for name, value in context.items() if value}
    action = {"name": step.id, "args": {"text": text}, "context": shown}
    await step_tasks.start_orchestrator_task(
        turn, step, "decision", text, action=action, policy=spec.approval
    )


async def _conclude(turn: SchedulerPass) -> None:
    """End the execution if nothing is left to wait for."""
    tx, execution = turn.tx, turn.execution
    ahead = await steps.count_in_play(tx, execution.id)
    error, turn.busy = execution.error, bool(ahead.running or ahead.backing_off)
    if ahead.running or (not error and (ahead.waiting or ahead.ready or ahead.backing_off)):
        return
    if error is None:
        try:
            await _deliver(turn)
            return
        except InvalidError as fault:
            error = f"The output cannot be made: {fault}"
    await cancel_steps(tx, execution, None, "Another step failed.")
    await executions.set_status(tx, execution, "failed", error=error)


async def _deliver(turn: SchedulerPass) -> None:
    execution = turn.execution
    every = await steps.of_execution(turn.tx, execution.id)
    last = [step for step in every if not step.dependants]
    refusals = (await branches.refusals_after(turn, last)).names
    if refused := [step for step in every if step.id in refusals]:
        output = _not_approved(refused)
    elif execution.outline.output is not None:
        output = render_text(execution.outline.output, readable_values(execution, every))
    else:
        done = [step for step in every if step.status == "completed"]
        output = join_outputs(last) or join_outputs(
            sorted(done, key=lambda s: s.ended_at or turn.now)[-1:]
        )
    await executions.set_status(
        turn.tx, execution, "rejected" if refused else "completed", output=output
    )


def _not_approved(refused: list[StepState]) -> str:
    lines = (f"The step {s.id} was not approved. {s.result.message or ''}" for s in refused)
    return "\n".join(line.strip() for line in lines)


async def after_run(tx: Transaction, run: Run, outcome: Outcome) -> None:
    """Part of the commit that ends a run of a workflow or of a step."""
    if run.target.role == "workflow" and (execution := await executions.lock(tx, run.task_id)):
        failure = outcome.error if outcome.error and not outcome.error.is_a(StepError) else None
        if execution.status == "active" and failure:
            await cancel_steps(tx, execution, None, "The workflow failed.")
            await executions.set_status(tx, execution, "failed", error=failure.message)
        if execution.status != "active":
            await executions.release_thread(tx, execution)
        elif not outcome.paused or (await steps.count_in_play(tx, execution.id)).due:
            await wake(tx, execution)  # something happened while the run was ending
    await _run_next_pass(tx, run)


async def _run_next_pass(tx: Transaction, run: Run) -> None:
    """A step that ends takes its sleeping workflow's turn, which spares a wake for each step.

    The workflow is woken if that leaves it anything to do but sleep, such as to pause or to end.
    """
    origin = run.request.step_of
    if origin is None:
        return
    execution = await executions.lock(tx, origin.execution_id)
    if not (execution and await steps.mark_due(tx, execution.id, origin.step_id, run.task_id)):
        return
    if asleep := await runs.sleeping_run_id(tx, execution.thread_id):
        # If the turn fails here, it fails again in the workflow's own run, which reports it.
        if turn := await tx.try_in_savepoint(lambda: run_pass(tx, execution)):
            await events.append(tx, asleep, "step", turn.events)
            if turn.busy and not turn.again and execution.status == "active":
                return
    await wake(tx, execution)
