"""Two servers and two workers under kills, freezes and restarts of Postgres.

Exits with 1 unless every run ends with the right result.
"""

import argparse
import sys
import time

from support.chaos import run_chaos
from support.cluster import Cluster, Postgres
from support.ledger import CONFIG

from benchmarks.harness import describe_machine, markdown_table, scratch_folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1000, help="each has one run or three")
    parser.add_argument("--per-fault", type=int, default=20, help="threads begun for each fault")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    started = time.monotonic()
    with (
        scratch_folder() as folder,
        Postgres(folder) as postgres,
        Cluster(postgres, CONFIG) as cluster,
    ):
        report = run_chaos(cluster, folder, **vars(args))
        if report.wrong:
            print(cluster.output, *report.wrong, sep="\n", file=sys.stderr)
    rows = [
        *((f"Fault: {fault}", times) for fault, times in sorted(report.faults.items())),
        ("Longest outage of Postgres, s", report.longest_outage),
        ("Threads", report.threads),
        ("Runs", report.runs),
        ("Attempts after a run's first", report.retries),
        ("Steps that started again", report.repeated_steps),
        ("Threads with a lost run or a wrong result", len(report.wrong)),
    ]
    print(markdown_table(["", "Count"], rows))
    print(f"\nSeed {args.seed}, {time.monotonic() - started:.0f} s on {describe_machine()}.")
    return int(bool(report.wrong))


if __name__ == "__main__":
    sys.exit(main())
