"""The life of a process that serves HTTP, executes runs, or both."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace

import uvicorn

from interlock.server.app import create_asgi_app
from interlock.server.core import Core
from interlock.server.web.http_protocol import HttpProtocol
from interlock.server.web.middleware.pacing import pace
from interlock.server.web.middleware.stopping import answer_when_cut_off
from interlock.server.worker.loop import Worker
from interlock.state.base.errors import SetupError
from interlock.state.base.json_sizes import MAX_BYTES

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Server(uvicorn.Server):
    """A uvicorn server that leaves SIGINT and SIGTERM alone."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `until_signalled` has them, so that runs drain before streams close


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Return False for uvicorn's complaint about a response that ended early.

    Ending a stream early is how a stopping server sends its clients elsewhere.
    """
    return "without completing response" not in record.getMessage()


@contextlib.asynccontextmanager
async def serving(core: Core, listener: socket.socket, *, worker: bool) -> AsyncIterator[None]:
    """Serve HTTP on `listener` during the block, and with `worker` execute runs too.

    At its end the worker drains first, and then the open streams are closed.
    """
    logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
    local_worker = Worker(core) if worker else None
    if local_worker:
        core = replace(core, offer_slot=local_worker.offer_slot)
    config = uvicorn.Config(
        answer_when_cut_off(pace(create_asgi_app(core)), core.signals),
        interface="asgi3",
        http=HttpProtocol,
        log_config=None,
        access_log=False,
        server_header=False,
        ws_max_size=MAX_BYTES,
        ws_per_message_deflate=False,  # it would compress a broadcast once for every socket
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        async with local_worker.running() if local_worker else contextlib.nullcontext():
            while not server.started:
                if task.done():
                    raise SetupError(f"The server did not start: {task.exception()}")
                await asyncio.sleep(0.01)
            yield
    finally:
        core.signals.close()
        server.should_exit = True
        await task


def _tune_garbage_collector() -> None:
    """Exempt what start-up has built from garbage collection, and collect less often.

    By default the collector walks all that was imported, again and again, for 100 ms each time.
    LangChain holds each chunk of a reply until its end, and those should be gone before it looks.
    """
    gc.freeze()
    gc.set_threshold(100_000, 0, 20)


async def until_signalled(*, say_ready: Callable[[], None]) -> None:
    """Return on SIGTERM or Ctrl-C. A second one ends the process at once, which loses nothing.

    `say_ready` is called once the signals are caught, since whoever hears it may send one at once.
    """
    _tune_garbage_collector()
    # The event loop waits this long after each system call while a thread parses or checks.
    sys.setswitchinterval(0.001)
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for stop_signal in _STOP_SIGNALS:
        loop.add_signal_handler(stop_signal, stop.set)
    say_ready()
    await stop.wait()
    log.warning("Stopping once the steps in flight have ended.")
    for stop_signal in _STOP_SIGNALS:
        loop.remove_signal_handler(stop_signal)
        signal.signal(stop_signal, signal.SIG_DFL)
