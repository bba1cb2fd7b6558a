"""What one conversation stores as it grows, with a message of 1 KB in each turn."""

import argparse
import statistics
import uuid

from support.api import Org
from support.database import bytes_of, database_of

from benchmarks.harness import machine, table
from benchmarks.teams import ask, serving, timed
from interlock.server.testing import ScriptedModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    stretch, thread, rows = parser.parse_args().turns // 5, str(uuid.uuid4()), []
    with ScriptedModel() as model, serving(model) as server, database_of(server) as db:
        admin, before = Org(server).admin, 0
        admin.save("pal", type="context")

        def turn() -> None:
            ask(admin, model, "pal", "word " * 200, conversation_id=thread)

        for part in range(1, 6):
            seconds = statistics.median(timed(turn) for _ in range(stretch))
            size = bytes_of(db, thread)
            rows.append(
                (part * stretch, size / 1e6, (size - before) / stretch / 1e3, seconds * 1e3)
            )
            before = size
    head = ["Turns", "MB before compression", "KB a turn", "Median ms a turn"]
    print(table(head, rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
