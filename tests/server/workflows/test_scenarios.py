"""Eleven projects of the kinds that people ask for, each written as a workflow."""

from pathlib import Path

import pytest
import yaml
from support.api import ok
from support.studio import Studio, statuses

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())
ANSWERS = {"feature-decision": "sharing", "iterative-refinement": "fewer forms"}


def agents_of(steps):
    return [
        slug
        for step in steps
        for slug in ([step["agent"]] if "agent" in step else agents_of(step.get("steps", ())))
    ]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_runs_and_every_step_feeds_its_result(org, service, name):
    studio, spec = Studio(org, service), dict(SCENARIOS[name])
    steps = spec.pop("steps")
    agents = agents_of(steps)
    studio.agents(*agents)
    ok(studio.put(*steps, **spec))
    task = ok(studio.build(message=name))
    gate = next((index for index, step in enumerate(steps) if "approval" in step), None)
    if gate is not None:
        assert sorted(call.path[1:] for call in service.calls) == sorted(agents_of(steps[:gate]))
        vote = {"type": "respond", "message": ANSWERS[name]} if name in ANSWERS else {}
        task = studio.decide(task, **vote)
    assert {task["status"], *statuses(task).values()} == {"completed"}
    assert sorted(call.path[1:] for call in service.calls) == sorted(agents)
    assert all(part in task["content"] for part in [ANSWERS.get(name, name), *agents])
