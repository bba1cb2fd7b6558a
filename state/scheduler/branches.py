"""Whether a step runs: its condition, and the refusals that lie before it.

Nothing behind a refusal runs unless its own condition, or that of a step that ran, chose its
branch. So a step that is skipped hands the refusals before it on, and one that runs does not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from interlock.state.base.conditions import NOT_JSON, judge
from interlock.state.scheduler.step_tasks import SchedulerPass
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import StepResult, StepState
from interlock.state.workflows.reads import with_steps
from interlock.state.workflows.spec import Step
from interlock.state.workflows.uses import human_steps
from interlock.state.workflows.values import readable_values


@dataclass(frozen=True)
class Refusals:
    """The ids of the refused steps that still stand in the way at some point of a workflow."""

    unread: set[str]
    """No condition has read these on the way here."""
    passed_over: set[str]
    """A condition has read these, and did not choose the way here."""

    @property
    def names(self) -> set[str]:
        return self.unread | self.passed_over

    def carried_past(self, skipped: Step) -> StepResult:
        """Return the result of a step that is skipped here."""
        unread = self.unread - skipped.verdicts_read()
        return StepResult(refusals=sorted(unread), passed_over=sorted(self.names - unread))


async def refusals_after(turn: SchedulerPass, branches: Sequence[StepState]) -> Refusals:
    """Return the refusals that stand where these steps join.

    One that a branch passed over is settled if another branch was chosen for it. That branch lies
    behind the refused step, and yet does not carry its refusal.
    """
    unread = {name for step in branches for name in step.result.refusals}
    passed_over = {name for step in branches for name in step.result.passed_over} - unread
    for step in branches:
        if not_carried := passed_over - set(step.result.passed_over):
            above = await steps.upstream_of(turn.tx, turn.execution.id, step.id, only=not_carried)
            passed_over -= {each.id for each in above}
    return Refusals(unread, passed_over)


async def is_chosen(
    turn: SchedulerPass, step: Step, read: Mapping[str, StepState], refusals: Refusals
) -> bool:
    """Return whether the step runs. Raises UndecidedError if its condition cannot be judged."""
    if refusals.names - step.verdicts_read():
        return False
    if step.when is None:
        return True
    values = readable_values(turn.execution, read.values())
    for readable in values["steps"].values():
        if readable["data"] is None and readable["output"] not in {None, "null"}:
            readable["data"] = NOT_JSON
    options = {name: each.spec.options for name, each in read.items()}
    declared = with_steps(turn.execution.outline.request_shape(), options)
    # A review of large amounts must not be skipped because no amount was given.
    return judge(step.when, values, declared, null_in_order=not await _asks_people(turn, step))


async def _asks_people(turn: SchedulerPass, step: Step) -> bool:
    if step.agent or step.approval:
        return step.approval is not None
    return any(human_steps(step, await executions.pinned_workflows(turn.tx, turn.execution)))
