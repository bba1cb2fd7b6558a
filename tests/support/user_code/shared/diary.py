"""Graphs in code that use long-term memory."""

from langgraph.graph import MessagesState, StateGraph

from interlock.nodes import call_model, recall, remember


class State(MessagesState):
    recalled: list[dict]
    order: dict


def in_sequence(**nodes):
    graph = StateGraph(State).add_sequence(list(nodes.items()))
    return graph.set_entry_point(next(iter(nodes))).compile()


def order(state):
    return {"key": state["order"]["id"], "data": state["order"]}


diary = in_sequence(recall=recall(), answer=call_model("Be kind."), remember=remember())
ledger = in_sequence(
    remember=remember(order, scope="agent"),
    recall=recall(lambda _: {"where": {"status": "open"}}, scope="agent"),
)
