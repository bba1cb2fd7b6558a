"""Reaching the server's event loop from users' code, which may run on any thread or loop."""

import asyncio
import concurrent.futures
import contextvars
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import greenback

from interlock.nodes.actions.thread_waits import free_loop_during_waits
from interlock.nodes.run_context import run_context_if_any
from interlock.state.base.loops import Jobs, await_on_server, is_running_on, wait_on_server

P = ParamSpec("P")
T = TypeVar("T")

RunOnCaller = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a function on the thread that waits in `block_on`, and returns its result."""

_TASKS_MAY_BLOCK = contextvars.ContextVar("tasks_may_block", default=False)


async def await_in_run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the server's loop as a part of the current run, from any loop."""
    context = run_context_if_any()
    if context is None or is_running_on(context.loop):
        return await work
    return await await_on_server(context.loop, context.visits.host(work))


def on_server_loop(node: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Awaitable[T]]:
    """Make a node or an edge run on the server's loop, whichever loop runs its graph.

    Each that users can put into a graph needs this, or `await_in_run` around its own part.
    """

    @functools.wraps(node)  # LangGraph reads its name and its type hints
    async def run(*arguments: P.args, **options: P.kwargs) -> T:
        return await await_in_run(node(*arguments, **options))

    return run


@contextmanager
def letting_tasks_block() -> Iterator[None]:
    """Let the tasks that start within the block use `block_on` on the loop's own thread.

    Each runs in a greenlet, which can be suspended where its code has no `await`.
    """
    _install_task_factory(asyncio.get_running_loop())
    free_loop_during_waits(_may_suspend)
    token = _TASKS_MAY_BLOCK.set(True)
    try:
        yield
    finally:
        _TASKS_MAY_BLOCK.reset(token)


def _may_suspend() -> bool:
    return _TASKS_MAY_BLOCK.get() and greenback.has_portal()


@functools.cache
def _install_task_factory(loop: asyncio.AbstractEventLoop) -> None:
    plain_task: Callable[..., Any] = loop.get_task_factory() or (
        lambda loop, work, **options: asyncio.Task(work, loop=loop, **options)
    )

    def new_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if not _TASKS_MAY_BLOCK.get():
            return plain_task(loop, work, **options)
        task = plain_task(loop, greenback.with_portal_run(lambda: work), **options)
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts
        return task

    loop.set_task_factory(new_task)


def can_block_on(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether this code can wait for the loop without `await`."""
    return not is_running_on(loop) or greenback.has_portal()


async def _run_here(function: Callable[[], Any]) -> Any:
    return function()


def block_on(
    loop: asyncio.AbstractEventLoop, work: Callable[[RunOnCaller], Coroutine[Any, Any, T]]
) -> T:
    """Run a coroutine on the loop from blocking code, whose thread meanwhile does its work.

    Taking a second thread for that could leave every thread waiting for one.
    """
    if is_running_on(loop):
        return greenback.await_(work(_run_here))
    jobs = Jobs()

    async def run_on_caller(function: Callable[[], Any]) -> Any:
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        context = contextvars.copy_context()

        def job() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(context.run(function))
                except BaseException as error:
                    result.set_exception(error)

        jobs.put(job)
        return await asyncio.wrap_future(result)

    return wait_on_server(loop, work(run_on_caller), jobs)
