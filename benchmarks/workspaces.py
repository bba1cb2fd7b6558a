"""How fast a workspace delivers, opens and broadcasts, on one server with its worker."""

import argparse
import asyncio
import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support.api import Org
from support.project import CONFIG
from support.spaces import Space, socket_of, socket_url
from websockets.asyncio.client import connect

from benchmarks.harness import cpu_seconds, interlock, machine, percentile_ms, table

WARM_UP = 24


def delivery(admin, rounds: int) -> list[float]:
    """From before the POST until the recipient's first node runs, by the node's own clock."""
    slugs = [f"clerk-{n}" for n in range(12)]
    for slug in slugs:
        admin.save(slug, type="graph", graph="clerk")
    space, seconds = Space.create(admin, *slugs), []
    with socket_of(admin) as socket:
        socket.subscribe(workspace=space.id)
        for n in range(WARM_UP + rounds):
            started = time.time()
            space.send(f"@{slugs[n % 12]} hello")
            _, reply = socket.next("message"), socket.next("message")["message"]
            seconds.append(float(reply["content"].split()[0]) - started)
            socket.skip()
    return seconds[WARM_UP:]


def filled(admin, messages: int) -> Space:
    space = Space.create(admin)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: space.send(f"Message {n}. " + "word " * 40), range(messages)))
    return space


def opening(admin, messages: int, rounds: int) -> list[float]:
    """All that a console needs: the workspace, its newest 100 messages, and a live socket."""
    space, seconds = filled(admin, messages), []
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


async def broadcast(server, org, sockets: int, rounds: int) -> list[float]:
    """From before the POST until each socket, of a user of its own, has the message."""
    space = Space.create(org.admin, everyone="member")
    seconds, arrivals, door = [], asyncio.Queue(), asyncio.Semaphore(20)

    async def listen(number: int) -> None:
        headers = {"X-Api-Key": server.token(f"user-{number}", org=org.name)}
        async with door:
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
        for n in range(-2, rounds):
            await asyncio.sleep(0.3)
            started = time.perf_counter()
            await asyncio.to_thread(space.send, "word " * 40)
            took = [await arrivals.get() - started for _ in range(sockets)]
            seconds += took if n >= 0 else []
        for listener in listeners:
            listener.cancel()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--sockets", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=200, help="a fifth as many broadcasts")
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, args.sockets + 4096), most))
    with interlock(CONFIG, {"INTERLOCK_EMBEDDINGS": "none"}) as server:
        org, rows = Org(server), []
        for name, measure in {
            "A message reaches its recipient's first node": lambda: delivery(
                org.admin, args.rounds
            ),
            f"A workspace with {args.messages:,} messages opens": lambda: opening(
                org.admin, args.messages, args.rounds
            ),
            f"A broadcast reaches {args.sockets:,} WebSockets": lambda: asyncio.run(
                broadcast(server, org, args.sockets, args.rounds // 5)
            ),
        }.items():
            before, seconds = cpu_seconds(server.process.pid), measure()
            print(f"Measured: {name}", file=sys.stderr)
            used = cpu_seconds(server.process.pid) - before
            rows.append((name, percentile_ms(seconds, 0.5), percentile_ms(seconds, 0.95), used))
    print(table(["", "p50 ms", "p95 ms", "Server CPU s, with set-up"], rows))
    print(f"\nOn {machine()}.")


if __name__ == "__main__":
    main()
