"""The check that a new plan leaves every agent behind the human steps that held it back."""

import graphlib
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from interlock.state.base.errors import InvalidError
from interlock.state.workflows.spec import Step, Workflow, upstream
from interlock.state.workflows.uses import agents_named, human_steps, workflows_named

NestedWorkflows = Mapping[str, Workflow]
"""The saved workflows that steps may name, by slug."""


def check_guards(
    before: Sequence[Step], after: Sequence[Step], at: str, known: NestedWorkflows
) -> None:
    """Raise InvalidError if a new plan would let an agent get past a human step.

    An agent that acted only behind a human step still must, and may act on no refusal that
    stopped it before. The step `at`, and all that came before it, is already decided.
    """
    old_upstream = upstream(before)
    new_upstream = upstream(after)
    all_agents = _agents_of(before, known)
    gates = (step.id for step in before if any(human_steps(step, known)))
    for gate in gates:
        if gate == at or gate in old_upstream[at]:
            continue
        guarded = all_agents - _agents_of(_not_behind(gate, before, old_upstream), known)
        unguarded = _agents_of(_not_behind(gate, after, new_upstream), known)
        old_bypasses = _bypasses_by_agent(before, gate, known)
        for agent, bypasses in _bypasses_by_agent(after, gate, known).items():
            if bypasses - old_bypasses.get(agent, set()):
                unguarded.add(agent)
        if escaped := guarded & unguarded:
            cause = f"{min(escaped)} may only act after the step {gate!r}"
            raise InvalidError("steps", f"{cause}, and with no new `when` that reads it")


def _not_behind(
    gate: str, steps: Sequence[Step], upstream_ids: Mapping[str, Set[str]]
) -> list[Step]:
    """Return the other steps that do not wait for the human step `gate`."""
    return [step for step in steps if step.id != gate and gate not in upstream_ids[step.id]]


class _Bypass(NamedTuple):
    """A condition under which a step runs although a human step before it was refused."""

    when: str | None
    is_own: bool
    """False: it is the condition of a step further up."""


def _bypasses_by_agent(
    steps: Sequence[Step], gate: str, known: NestedWorkflows
) -> dict[str, set[_Bypass]]:
    """Return, for each agent behind the gate, the conditions that let it act on a refusal."""
    by_id = {step.id: step for step in steps}
    by_step: dict[str, set[_Bypass]] = {gate: set()}
    by_agent: dict[str, set[_Bypass]] = {}
    needs = {step.id: step.needs for step in steps}
    for step_id in graphlib.TopologicalSorter(needs).static_order():
        step = by_id[step_id]
        inherited = [by_step[need] for need in step.needs if need in by_step]
        if not inherited:
            continue  # it is not behind the gate
        if gate in step.verdicts_read():
            by_step[step_id] = {_Bypass(step.when, is_own=True)}
        elif all(inherited):
            by_step[step_id] = {
                _Bypass(bypass.when, is_own=False) for bypasses in inherited for bypass in bypasses
            }
        else:
            by_step[step_id] = set()  # the refusal reaches it unread, and stops it
        for agent in _agents_of([step], known):
            by_agent.setdefault(agent, set()).update(by_step[step_id])
    return by_agent


def _agents_of(steps: Sequence[Step], known: NestedWorkflows) -> set[str]:
    """Return the slugs of the agents that these steps run, those of nested workflows too."""
    agents = {slug for _, slug in agents_named(steps)}
    for workflow in workflows_named(steps):
        agents |= _agents_of(known[workflow].steps, known)
    return agents
