"""Graphs whose sync nodes call `asyncio.run`, and so have an event loop of their own."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, StateGraph
from langgraph.types import interrupt
from till import receipt, report

from interlock.graphs import Member, stored_agent, supervisor
from interlock.nodes import ask_approval, call_model, gated, gated_tool, recall, remember, route
from interlock.state import ActionState, ApprovalPolicy

FINANCE = ApprovalPolicy(roles=["finance"])
OWN_LOOP = ContextVar("own_loop")


class State(ActionState, total=False):
    recalled: list[dict]


def sequence(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).set_entry_point(next(iter(nodes)))


def in_own_loop(builder):
    graph = builder.compile() if isinstance(builder, StateGraph) else builder

    async def main(state):
        OWN_LOOP.set(asyncio.get_running_loop())
        return await graph.ainvoke(state)

    return sequence(outer=lambda state: asyncio.run(main(state)))


def where():
    return "own loop" if OWN_LOOP.get() is asyncio.get_running_loop() else "another loop"


async def take_notes(state):
    store = get_store()
    await asyncio.gather(*(store.aput(("notes",), str(n), {"n": n}) for n in range(40)))
    get_stream_writer()(len(await store.asearch(("notes",), limit=50)))


def prepare(state):
    return {"action": {"name": "pay", "args": {"amount": 5}}}


async def pay(args):
    report("pay", on=where(), **args)
    return "Paid."


errand = sequence(notes=take_notes, remember=remember(), recall=recall(), answer=call_model())
errand.add_sequence([prepare, ("approve", ask_approval(FINANCE)), ("pay", gated(FINANCE, pay))])
errand.add_node("ask", lambda _: {"messages": [("ai", interrupt("More?"))]}).add_edge("pay", "ask")
errand.add_conditional_edges("answer", route({"prepare": "Money"}, default=END, routing="model"))
errand = in_own_loop(errand)


def shipping():
    async def ship(boxes: int) -> str:
        """Ship."""
        report("ship", on=where(), boxes=boxes)
        return "Shipped."

    model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
    return in_own_loop(create_agent(model, [gated_tool(FINANCE, ship)]))


async def say_where(state):
    report("member", on=where())
    return {}


plain_steps = sequence(one=lambda _: {}, two=lambda _: {"messages": [("ai", "Filed.")]}).compile()
letters = Member("letters", sequence(where=say_where, write=stored_agent("writer")).compile())
delegating = in_own_loop(supervisor([letters, Member("idle", plain_steps)], rework="Be brief."))
coordinating = in_own_loop(supervisor([letters], strategy="coordinate"))


async def wait_for_ever(args):
    try:
        report("wait", has="begun")
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        report("wait", has="been cancelled")
        raise


waiting = in_own_loop(sequence(prepare=prepare, wait=gated(None, wait_for_ever, name="pay")))

paying = in_own_loop(sequence(prepare=prepare, pay=gated(FINANCE, lambda _: "Paid.", name="pay")))
paying.add_node("file", lambda state: plain_steps.invoke(state)).add_edge("outer", "file")


async def wait(state):
    await wait_for_ever({})


def step(state):
    report("step", has="begun")


def waiting_twice(state):
    """Its second graph is unsaved, so LangGraph's own drain would let it run."""
    with suppress(Exception):
        asyncio.run(sequence(wait=wait).compile().ainvoke(state))
    try:
        sequence(step=step).compile(checkpointer=False).invoke(state)
    finally:
        report("node", has="ended")


waiting_plainly = sequence(outer=waiting_twice)


async def pack() -> str:
    """Pack."""
    return "Packed."


async def pack_and_print():
    packing = asyncio.create_task(gated_tool(None, pack).arun({}))
    await asyncio.sleep(0)
    try:
        return receipt.invoke({"order": "7"})
    finally:
        await packing


mixing = sequence(outer=lambda _: asyncio.run(pack_and_print()))
