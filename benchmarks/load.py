"""Load driver for an agent server that serves the graphs of the conformance suite.

Their config is tests/server/protocols/langgraph/conformance/langgraph.json.

    uv run python -m benchmarks.load --url http://127.0.0.1:8123 [--token ...]

Each scenario is a closed loop: a fixed number of clients, each starting its next operation
when the last one ends, until --seconds have passed or --count operations have begun. Every
answer is checked; a wrong or late one counts as an error and adds nothing to the figures.

Every operation uses a new thread, made by its own POST /threads. Rates include that request;
latencies cover the run request alone. Prints one JSON object; exits with 1 if there were errors.
"""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

import aiohttp

from benchmarks.harness import percentile_ms

Operation = Callable[[], Awaitable[float]]

HELLO = {"messages": [{"role": "user", "content": "hi"}]}
TOKENS = 200
COUNT = 5000
TIMEOUT = 20
WARM_UP = 2


class WrongAnswerError(Exception):
    """The server answered, but not with what the graph produces."""


def expect(condition: bool, problem: str) -> None:
    """Raise `WrongAnswerError` unless the condition holds."""
    if not condition:
        raise WrongAnswerError(problem)


class Driver:
    """A client whose methods `echo`, `steps`, `resume` and `tokens` are the measured operations.

    Each checks its answer, and returns its latency in seconds.
    """

    def __init__(self, http: aiohttp.ClientSession, url: str, tokens: int) -> None:
        self.http = http
        self.url = url.rstrip("/")
        self.token_count = tokens

    async def post(self, path: str, body: dict) -> dict:
        async with self.http.post(self.url + path, json=body) as response:
            return json.loads(await response.read())

    async def new_thread(self) -> str:
        return (await self.post("/threads", {}))["thread_id"]

    async def run_and_wait(self, thread: str, graph: str, **body: dict) -> tuple[dict, float]:
        """Run a graph on a thread, and return its result and the seconds that it took."""
        started = time.perf_counter()
        result = await self.post(f"/threads/{thread}/runs/wait", {"assistant_id": graph, **body})
        return result, time.perf_counter() - started

    async def echo(self) -> float:
        """Time a run of one step."""
        result, took = await self.run_and_wait(await self.new_thread(), "echo", input=HELLO)
        expect(result["messages"][-1]["content"] == "echo: hi", "wrong reply")
        return took

    async def steps(self) -> float:
        """Time a run of ten steps."""
        result, took = await self.run_and_wait(await self.new_thread(), "steps", input={"count": 0})
        expect(result == {"count": 10}, "wrong count")
        return took

    async def resume(self) -> float:
        """Pause a run at an interrupt, and time the run that resumes it."""
        thread = await self.new_thread()
        paused, _ = await self.run_and_wait(thread, "approval", input={"action": "pay"})
        expect("__interrupt__" in paused, "no interrupt")
        result, took = await self.run_and_wait(thread, "approval", command={"resume": "yes"})
        expect(result.get("decision") == "yes", "wrong decision")
        return took

    async def tokens(self) -> float:
        """Stream one answer and return the time to its first token."""
        url = f"{self.url}/threads/{await self.new_thread()}/runs/stream"
        body = {
            "assistant_id": "tokens",
            "input": {"n": self.token_count},
            "stream_mode": ["messages-tuple"],
        }
        event = b""
        received = 0
        first = 0.0
        started = time.perf_counter()
        async with self.http.post(url, json=body) as response:
            async for line in response.content:
                if line.startswith(b"event:"):
                    event = line.removeprefix(b"event:").strip()
                elif line.startswith(b"data:") and event == b"messages":
                    chunk, _ = json.loads(line.removeprefix(b"data:"))
                    text = chunk["content"]
                    if text:
                        first = first or time.perf_counter() - started
                        expect(text == f"t{received} ", "token out of order")
                        received += 1
        expect(received == self.token_count, "tokens missing")
        return first


