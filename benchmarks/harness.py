"""What the benchmarks share: a server to measure, statistics, and a table to print."""

import math
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from interlock.server.testing import Server

ROOT = Path(__file__).parent.parent
GRAPHS = ROOT / "tests/server/protocols/langgraph/conformance/langgraph.json"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="interlock-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def interlock(config: Path = GRAPHS, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """`interlock serve` as it ships: tokens checked, fsync on, a checkpoint after each step."""
    with scratch_folder() as folder, Server(folder, ["--config", str(config)], env) as server:
        yield server


def cpu_seconds(pid: int) -> float:
    """What a process and its children have used. A busy machine changes it less than the clock."""
    parent = psutil.Process(pid)
    used = 0.0
    for process in (parent, *parent.children(recursive=True)):
        try:
            used += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return used


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def percentile_ms(seconds: Sequence[float], fraction: float) -> float | None:
    if not seconds:
        return None
    return round(1000 * sorted(seconds)[math.ceil(fraction * len(seconds)) - 1], 1)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
    )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, with every column but the first set to the right."""
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in (head, rule, *rows))
