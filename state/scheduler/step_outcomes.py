"""What follows for a step when one of its tasks ends or pauses."""

from typing import Any

from interlock.state.base.errors import InvalidError
from interlock.state.graph import answer_of
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import Run
from interlock.state.scheduler import step_tasks
from interlock.state.scheduler.cancelling import cancel_step_task
from interlock.state.scheduler.replan import apply_plan, start_replan
from interlock.state.scheduler.step_tasks import SchedulerPass
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import StepResult, StepState, StepStatus
from interlock.state.workflows.values import (
    APPROVED,
    QUESTION,
    request_of,
    retry_request,
    review_request,
    revision_request,
)

MAX_QUESTIONS = 3
CALL_FAILED = "A call that its agent made did not succeed."
"""The tool's own words may hold a trace, so they stay in the step's conversation."""
_LONGEST_BACKOFF_SECONDS = 86_400


def end(turn: SchedulerPass, step: StepState, status: StepStatus, result: StepResult) -> None:
    if status == "rejected":
        result.decision, result.refusals = result.decision or "reject", [step.id]
    step.status, step.result, step.due_at, step.ended_at = status, result, None, turn.now


async def reconcile(turn: SchedulerPass, step: StepState) -> None:
    """Bring a step that is under way up to date with its task."""
    run = step.task_id and await runs.latest_of_task(turn.tx, step.task_id)
    progress = step.progress
    if run and not run.ended:
        await _while_it_runs(turn, step)
    elif run and run.status == "success" and not run.paused:
        await _answered(turn, step, run)
    elif run and run.paused and await _waits_for_people(turn, run):
        step.status, step.due_at = "waiting", None
    elif progress.timed_out:
        await fail(turn, step, f"It took longer than {step.spec.timeout_seconds:g} s.")
    elif run and run.error:
        await fail(turn, step, run.error.summary)
    else:
        # Were `on_error` to apply, cancelling a step would be a way past it.
        await give_up(turn, step, "Its task was cancelled.")


async def _while_it_runs(turn: SchedulerPass, step: StepState) -> None:
    progress = step.progress
    if step.status == "waiting":
        await step_tasks.set_running(turn, step)
    elif progress.deadline and progress.deadline <= turn.now:
        await cancel_step_task(turn.tx, step, None, "The step timed out.")
        progress.timed_out, progress.deadline, step.due_at = True, None, turn.now
    else:
        step.due_at = progress.deadline


async def _waits_for_people(turn: SchedulerPass, run: Run) -> bool:
    if run.target.role == "workflow":
        nested = await executions.find(turn.tx, run.task_id)
        return bool(nested and nested.status == "active")
    return bool(await approvals.pending(turn.tx, run.thread_id))


async def _answered(turn: SchedulerPass, step: StepState, run: Run) -> None:
    answer = answer_of(run.output)
    text, purpose = str(answer.text), step.progress.purpose
    marks = AnswerMarks.of(answer)
    if marks.rejected:
        end(turn, step, "rejected", StepResult(message=text))
    elif purpose == "work":
        await _worked(turn, step, text, call_failed=marks.failed_call is not None)
    elif purpose == "review":
        await _reviewed(turn, step, text)
    elif purpose == "question":
        await step_tasks.start_work(turn, step, text)
    elif purpose == "replan":
        try:
            await apply_plan(turn, step, run.output["result"])
        except InvalidError as error:
            await give_up(turn, step, f"The new plan no longer fits: {error}")
        else:
            end(turn, step, "completed", step.result.model_copy(update={"error": None}))
    elif purpose == "decision":
        await _decided(turn, step, StepResult(**run.output["result"]))
    else:
        await _advised(turn, step, run.output["result"])


async def _worked(turn: SchedulerPass, step: StepState, text: str, *, call_failed: bool) -> None:
    spec, progress = step.spec, step.progress
    if spec.questions and text.lstrip().startswith(QUESTION):
        if progress.questions >= MAX_QUESTIONS:
            return await fail(turn, step, f"It still asks after {MAX_QUESTIONS} answers.", False)
        progress.questions += 1
        await step_tasks.start_orchestrator_task(
            turn,
            step,
            "question",
            text.lstrip().removeprefix(QUESTION).strip(),
            first_to=spec.questions,
            project=request_of(turn.execution),
            task=progress.input,
        )
    elif call_failed:
        await _after_failed_call(turn, step)
    elif spec.review:
        progress.draft = text
        await step_tasks.start_review(turn, step, spec.review.agent, review_request(step))
    else:
        end(turn, step, "completed", StepResult(output=text))
    return None


