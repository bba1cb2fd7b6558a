"""How often a model's plans for the starter project team are valid, as the server ships.

Valid means that the plan passes every check and can be built. Staffed means that it also has a
step for each member, or template, that the request cannot do without; those are model-labelled.
"""

import argparse
import json
import time

from support.api import Org, ok

from benchmarks.harness import machine, scratch_folder, table
from interlock.server.testing import Server

READ = {"sql-agent", "sql-reader", "data-analysis-report"}
WRITE = {"report-generator", "sales-report-generator", "data-analysis-report", "research"}
# A plan needs one of each set.
REQUESTS = {
    "Analyse Q4 sales and send a summary": [READ, {"email-sender", "slack-notifier"}],
    "Find our largest open deal and tell the team in Slack": [READ, {"slack-notifier"}],
    "Research heat pumps and write a one-page brief": [{"researcher", "research"}, WRITE],
    "Move Example Bakery to the plus tier after a review": [{"sql-agent"}],
    "Write a function that parses dates, and have it reviewed": [{"coder"}, {"code-reviewer"}],
    "Compare Q1 and Q2 sales and email the result to team@example.com": [READ, {"email-sender"}],
    "Draft a welcome message for a new customer": [{"report-generator"}],
    "List the customers and report on which tiers they have": [{"sql-agent", "sql-reader"}],
    "Prepare the weekly pipeline update": [{"sql-agent", "sql-reader"}, WRITE],
    "Work out why sales fell in Q3 and propose what to do": [READ],
}


def workers(steps: list[dict]) -> list[str]:
    return [
        name
        for step in steps
        for name in workers(step.get("steps", []))
        or [step.get("agent") or step.get("workflow") or "a person"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a provider:name; default: the built-in local model")
    parser.add_argument("--requests", type=int, default=len(REQUESTS))
    options, rows = parser.parse_args(), []
    env = {"INTERLOCK_MODEL": options.model} if options.model else {}
    with scratch_folder() as folder, Server(folder, env=env) as server:
        admin = Org(server, "demo").admin
        for request, needed in list(REQUESTS.items())[: options.requests]:
            body, started = {"mode": "plan", "message": request}, time.perf_counter()
            task = ok(admin.post(admin.tasks("project-orchestrator"), json=body, timeout=3600))
            seconds, tries = time.perf_counter() - started, task["metadata"]["usage"]["calls"]
            team = workers(json.loads(task["content"])["steps"]) if task["artifact"] else []
            staffed = all(each.intersection(team) for each in needed)
            outcome = ", ".join(team) or task["error"].partition("tries: ")[2][:80]
            rows.append([request, bool(team), staffed, tries, seconds, outcome])
            print(*rows[-1], flush=True)
    print(table(["Request", "Valid", "Staffed", "Tries", "Seconds", "Outcome"], rows))
    valid, staffed = (sum(row[column] for row in rows) for column in (1, 2))
    first = sum(row[1] and row[3] == 1 for row in rows)
    print(f"\nOf {len(rows)}: {valid} valid, {first} at the first try, {staffed} staffed.")
    print(machine())


if __name__ == "__main__":
    main()
