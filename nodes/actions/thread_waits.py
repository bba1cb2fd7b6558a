"""Keeping the server's loop free while an async node waits for LangChain's threads without `await`.

`batch`, `RunnableParallel.invoke` and a graph's `invoke` do their work in threads. A model call
under a budget, or a gated call, needs the loop from there, and would wait for the node that waits
for it.
"""

import asyncio
import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import greenback
from langchain_core.runnables import base
from langchain_core.runnables.config import ContextThreadPoolExecutor

# Not the loop's own threads, all of which may be taken. These start only as they are needed.
_WAITERS = concurrent.futures.ThreadPoolExecutor(10_000, "waiter")


@functools.cache
def free_loop_during_waits(may_suspend: Callable[[], bool]) -> None:
    """Have such waits suspend their task where `may_suspend` says so, throughout this process."""

    def suspending(plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def wait(*arguments: Any, **options: Any) -> Any:
            if not may_suspend():
                return plain(*arguments, **options)
            loop = asyncio.get_running_loop()
            has_ended = asyncio.Event()  # an asyncio future could not carry a StopIteration
            waiting = _WAITERS.submit(plain, *arguments, **options)
            waiting.add_done_callback(lambda _: loop.call_soon_threadsafe(has_ended.set))
            greenback.await_(has_ended.wait())
            return waiting.result()

        return wait

    plain_submit = ContextThreadPoolExecutor.submit

    def submit(pool: ContextThreadPoolExecutor, /, *arguments: Any, **options: Any) -> Any:
        future = plain_submit(pool, *arguments, **options)
        if may_suspend():
            vars(future)["result"] = suspending(future.result)
        return future

    ContextThreadPoolExecutor.submit = submit  # type: ignore[assignment]
    shutdown = suspending(ContextThreadPoolExecutor.shutdown)
    ContextThreadPoolExecutor.shutdown = shutdown  # type: ignore[method-assign]
    for module in (base, concurrent.futures):  # LangGraph takes it from the second
        vars(module)["wait"] = suspending(concurrent.futures.wait)
