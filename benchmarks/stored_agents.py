"""Start-up, a task and a save with 10 agents stored and with 5,000, in teams of ten.

The two servers are measured alternately, so that both meet the same machine.
"""

import argparse
import statistics
from contextlib import ExitStack

from support.api import Org, User

from benchmarks.harness import describe_machine, markdown_table, percentile_ms, timed
from benchmarks.teams import run_task, save_agents, server_with_model
from interlock.server.testing import ScriptedModel

SIZES = (10, 5000)
WARM_UP = 20


def teams_of_ten(count: int) -> dict[str, dict]:
    """Return the specs of `count` agents, of which every tenth leads the next nine."""
    return {
        f"agent-{n}": {"type": "orchestrator", "routing": "semantic"}
        if n % 10 == 0
        else {
            "type": "context",
            "description": f"Answers questions on product {n}",
            "reports_to": f"agent-{n - n % 10}",
        }
        for n in range(count)
    }


def move_member(admin: User, attempt: int) -> None:
    """Save a member under another leader. Only a save that changes the hierarchy checks it."""
    admin.save("agent-9", type="context", reports_to=f"agent-{attempt % 2}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--starts", type=int, default=5)
    options = parser.parse_args()
    with ScriptedModel() as model, ExitStack() as stack:
        admins = [Org(stack.enter_context(server_with_model(model))).admin for _ in SIZES]
        for admin, size in zip(admins, SIZES, strict=True):
            save_agents(admin, teams_of_ten(size))
        # For each server, the seconds that each start, task and save took.
        starts = [[] for _ in SIZES]
        tasks = [[] for _ in SIZES]
        saves = [[] for _ in SIZES]
        for _ in range(options.starts):
            for admin, seconds in zip(admins, starts, strict=True):
                admin.server.stop()
                seconds.append(timed(admin.server.start))
        for _ in range(WARM_UP + options.tasks):
            for admin, seconds in zip(admins, tasks, strict=True):
                seconds.append(timed(run_task, admin, model, "agent-0", "A question on product 3"))
        for attempt in range(WARM_UP + options.tasks):
            for admin, seconds in zip(admins, saves, strict=True):
                seconds.append(timed(move_member, admin, attempt))
    figures = {
        "Start-up, median ms": [1000 * statistics.median(seconds) for seconds in starts],
        "A delegated task, p50 ms": [percentile_ms(seconds[WARM_UP:], 0.5) for seconds in tasks],
        "A delegated task, p95 ms": [percentile_ms(seconds[WARM_UP:], 0.95) for seconds in tasks],
        "A save, p50 ms": [percentile_ms(seconds[WARM_UP:], 0.5) for seconds in saves],
    }
    rows = [(name, few, many, f"{many / few - 1:+.0%}") for name, (few, many) in figures.items()]
    print(
        markdown_table(["", *(f"{n:,} agents" for n in SIZES), "Change"], rows),
        describe_machine(),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
