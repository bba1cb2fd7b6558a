"""A workflow: the body of `PUT /api/workflows/{slug}`, and the content of a project's plan."""

import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from interlock.state.base.conditions import check_condition
from interlock.state.base.conditions.shapes import Shape
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input, Strict
from interlock.state.base.templates import Path, expressions, paths_read
from interlock.state.specs.agents import READ_ONLY, Slug
from interlock.state.specs.policy import MAX_TIMEOUT_SECONDS, ApprovalPolicy
from interlock.state.workflows.inputs import Direction, WorkflowInput
from interlock.state.workflows.reads import (
    check_reads,
    request_shape,
    steps_in,
    verdicts_in,
    with_steps,
)

MAX_STEPS = 2000

Text = Annotated[str, Field(min_length=1)]

_TEMPLATED = ("when", "input", "inputs", "directions", "question")
_ON_FAILURE = {"retries", "backoff_seconds", "timeout_seconds", "on_error"}
_OWN_FIELDS = {
    "agent": {"review", "questions", *_ON_FAILURE},
    "workflow": {"inputs", "directions", *_ON_FAILURE},
    "steps": _ON_FAILURE,
    "approval": {"question", "options", "feedback"},
}


class Review(Strict):
    """Another agent comments on the step's work, and the step revises it."""

    agent: Slug
    criteria: str = ""
    max_revisions: int = Field(default=2, ge=0, le=10)
    otherwise: Literal["fail", "accept"] = "fail"


class Step(Strict):
    id: Slug
    name: str | None = Field(default=None, max_length=200)
    needs: list[Slug] = []
    when: str | None = None
    input: str | None = None

    agent: Slug | None = None
    questions: Literal["orchestrator", "user"] | None = None
    review: Review | None = None

    workflow: Slug | None = None
    inputs: dict[str, Any] = {}
    directions: dict[str, str] = {}

    steps: list["Step"] | None = Field(default=None, min_length=1, max_length=MAX_STEPS)

    approval: ApprovalPolicy | None = None
    question: str | None = None
    options: list[Text] = Field(default=[], max_length=200)
    feedback: Literal["continue", "replan"] | None = None

    retries: int = Field(default=0, ge=0, le=20)
    backoff_seconds: float = Field(default=1, ge=0, le=86_400)
    timeout_seconds: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT_SECONDS)
    on_error: Literal["fail", "skip", "ask"] = "fail"

    @model_validator(mode="before")
    @classmethod
    def _gate_is_not_lost(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("approval", True) is None:
            if not any(data.get(kind) for kind in ("agent", "workflow", "steps")):
                raise ValueError("approval is empty; write `approval: {}` for a human step")
        return data

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = [kind for kind in _OWN_FIELDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError("a step has exactly one of agent, workflow, steps and approval")
        foreign = set().union(*_OWN_FIELDS.values()) - _OWN_FIELDS[kinds[0]]
        for name in sorted(foreign & self.model_fields_set):
            if getattr(self, name) != Step.model_fields[name].default:
                raise ValueError(f"a step with `{kinds[0]}` takes no `{name}`")
        if self.approval and (self.approval.when or self.approval.tools):
            raise ValueError("its approval takes no `when` or `tools`; use the step's `when`")
        if self.feedback and self.options:
            raise ValueError("a step takes `options` or `feedback`, not both")
        if self.feedback and self.approval and self.approval.quorum > 1:
            raise ValueError("feedback is one person's word, so it needs a quorum of 1")
        self.needs = list(dict.fromkeys(self.needs))
        return self

    def reads(self, field: str) -> list[Path]:
        value = getattr(self, field)
        return paths_read([value] if field == "when" and value is not None else expressions(value))

    def steps_read(self, *fields: str) -> set[str]:
        return steps_in(path for field in fields or _TEMPLATED for path in self.reads(field))

    def verdicts_read(self) -> set[str]:
        """Return the steps whose refusal this step's condition can take charge of."""
        return verdicts_in(self.reads("when"))


class Outline(Input):
    """All of a workflow but its steps."""

    name: str | None = Field(default=None, max_length=200)
    description: str = ""
    category: str | None = Field(default=None, max_length=100)
    orchestrator: Slug | None = None
    """Who runs it for a caller that names nobody, such as an MCP client."""
    inputs: list[WorkflowInput] = Field(default=[], max_length=100)
    directions: list[Direction] = Field(default=[], max_length=100)
    success_criteria: list[Text] = Field(default=[], max_length=100)
    max_parallel: int = Field(default=8, ge=1, le=100)
    output: str | None = None
    """The deliverable. Default: the outputs of the steps that nothing needs."""

    @property
    def output_reads(self) -> list[Path]:
        return paths_read(expressions(self.output))

    def request_shape(self) -> Shape:
        return request_shape(self.inputs, self.directions)


class Workflow(Outline):
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)

    @property
    def outline(self) -> Outline:
        return Outline(**{name: getattr(self, name) for name in Outline.model_fields})

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def parse_workflow(data: Any, *, stored: Collection[str] = ()) -> Workflow:
    """Parse a workflow as a client sends it, which may be what `GET` returned.

    Whom it names is not checked, and neither are the conditions of the `stored` steps: a mistake
    in one of those fails its step.
    """
    if not isinstance(data, dict):
        raise InvalidError("", "A workflow is a mapping with at least `steps`.")
    kept = {k: v for k, v in data.items() if k not in READ_ONLY and v is not None}
    workflow = Workflow.parse(kept)
    for field in ("inputs", "directions"):
        _check_distinct([each.name for each in getattr(workflow, field)], field, "name")
    request = workflow.request_shape()
    _check_steps(request, workflow.steps, "steps", stored)
    try:
        every = {step.id for step in workflow.steps}
        check_reads(workflow.output_reads, request, every)
    except ValueError as error:
        raise InvalidError("output", str(error)) from None
    return workflow


def walk(steps: Sequence[Step], at: str = "steps") -> Iterator[tuple[str, Step]]:
    """Each step, those of sub-projects too, with its place in the spec."""
    for index, step in enumerate(steps):
        yield f"{at}.{index}", step
        yield from walk(step.steps or (), f"{at}.{index}.steps")


@dataclass(frozen=True, eq=False)
class _Steps(Set[str]):
    """One bit for each step: as sets of names, a long chain's would take hundreds of megabytes."""

    bits: int
    places: Mapping[str, int]

    def __contains__(self, name: object) -> bool:
        return name in self.places and bool(self.bits >> self.places[str(name)] & 1)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.places if name in self)

    def __len__(self) -> int:
        return self.bits.bit_count()


