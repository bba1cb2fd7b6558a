"""Awaiting work on another thread's event loop, without waiting for good on one that is blocked.

Users' sync code often calls `asyncio.run`, and so reaches our code from a loop of its own. But
connections, locks and futures belong to the server's loop. The work keeps its caller's context.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from interlock.state.base.errors import InterlockError

T = TypeVar("T")

_BLOCKED_SECONDS = 30.0
_HOLDS_UP_A_THREAD = contextvars.ContextVar("holds_up_a_thread", default=False)
# Threads start only as they are needed, so their number follows that of the threads that wait.
_FURTHER_THREADS = ThreadPoolExecutor(10_000, "further")

Jobs = queue.SimpleQueue[Callable[[], None] | None]
"""What a thread that waits is given to do. None ends its wait."""


@dataclass(frozen=True, kw_only=True)
class _Visitor:
    """The code for which the server's loop does some work, and how it uses a loop of its own."""

    awaits_on: asyncio.AbstractEventLoop | None = None
    blocks: asyncio.AbstractEventLoop | None = None


_VISITOR: contextvars.ContextVar[_Visitor] = contextvars.ContextVar("visitor")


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
    return _running_loop() is loop


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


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
    context.run(_VISITOR.set, _Visitor(awaits_on=asyncio.get_running_loop()))
    result = asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, work, loop))
    try:
        while not result.done():
            has_answered = _ask(loop)
            await asyncio.wait([result], timeout=_BLOCKED_SECONDS)
            if not (result.done() or has_answered.is_set()):
                raise _blocked("The server's event loop")
        return result.result()
    finally:
        result.cancel()


def wait_on_server(
    loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], jobs: Jobs | None = None
) -> T:
    """Do what `await_on_server` does, from sync code in another thread than the server's.

    Meanwhile this thread does the `jobs` that the work has for it.
    """
    jobs = jobs or Jobs()
    context = contextvars.copy_context()
    context.run(_VISITOR.set, _Visitor(blocks=_running_loop()))
    result = context.run(asyncio.run_coroutine_threadsafe, work, loop)
    result.add_done_callback(lambda _: jobs.put(None))
    while True:
        try:
            job = jobs.get(timeout=min(1, _BLOCKED_SECONDS))
        except queue.Empty:
            if not _ask(loop).wait(_BLOCKED_SECONDS) and result.cancel():
                raise _blocked("The server's event loop") from None
            continue
        if job is None:
            return result.result()
        job()


class Turns(asyncio.Lock):
    """A lock on the server's loop, for gated calls. It raises where one would wait for good.

    A call that is awaited on a user's own loop runs there, so it cannot end while that is blocked.
    """

    def __init__(self) -> None:
        super().__init__()
        self._line: dict[asyncio.Task[Any] | None, _Visitor] = {}
        """The holder, and then those who wait."""

    async def __aenter__(self) -> None:
        visitor = _VISITOR.get(None) or _Visitor()
        needed_loops = {ahead.awaits_on for ahead in self._line.values() if ahead.awaits_on}
        if visitor.blocks in needed_loops:
            raise InterlockError(
                "A gated tool was not called: async code called it without `await`, which blocks "
                "the event loop on which an earlier gated call is awaited. Use "
                "`await tool.ainvoke(...)` or `asyncio.to_thread`."
            )
        self._line[asyncio.current_task()] = visitor
        try:
            if needed_loops - {visitor.awaits_on}:
                await self._acquire_unless_blocked(visitor)
            else:
                await self.acquire()
        except BaseException:
            del self._line[asyncio.current_task()]
            raise

    async def __aexit__(self, *_: object) -> None:
        del self._line[asyncio.current_task()]
        self.release()

    async def _acquire_unless_blocked(self, visitor: _Visitor) -> None:
        """Raise if the holder's loop stays blocked, as it may be by waiting for this visitor."""

        async def watch() -> None:
            while True:
                holder = next(iter(self._line))
                loop = self._line[holder].awaits_on
                is_watched = loop is not visitor.awaits_on
                has_answered = _ask(loop) if loop and is_watched and not loop.is_closed() else None
                await asyncio.sleep(_BLOCKED_SECONDS)
                if has_answered and not has_answered.is_set() and holder in self._line:
                    patience.reschedule(0)
                    return

        watching = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as patience:
                await self.acquire()
        except TimeoutError:
            raise _blocked("The event loop on which an earlier gated call is awaited") from None
        finally:
            watching.cancel()


def _ask(loop: asyncio.AbstractEventLoop) -> threading.Event:
    """Return an event that the loop sets as soon as it is free."""
    has_answered = threading.Event()
    loop.call_soon_threadsafe(has_answered.set)
    return has_answered


def _blocked(loop_name: str) -> InterlockError:
    return InterlockError(
        f"{loop_name} has been blocked for {_BLOCKED_SECONDS:g} s. Async code must not wait for a "
        "thread without `await`: use `asyncio.to_thread`, or make the node a plain `def`."
    )
