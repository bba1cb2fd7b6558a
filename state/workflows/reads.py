"""What a workflow's templates and conditions can read. A name beside these would be null."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Literal, get_args

from interlock.state.base.conditions.shapes import ANY, TEXT, TEXTS, USER, Shape, record, shape_of
from interlock.state.base.templates import Path
from interlock.state.workflows.inputs import Direction

StepStatus = Literal[
    "pending", "running", "waiting", "completed", "rejected", "skipped", "failed", "cancelled"
]
Verdict = Literal["approve", "reject", "respond"]

STEP_FIELDS = {
    "output": TEXT,
    "status": Shape("string", options=get_args(StepStatus)),
    "error": TEXT,
    "decision": Shape("string", options=get_args(Verdict)),
    "choice": TEXT,
    "message": TEXT,
    "decided_by": TEXTS,
    "data": ANY,
}
_VERDICT_FIELDS = frozenset({"status", "decision", "message", "decided_by"})


def steps_in(paths: Iterable[Path]) -> set[str]:
    return {path[1] for path in paths if path[0] == "steps" and len(path) > 1}


def verdicts_in(paths: Iterable[Path]) -> set[str]:
    """Return the steps of which these paths read what people said, and not only the output."""
    return steps_in(path for path in paths if len(path) < 3 or path[2] in _VERDICT_FIELDS)


def request_shape(inputs: Sequence[Direction], directions: Sequence[Direction]) -> Shape:
    """Return the shape of all that a workflow reads, with no steps in it yet."""
    return record(
        {
            "message": TEXT,
            "inputs": _declared(inputs),
            "directions": _declared(directions),
            "steps": record({}),
            "user": USER,
        }
    )


def _declared(declared: Sequence[Direction]) -> Shape:
    return record(
        {each.name: shape_of(each.json_schema, lists_every_field=False) for each in declared}
    )


def with_steps(request: Shape, options: Mapping[str, Sequence[str]]) -> Shape:
    """Return the shape with these steps in it. Each comes with the options that it offers."""
    steps = {
        name: record(STEP_FIELDS | {"choice": replace(TEXT, options=offered)})
        for name, offered in options.items()
    }
    return record({**request.fields, "steps": record(steps)})


def check_reads(paths: Sequence[Path], request: Shape, upstream: Set[str]) -> None:
    """Raise ValueError for the first path that leads nowhere."""
    if ("steps",) in paths:
        raise ValueError("name the step to read, as in steps.fetch.output")
    named = steps_in(paths)
    if early := [name for name in sorted(named) if name not in upstream]:
        raise ValueError(f"reads the step {early[0]!r}, which is not upstream; add it to `needs`")
    known = with_steps(request, dict.fromkeys(named, ()))
    for path in paths:
        _follow(path, known)


def _follow(path: Path, shape: Shape) -> None:
    for depth, name in enumerate(path):
        if shape.kind in {None, "object"} and not shape.closed:
            return
        if name not in shape.fields:
            above, known = ".".join(path[:depth]), ", ".join(shape.fields)
            if not above:
                raise ValueError(f"{name!r} is unknown here; use {known}")
            if above in {"inputs", "directions"}:
                raise ValueError(f"reads {above}.{name}, which the workflow does not declare")
            raise ValueError(f"reads {above}.{name}, but {above} has {known or 'no fields'}")
        shape = shape.fields[name]
