"""Whom the human steps of a workflow hold back, which a new plan must not change."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence, Set

from interlock.state.errors import InvalidError
from interlock.state.workflows.spec import Step, Workflow, upstream
from interlock.state.workflows.uses import agents_named, human_steps, workflows_named

Known = Mapping[str, Workflow]


def check_guards(before: Sequence[Step], after: Sequence[Step], at: str, known: Known) -> None:
    """Who acted only behind a human step still does, and acts on no refusal that stopped them.

    The step `at`, and all that came before it, is already decided.
    """
    was, now = upstream(before), upstream(after)
    written = {(step.when, doer) for step in before for doer in _doers([step], known)}
    everyone = _doers(before, known)
    reworded = {
        step.id
        for step in after
        if any((step.when, doer) not in written for doer in _doers([step], known))
    }
    for gate in (step.id for step in before if any(human_steps(step, known))):
        if gate == at or gate in was[at]:
            continue
        for old, new in (
            (_behind(was, gate), _behind(now, gate)),
            (_held(before, gate, set()), _held(after, gate, reworded)),
        ):
            guarded = everyone - _doers((s for s in before if s.id not in old), known)
            if early := guarded & _doers((s for s in after if s.id not in new), known):
                cause = f"{min(early)} may only act after the step {gate!r}"
                raise InvalidError("steps", f"{cause}, and with no new `when` that reads it")


def _behind(above: Mapping[str, Set[str]], gate: str) -> set[str]:
    return {gate, *(name for name in above if gate in above[name])}


def _held(steps: Sequence[Step], gate: str, reworded: Set[str]) -> set[str]:
    """The steps that its refusal stops, or leaves to a condition that the author wrote."""
    by_id, stopped, conditional = {step.id: step for step in steps}, {gate}, set()
    for name in graphlib.TopologicalSorter({s.id: s.needs for s in steps}).static_order():
        if gate in by_id[name].steps_read("when"):
            conditional.add(name)
        elif stopped.intersection(by_id[name].needs):
            stopped.add(name)
    return stopped | (conditional - reworded)


def _doers(steps: Iterable[Step], known: Known) -> set[str]:
    """The agents, those of nested workflows too."""
    steps = list(steps)
    nested = (_doers(known[slug].steps, known) for slug in workflows_named(steps))
    return {slug for _, slug in agents_named(steps)}.union(*nested)
