"""The API agent."""

from typing import Any

from langgraph.graph import StateGraph

from interlock.nodes.api_request import prepare_request
from interlock.nodes.approval import action_node, approval_node
from interlock.nodes.model import reminding
from interlock.nodes.tools.api_call import gate_of, report_result, send_request
from interlock.state.graph import ActionState, AgentState
from interlock.state.specs.agents import ApiAgent


def api_agent(slug: str, spec: ApiAgent) -> StateGraph[ActionState, None, Any, Any]:
    """prepare -> [approve] -> send. The last two do nothing if `prepare` has answered in words."""
    gate = gate_of(slug, spec)
    graph = StateGraph(ActionState, input_schema=AgentState, output_schema=AgentState)
    graph.add_sequence(
        [
            ("prepare", reminding(prepare_request(slug, spec), slug, spec.model)),
            *([("approve", approval_node(gate))] if spec.approval else []),
            ("send", action_node(gate, send_request(spec.http), report_result(spec.http))),
        ]
    )
    return graph.set_entry_point("prepare")