async def _after_failed_call(turn: SchedulerPass, step: StepState) -> None:
    """Fail the step, whatever its agent made of the error. A retry comes here a second time.

    It goes on in the same conversation, where the agent sees which of its calls succeeded.
    """
    progress = step.progress
    if progress.call_failed:
        progress.call_failed = False
        await step_tasks.start_work(turn, step, retry_request(step))
    else:
        progress.call_failed = True
        await fail(turn, step, CALL_FAILED)


async def _reviewed(turn: SchedulerPass, step: StepState, comments: str) -> None:
    review, progress = step.spec.review, step.progress
    if review is None or comments.strip(" \n*`.!").upper() == APPROVED:
        end(turn, step, "completed", StepResult(output=progress.draft, decision="approve"))
    elif progress.revisions < review.max_revisions:
        progress.revisions += 1
        await step_tasks.start_work(turn, step, revision_request(comments))
    elif review.otherwise == "accept":
        end(turn, step, "completed", StepResult(output=progress.draft, message=comments))
    else:
        error = f"After {progress.revisions} revisions {review.agent} still objects: {comments}"
        await fail(turn, step, error, False)


async def _decided(turn: SchedulerPass, step: StepState, result: StepResult) -> None:
    feedback = step.spec.feedback if result.decision == "respond" else None
    if feedback == "replan":
        step.result = result
        await start_replan(turn, step)
    else:
        agreed = result.decision == "approve" or feedback
        end(turn, step, "completed" if agreed else "rejected", result)


async def _advised(turn: SchedulerPass, step: StepState, advice: dict[str, Any]) -> None:
    """A person has said what to do about the step's failure."""
    if advice["decision"] == "approve":
        step.status, step.due_at = "pending", None
    elif advice["decision"] == "respond":
        end(turn, step, "completed", StepResult(**advice | {"output": advice["message"]}))
    else:
        await give_up(turn, step, step.result.error or "")


async def fail(turn: SchedulerPass, step: StepState, error: str, may_pass: bool = True) -> None:
    spec, progress = step.spec, step.progress
    step.result.error = error
    progress.failures += 1
    if may_pass and progress.failures <= spec.retries:
        pause = spec.backoff_seconds * 2 ** (progress.failures - 1)
        step.status = "pending"
        await turn.alarm(step, min(pause, _LONGEST_BACKOFF_SECONDS))
    elif spec.on_error == "skip":
        end(turn, step, "skipped", StepResult(error=error, passed_over=progress.chosen_after))
    elif spec.on_error == "ask" and progress.purpose != "error":
        progress.failed_at = progress.purpose, step.task_id
        question = (
            "The step failed. Approve to try it again, respond with an output to go on with, or "
            "reject to stop."
        )
        action = {"name": step.id, "args": {"text": error}, "context": {"question": question}}
        await step_tasks.start_orchestrator_task(
            turn, step, "error", error, action=action, policy=None
        )
    else:
        await give_up(turn, step, error)


async def give_up(turn: SchedulerPass, step: StepState, error: str) -> None:
    """Nothing more starts. Steps that are running may finish, so that no call is cut off."""
    step.result.error = error
    end(turn, step, "failed", step.result)
    if turn.execution.error is None:
        cause = f"The step {step.id} failed: {error}"
        await executions.set_status(turn.tx, turn.execution, "active", error=cause)


async def save_and_announce(turn: SchedulerPass, step: StepState, was: object) -> None:
    """Save the step, and tell the task's stream if its status or its task is not as it was."""
    await steps.save(turn.tx, turn.execution.id, step)
    turn.again |= step.due_at is not None and step.due_at <= turn.now
    if was != (step.status, step.task_id):
        event = {
            "agent": step.spec.agent or turn.execution.target.name,
            "node": step.id,
            "notice": f"The step {step.id} is {step.status}.",
            "purpose": step.progress.purpose,
            "error": step.result.error,
        }
        turn.events.append(event | step.model_dump(include={"id", "status", "task_id"}))
