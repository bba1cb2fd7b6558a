"""Tokens that skip LangGraph's queue keep their place in the stream, and are only the graph's."""

import asyncio

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState, StateGraph

from interlock.state.db.langgraph.shortcuts.tokens import taking_tokens


def model():
    return GenericFakeChatModel(messages=iter(["one two three four"]))


def chain(*nodes):
    return StateGraph(MessagesState).add_sequence(nodes).set_entry_point(nodes[0][0]).compile()


async def speak(state):
    async for chunk in model().astream("go"):
        if chunk.content == "two":
            get_stream_writer()("halfway")
        await asyncio.sleep(0.001)


def speak_in_a_thread(state):
    get_stream_writer()("in a thread")
    return {"messages": [model().invoke("go")]}


async def overhear(state):
    heard = chain(("speak", speak)).astream({"messages": []}, stream_mode="messages")
    get_stream_writer()("".join([chunk.content async for chunk, _ in heard]))


def streamed(graph, *, with_shortcut):
    """Return what the graph streams, and how many tokens took the shortcut."""
    parts, taken = [], []

    def note(namespace, mode, data):
        shown = {"messages": lambda: data[0].content, "updates": lambda: list(data)}
        parts.append((len(namespace), mode, shown.get(mode, lambda: data)()))

    def take(namespace, data):
        taken.append(data)
        note(namespace, "messages", data)

    async def stream():
        modes = ["messages", "custom", "updates"]
        async for part in graph.astream({"messages": []}, stream_mode=modes, subgraphs=True):
            note(*part)

    async def stream_with_shortcut():
        with taking_tokens(graph, take):
            await stream()

    asyncio.run(stream_with_shortcut() if with_shortcut else stream())
    return parts, len(taken)


@pytest.mark.parametrize("second", [speak_in_a_thread, chain(("inner", speak)), overhear])
def test_the_stream_is_the_same(second):
    graph = chain(("first", speak), ("second", second), ("third", speak))
    parts, taken = streamed(graph, with_shortcut=True)
    assert parts == streamed(graph, with_shortcut=False)[0]
    assert taken


def test_a_token_that_cannot_be_taken_stays_in_the_stream():
    graph = chain(("speak", speak))

    async def stream():
        with taking_tokens(graph, lambda *_: 1 / 0):
            parts = graph.astream({"messages": []}, stream_mode="messages")
            return "".join([chunk.content async for chunk, _ in parts])

    assert asyncio.run(stream()) == "one two three four"


def test_a_graph_that_filters_its_own_stream_is_not_bypassed():
    graph = chain(("speak", speak))
    plain = graph.astream

    async def without_tokens(*arguments, **options):
        async for part in plain(*arguments, **options):
            if part[1] != "messages":
                yield part

    graph.astream = without_tokens
    assert streamed(graph, with_shortcut=True) == (
        [(0, "custom", "halfway"), (0, "updates", ["speak"])],
        0,
    )
