"""How often a model's plans for the starter project team are valid, as the server ships.

Valid means that the plan passes every check and can be built. It does not mean that it is good.
"""

import argparse
import json
import time

from support.api import Org, ok

from benchmarks.harness import machine, scratch_folder, table
from interlock.server.testing import Server

REQUESTS = [
    "Analyse Q4 sales and send a summary",
    "Find our largest open deal and tell the team in Slack",
    "Research heat pumps and write a one-page brief",
    "Move Example Bakery to the plus tier after a review",
    "Write a function that parses dates, and have it reviewed",
    "Compare Q1 and Q2 sales and email the result to team@example.com",
    "Draft a welcome message for a new customer",
    "List the customers and report on which tiers they have",
    "Prepare the weekly pipeline update",
    "Work out why sales fell in Q3 and propose what to do",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a provider:name; default: the built-in local model")
    parser.add_argument("--requests", type=int, default=len(REQUESTS))
    options, rows = parser.parse_args(), []
    env = {"INTERLOCK_MODEL": options.model} if options.model else {}
    with scratch_folder() as folder, Server(folder, env=env) as server:
        admin = Org(server, "demo").admin
        for request in REQUESTS[: options.requests]:
            body, started = {"mode": "plan", "message": request}, time.perf_counter()
            task = ok(admin.post(admin.tasks("project-orchestrator"), json=body, timeout=3600))
            steps = json.loads(task["content"])["steps"] if task["artifact"] else []
            outcome = f"{len(steps)} steps" if steps else task["error"].partition("tries: ")[2][:80]
            tries = task["metadata"]["usage"]["calls"]
            rows.append([request, bool(steps), tries, time.perf_counter() - started, outcome])
            print(*rows[-1], flush=True)
    print(table(["Request", "Valid", "Tries", "Seconds", "Outcome"], rows))
    first = sum(valid and tries == 1 for _, valid, tries, *_ in rows)
    print(f"\nValid: {sum(row[1] for row in rows)} of {len(rows)}; at the first try: {first}.")
    print(machine())


if __name__ == "__main__":
    main()
