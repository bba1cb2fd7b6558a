"""The choice of who answers a group chat's message that is addressed to nobody.

The workspace's policy names the node:

    START -> moderator | round_robin | parallel -> END
"""

import uuid

from langgraph.graph import START, StateGraph

from interlock.nodes.group_chat import (
    choose_best_fit,
    choose_everyone,
    choose_next_in_order,
    node_for_policy,
)
from interlock.state.graph import GroupChatState
from interlock.state.records.runs import Target

SPEAKER_CHOICE = Target(
    name="(turns)",  # no slug has brackets, so no agent can take its place
    assistant_id=uuid.uuid5(uuid.NAMESPACE_URL, "interlock:turns"),
)
"""The target of a run of this graph."""


def speaker_choice_graph() -> StateGraph[GroupChatState]:
    """Return the graph that leaves the slugs of the agents that are to answer in `chosen`."""
    graph = StateGraph(GroupChatState)
    graph.add_node("moderator", choose_best_fit)
    graph.add_node("round_robin", choose_next_in_order)
    graph.add_node("parallel", choose_everyone)
    return graph.add_conditional_edges(START, node_for_policy, list(graph.nodes))
