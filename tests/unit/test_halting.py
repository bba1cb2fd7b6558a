"""Once a run is halted none of its nodes starts, however and wherever its code runs graphs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send

from interlock.state.db.langgraph import halting

WAYS = {
    "invoke": lambda graph, config: graph.invoke({}, config),
    "own loop": lambda graph, config: asyncio.run(graph.ainvoke({}, config)),
}


def alone(node, **options):
    return StateGraph(dict).add_node("node", node, **options).set_entry_point("node")


def run_in_a_sync_node(control, node):
    async def serve():
        control.cover_this_task()
        await alone(node).compile().ainvoke({}, control=control)

    halting.let_nodes_be_halted()
    with pytest.raises(GraphDrained):
        asyncio.run(serve())


def steps(node):
    return alone(node).add_edge("node", "node").compile(checkpointer=False), {"recursion_limit": 3}


def steps_on_a_thread_of_their_own(node):
    graph = alone(node).add_edge("node", "node").compile(InMemorySaver())
    return graph, {"configurable": {"thread_id": "own"}, "recursion_limit": 3}


def tasks(node):
    part = task(lambda: node({}))

    async def await_each(_):
        return [await part() for _ in range(3)]

    def call_each(_):
        return [part().result() for _ in range(3)]

    ways = {"invoke": entrypoint()(call_each).invoke, "ainvoke": entrypoint()(await_each).ainvoke}
    return SimpleNamespace(**ways), {}


def retries(node):
    def fail(state):
        node(state)
        raise ConnectionError

    return alone(fail, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).compile(), {}


def turns(node):
    graph = StateGraph(dict).add_node("node", node)
    graph.add_conditional_edges(START, lambda _: [Send("node", {})] * 3)
    return graph.compile(), {"max_concurrency": 1}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("build", [steps, steps_on_a_thread_of_their_own, tasks, retries, turns])
def test_no_further_node_starts(build, way):
    control, starts = halting.HaltingControl(), []

    def node(_):
        starts.append("node")
        control.halt()

    run_in_a_sync_node(control, lambda _: WAYS[way](*build(node)))
    assert starts == ["node"]


def test_nor_in_a_thread_that_has_only_the_config():
    control, starts = halting.HaltingControl(), []

    def node(state, config):
        control.halt()
        graph = alone(starts.append).compile(checkpointer=False)
        ThreadPoolExecutor(1).submit(graph.invoke, state, config).result()

    run_in_a_sync_node(control, node)
    assert starts == []


def test_a_node_on_its_own_loop_is_cancelled_until_it_ends_and_its_graph_gives_no_result(
    monkeypatch,
):
    monkeypatch.setattr(halting, "CLEAN_UP_SECONDS", 0)
    control, seen = halting.HaltingControl(), []

    async def stubborn(_):
        control.halt()
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            seen.append("a cancel")
            await asyncio.sleep(30)
        seen.append("its end")

    graph = alone(stubborn).add_node("beside", lambda _: None).set_entry_point("beside").compile()
    run_in_a_sync_node(control, lambda _: seen.append(asyncio.run(graph.ainvoke({}))))
    assert seen == ["a cancel"]
