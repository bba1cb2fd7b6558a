"""Streams that are dropped, rejoined, left silent or left unread."""

import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import httpx2
import psutil
from support.api import Org, data_of, ok
from support.waiting import eventually

TOKENS = 5000
POOL = 10


def start_speaking(user):
    thread = user.sdk.threads.create()["thread_id"]
    run = user.sdk.runs.create(thread, "tokens", input={"n": TOKENS}, stream_mode="messages-tuple")
    return f"/threads/{thread}/runs/{run['run_id']}/stream"


def test_a_stream_rejoined_at_random_on_either_server_equals_an_unbroken_one(user, elsewhere):
    dice, path, pieced = random.Random(3), start_speaking(user), []
    while True:
        most, headers = dice.randint(1, 400), {"Last-Event-ID": pieced[-1][2]} if pieced else {}
        with dice.choice([user, elsewhere]).stream("GET", path, headers=headers) as response:
            events = (each for each in httpx2.EventSource(response) if each.data)
            part = [(each.event, json.loads(each.data), each.id) for each in islice(events, most)]
        pieced += part
        if len(part) < most:
            break
    assert pieced == user.events("GET", path)
    text = "".join(message["content"] for message, _ in data_of(pieced, "messages"))
    assert text == "".join(f"t{n} " for n in range(TOKENS))


def address_of(server):
    return "127.0.0.1", httpx2.URL(server.url).port


@contextmanager
def impatient_proxy(server, idle_seconds):
    """Relays to the server, and hangs up when the server has been silent for that long."""

    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while client := listener.accept()[0]:
                upstream = socket.create_connection(address_of(server), idle_seconds)
                for ends in ((client, upstream), (upstream, client)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_heartbeats_carry_a_silent_step_through_an_impatient_proxy(cluster, user, new_ledger):
    streamed, waited, dropped = new_ledger(), new_ledger(), new_ledger()
    silent = {"steps": 1, "seconds": 10}
    with user.stream("POST", f"{dropped.thread}/runs/stream", json=dropped.body(**silent)) as left:
        dropped.run = left.headers["Content-Location"]
    proxied = Org(cluster.servers[0], user.org).admin
    with impatient_proxy(cluster.servers[0], 3) as proxied.base_url, ThreadPoolExecutor() as pool:
        wait = pool.submit(proxied.post, f"{waited.thread}/runs/wait", json=waited.body(**silent))
        path = f"{streamed.thread}/runs/stream"
        events = proxied.events("POST", path, json=streamed.body(**silent))
        assert data_of(events, "updates") == [{"count": {"done": [0]}}]
        assert ok(wait.result())["done"] == [0]
    assert dropped.result()["done"] == dropped.starts == [0]


@contextmanager
def unread(user, path):
    """A stream that has begun, and whose reader then takes nothing more."""
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(address_of(user.server))
        token = user.headers["Authorization"]
        reader.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\n\r\n".encode())
        assert reader.recv(12) == b"HTTP/1.1 200"
        yield


def test_streams_that_are_dropped_or_never_read_hold_nothing_up(cluster, user, new_ledger):
    held = new_ledger().start(steps=2, hold_at=1)
    process = psutil.Process(cluster.servers[0].process.pid)
    before = len(process.net_connections("tcp"))
    with ExitStack() as readers:
        readers.enter_context(unread(user, speech := start_speaking(user)))
        for _ in range(10 * POOL):
            readers.enter_context(unread(user, f"{held.run}/stream"))
        assert len(data_of(user.events("GET", speech), "messages")) >= TOKENS
        assert new_ledger().start(steps=2).result()["done"] == [0, 1]
        with cluster.connect() as conn:
            open_transactions = "SELECT FROM pg_stat_activity WHERE state = 'idle in transaction'"
            eventually(lambda: conn.execute(open_transactions).rowcount == 0)
    eventually(lambda: len(process.net_connections("tcp")) <= before + 1)  # one is the SDK's
    held.release()
    assert held.result()["done"] == held.starts == [0, 1]
