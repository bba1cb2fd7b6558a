"""Graphs in code that stream a model's answer, and keep it in three ways."""

from langgraph.graph import MessagesState, StateGraph
from typing_extensions import TypedDict

from interlock.nodes import call_model

tell = call_model(model="slow:m")


class Overwritten(TypedDict):
    messages: list


class Story(TypedDict, total=False):
    story: str


async def append_by_hand(state):
    return {"messages": [*state["messages"], *(await tell(state))["messages"]]}


async def write_story(state):
    return {"story": (await tell({"messages": ["Tell me"]}))["messages"][0].text}


def graph_of(state, node):
    return StateGraph(state).add_node("tell", node).set_entry_point("tell").compile()


with_reducer = graph_of(MessagesState, tell)
without_reducer = graph_of(Overwritten, append_by_hand)
without_messages = graph_of(Story, write_story)
