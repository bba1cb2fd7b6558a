"""What delegation adds to a task: each message goes to a member directly, then to its leader.

Every task starts a conversation, so the leader selects each time. The model answers at once.
"""

import argparse

from support.api import Org, User, ok

from benchmarks.clinc150 import GROUPINGS, Grouping, Query, add_dataset_argument
from benchmarks.harness import describe_machine, markdown_table, percentile_ms, timed
from benchmarks.teams import run_task, save_agents, server_with_model, team_from_examples
from interlock.server.testing import ScriptedModel

WARM_UP = 20


def measure_team(
    admin: User, model: ScriptedModel, examples: list[Query], grouping: Grouping, count: int
) -> list[object]:
    """Time `count` direct and delegated tasks on one team, and return its row of the table."""
    agents = team_from_examples(examples, grouping)
    save_agents(admin, agents)
    ok(admin.post("/api/agents/boss/route", json={"message": "hello"}, timeout=600))
    direct_seconds = []
    delegated_seconds = []

    def delegate(text: str) -> None:
        assert "resolvedBy" in run_task(admin, model, "boss", text)["metadata"]

    for query in examples[::3][: WARM_UP + count]:
        # Compiled here, as the leader's members are in its first task.
        run_task(admin, model, query.member(grouping), query.text)
        direct_seconds.append(timed(run_task, admin, model, query.member(grouping), query.text))
        delegated_seconds.append(timed(delegate, query.text))
    row: list[object] = [len(agents) - 1]
    for fraction in (0.5, 0.95):
        direct_ms = percentile_ms(direct_seconds[WARM_UP:], fraction)
        delegated_ms = percentile_ms(delegated_seconds[WARM_UP:], fraction)
        row += [direct_ms, delegated_ms, delegated_ms - direct_ms]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_argument(parser)
    parser.add_argument("--tasks", type=int, default=300, help="of each kind, at most 480")
    options = parser.parse_args()
    examples = options.dataset.random_examples()
    with ScriptedModel() as model, server_with_model(model) as server:
        rows = [
            measure_team(Org(server).admin, model, examples, grouping, options.tasks)
            for grouping in GROUPINGS
        ]
    kinds = ("Direct", "Delegated", "Added")
    head = [
        "Members",
        *(f"{kind}, {percentile} ms" for percentile in ("p50", "p95") for kind in kinds),
    ]
    print(markdown_table(head, rows), describe_machine(), sep="\n\n")


if __name__ == "__main__":
    main()
