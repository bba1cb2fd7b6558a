"""A supervisor over a graph of our own and a stored agent, and a graph that routes by itself."""

from langgraph.graph import StateGraph

from interlock.graphs import Member, stored_agent, supervisor
from interlock.nodes import call_model, route
from interlock.state import AgentState


def one_step(node):
    """Return a compiled graph that runs only this node."""
    return StateGraph(AgentState).add_node("answer", node).set_entry_point("answer").compile()


# Hands each message to one member. `writer` is a stored agent of the starter team.
helpdesk = supervisor(
    [
        Member("passwords", one_step(call_model("Help with signing in.")), "Resets passwords"),
        Member("letters", one_step(stored_agent("writer")), examples=["Draft an email"]),
    ],
    instructions="You are the help desk.",
)

# Starts at the node whose description fits the message.
triage = StateGraph(AgentState)
triage.add_node("urgent", lambda _: {"messages": [("ai", "Someone will call you now.")]})
triage.add_node("routine", call_model("Answer briefly."))
triage.set_conditional_entry_point(
    route({"urgent": "Outages and lost data", "routine": "Other questions"}, default="routine")
)
