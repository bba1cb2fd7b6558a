"""Feedback that replans the rest: all that depends on a human step makes way for new steps."""

from collections.abc import Sequence
from typing import Any

from interlock.nodes.workflow import children
from interlock.nodes.workflow.children import Turn
from interlock.nodes.workflow.values import request_of
from interlock.state.errors import InvalidError
from interlock.state.stores import executions, steps
from interlock.state.workflows.execution import StepState
from interlock.state.workflows.spec import Step, Workflow, parse_workflow, upstream
from interlock.state.workflows.uses import agents_named, workflows_named

_QUOTED_CHARACTERS = 2000


def _split(every: Sequence[StepState], at: str) -> tuple[list[Step], list[Step]]:
    """The steps that stay, and the rest."""
    above = upstream([step.spec for step in every])
    kept = [step.spec for step in every if at not in above[step.id]]
    return kept, [step.spec for step in every if at in above[step.id]]


def _dump(specs: Sequence[Step]) -> list[dict[str, Any]]:
    return [spec.model_dump(mode="json", exclude_defaults=True) for spec in specs]


async def start_replan(turn: Turn, step: StepState) -> None:
    every = await steps.of_execution(turn.tx, turn.execution.id)
    kept, rest = _split(every, step.id)
    await children.start_errand(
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


def merged(errand: dict[str, Any], proposed: list[dict[str, Any]]) -> Workflow:
    """The whole workflow with the proposed steps in the place of the rest.

    One person's feedback must not take a later checkpoint away from others. So each of those
    stays as it was written, and whoever was behind it stays behind it.
    """
    gates = {each["id"]: each for each in errand["rest"] if "approval" in each}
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
    whole = parse_workflow(outline | {"steps": [*errand["kept"], *new]})
    before = [Step(**each) for each in (*errand["kept"], *errand["rest"])]
    was, now = upstream(before), upstream(whole.steps)
    for gate_id in gates:
        behind = _doers([step for step in before if gate_id in was[step.id]])
        behind -= _doers([step for step in before if gate_id not in was[step.id]])
        ahead = [step for step in whole.steps if gate_id not in now[step.id]]
        if early := behind & _doers(ahead):
            raise InvalidError("steps", f"{min(early)} may only act after the step {gate_id!r}")
    return whole


def _doers(specs: Sequence[Step]) -> set[str]:
    return {slug for _, slug in agents_named(specs)} | workflows_named(specs)


async def apply_plan(turn: Turn, step: StepState, proposed: list[dict[str, Any]]) -> None:
    """The proposal is merged again, in case another step's feedback has come between."""
    tx, execution = turn.tx, turn.execution
    kept, rest = _split(await steps.of_execution(tx, execution.id), step.id)
    outline = execution.outline
    errand = {"at": step.id, "kept": _dump(kept), "rest": _dump(rest)}
    whole = merged(errand | {"outline": outline.model_dump(exclude_defaults=True)}, proposed)
    by = step.result.decided_by[0]
    await steps.retire(tx, execution.id, [each.id for each in rest], "replan", by)
    await steps.lay_out(tx, execution.id, whole.steps)
    if any(root == "steps" and name in {s.id for s in rest} for root, name in outline.output_reads):
        outline.output = None
        await executions.set_outline(tx, execution)
