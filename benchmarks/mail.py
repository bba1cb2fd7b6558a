"""Messages to twelve agents through two servers, while their two workers are killed.

Exits with 1 if any is lost, answered twice, or answered out of order.
"""

import argparse
import sys
import time

from support.cluster import Cluster, Postgres
from support.mail_run import run_mail
from support.project import CONFIG

from benchmarks.harness import describe_machine, markdown_table, scratch_folder
from interlock.server.testing import ScriptedModel


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    started = time.monotonic()
    with ScriptedModel() as model, scratch_folder() as folder, Postgres(folder) as postgres:
        env = {"INTERLOCK_MODEL": "openai:scripted", "OPENAI_BASE_URL": model.url}
        with Cluster(postgres, CONFIG, env=env) as cluster:
            report = run_mail(cluster, model, **vars(args))
            wrong = report.lost + report.doubled + report.disordered
            if wrong:
                print(cluster.output, file=sys.stderr)
    rows = [
        ("Messages", args.messages),
        ("Workers killed", report.kills),
        ("Turns that another worker took over", report.taken_over),
        ("Lost", report.lost),
        ("Answered twice", report.doubled),
        ("Agents that answered out of order", report.disordered),
    ]
    print(markdown_table(["", "Count"], rows))
    print(f"\nSeed {args.seed}, {time.monotonic() - started:.0f} s on {describe_machine()}.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
