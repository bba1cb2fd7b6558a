"""Graphs that note in a file each time a step starts, and in which process."""

import asyncio
import math
import operator
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import interrupt


class State(TypedDict, total=False):
    path: str
    steps: int
    seconds: float
    blocking: bool
    hold_at: Any
    """That step waits until the file is released."""
    fail_at: Any
    """That step fails unless the file is released."""
    done: Annotated[list[Any], operator.add]


def note(state, step):
    with open(state["path"], "a") as file:
        print(step, os.getpid(), file=file)


def released(state):
    return Path(state["path"] + ".released").exists()


async def perform(state, step):
    note(state, step)
    get_stream_writer()(step)
    if state.get("blocking"):
        time.sleep(state["seconds"])  # noqa: ASYNC251
    else:
        await asyncio.sleep(state.get("seconds", 0))
    while step == state.get("hold_at") and not released(state):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    if step == state.get("fail_at") and not released(state):
        raise ValueError(f"step {step} failed")
    return {"done": [step]}


async def count(state):
    return await perform(state, len(state["done"]))


async def more(state):
    return "count" if len(state["done"]) < state["steps"] else END


ledger = StateGraph(State).add_node(count).add_edge(START, "count")
ledger.add_conditional_edges("count", more)


def wait_in_a_thread(state):
    note(state, 0)
    while not released(state):
        time.sleep(0.1)
    return {"done": [0]}


threaded = StateGraph(State).add_node(wait_in_a_thread).set_entry_point("wait_in_a_thread")


def store_from_a_thread(state, *, store: BaseStore):
    """The node's own thread has none of the run's context."""
    wait_in_a_thread(state)
    note(state, 1)
    with ThreadPoolExecutor() as own:
        own.submit(store.put, ("notes",), "key", {"kept": True}).result()
    return {"done": [store.get(("notes",), "key").value]}


storing = StateGraph(State).add_node(store_from_a_thread).set_entry_point("store_from_a_thread")


def gate(name):
    async def node(state):
        return await perform(state, f"{name}={interrupt(name)}")

    return name, node


gates = StateGraph(State).add_sequence([gate("first"), gate("second")]).set_entry_point("first")
nested_gates = StateGraph(State).add_node("inner", gates.compile()).set_entry_point("inner")


async def ask_twice(state):
    first = await gate("first")[1](state)
    return {"done": first["done"] + (await gate("second")[1](state))["done"]}


gates_in_one_node = StateGraph(State).add_node(ask_twice).set_entry_point("ask_twice")


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError("no text for this")


class Awkward(TypedDict, total=False):
    kind: str
    fail: bool
    value: Any


async def produce(state):
    """Make what JSON or Postgres cannot hold, as a tool's output or as an error's text."""
    if state["kind"] == "unprintable":
        return {"value": UnprintableError()}
    kinds = {"nul": "a\0b", "surrogate": "a\ud800b", "nan": math.nan, "fine": "ok"}
    value = kinds[state["kind"]]
    get_stream_writer()(value)
    if state.get("fail"):
        raise ValueError(value)
    return {"value": value}


awkward = StateGraph(Awkward).add_node(produce).set_entry_point("produce")
