"""What a workflow's templates and conditions can read. A name beside these would be null."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from interlock.state.templates import Path
from interlock.state.workflows.inputs import FILE_FIELDS, Direction, WorkflowInput

Shape = Mapping[str, Any] | None
"""A value's fields, each with its own shape. None if it may have any."""

_PLAIN = ("output", "status", "error", "decision", "choice", "message", "decided_by")
STEP_FIELDS = (*_PLAIN, "data")


def steps_in(paths: Iterable[Path]) -> set[str]:
    return {path[1] for path in paths if path[0] == "steps" and len(path) > 1}


def check_reads(
    paths: Sequence[Path],
    inputs: Sequence[WorkflowInput],
    directions: Sequence[Direction],
    upstream: Set[str],
) -> None:
    """Raise ValueError for the first path that leads nowhere."""
    if ("steps",) in paths:
        raise ValueError("name the step to read, as in steps.fetch.output")
    named = steps_in(paths)
    if early := [name for name in sorted(named) if name not in upstream]:
        raise ValueError(f"reads the step {early[0]!r}, which is not upstream; add it to `needs`")
    known = {
        "message": _flat(),
        "inputs": {each.name: _shape_of(each) for each in inputs},
        "directions": _flat(*(each.name for each in directions)),
        "steps": dict.fromkeys(named, _flat(*_PLAIN) | {"data": None}),
        "user": _flat("id", "org", "roles"),
    }
    for path in paths:
        _follow(path, known)


def _flat(*names: str) -> dict[str, Shape]:
    return {name: {} for name in names}


def _shape_of(declared: WorkflowInput) -> Shape:
    if declared.type == "data":
        return None
    return _flat(*FILE_FIELDS) if declared.type == "file" else _flat()


def _follow(path: Path, shape: Shape) -> None:
    for depth, name in enumerate(path):
        if shape is None:
            return
        if name not in shape:
            above, known = ".".join(path[:depth]), ", ".join(shape)
            if not above:
                raise ValueError(f"{name!r} is unknown here; use {known}")
            if above in {"inputs", "directions"}:
                raise ValueError(f"reads {above}.{name}, which the workflow does not declare")
            raise ValueError(f"reads {above}.{name}, but {above} has {known or 'no fields'}")
        shape = shape[name]
