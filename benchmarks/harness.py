"""What the benchmarks share: a server to measure, statistics, and a table to print."""

import math
import os
import platform
import resource
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import psutil

from interlock.server.testing import Server

ROOT = Path(__file__).parent.parent
GRAPHS = ROOT / "tests/server/protocols/langgraph/conformance/langgraph.json"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, and delete it afterwards."""
    with tempfile.TemporaryDirectory(prefix="interlock-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def default_server(config: Path = GRAPHS, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Run `interlock serve` as it ships: tokens checked, fsync on, a checkpoint after each step."""
    with scratch_folder() as folder, Server(folder, ["--config", str(config)], env) as server:
        yield server


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a process and its children have used.

    A busy machine changes it less than it changes the time on the clock.
    """
    parent = psutil.Process(pid)
    used = 0.0
    for process in (parent, *parent.children(recursive=True)):
        try:
            times = process.cpu_times()
        except psutil.NoSuchProcess:
            continue
        used += times.user + times.system + times.children_user + times.children_system
    return used


def timed(work: Callable[..., object], *arguments: object) -> float:
    """Call `work`, and return how many seconds it took."""
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def percentile_ms(seconds: Sequence[float], fraction: float) -> float | None:
    """Return a percentile (0.95 for p95) in milliseconds, or None if there are no samples."""
    if not seconds:
        return None
    return round(1000 * sorted(seconds)[math.ceil(fraction * len(seconds)) - 1], 1)


def percent(hits: Sequence[bool]) -> str:
    """Return the share of true values, as text such as "95.7%"."""
    return f"{100 * fmean(hits):.1f}%"


def allow_open_files(count: int) -> None:
    """Set the limit on open files, which child processes inherit, as near to `count` as allowed."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, count), hard_limit))


def describe_machine() -> str:
    """Return a line on the hardware and its load, to print under a table."""
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
    )


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, with every column but the first set to the right."""
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(map(_format_cell, row))} |" for row in (head, rule, *rows))
