"""Steady mixed work for ten minutes, with the server's memory and connections as it goes."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from support.api import Org, ok, spoken
from support.database import database_of
from support.service import Service

from benchmarks.harness import describe_machine, markdown_table
from benchmarks.teams import server_with_model
from interlock.server.testing import ScriptedModel

CLIENTS = 4
SAMPLES = 5


def run_client(org: Org, number: int, until: float) -> int:
    """Run tasks as one user until the deadline, and return how many.

    Each round is a delegated stream, a stream that is dropped, and an approved call.
    """
    user = org.user(f"user-{number}", "approver")
    tasks = 0
    while time.monotonic() < until:
        assert spoken(user.say_streamed("front", "Hello")) == "Here is your answer."
        sse = {"Accept": "text/event-stream"}
        with user.stream("POST", user.tasks("front"), json={"message": "Hello"}, headers=sse):
            pass
        task = user.say("sender", "Go")
        ok(user.decide(task["approvals"][0]))
        assert user.outcome("sender", task)["status"] == "completed"
        tasks += 3
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    rows = []
    with (
        ScriptedModel() as model,
        Service() as service,
        server_with_model(model) as server,
        database_of(server) as db,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        model.otherwise("Here is your answer.")
        org = Org(server)
        process = psutil.Process(server.process.pid)
        done = 0
        org.admin.connect("crm", service.url)
        org.admin.save("front", type="orchestrator")
        org.admin.save("writer", type="context", reports_to="front")
        org.admin.save("sender", type="api", http={"connection": "crm"}, approval={})
        for sample in range(1, SAMPLES + 1):
            until = time.monotonic() + 60 * minutes / SAMPLES
            done += sum(clients.map(run_client, [org] * CLIENTS, range(CLIENTS), [until] * CLIENTS))
            backends = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
            [connections] = db.execute(backends).fetchone()
            connections -= 1  # this benchmark's own
            # The kernel may drop pages of mapped files, and that could hide a leak.
            used = process.memory_info()
            memory = (used.rss - getattr(used, "shared", 0)) / 1e6
            rows.append(
                (f"{sample * minutes / SAMPLES:g}", done, memory, connections, process.num_fds())
            )
    head = ["Minutes", "Tasks", "MB, without mapped files", "Postgres connections", "Open files"]
    print(markdown_table(head, rows), describe_machine(), sep="\n\n")


if __name__ == "__main__":
    main()
