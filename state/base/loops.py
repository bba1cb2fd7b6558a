"""Awaiting work on another thread's event loop.

Users' sync code often calls `asyncio.run`, and so reaches our code from a loop of its own. But
connections, locks and futures belong to the server's loop. The work keeps its caller's context.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from interlock.state.base.errors import InterlockError

T = TypeVar("T")

_BLOCKED_SECONDS = 30.0
_HOLDS_UP_A_THREAD = contextvars.ContextVar("holds_up_a_thread", default=False)
# Threads start only as they are needed, so their number follows that of the threads that wait.
_FURTHER_THREADS = ThreadPoolExecutor(10_000, "further")


class ServerThreads(ThreadPoolExecutor):
    """The threads of the server's loop. Work that one of them may wait for gets others.

    Otherwise enough sync nodes would take them all, and then wait for one to be free.
    """

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        if _HOLDS_UP_A_THREAD.get():
            return _FURTHER_THREADS.submit(function, *arguments, **options)
        return super().submit(function, *arguments, **options)


def is_running_on(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether this code runs on the loop's own thread."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


async def await_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the loop, from that loop or from another."""
    if is_running_on(loop):
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def await_on_server(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the server's loop, from another. Raise if the server's stays blocked.

    What blocks it may be waiting for this very thread, and would then stop every run for good.
    """
    context = contextvars.copy_context()
    context.run(_HOLDS_UP_A_THREAD.set, True)
    result = asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, work, loop))
    try:
        while not result.done():
            has_answered = threading.Event()
            loop.call_soon_threadsafe(has_answered.set)
            await asyncio.wait([result], timeout=_BLOCKED_SECONDS)
            if not (result.done() or has_answered.is_set()):
                raise _blocked_loop()
        return result.result()
    finally:
        result.cancel()


def wait_on_server(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Do what `await_on_server` does, from sync code in another thread than the server's."""
    result = asyncio.run_coroutine_threadsafe(work, loop)
    while not wait([result], timeout=min(1, _BLOCKED_SECONDS)).done and not result.done():
        has_answered = threading.Event()
        loop.call_soon_threadsafe(has_answered.set)
        if not has_answered.wait(_BLOCKED_SECONDS) and result.cancel():
            raise _blocked_loop()
    return result.result()


def _blocked_loop() -> InterlockError:
    return InterlockError(
        f"The server's event loop has been blocked for {_BLOCKED_SECONDS:g} s. Async code must not "
        "wait for a thread without `await`: use `asyncio.to_thread`, or make the node a plain "
        "`def`."
    )
