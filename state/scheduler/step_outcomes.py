"""What follows for a step when one of its tasks ends or pauses."""

from typing import Any, NamedTuple, Self
from uuid import UUID

from interlock.state.base.errors import InvalidError
from interlock.state.graph import answer_of
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import Run
from interlock.state.scheduler import step_tasks
from interlock.state.scheduler.cancelling import cancel_step_task
from interlock.state.scheduler.pass_state import SchedulerPass
from interlock.state.scheduler.replan import apply_plan, start_replan
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows import items
from interlock.state.workflows.execution import AT_ONCE, JUDGING, StepResult, StepState, StepStatus
from interlock.state.workflows.values import (
    APPROVED,
    QUESTION,
    request_of,
    retry_request,
    review_request,
    revision_request,
)
from interlock.state.workflows.verdict import SuccessVerdict

MAX_QUESTIONS = 3
CALL_FAILED = "A call that its agent made did not succeed."
"""The tool's own words may hold a trace, so they stay in the step's conversation."""
_CUT_SHORT = {
    "length": "was cut short at the model's length limit, which `max_tokens` sets",
    "content_filter": "was stopped by the model's content filter",
    "cancelled": "was cut short by a cancel",
}
_LONGEST_BACKOFF_SECONDS = 86_400


class AnnouncedState(NamedTuple):
    """The facts about a step whose change is announced on its workflow's stream."""

    status: StepStatus
    task_id: UUID | None

    @classmethod
    def of(cls, step: StepState) -> Self:
        """Return these facts as they now are."""
        return cls(step.status, step.task_id)


def end(scheduler: SchedulerPass, step: StepState, status: StepStatus, result: StepResult) -> None:
    """End a step with this status and result. A rejected step becomes a refusal for later steps."""
    if status == "rejected":
        result.decision = result.decision or "reject"
        result.refusals = [step.id]
    step.status = status
    step.result = result
    step.due_at = None
    step.ended_at = scheduler.now


async def reconcile(scheduler: SchedulerPass, step: StepState) -> None:
    """Bring a step that is under way up to date with its task."""
    run = step.task_id and await runs.latest_of_task(scheduler.tx, step.task_id)
    progress = step.progress
    if run and not run.ended:
        await _reconcile_running(scheduler, step)
    elif run and run.status == "success" and not run.paused:
        await _on_answer(scheduler, step, run)
    elif run and run.paused and await _waits_for_people(scheduler, run):
        step.status = "waiting"
        step.due_at = None
    elif progress.timed_out:
        await fail(scheduler, step, f"It took longer than {step.spec.timeout_seconds:g} s.")
    elif run and run.error and step.runs_items:
        # Each item has had the step's `retries` and `on_error`.
        await fail_step_and_execution(scheduler, step, run.error.summary)
    elif run and run.error:
        await fail(scheduler, step, run.error.summary)
    else:
        # Were `on_error` to apply, cancelling a step would be a way past it.
        await fail_step_and_execution(scheduler, step, "Its task was cancelled.")


async def _reconcile_running(scheduler: SchedulerPass, step: StepState) -> None:
    """Note that a task which waited runs again, or stop one that has passed its deadline."""
    progress = step.progress
    if step.status == "waiting":
        await step_tasks.set_running(scheduler, step)
    elif progress.deadline and progress.deadline <= scheduler.now:
        await cancel_step_task(scheduler.tx, step, None, "The step timed out.")
        progress.timed_out = True
        progress.deadline = None
        step.due_at = AT_ONCE  # to see whether the task has stopped
    else:
        step.due_at = progress.deadline


async def _waits_for_people(scheduler: SchedulerPass, run: Run) -> bool:
    """Return whether a paused run can still go on, as one that was cancelled cannot."""
    if run.target.role == "workflow":
        nested = await executions.find(scheduler.tx, run.task_id)
        return bool(nested and nested.status == "active")
    return bool(await approvals.pending(scheduler.tx, run.thread_id))


