"""The API agent."""

from typing import Any

from langgraph.graph import StateGraph

from interlock.nodes.approve import Gate, asking, performing
from interlock.nodes.http import (
    MESSAGE_SCHEMA,
    context_keys,
    prepare_request,
    preview,
    send_request,
)
from interlock.state.graph import ActionState, AgentState
from interlock.state.specs import ApiAgent


def api_agent(slug: str, spec: ApiAgent) -> StateGraph[ActionState, None, Any, Any]:
    """Prepare one request, hold it for approval if the spec asks, then send it."""
    http = spec.http
    schema = http.parameters or MESSAGE_SCHEMA
    gate = Gate(spec.approval, slug, schema, preview(http), name=slug, context=context_keys(http))
    graph = StateGraph(ActionState, input_schema=AgentState, output_schema=AgentState)
    graph.add_sequence(
        [
            ("prepare", prepare_request(slug, spec)),
            *([("approve", asking(gate))] if spec.approval else []),
            ("send", performing(gate, send_request(http), idempotent=http.repeatable)),
        ]
    )
    return graph.set_entry_point("prepare")
