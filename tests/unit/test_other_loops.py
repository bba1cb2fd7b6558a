"""Threads and event loops that wait for one another do not do so for good."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from langgraph.graph import StateGraph

from interlock.nodes.actions.server_loop import block_on
from interlock.state.base import loops
from interlock.state.base.errors import InterlockError
from interlock.state.db.langgraph.checkpointer import Checkpointer
from interlock.state.stores.runs.items import UserStore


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


@pytest.mark.parametrize("call", ["store", "subgraph", "gated tool"])
def test_a_loop_that_blocks_on_a_sync_call_is_freed_by_an_error(monkeypatch, call):
    monkeypatch.setattr(loops, "_BLOCKED_SECONDS", 0.01)

    async def serve():
        db = SimpleNamespace(plain_pool=None)
        inner = SimpleNamespace(loop=asyncio.get_running_loop(), ttl_config=None)
        store = UserStore(inner, db, SimpleNamespace(org="acme", id="ann"))
        graph = StateGraph(dict).add_node("idle", lambda state: state).set_entry_point("idle")
        subgraph = graph.compile(Checkpointer(db))
        calls = {
            "store": lambda: store.get(("notes",), "key"),
            "subgraph": lambda: subgraph.invoke({}, {"configurable": {"thread_id": "1"}}),
            "gated tool": lambda: block_on(inner.loop, lambda _: asyncio.sleep(0)),
        }
        ThreadPoolExecutor(1).submit(calls[call]).result(30)

    with pytest.raises(InterlockError, match=r"use `asyncio\.to_thread`"):
        asyncio.run(serve())


def test_a_call_whose_thread_blocks_the_loop_of_an_earlier_call_gives_up_its_turn(monkeypatch):
    monkeypatch.setattr(loops, "_BLOCKED_SECONDS", 0.05)
    ask = loops._ask

    async def serve():
        server, turns = asyncio.get_running_loop(), loops.Turns()
        # On a busy machine the server's loop may also be slower than that.
        monkeypatch.setattr(loops, "_ask", lambda loop: Mock() if loop is server else ask(loop))

        async def call(callers_loop):
            async with turns:
                return await loops.await_on(callers_loop, asyncio.sleep(0, "made"))

        async def node():
            earlier = asyncio.create_task(
                loops.await_on_server(server, call(asyncio.get_running_loop()))
            )
            await asyncio.sleep(0)
            later = ThreadPoolExecutor(1).submit(loops.wait_on_server, server, call(server))
            return str(later.exception(30)), await earlier

        return await asyncio.to_thread(asyncio.run, node())

    refusal, earlier = asyncio.run(serve())
    assert ("an earlier gated call is awaited has been blocked" in refusal, earlier) == (
        True,
        "made",
    )