async def measure(operation: Operation, clients: int, seconds: float, count: int) -> dict:
    """Repeat an operation from several clients, and return its rate, latencies and errors."""
    samples: list[float] = []
    errors: Counter[str] = Counter()
    remaining = iter(range(count))  # shared, so that the clients together begin at most `count`
    started = time.perf_counter()
    cpu_started = time.process_time()

    async def run_client() -> None:
        for _ in remaining:
            if time.perf_counter() - started > seconds:
                return
            try:
                samples.append(await operation())
            except (
                aiohttp.ClientError,
                TimeoutError,
                LookupError,
                TypeError,
                ValueError,
                WrongAnswerError,
            ) as error:
                errors[f"{type(error).__name__}: {error}"[:50]] += 1

    await asyncio.gather(*(run_client() for _ in range(clients)))
    elapsed = time.perf_counter() - started
    return {
        "ok": len(samples),
        "errors": dict(errors),
        "seconds": round(elapsed, 2),
        "per_s": round(len(samples) / elapsed, 2),
        "p50_ms": percentile_ms(samples, 0.50),
        "p95_ms": percentile_ms(samples, 0.95),
        "client_cpu": round((time.process_time() - cpu_started) / elapsed, 2),
    }


class Scenario(NamedTuple):
    """A method of `Driver`, and how many clients call it at once."""

    operation: Literal["echo", "steps", "tokens", "resume"]
    clients: int


SCENARIOS = {
    "echo_c1": Scenario("echo", clients=1),
    "echo_c32": Scenario("echo", clients=32),
    "steps_c32": Scenario("steps", clients=32),
    "tokens_c1": Scenario("tokens", clients=1),
    "tokens_c32": Scenario("tokens", clients=32),
    "resume_c1": Scenario("resume", clients=1),
}


@asynccontextmanager
async def open_driver(
    url: str, token: str | None, timeout_seconds: float = TIMEOUT, tokens: int = TOKENS
) -> AsyncIterator[Driver]:
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=aiohttp.ClientTimeout(total=timeout_seconds),
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        raise_for_status=True,
    ) as http:
        yield Driver(http, url, tokens)


async def run_scenario(driver: Driver, name: str, seconds: float, count: int = COUNT) -> dict:
    """Warm up and measure one scenario, and return the figures that it reports."""
    scenario = SCENARIOS[name]
    operation = getattr(driver, scenario.operation)
    await measure(operation, clients=WARM_UP, seconds=seconds, count=WARM_UP)
    result = await measure(operation, scenario.clients, seconds, count)
    rate = result.pop("per_s")
    if scenario.operation == "tokens":
        result["tokens_per_s"] = round(rate * driver.token_count)
        result["first_token_p50_ms"] = result.pop("p50_ms")
        result["first_token_p95_ms"] = result.pop("p95_ms")
    elif scenario.operation != "resume":
        result["runs_per_s"] = rate
    return result


async def run_scenarios(args: argparse.Namespace) -> dict:
    async with open_driver(args.url, args.token, args.timeout, args.tokens) as driver:
        return {
            name: await run_scenario(driver, name, args.seconds, args.count)
            for name in args.only or SCENARIOS
        }


def main() -> int:
    parser = argparse.ArgumentParser(description="Load driver for an agent server.")
    parser.add_argument("--url", required=True)
    parser.add_argument("--token", help="sent as 'Authorization: Bearer TOKEN'")
    parser.add_argument("--seconds", type=float, default=5, help="time limit per scenario")
    parser.add_argument("--count", type=int, default=COUNT, help="operation limit per scenario")
    parser.add_argument("--timeout", type=float, default=TIMEOUT, help="time limit per request")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="tokens per streamed answer")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, help="scenarios to run")
    report = asyncio.run(run_scenarios(parser.parse_args()))
    print(json.dumps(report))
    return int(any(result["errors"] for result in report.values()))


if __name__ == "__main__":
    sys.exit(main())
