"""Feedback that replans the rest: all that depends on a human step makes way for new steps."""

from collections.abc import Mapping, Sequence
from typing import Any

from interlock.state.base.errors import InvalidError
from interlock.state.scheduler import step_tasks
from interlock.state.scheduler.step_tasks import SchedulerPass
from interlock.state.stores.workflows import executions, steps
from interlock.state.workflows.execution import StepState
from interlock.state.workflows.guards import check_guards
from interlock.state.workflows.parsing import parse_workflow
from interlock.state.workflows.reads import steps_in
from interlock.state.workflows.spec import Step, Workflow, upstream
from interlock.state.workflows.uses import check_nesting, human_steps
from interlock.state.workflows.values import request_of

_QUOTED_CHARACTERS = 2000


def _split(every: Sequence[StepState], at: str) -> tuple[list[Step], list[Step]]:
    """The steps that stay, and the rest."""
    above = upstream([step.spec for step in every])
    kept = [step.spec for step in every if at not in above[step.id]]
    return kept, [step.spec for step in every if at in above[step.id]]


def _dump(specs: Sequence[Step]) -> list[dict[str, Any]]:
    return [spec.model_dump(mode="json", exclude_defaults=True) for spec in specs]


async def start_replan(turn: SchedulerPass, step: StepState) -> None:
    every = await steps.of_execution(turn.tx, turn.execution.id)
    kept, rest = _split(every, step.id)
    await step_tasks.start_orchestrator_task(
        turn,
        step,
        "replan",
        step.result.message or "",
        at=step.id,
        project=request_of(turn.execution),
        reviewed=(step.progress.input or "")[:_QUOTED_CHARACTERS],
        outline=turn.execution.outline.model_dump(exclude_defaults=True),
        kept=_dump(kept),
        rest=_dump(rest),
    )


def merge_plan(
    errand: dict[str, Any], proposed: list[dict[str, Any]], known: Mapping[str, Workflow]
) -> Workflow:
    """The whole workflow with the proposed steps in the place of the rest.

    One person's feedback must not take a later checkpoint away from others. So each of those
    stays as it was written, and whoever was behind it stays behind it.
    """
    gates = {each["id"]: each for each in errand["rest"] if any(human_steps(Step(**each), known))}
    ids = {each.get("id") for each in proposed}
    if lost := gates.keys() - ids:
        raise InvalidError("steps", f"the human step {min(lost)!r} must stay")
    new = []
    for each in proposed:
        needs = each.get("needs", [])
        first = [] if ids.intersection(needs) else [errand["at"]]
        if gate := gates.get(each["id"]):
            each = {key: value for key, value in gate.items() if key not in {"input", "when"}}
        new.append(each | {"needs": [*needs, *first]})
    outline = errand["outline"] | {"output": None}
    stored = {*gates, *(each["id"] for each in errand["kept"])}
    whole = parse_workflow(outline | {"steps": [*errand["kept"], *new]}, stored=stored)
    check_nesting(whole.steps, known, None)
    before = [Step(**each) for each in (*errand["kept"], *errand["rest"])]
    check_guards(before, whole.steps, errand["at"], known)
    return whole


async def apply_plan(turn: SchedulerPass, step: StepState, proposed: list[dict[str, Any]]) -> None:
    """The proposal is merged again, in case another step's feedback has come between."""
    tx, execution = turn.tx, turn.execution
    kept, rest = _split(await steps.of_execution(tx, execution.id), step.id)
    outline = execution.outline
    errand: dict[str, Any] = {"at": step.id, "kept": _dump(kept), "rest": _dump(rest)}
    errand["outline"] = outline.model_dump(exclude_defaults=True)
    whole = merge_plan(errand, proposed, await executions.pinned_workflows(tx, execution))
    by = step.result.decided_by[0]
    await steps.move_to_history(tx, execution.id, [each.id for each in rest], "replan", by)
    await steps.lay_out(tx, execution.id, whole.steps)
    if steps_in(outline.output_reads) & {each.id for each in rest}:
        outline.output = None
        await executions.set_outline(tx, execution)