async def _on_answer(scheduler: SchedulerPass, step: StepState, run: Run) -> None:
    """Act on the answer of a step's task, according to what the task was for."""
    answer = answer_of(run.output)
    text = str(answer.text)
    purpose = step.progress.purpose
    marks = AnswerMarks.of(answer)
    if step.runs_items:
        await _on_items(scheduler, step, run.task_id)
    elif purpose == "verdict":
        verdict = SuccessVerdict(**run.output["result"])
        await executions.set_verdict(scheduler.tx, scheduler.execution, verdict)
        end(scheduler, step, "completed", StepResult())
    elif marks.rejected:
        end(scheduler, step, "rejected", StepResult(message=text))
    elif purpose == "work" and marks.incomplete:
        error = f"Its answer {_CUT_SHORT[marks.incomplete]}."
        await _on_failed_answer(scheduler, step, error, retry_request(step, was_cut_short=True))
    elif purpose == "review" and marks.incomplete:
        error = f"Its review {_CUT_SHORT[marks.incomplete]}."
        await _on_failed_answer(scheduler, step, error, review_request(step, was_cut_short=True))
    elif purpose == "work":
        await _on_work(scheduler, step, text, call_failed=marks.failed_call is not None)
    elif purpose == "review":
        await _on_review(scheduler, step, text)
    elif purpose == "question":
        await step_tasks.start_work(scheduler, step, text)
    elif purpose == "replan":
        try:
            await apply_plan(scheduler, step, run.output["result"])
        except InvalidError as error:
            await fail_step_and_execution(scheduler, step, f"The new plan no longer fits: {error}")
        else:
            end(scheduler, step, "completed", step.result.model_copy(update={"error": None}))
    elif purpose == "decision":
        await _on_decision(scheduler, step, StepResult(**run.output["result"]))
    else:
        await _on_error_decision(scheduler, step, run.output["result"])


async def _on_items(scheduler: SchedulerPass, step: StepState, items_id: UUID) -> None:
    """End a `for_each` step as its items have turned out. `items_id` is their execution's."""
    status, result = items.outcome_of(await steps.of_execution(scheduler.tx, items_id))
    if status == "skipped":
        result.passed_over = step.progress.chosen_after
    end(scheduler, step, status, result)


async def _on_work(
    scheduler: SchedulerPass, step: StepState, text: str, *, call_failed: bool
) -> None:
    """Act on the answer of the step's own agent: a question, a failed call, a draft or output."""
    spec = step.spec
    progress = step.progress
    if spec.questions and text.lstrip().startswith(QUESTION):
        if progress.questions >= MAX_QUESTIONS:
            error = f"It still asks after {MAX_QUESTIONS} answers."
            await fail(scheduler, step, error, retry=False)
            return
        progress.questions += 1
        await step_tasks.start_orchestrator_task(
            scheduler,
            step,
            "question",
            text.lstrip().removeprefix(QUESTION).strip(),
            first_to=spec.questions,
            project=request_of(scheduler.execution),
            task=progress.input,
        )
    elif call_failed:
        await _on_failed_answer(scheduler, step, CALL_FAILED, retry_request(step))
    elif spec.review:
        progress.draft = text
        await step_tasks.start_review(scheduler, step, spec.review.agent, review_request(step))
    else:
        end(scheduler, step, "completed", StepResult(output=text))


async def _on_failed_answer(
    scheduler: SchedulerPass, step: StepState, error: str, next_request: str
) -> None:
    """Fail the step, whatever its agent or its reviewer says. A retry comes here a second time.

    The work goes on in the same conversation, where the agent sees which of its calls succeeded.
    """
    progress = step.progress
    review = step.spec.review
    is_retry = progress.call_failed
    progress.call_failed = not is_retry
    if not is_retry:
        await fail(scheduler, step, error)
    elif review and progress.purpose == "review":
        await step_tasks.start_review(scheduler, step, review.agent, next_request)
    else:
        await step_tasks.start_work(scheduler, step, next_request)


