"""Start-up, a task and a save with 10 agents stored and with 5,000, in teams of ten.

The two servers take turns, so that both meet the same machine.
"""

import argparse
import statistics
from contextlib import ExitStack

from support.api import Org, User

from benchmarks.harness import machine, percentile_ms, table, timed
from benchmarks.teams import ask, install, serving
from interlock.server.testing import ScriptedModel

SIZES = (10, 5000)
WARM_UP = 20


def agents(count: int) -> dict[str, dict]:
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


def move(admin: User, turn: int) -> None:
    """A save that changes the hierarchy, which is the kind that checks it."""
    admin.save("agent-9", type="context", reports_to=f"agent-{turn % 2}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--starts", type=int, default=5)
    options = parser.parse_args()
    with ScriptedModel() as model, ExitStack() as stack:
        admins = [Org(stack.enter_context(serving(model))).admin for _ in SIZES]
        for admin, size in zip(admins, SIZES, strict=True):
            install(admin, agents(size))
        starts, tasks, saves = ([[] for _ in SIZES] for _ in range(3))
        for _ in range(options.starts):
            for admin, seconds in zip(admins, starts, strict=True):
                admin.server.stop()
                seconds.append(timed(admin.server.start))
        for _ in range(WARM_UP + options.tasks):
            for admin, seconds in zip(admins, tasks, strict=True):
                seconds.append(timed(ask, admin, model, "agent-0", "A question on product 3"))
        for turn in range(WARM_UP + options.tasks):
            for admin, seconds in zip(admins, saves, strict=True):
                seconds.append(timed(move, admin, turn))
    figures = {
        "Start-up, median ms": [1000 * statistics.median(each) for each in starts],
        "A delegated task, p50 ms": [percentile_ms(each[WARM_UP:], 0.5) for each in tasks],
        "A delegated task, p95 ms": [percentile_ms(each[WARM_UP:], 0.95) for each in tasks],
        "A save, p50 ms": [percentile_ms(each[WARM_UP:], 0.5) for each in saves],
    }
    rows = [(name, few, many, f"{many / few - 1:+.0%}") for name, (few, many) in figures.items()]
    print(table(["", *(f"{n:,} agents" for n in SIZES), "Change"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
