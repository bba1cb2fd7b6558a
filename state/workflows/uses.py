"""The agents and workflows that a workflow names."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_schema import schema_error
from interlock.state.base.templates import expressions
from interlock.state.workflows.spec import Step, Workflow, walk

MAX_NESTING = 5
MAX_STEPS_IN_ALL = 10_000


def agents_named(steps: Sequence[Step]) -> Iterator[tuple[str, str]]:
    """The field, and the slug in it."""
    for at, step in walk(steps):
        if step.agent:
            yield f"{at}.agent", step.agent
        if step.review:
            yield f"{at}.review.agent", step.review.agent


def workflows_named(steps: Sequence[Step]) -> set[str]:
    return {step.workflow for _, step in walk(steps) if step.workflow}


def human_steps(step: Step, known: Mapping[str, Workflow]) -> Iterator[Step]:
    """The step itself if it is one, or those nested in it."""
    if step.approval:
        yield step
    for inner in known[step.workflow].steps if step.workflow else step.steps or ():
        yield from human_steps(inner, known)


def check_agents(steps: Sequence[Step], known: Collection[str], hint: str) -> None:
    faults = [
        (at, f"there is no agent {slug!r}{hint}")
        for at, slug in agents_named(steps)
        if slug not in known
    ]
    if faults:
        raise InvalidError(*faults[0], *faults[1:20])


def check_nesting(steps: Sequence[Step], known: Mapping[str, Workflow], own: str | None) -> None:
    """Nested workflows exist, get their inputs, and neither loop nor multiply without bound."""
    count = 0

    def visit(steps: Sequence[Step], chain: tuple[str | None, ...], field: str | None) -> None:
        nonlocal count
        count += len(steps)
        if count > MAX_STEPS_IN_ALL:
            raise InvalidError("steps", f"with what is nested, they exceed {MAX_STEPS_IN_ALL}")
        if len(chain) > MAX_NESTING:
            raise InvalidError(field or "steps", f"nests more than {MAX_NESTING} levels deep")
        for index, step in enumerate(steps):
            at = field or f"steps.{index}.{'steps' if step.steps else 'workflow'}"
            if step.steps:
                visit(step.steps, (*chain, None), at)
            elif step.workflow:
                if step.workflow in chain:
                    cycle = " -> ".join(filter(None, (*chain, step.workflow)))
                    raise InvalidError(at, f"makes a cycle: {cycle}")
                if step.workflow not in known:
                    raise InvalidError(at, f"there is no workflow {step.workflow!r}")
                _check_handover(step, known[step.workflow], at)
                visit(known[step.workflow].steps, (*chain, step.workflow), at)
            if step.on_error != "fail" and (gate := next(human_steps(step, known), None)):
                cause = f"on_error: {step.on_error} would be a way past the human step {gate.id!r}"
                raise InvalidError(at, cause)

    visit(steps, (own,), None)


def _check_handover(step: Step, nested: Workflow, at: str) -> None:
    for field in ("inputs", "directions"):
        declared, given = getattr(nested, field), getattr(step, field)
        if strays := given.keys() - {each.name for each in declared}:
            raise InvalidError(at, f"{step.workflow} has no {field}.{min(strays)}")
        for each in declared:
            if each.is_required and each.name not in given:
                raise InvalidError(at, f"{step.workflow} needs {field}.{each.name}")
            value = given.get(each.name)
            if value is not None and not expressions(value):
                if problem := schema_error(value, each.json_schema):
                    raise InvalidError(at, f"{field}.{each.name}: {problem[:300]}")
