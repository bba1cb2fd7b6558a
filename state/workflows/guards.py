"""Whom the human steps of a workflow hold back, which a new plan must not change."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from interlock.state.base.errors import InvalidError
from interlock.state.workflows.spec import Step, Workflow, upstream
from interlock.state.workflows.uses import agents_named, human_steps, workflows_named

Known = Mapping[str, Workflow]


def check_guards(before: Sequence[Step], after: Sequence[Step], at: str, known: Known) -> None:
    """Who acted only behind a human step still does, and acts on no refusal that stopped them.

    The step `at`, and all that came before it, is already decided.
    """
    was, now = upstream(before), upstream(after)
    everyone = _doers(before, known)
    for gate in (step.id for step in before if any(human_steps(step, known))):
        if gate == at or gate in was[at]:
            continue
        behind = _behind(was, gate)
        guarded = everyone - _doers((step for step in before if step.id not in behind), known)
        allowed = _ways_by_doer(before, gate, known)
        proposed = _ways_by_doer(after, gate, known)
        behind = _behind(now, gate)
        early = _doers((step for step in after if step.id not in behind), known)
        early |= {doer for doer, ways in proposed.items() if ways - allowed.get(doer, set())}
        if early & guarded:
            cause = f"{min(early & guarded)} may only act after the step {gate!r}"
            raise InvalidError("steps", f"{cause}, and with no new `when` that reads it")


def _behind(above: Mapping[str, Set[str]], gate: str) -> set[str]:
    return {gate, *(name for name in above if gate in above[name])}


class _Way(NamedTuple):
    """A condition under which a step runs although a human step before it was refused."""

    when: str | None
    is_own: bool
    """False: it is the condition of a step further up."""


def _ways_by_doer(steps: Sequence[Step], gate: str, known: Known) -> dict[str, set[_Way]]:
    """Return, for each agent behind the gate, the conditions that let it act on a refusal."""
    by_id = {step.id: step for step in steps}
    ways: dict[str, set[_Way]] = {gate: set()}
    by_doer: dict[str, set[_Way]] = {}
    for name in graphlib.TopologicalSorter({s.id: s.needs for s in steps}).static_order():
        step = by_id[name]
        above = [ways[need] for need in step.needs if need in ways]
        if not above:
            continue
        if gate in step.verdicts_read():
            ways[name] = {_Way(step.when, is_own=True)}
        elif all(above):
            ways[name] = {_Way(way.when, is_own=False) for each in above for way in each}
        else:
            ways[name] = set()  # the refusal reaches it unread, and stops it
        for doer in _doers([step], known):
            by_doer.setdefault(doer, set()).update(ways[name])
    return by_doer


def _doers(steps: Iterable[Step], known: Known) -> set[str]:
    """The agents, those of nested workflows too."""
    steps = list(steps)
    nested = (_doers(known[slug].steps, known) for slug in workflows_named(steps))
    return {slug for _, slug in agents_named(steps)}.union(*nested)
