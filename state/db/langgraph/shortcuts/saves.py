"""Queueing a step's writes and its checkpoint at once, where LangGraph starts a task for each."""

import asyncio
from collections.abc import Callable
from typing import Any

from langgraph.pregel._executor import AsyncBackgroundExecutor
from langgraph.pregel._loop import AsyncPregelLoop

from interlock.state.db.langgraph.run_checkpointer import RunCheckpointer

_plain_submit = AsyncBackgroundExecutor.submit
_PUT_AFTER_PREVIOUS = AsyncPregelLoop._put_checkpoint_after_previous


def _submit(
    self: AsyncBackgroundExecutor, work: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> asyncio.Future[Any]:
    try:
        saved = None if kwargs or self.semaphore else _queue(self.loop, work, args)
    except Exception as error:
        saved = self.loop.create_future()
        saved.set_exception(error)
    if saved is None:
        return _plain_submit(self, work, *args, **kwargs)
    if saved not in self.tasks:  # a checkpoint shares the future of its step's writes
        self.tasks[saved] = (False, True)  # the graph's exit waits for it, and raises its error
        saved.add_done_callback(self.done)
    return saved


def _queue(
    loop: asyncio.AbstractEventLoop, work: Any, args: tuple[Any, ...]
) -> asyncio.Future[None] | None:
    """Queue the rows of a save that need wait for nothing. For any other work, return None."""
    function = getattr(work, "__func__", None)
    if function is RunCheckpointer.aput_writes:
        saver = work.__self__
        return saver.queue_writes(*args) if saver.loop is loop else None
    if function is _PUT_AFTER_PREVIOUS:
        saver = work.__self__.checkpointer
        previous, delta_writes, *checkpoint = args
        is_next = not delta_writes and (previous is None or _has_succeeded(previous))
        if is_next and type(saver) is RunCheckpointer and saver.loop is loop:
            return saver.queue_checkpoint(*checkpoint)
    return None


def _has_succeeded(save: asyncio.Future[Any]) -> bool:
    return save.done() and not save.cancelled() and save.exception() is None


SHORTCUTS: list[tuple[object, str, object]] = [(AsyncBackgroundExecutor, "submit", _submit)]
