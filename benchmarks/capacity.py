"""What one process with a remote model costs: idle, at a second start, and with 1,000 streams."""

import argparse
import asyncio
import json
import resource
import statistics
import time

import aiohttp
import psutil
from aiohttp import web
from support.api import Org
from support.cluster import free_port

from benchmarks.harness import interlock, machine, table, timed

WORDS = 20
STARTS = 5


class SlowModel:
    """Says a word every half second, and ends no answer until `crowd` are being streamed."""

    def __init__(self) -> None:
        self.port, self.crowd, self.open, self.most_open = free_port(), 1, 0, 0
        self.full = asyncio.Event()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        if self.open >= self.crowd:
            self.full.set()
        for left in reversed(range(WORDS)):
            if not left:
                await self.full.wait()
            delta = {"role": "assistant", "content": "word "}
            choice = {"index": 0, "delta": delta, "finish_reason": None if left else "stop"}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(0.5)
        self.open -= 1
        await response.write(b"data: [DONE]\n\n")
        return response


async def stream(http: aiohttp.ClientSession, path: str) -> bool:
    """Whether every word came, and then the completed task."""
    try:
        async with http.post(path, json={"message": "Talk"}) as response:
            text = await response.text()
    except (aiohttp.ClientError, TimeoutError):
        return False
    return text.count("event: token") == WORDS and '"status":"completed"' in text


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


async def measure(streams: int) -> list[tuple[str, float]]:
    model, app = SlowModel(), web.Application()
    app.router.add_post("/chat/completions", model.answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", model.port, backlog=2048).start()
    env = {"INTERLOCK_MODEL": "openai:slow", "OPENAI_BASE_URL": f"http://127.0.0.1:{model.port}"}
    with interlock(env=env) as server:
        starts = []
        for _ in range(STARTS):
            server.stop()
            starts.append(timed(server.start))
        rows = [
            (f"A later start, with Postgres, median of {STARTS}, s", statistics.median(starts)),
            ("The slowest of those, s", max(starts)),
        ]
        admin, process = Org(server).admin, psutil.Process(server.process.pid)
        admin.save("talker", type="context")
        rows.append(("After the start, MB", megabytes(process)))
        async with aiohttp.ClientSession(
            server.url,
            headers={
                "Authorization": admin.headers["Authorization"],
                "Accept": "text/event-stream",
            },
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=300),
        ) as http:
            assert await stream(http, admin.tasks("talker"))
            process.cpu_percent()
            await asyncio.sleep(20)
            rows += [("Idle after an answer, MB", megabytes(process))]
            rows += [("Idle, % of a core", process.cpu_percent())]

            model.crowd, peak, started = streams, 0.0, time.perf_counter()
            model.full.clear()
            path = admin.tasks("talker")
            clients = [asyncio.create_task(stream(http, path)) for _ in range(streams)]
            for client in clients:  # after a failure the crowd would never be full
                client.add_done_callback(lambda _: model.full.set())
            results = asyncio.gather(*clients)
            while not results.done():
                peak = max(peak, megabytes(process))
                await asyncio.wait([results], timeout=0.2)
            rows += [
                ("Most streams open at once", model.most_open),
                ("Peak MB with those", peak),
                ("Streams that failed", results.result().count(False)),
                ("Until all had ended, s", time.perf_counter() - started),
            ]
    await runner.cleanup()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    rows = asyncio.run(measure(parser.parse_args().streams))
    print(table(["Figure", "Measured"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
