"""Halting a run's nodes where a cancel of its task does not reach: on other threads and loops.

LangGraph's drain is not enough. It passes over unsaved subgraphs, graphs with a thread of their
own, `@task`s, retries, and the nodes of a step that still wait for their turn.
"""

import asyncio
import functools
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphDrained
from langgraph.pregel import _retry, _runner
from langgraph.types import PregelExecutableTask

from interlock.state.base.loops import is_running_on
from interlock.state.db.langgraph.internal_keys import RUNTIME_KEY
from interlock.state.db.langgraph.shortcuts.endings import WatchingControl

CLEAN_UP_SECONDS = 2.0
"""How long a node that has been cancelled may go on before it is cancelled again."""

_CONTROL: ContextVar["HaltingControl | None"] = ContextVar("halting_control", default=None)
_LOOP_IN_REACH: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("in_reach", default=None)
"""The loop on which a cancel comes down to this code through the tasks that await it."""


class HaltingControl(WatchingControl):
    """The control of a graph's run, which can also halt every graph that its nodes run."""

    def __init__(self) -> None:
        super().__init__()
        self.is_halted = False
        self._nodes_elsewhere: set[asyncio.Task[Any]] = set()

    def cover_this_task(self) -> None:
        """Take in all that the current task starts, also graphs that do not get its config."""
        _CONTROL.set(self)
        _LOOP_IN_REACH.set(asyncio.get_running_loop())

    def halt(self) -> None:
        """Let no further node start, and cancel those that run on users' own loops."""
        self.is_halted = True
        self.request_drain()
        for node in self._nodes_elsewhere.copy():
            with suppress(RuntimeError):  # its loop has closed
                node.get_loop().call_soon_threadsafe(_cancel_until_it_ends, node)

    def raise_if_halted(self) -> None:
        """End a node's graph. It would take a cancelled node for one that has written nothing."""
        if self.is_halted:
            raise GraphDrained("cancelled")

    async def follow(self, node: asyncio.Task[Any]) -> Any:
        """Await a node on a user's own loop, which `halt` cancels."""
        self._nodes_elsewhere.add(node)
        if self.is_halted:
            node.cancel()
        try:
            return await node
        except asyncio.CancelledError:
            self.raise_if_halted()
            raise
        finally:
            self._nodes_elsewhere.discard(node)


def _cancel_until_it_ends(node: asyncio.Task[Any]) -> None:
    if node.cancel():
        node.get_loop().call_later(CLEAN_UP_SECONDS, _cancel_until_it_ends, node)


def _control_of(config: RunnableConfig) -> HaltingControl | None:
    """Return the control of a node's run, if it is part of one."""
    given = getattr(config["configurable"].get(RUNTIME_KEY), "control", None)
    return given if isinstance(given, HaltingControl) else _CONTROL.get()


def _admit(config: RunnableConfig) -> HaltingControl | None:
    """Return what `_control_of` does, but raise if that is halted."""
    if control := _control_of(config):
        control.raise_if_halted()
    return control


@functools.cache
def let_nodes_be_halted() -> None:
    """Have LangGraph ask the run's control before each try at a node, throughout this process."""
    plain_prepare_retry = _retry._reset_interrupt_counter

    def prepare_retry(config: RunnableConfig) -> RunnableConfig:
        _admit(config)
        return plain_prepare_retry(config)

    def run(task: PregelExecutableTask, *rest: Any, **options: Any) -> Any:
        _admit(task.config)
        return _retry.run_with_retry(task, *rest, **options)

    def arun(task: PregelExecutableTask, *rest: Any, **options: Any) -> Any:
        """Spare the usual node a coroutine, through which each of its wake-ups would pass."""
        control = _control_of(task.config)
        begins_now = control and not control.is_halted and not task.config.get("max_concurrency")
        if begins_now and (loop := _LOOP_IN_REACH.get()) and is_running_on(loop):
            return _retry.arun_with_retry(task, *rest, **options)
        return admit_and_run(task, *rest, **options)

    async def admit_and_run(task: PregelExecutableTask, *rest: Any, **options: Any) -> Any:
        control = _admit(task.config)
        work = _retry.arun_with_retry(task, *rest, **options)
        loop = asyncio.get_running_loop()
        if control is None or _LOOP_IN_REACH.get() is loop:
            return await work
        context = copy_context()
        context.run(_LOOP_IN_REACH.set, loop)
        return await control.follow(loop.create_task(work, context=context))

    _retry._reset_interrupt_counter = prepare_retry
    vars(_runner).update(run_with_retry=run, arun_with_retry=arun)
