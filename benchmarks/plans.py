"""How often a model's plans for the starter project team are valid, as the server ships.

Valid means that the plan passes every check and can be built. Staffed means that it also has a
step for each member, or template, that the request cannot do without; those are model-labelled.
"""

import argparse
import json
import time
from typing import NamedTuple

from support.api import Org, User, ok

from benchmarks.harness import describe_machine, markdown_table, scratch_folder
from interlock.server.testing import Server

DATA_READERS = {"sql-agent", "sql-reader", "data-analysis-report"}
WRITERS = {"report-generator", "sales-report-generator", "data-analysis-report", "research"}
# A plan needs one of each set.
REQUESTS = {
    "Analyse Q4 sales and send a summary": [DATA_READERS, {"email-sender", "slack-notifier"}],
    "Find our largest open deal and tell the team in Slack": [DATA_READERS, {"slack-notifier"}],
    "Research heat pumps and write a one-page brief": [{"researcher", "research"}, WRITERS],
    "Move Example Bakery to the plus tier after a review": [{"sql-agent"}],
    "Write a function that parses dates, and have it reviewed": [{"coder"}, {"code-reviewer"}],
    "Compare Q1 and Q2 sales and email the result to team@example.com": [
        DATA_READERS,
        {"email-sender"},
    ],
    "Draft a welcome message for a new customer": [{"report-generator"}],
    "List the customers and report on which tiers they have": [{"sql-agent", "sql-reader"}],
    "Prepare the weekly pipeline update": [{"sql-agent", "sql-reader"}, WRITERS],
    "Work out why sales fell in Q3 and propose what to do": [DATA_READERS],
}


class Result(NamedTuple):
    """What came of one request. It is a row of the printed table."""

    request: str
    is_valid: bool
    is_staffed: bool
    tries: int
    seconds: float
    outcome: str


def assignees(steps: list[dict]) -> list[str]:
    """Return the agent, template or person that does each step, nested steps included."""
    names = []
    for step in steps:
        if step.get("steps"):
            names += assignees(step["steps"])
        else:
            names.append(step.get("agent") or step.get("workflow") or "a person")
    return names


def request_plan(admin: User, request: str) -> Result:
    """Ask the project orchestrator for a plan, and judge it."""
    body = {"mode": "plan", "message": request}
    started = time.perf_counter()
    task = ok(admin.post(admin.tasks("project-orchestrator"), json=body, timeout=3600))
    seconds = time.perf_counter() - started
    team = assignees(json.loads(task["content"])["steps"]) if task["artifact"] else []
    return Result(
        request=request,
        is_valid=bool(team),
        is_staffed=all(candidates.intersection(team) for candidates in REQUESTS[request]),
        tries=task["metadata"]["usage"]["calls"],
        seconds=seconds,
        outcome=", ".join(team) or task["error"].partition("tries: ")[2][:80],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a provider:name; default: the built-in local model")
    parser.add_argument("--requests", type=int, default=len(REQUESTS))
    options = parser.parse_args()
    env = {"INTERLOCK_MODEL": options.model} if options.model else {}
    results = []
    with scratch_folder() as folder, Server(folder, env=env) as server:
        admin = Org(server, "demo").admin
        for request in list(REQUESTS)[: options.requests]:
            results.append(request_plan(admin, request))
            print(*results[-1], flush=True)
    print(markdown_table(["Request", "Valid", "Staffed", "Tries", "Seconds", "Outcome"], results))
    valid = sum(result.is_valid for result in results)
    staffed = sum(result.is_staffed for result in results)
    first = sum(result.is_valid and result.tries == 1 for result in results)
    print(f"\nOf {len(results)}: {valid} valid, {first} at the first try, {staffed} staffed.")
    print(describe_machine())


if __name__ == "__main__":
    main()
