"""What a late turn of a conversation costs beside turn 10, with a message of 1 KB in each."""

import argparse
import statistics
import uuid

from support.api import Org
from support.database import bytes_of, database_of

from benchmarks.harness import describe_machine, markdown_table, timed
from benchmarks.teams import run_task, server_with_model
from interlock.server.testing import ScriptedModel

EARLY = 10
SAMPLES = 21


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    late = parser.parse_args().turns
    with ScriptedModel() as model, server_with_model(model) as server, database_of(server) as db:
        admin = Org(server).admin
        admin.save("pal", type="context")

        def send_turn(thread: str) -> None:
            model.otherwise("Here is your answer.")  # for the turns that also ask for a summary
            run_task(admin, model, "pal", "word " * 200, conversation_id=thread)

        def thread_before_turn(number: int) -> str:
            """Return the id of a new conversation whose next turn has this number."""
            thread = str(uuid.uuid4())
            for _ in range(number - 1):
                send_turn(thread)
            return thread

        long_thread = thread_before_turn(late)
        short_threads = [thread_before_turn(EARLY) for _ in range(SAMPLES)]
        short_bytes_before = bytes_of(db, short_threads[0])
        long_bytes_before = bytes_of(db, long_thread)
        early_seconds = []
        late_seconds = []
        # Early and late turns alternate, so that both meet the same machine.
        for short_thread in short_threads:
            early_seconds.append(timed(send_turn, short_thread))
            late_seconds.append(timed(send_turn, long_thread))
        early_bytes = bytes_of(db, short_threads[0]) - short_bytes_before
        late_bytes = (bytes_of(db, long_thread) - long_bytes_before) / SAMPLES
    figures = {
        "Median ms": (
            1e3 * statistics.median(early_seconds),
            1e3 * statistics.median(late_seconds),
        ),
        "KB stored, before compression": (early_bytes / 1e3, late_bytes / 1e3),
    }
    rows = [(name, first, last, f"{last / first:.2f}x") for name, (first, last) in figures.items()]
    print(
        markdown_table(["", f"Turn {EARLY}", f"Turn {late:,}", "Ratio"], rows),
        describe_machine(),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
