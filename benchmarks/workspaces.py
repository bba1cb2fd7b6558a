"""How fast a workspace delivers, opens and broadcasts, on one server with its worker."""

import argparse
import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support.api import Org
from support.project import CONFIG
from support.spaces import Space, socket_of, socket_url
from websockets.asyncio.client import connect

from benchmarks.harness import (
    allow_open_files,
    cpu_seconds,
    default_server,
    describe_machine,
    markdown_table,
    percentile_ms,
)

WARM_UP = 24
WARM_UP_BROADCASTS = 2


def time_deliveries(admin, rounds: int) -> list[float]:
    """Return the seconds from each POST until its recipient's first node runs.

    The node reads the clock itself, and begins its reply with the time.
    """
    slugs = [f"clerk-{n}" for n in range(12)]
    for slug in slugs:
        admin.save(slug, type="graph", graph="clerk")
    space = Space.create(admin, *slugs)
    seconds = []
    with socket_of(admin) as socket:
        socket.subscribe(workspace=space.id)
        for n in range(WARM_UP + rounds):
            started = time.time()
            space.send(f"@{slugs[n % 12]} hello")
            socket.next("message")  # the one just sent
            reply = socket.next("message")["message"]
            seconds.append(float(reply["content"].split()[0]) - started)
            socket.skip()
    return seconds[WARM_UP:]


def workspace_with_messages(admin, messages: int) -> Space:
    space = Space.create(admin)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: space.send(f"Message {n}. " + "word " * 40), range(messages)))
    return space


def time_openings(admin, messages: int, rounds: int) -> list[float]:
    """Return the seconds that each opening of a long workspace takes.

    It fetches all that a console needs: the workspace, its newest 100 messages, and a live socket.
    """
    space = workspace_with_messages(admin, messages)
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        cursor = space.get()["cursor"]
        assert len(space.get("/messages", order="desc")["items"]) == min(100, messages)
        for path in ("/conversations", "/context"):
            space.get(path)
        with socket_of(admin) as socket:
            socket.subscribe(workspace=space.id, after=cursor)
            space.get("/presence")
            seconds.append(time.perf_counter() - started)
    return seconds


async def time_broadcasts(server, org, sockets: int, rounds: int) -> list[float]:
    """Return the seconds from each POST until each user's own socket has the message."""
    space = Space.create(org.admin, everyone="member")
    seconds = []
    arrivals = asyncio.Queue()
    handshakes = asyncio.Semaphore(20)

    async def listen(number: int) -> None:
        headers = {"X-Api-Key": server.token(f"user-{number}", org=org.name)}
        async with handshakes:
            socket = await connect(
                socket_url(server), additional_headers=headers, proxy=None, open_timeout=120
            )
        async with socket:
            await socket.send(json.dumps({"type": "subscribe", "workspace": space.id}))
            async for text in socket:
                if text.startswith('{"type":"message"'):
                    arrivals.put_nowait(time.perf_counter())

    async with asyncio.TaskGroup() as group:
        listeners = [group.create_task(listen(number)) for number in range(sockets)]
        async with asyncio.timeout(300):
            online = 0
            while online < sockets:
                await asyncio.sleep(1)
                online = (await asyncio.to_thread(space.get, "/presence"))["online"]
        for n in range(WARM_UP_BROADCASTS + rounds):
            await asyncio.sleep(0.3)
            started = time.perf_counter()
            await asyncio.to_thread(space.send, "word " * 40)
            took = [await arrivals.get() - started for _ in range(sockets)]
            if n >= WARM_UP_BROADCASTS:
                seconds += took
        for listener in listeners:
            listener.cancel()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--sockets", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=200, help="a fifth as many broadcasts")
    args = parser.parse_args()
    allow_open_files(args.sockets + 4096)
    with default_server(CONFIG, {"INTERLOCK_EMBEDDINGS": "none"}) as server:
        org = Org(server)
        rows = []
        measurements = {
            "A message reaches its recipient's first node": lambda: time_deliveries(
                org.admin, args.rounds
            ),
            f"A workspace with {args.messages:,} messages opens": lambda: time_openings(
                org.admin, args.messages, args.rounds
            ),
            f"A broadcast reaches {args.sockets:,} WebSockets": lambda: asyncio.run(
                time_broadcasts(server, org, args.sockets, args.rounds // 5)
            ),
        }
        for name, measure in measurements.items():
            before = cpu_seconds(server.process.pid)
            seconds = measure()
            print(f"Measured: {name}", file=sys.stderr)
            used = cpu_seconds(server.process.pid) - before
            rows.append((name, percentile_ms(seconds, 0.5), percentile_ms(seconds, 0.95), used))
    print(markdown_table(["", "p50 ms", "p95 ms", "Server CPU s, with set-up"], rows))
    print(f"\nOn {describe_machine()}.")


if __name__ == "__main__":
    main()
