"""What delegation adds to a task: each message goes to a member directly, then to its leader.

Every task starts a conversation, so the leader selects each time. The model answers at once.
"""

import argparse

from support.api import Org, User, ok

from benchmarks.harness import machine, percentile_ms, table, timed
from benchmarks.teams import ask, install, queries, serving, team
from interlock.server.testing import ScriptedModel

WARM_UP = 20


def measure(admin: User, model: ScriptedModel, by: str, count: int) -> list[object]:
    agents = team(by)
    install(admin, agents)
    ok(admin.post("/api/agents/boss/route", json={"message": "hello"}, timeout=600))
    direct, delegated = [], []

    def delegate(text: str) -> None:
        assert "resolvedBy" in ask(admin, model, "boss", text)["metadata"]

    for query in queries("train")[::3][: WARM_UP + count]:
        # Compiled here, as the leader's members are in its first task.
        ask(admin, model, getattr(query, by), query.text)
        direct.append(timed(ask, admin, model, getattr(query, by), query.text))
        delegated.append(timed(delegate, query.text))
    row: list[object] = [len(agents) - 1]
    for fraction in (0.5, 0.95):
        alone, led = (percentile_ms(each[WARM_UP:], fraction) for each in (direct, delegated))
        row += [alone, led, led - alone]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=300, help="of each kind, at most 480")
    count = parser.parse_args().tasks
    with ScriptedModel() as model, serving(model) as server:
        rows = [measure(Org(server).admin, model, by, count) for by in ("domain", "intent")]
    kinds = ("Direct", "Delegated", "Added")
    head = ["Members", *(f"{kind}, {at} ms" for at in ("p50", "p95") for kind in kinds)]
    print(table(head, rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
