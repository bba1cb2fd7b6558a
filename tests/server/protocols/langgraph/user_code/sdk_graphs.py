"""Graphs for the parts of the SDK that the conformance graphs do not reach."""

import asyncio
import operator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    until: str


def one_node(name, node, state=Log, **schemas):
    return StateGraph(state, **schemas).add_node(name, node).set_entry_point(name)


async def hold(state):
    """Waits until the file `until` exists, so that a test decides when a run ends."""
    while not await asyncio.to_thread(Path(state["until"]).exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return {"log": ["released"]}


held = one_node("begin", lambda _: {"log": ["begun"]}).add_node(hold).add_edge("begin", "hold")
asks_then_holds = (
    one_node("ask", lambda _: {"log": [interrupt("?")]}).add_node(hold).add_edge("ask", "hold")
)


async def hesitate(state):
    if "until" in state:
        await asyncio.to_thread(Path(state["until"]).with_suffix(".reached").touch)
        await hold(state)
    return "__end__"


# A state edit runs conditional edges, so this one can hold an edit up.
hesitant = one_node("begin", lambda _: {"log": ["begun"]}).add_conditional_edges("begin", hesitate)


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Working(Question, Answer):
    notes: str


narrow = (
    one_node(
        "think", lambda _: {"notes": "hm"}, Working, input_schema=Question, output_schema=Answer
    )
    .add_node("reply", lambda _: {"answer": "42"})
    .add_edge("think", "reply")
    .compile()
)


@dataclass
class Context:
    tone: str = "plain"


def report(state, config, runtime: Runtime[Context]):
    seen = {
        "tone": runtime.context.tone,
        "roles": config["configurable"]["langgraph_auth_permissions"],
        "tags": config.get("tags"),
        "configurable": {k: v for k, v in config["configurable"].items() if isinstance(v, str)},
    }
    return {"log": [seen]}


mirror = one_node("report", report, context_schema=Context).compile()


def made(config):
    name = config["configurable"].get("node", "plain")
    return one_node(name, lambda _: {"log": [name]})


async def made_later():
    return made({"configurable": {}}).compile()


@asynccontextmanager
async def made_around(runtime):
    """Its store tells a test when it was opened and closed."""
    key = runtime.access_context
    await runtime.store.aput(("factory",), key, {"open": True})
    yield one_node("who", lambda _: {"log": [runtime.user.identity]})
    await runtime.store.aput(("factory",), key, {"open": False})


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    get_stream_writer()({"name": "progress", "payload": "adding"})
    return a + b


class Adder(BaseChatModel):
    """Calls `add`, then says the result."""

    _llm_type = property(lambda _: "adder")

    def _stream(self, messages, *_, **__):
        if messages[-1].type == "tool":
            parts = [{"content": "It is "}, {"content": messages[-1].content}]
        else:
            calls = [{"name": "add", "id": "call-1", "args": '{"a": 1,'}, {"args": ' "b": 2}'}]
            parts = [{"content": "", "tool_call_chunks": [{**c, "index": 0}]} for c in calls]
        for part in parts:
            yield ChatGenerationChunk(message=AIMessageChunk(**part))

    def _generate(self, messages, *_, **__):
        return generate_from_stream(self._stream(messages))


def think(state):
    return {"messages": [Adder().invoke(state["messages"])]}


adder = (
    one_node("think", think, MessagesState)
    .add_node("tools", ToolNode([add]))
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
)
middle = one_node("inner", adder, MessagesState).compile()
deep = one_node("outer", middle, MessagesState).compile()


@task
def double(n):
    return 2 * n


@entrypoint()
def functional(given):
    doubled = double(given["n"]).result()
    return [doubled, interrupt(doubled)]


twice_stopped = (
    one_node("first", lambda _: {})
    .add_node("second", lambda _: {})
    .add_edge("first", "second")
    .compile(interrupt_before=["first", "second"])
)


@entrypoint()
def obedient(given):
    if given.get("stop"):
        twice_stopped.invoke({})
    if given.get("ask"):
        interrupt("?")
    return given["result"]


class Declared(BaseModel):
    n: int = 1


class Allowed(Declared):
    pass


class Hidden(Declared):
    pass


class Typed(BaseModel):
    declared: Declared | None = None
    others: list = []
    kinds: list[str] = []


def name_kinds(state):
    interrupt("?")
    return {"kinds": [type(each).__name__ for each in (state.declared, *state.others)]}


typed = (
    one_node("fill", lambda _: {"declared": Declared(), "others": [Allowed(), Hidden()]}, Typed)
    .add_node(name_kinds)
    .add_edge("fill", "name_kinds")
    .compile(checkpointer=InMemorySaver())
)


def embed(texts):
    """Counts of three words, repeated to a real model's length."""
    return [[0.01 + text.count(word) for word in ("tea", "cat", "sea")] * 128 for text in texts]


def keep(state, store):
    store.put(("kept",), "value", state["log"][0])
    return {"log": [store.get(("kept",), "value").value, store.search(("kept",))[0].value]}


keeper = one_node("keep", keep)
