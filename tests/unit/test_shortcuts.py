"""A graph and its callback handlers see the same with our shortcuts as with the libraries' own."""

import asyncio
import gc
import random
import re
import weakref
from dataclasses import asdict
from types import SimpleNamespace
from typing import ClassVar

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base.id import UUID, uuid6
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.pregel import _checkpoint
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, Send, TracePolicy

from interlock.state.db.langgraph import shortcuts
from interlock.state.db.langgraph.shortcuts import endings  # noqa: F401 (it takes effect at once)

IDS_AND_TIMES = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{10}\.\d+")


class Inline(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.heard = []

    def on_chain_start(self, serialized, inputs, *, name, tags, metadata, **_):
        self.heard.append((name, tags, dict(metadata)))

    def on_chain_end(self, outputs, *, tags, **_):
        self.heard.append(("end", tags))

    def on_llm_new_token(self, token, *, chunk, **details):
        self.heard.append((token, chunk.message.id, sorted(details.items())))


class InThread(Inline):
    run_inline = False


class DeafToChains(Inline):
    ignore_chain = True


class DeafToModels(Inline):
    ignore_llm = True


class SoonDeaf(Inline):
    ignore_chain = True

    @property
    def ignore_llm(self):
        return len(self.heard) > 1


class Awaited(AsyncCallbackHandler):
    run_inline = True

    def __init__(self):
        self.heard = []

    async def on_llm_new_token(self, token, **_):
        self.heard.append(token)


class Failing(DeafToChains):
    error: ClassVar = ValueError("no more")

    def on_llm_new_token(self, token, **_):
        self.heard.append(token)
        raise self.error


class Stopping(Failing):
    raise_error = True


class Unfinished(Stopping):
    error = NotImplementedError()


HANDLERS = [Inline, InThread, DeafToChains, DeafToModels, SoonDeaf, Awaited, Failing]
HANDLERS += [Stopping, Unfinished]
METADATA = [{}, {"a": 1}, {"a": {"b": 1}}, {"lc_versions": {"x": "1"}}, {"lc_versions": {"y": "2"}}]
USERS = [None, "nobody", SimpleNamespace(identity="ann")]


async def what_is_seen(seed):
    """Run a graph with random handlers and metadata, and return all that they and it have seen."""
    rng = random.Random(seed)
    handlers = [kind() for kind in rng.sample(HANDLERS, rng.randrange(3))]
    seen = []

    def look(config):
        manager = vars(config["callbacks"])
        kinds = [list(map(type, manager[key])) for key in ("handlers", "inheritable_handlers")]
        others = {key: value for key, value in manager.items() if "handlers" not in key}
        seen.append((config["metadata"], sorted(config), kinds, others))

    def route(state, config):
        look(config)
        return rng.choice([END, "note", Send("note", {})])

    def note(state, config):
        look(get_config())
        return rng.choice([None, {"messages": ["noted"]}, Command(update={"messages": ["sent"]})])

    async def speak(state, config, runtime: Runtime):
        look(config)
        seen.append((get_config() is config, asdict(runtime.execution_info), runtime.server_info))
        if runtime.execution_info.node_attempt == 1 and rng.random() < 0.3:
            raise ConnectionError
        model = GenericFakeChatModel(messages=iter(["one two three"]))
        return {"messages": [await model.ainvoke("go", {"metadata": rng.choice(METADATA)})]}

    again = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_edge(START, "speak")
    builder.add_node(speak, retry_policy=again, metadata=rng.choice(METADATA))
    builder.add_node(note, trace_policy=rng.choice([None, TracePolicy(process_inputs=seen.append)]))
    builder.add_conditional_edges("speak", route)
    saver = InMemorySaver()
    graph = builder.compile(saver)
    tags = rng.choice([["mine"], ["mine", "seq:step:1"]])
    config = {"callbacks": handlers, "metadata": rng.choice(METADATA), "tags": tags}
    config["configurable"] = {"thread_id": "1", "langgraph_auth_user": rng.choice(USERS)}
    try:
        mode = rng.choice(["messages", "updates"])
        async for part in graph.astream({"messages": []}, config, stream_mode=mode):
            seen.append(part)
    except ValueError as error:
        seen.append(error)
    seen.append(
        [(state.metadata, state.values) async for state in graph.aget_state_history(config)]
    )
    seen.append([write[-1] for step in saver.writes.values() for write in step.values()])  # paths
    return IDS_AND_TIMES.sub("…", repr([seen, [handler.heard for handler in handlers]]))


def test_the_shortcuts_change_nothing_that_a_graph_or_a_handler_sees():
    async def all_seen():
        return [await what_is_seen(seed) for seed in range(80)]

    plain = asyncio.run(all_seen())
    with shortcuts.taking_shortcuts():
        assert asyncio.run(all_seen()) == plain
    assert len(set(plain)) > 30


def test_checkpoint_ids_rise_in_turn_with_those_of_langgraph():
    ids = []
    with shortcuts.taking_shortcuts():
        for step in range(-2, 20_000, 97):
            plain, quick = str(uuid6(clock_seq=step)), _checkpoint.uuid6(clock_seq=step)
            assert str(UUID(quick)) == quick
            assert (UUID(quick).version, UUID(quick).clock_seq) == (6, UUID(plain).clock_seq)
            assert UUID(quick).time - UUID(plain).time < 10**9
            ids += [plain, quick]
    assert ids == sorted(set(ids))


def test_a_graphs_state_is_freed_as_it_ends():
    kept = []

    async def speak(state):
        message = AIMessage("Hello")
        kept.append(weakref.ref(message))
        return {"messages": [message]}

    async def is_freed():
        await graph.ainvoke({"messages": []}, {"configurable": {"thread_id": "1"}})
        await asyncio.sleep(0)
        return kept[0]() is None

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    graph = builder.compile(InMemorySaver())
    gc.disable()
    try:
        assert asyncio.run(is_freed())
    finally:
        gc.enable()