async def _on_review(scheduler: SchedulerPass, step: StepState, comments: str) -> None:
    """Complete the step if the reviewer approves, or else ask for a revision if any are left."""
    review = step.spec.review
    progress = step.progress
    if review is None or comments.strip(" \n*`.!").upper() == APPROVED:
        end(scheduler, step, "completed", StepResult(output=progress.draft, decision="approve"))
    elif progress.revisions < review.max_revisions:
        progress.revisions += 1
        await step_tasks.start_work(scheduler, step, revision_request(comments))
    elif review.otherwise == "accept":
        end(scheduler, step, "completed", StepResult(output=progress.draft, message=comments))
    else:
        error = f"After {progress.revisions} revisions {review.agent} still objects: {comments}"
        await fail(scheduler, step, error, retry=False)


async def _on_decision(scheduler: SchedulerPass, step: StepState, result: StepResult) -> None:
    """End a human step as people have decided, or plan anew from their feedback."""
    feedback = step.spec.feedback if result.decision == "respond" else None
    if feedback == "replan":
        step.result = result
        await start_replan(scheduler, step)
    else:
        agreed = result.decision == "approve" or feedback
        end(scheduler, step, "completed" if agreed else "rejected", result)


async def _on_error_decision(
    scheduler: SchedulerPass, step: StepState, decision: dict[str, Any]
) -> None:
    """Do what a person has decided about a failure: retry, go on with their output, or give up."""
    if decision["decision"] == "approve":
        step.status = "pending"
        step.due_at = None
    elif decision["decision"] == "respond":
        end(scheduler, step, "completed", StepResult(**decision | {"output": decision["message"]}))
    else:
        await fail_step_and_execution(scheduler, step, step.result.error or "")


async def fail(
    scheduler: SchedulerPass, step: StepState, error: str, *, retry: bool = True
) -> None:
    """Count a failure, and retry the step after a back-off or else apply its `on_error`.

    `retry` is False for a failure that another try would only repeat.
    """
    spec = step.spec
    progress = step.progress
    step.result.error = error
    progress.failures += 1
    if retry and progress.failures <= spec.retries:
        pause = spec.backoff_seconds * 2 ** (progress.failures - 1)
        step.status = "pending"
        await scheduler.set_timer(step, min(pause, _LONGEST_BACKOFF_SECONDS))
    elif spec.on_error == "skip":
        end(scheduler, step, "skipped", StepResult(error=error, passed_over=progress.chosen_after))
    elif spec.on_error == "ask" and progress.purpose != "error":
        progress.failed_at = (progress.purpose, step.task_id)
        question = (
            "The step failed. Approve to try it again, respond with an output to go on with, or "
            "reject to stop."
        )
        action = {"name": step.id, "args": {"text": error}, "context": {"question": question}}
        await step_tasks.start_orchestrator_task(
            scheduler, step, "error", error, action=action, policy=None
        )
    else:
        await fail_step_and_execution(scheduler, step, error)


async def fail_step_and_execution(scheduler: SchedulerPass, step: StepState, error: str) -> None:
    """Mark the step as failed, ignoring its `on_error`, and record the error on the execution.

    No further step starts. Running steps may finish, so that no call is cut off, and the
    execution fails after that.
    """
    step.result.error = error
    end(scheduler, step, "failed", step.result)
    if scheduler.execution.error is None:
        cause = f"The step {step.id} failed: {error}"
        await executions.set_status(scheduler.tx, scheduler.execution, "active", error=cause)


async def save_and_announce(
    scheduler: SchedulerPass, step: StepState, before: AnnouncedState
) -> None:
    """Save the step, and add an event for the task's stream if its status or task has changed."""
    await steps.save(scheduler.tx, scheduler.execution.id, step)
    scheduler.again |= step.due_at is not None and step.due_at <= scheduler.now
    if AnnouncedState.of(step) != before and step.id != JUDGING:
        event = {
            "agent": step.spec.agent or scheduler.execution.target.name,
            "node": step.id,
            "notice": f"The step {step.id} is {step.status}.",
            "purpose": step.progress.purpose,
            "error": step.result.error,
        }
        scheduler.events.append(event | step.model_dump(include={"id", "status", "task_id"}))