def upstream(steps: Sequence[Step]) -> Mapping[str, Set[str]]:
    """For each step, all that must end before it starts."""
    needs = {step.id: step.needs for step in steps}
    places, bits = {name: place for place, name in enumerate(needs)}, dict.fromkeys(needs, 0)
    for name in graphlib.TopologicalSorter(needs).static_order():
        for need in needs[name]:
            bits[name] |= bits[need] | 1 << places[need]
    return {name: _Steps(bits[name], places) for name in needs}


def _check_distinct(names: Sequence[str], at: str, field: str) -> None:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            raise InvalidError(f"{at}.{index}.{field}", f"{name!r} comes twice")
        seen.add(name)


def _check_steps(
    request: Shape, steps: Sequence[Step], at: str, stored: Collection[str] = ()
) -> None:
    _check_distinct([step.id for step in steps], at, "id")
    options = {step.id: step.options for step in steps}
    for index, step in enumerate(steps):
        if strays := set(step.needs) - options.keys():
            raise InvalidError(f"{at}.{index}.needs", f"there is no step {min(strays)!r}")
    try:
        above = upstream(steps)
    except graphlib.CycleError as error:
        raise InvalidError(at, f"their needs make a cycle: {' -> '.join(error.args[1])}") from None
    for index, step in enumerate(steps):
        for field in _TEMPLATED:
            try:
                if field == "when" and step.when is not None and step.id not in stored:
                    _check_when(step.when, request, above[step.id], options)
                elif paths := step.reads(field):
                    check_reads(paths, request, above[step.id])
            except ValueError as error:
                raise InvalidError(f"{at}.{index}.{field}", str(error)) from None
        if step.steps:
            inner = [each.id for _, each in walk(step.steps) if step.id in stored]
            _check_steps(request, step.steps, f"{at}.{index}.steps", inner)


def _check_when(
    when: str, request: Shape, above: Set[str], options: Mapping[str, Sequence[str]]
) -> None:
    """Check the spelling first: a text in double quotes would pass for an unknown name."""
    check_condition(when)
    paths = paths_read([when])
    check_reads(paths, request, above)
    check_condition(when, with_steps(request, {name: options[name] for name in steps_in(paths)}))
