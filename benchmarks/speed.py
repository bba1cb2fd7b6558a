"""Interlock beside Aegra and beside the bare graph, under the same load, as a Markdown table.

The servers take turns in each round, so that both meet the same machine. Figures are medians.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs
from conformance import graphs
from psycopg.conninfo import conninfo_to_dict
from support.cluster import Postgres, free_port
from support.waiting import eventually

from benchmarks import load
from benchmarks.harness import GRAPHS, cpu_seconds, interlock, machine, scratch_folder, table

AEGRA = ["aegra-api==0.11.0", "opentelemetry-instrumentation>=0.60b0"]
FIGURES = [
    ("echo, 32 clients, runs/s", "echo_c32", "runs_per_s"),
    ("ten steps, 32 clients, runs/s", "steps_c32", "runs_per_s"),
    ("32 clients, tokens/s", "tokens_c32", "tokens_per_s"),
    ("echo, one client, p50 ms", "echo_c1", "p50_ms"),
    ("first token, one client, p50 ms", "tokens_c1", "first_token_p50_ms"),
    ("resume, one client, p50 ms", "resume_c1", "p50_ms"),
    ("echo, 32 clients, CPU ms a run", "echo_c32", "cpu_ms"),
    ("ten steps, 32 clients, CPU ms a run", "steps_c32", "cpu_ms"),
    ("200 tokens, 32 clients, CPU ms a run", "tokens_c32", "cpu_ms"),
]


class BareGraphs:
    """The load driver's operations with no HTTP and no storage, so with no pause to resume."""

    token_count = load.TOKENS

    async def _invoke(self, graph, given) -> float:
        started = time.perf_counter()
        await graph.ainvoke(given)
        return time.perf_counter() - started

    async def echo(self) -> float:
        return await self._invoke(graphs.echo, load.HELLO)

    async def steps(self) -> float:
        return await self._invoke(graphs.steps, {"count": 0})

    async def tokens(self) -> float:
        started, first = time.perf_counter(), 0.0
        async for _ in graphs.tokens.astream({"n": self.token_count}, stream_mode="messages"):
            first = first or time.perf_counter() - started
        return first


@dataclass
class Contender:
    pids: list[int]
    url: str | None = None
    token: str | None = None

    async def measure(self, scenario: str, seconds: float) -> dict:
        before = sum(map(cpu_seconds, self.pids))
        if self.url:
            async with load.driving(self.url, self.token) as driver:
                result = await load.run_scenario(driver, scenario, seconds)
        elif scenario.startswith("resume"):
            return {}
        else:
            before = time.process_time()
            result = await load.run_scenario(BareGraphs(), scenario, seconds)
        used = (sum(map(cpu_seconds, self.pids)) if self.url else time.process_time()) - before
        return result | {"cpu_ms": 1000 * used / (result["ok"] + load.WARM_UP)}


def postmaster(home: Path) -> int:
    return int((home / "postmaster.pid").read_text().split()[0])


def install_aegra(venv: Path) -> Path:
    python = venv / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", "--no-project", "-p", "3.12", venv], check=True)
    install = ["uv", "pip", "install", "-q", "--no-config", "--compile-bytecode", "-p", python]
    subprocess.run([*install, *AEGRA], check=True)
    return python


def answers(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def aegra(python: Path) -> Iterator[Contender]:
    """In its fastest setting: no Redis, so no crash recovery, and no authentication."""
    port = free_port()
    with scratch_folder() as folder, Postgres(folder) as postgres:
        at = conninfo_to_dict(postgres.url)
        database = f"{at['user']}:{at['password']}@/{at['dbname']}?host={quote(at['host'])}"
        env = {
            "PATH": os.defpath,
            "DATABASE_URL": f"postgresql://{database}",
            "AEGRA_CONFIG": str(GRAPHS),
            "AUTH_TYPE": "noop",
            "LOG_LEVEL": "WARNING",
            "LANGSMITH_TRACING": "false",
            "OTEL_SDK_DISABLED": "true",
        }
        command = [python, "-m", "uvicorn", "aegra_api.main:app", "--no-access-log"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        url = f"http://127.0.0.1:{port}"
        with subprocess.Popen(command, env=env, cwd=folder, stdout=sys.stderr) as process:
            try:
                eventually(lambda: process.poll() is not None or answers(f"{url}/health"), 180)
                if process.poll() is not None:
                    sys.exit("Aegra did not start.")
                yield Contender([process.pid, postmaster(postgres.home)], url)
            finally:
                process.terminate()


def report(results: dict[str, dict[str, list[dict]]]) -> str:
    rows = []
    for label, scenario, key in FIGURES:
        medians = {}
        for name, scenarios in results.items():
            values = [each[key] for each in scenarios.get(scenario, ()) if each.get(key)]
            medians[name] = float(statistics.median(values)) if values else None
        ours, theirs = medians["Interlock"], medians.get("Aegra")
        if ours:
            rows.append([label, *medians.values(), theirs and f"{ours / theirs:.2f}x"])
    return table(["", *results, "Interlock / Aegra"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="for each scenario in a round")
    parser.add_argument("--only", nargs="+", choices=load.SCENARIOS, default=load.SCENARIOS)
    parser.add_argument("--no-aegra", action="store_true")
    venv = platformdirs.user_cache_path("interlock") / "aegra"
    parser.add_argument("--aegra-venv", type=Path, default=venv, help="made if it is missing")
    args = parser.parse_args()
    hardware, errors = machine(), Counter()
    with ExitStack() as stack:
        server = stack.enter_context(interlock())
        home = Path(server.env["INTERLOCK_DATA_DIR"]) / "postgres"
        pids = [server.process.pid, postmaster(home)]
        contenders = {"Interlock": Contender(pids, server.url, server.token())}
        if not args.no_aegra:
            contenders["Aegra"] = stack.enter_context(aegra(install_aegra(args.aegra_venv)))
        contenders["The graph alone"] = Contender([])
        results = {name: {scenario: [] for scenario in args.only} for name in contenders}
        for _ in range(args.rounds):
            for scenario in args.only:
                for name, contender in contenders.items():
                    result = asyncio.run(contender.measure(scenario, args.seconds))
                    print(name, scenario, result, file=sys.stderr)
                    results[name][scenario].append(result)
                    errors[name] += sum(result.get("errors", {}).values())
    print(f"{report(results)}\n\nMedians of {args.rounds} x {args.seconds:g} s on {hardware}.")
    for name, count in (+errors).items():
        print(f"{name} failed or timed out {count} times, so its figures are not sound.")
    return int(errors.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
