"""What a late turn of a conversation costs beside turn 10, with a message of 1 KB in each."""

import argparse
import statistics
import uuid

from support.api import Org
from support.database import bytes_of, database_of

from benchmarks.harness import machine, table, timed
from benchmarks.teams import ask, serving
from interlock.server.testing import ScriptedModel

EARLY = 10
SAMPLES = 21


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    late = parser.parse_args().turns
    with ScriptedModel() as model, serving(model) as server, database_of(server) as db:
        admin = Org(server).admin
        admin.save("pal", type="context")

        def turn(thread: str) -> None:
            ask(admin, model, "pal", "word " * 200, conversation_id=thread)

        def ready_for(number: int) -> str:
            thread = str(uuid.uuid4())
            for _ in range(number - 1):
                turn(thread)
            return thread

        # The late turns follow one another, in turn with early ones, so both meet the same machine.
        long = ready_for(late)
        pairs = [(ready_for(EARLY), long) for _ in range(SAMPLES)]
        before = bytes_of(db, pairs[0][0]), bytes_of(db, long)
        seconds = [[timed(turn, thread) for thread in pair] for pair in pairs]
        times = [1e3 * statistics.median(each) for each in zip(*seconds, strict=True)]
        added = bytes_of(db, pairs[0][0]) - before[0], (bytes_of(db, long) - before[1]) / SAMPLES
    figures = {"Median ms": times, "KB stored, before compression": [n / 1e3 for n in added]}
    rows = [(name, first, last, f"{last / first:.2f}x") for name, (first, last) in figures.items()]
    print(table(["", f"Turn {EARLY}", f"Turn {late:,}", "Ratio"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
