"""A thread that waits for the server's loop cannot stop that for good."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock.state.base import loops
from interlock.state.base.errors import InterlockError


def test_work_for_the_only_thread_gets_another():
    async def serve():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(loops.ServerThreads(1))
        visit = loops.await_on_server(loop, asyncio.to_thread(str, 7))
        return await asyncio.to_thread(asyncio.run, asyncio.wait_for(visit, 30))

    assert asyncio.run(serve()) == "7"


def test_a_loop_that_blocks_on_its_own_visitor_is_freed_by_an_error(monkeypatch):
    monkeypatch.setattr(loops, "_BLOCKED_SECONDS", 0.01)

    async def serve():
        visit = loops.await_on_server(asyncio.get_running_loop(), asyncio.sleep(0))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, asyncio.wait_for(visit, 30)).result()

    with pytest.raises(InterlockError, match=r"use `asyncio\.to_thread`"):
        asyncio.run(serve())
