"""The tools through which a model works with the others in its workspace."""

from dataclasses import replace
from typing import Any, get_args

from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.function_tool import function_tool, parameter
from interlock.nodes.tools.tool import Tool
from interlock.state.records.origins import WorkspaceTurn
from interlock.state.records.workspace_messages import Draft, Kind, Priority
from interlock.state.specs.workspaces import MAX_CONTEXT_KEYS, Write
from interlock.state.stores.workspaces import shared_context


def workspace_tools(turn: WorkspaceTurn) -> dict[str, Tool]:
    """Return the tools `send_message`, `read_context` and `write_context`, by name."""

    async def send_message(args: dict[str, Any]) -> Any:
        """Send a message to other agents of this workspace. It does not wait: the answer to a
        task or a question comes to you later, as a new message."""
        context = current_run_context()
        sent = await context.post.send(Draft.parse(args | {"id": context.step_key("message")}))
        recipients = [delivery.agent for delivery in sent.deliveries if not delivery.error]
        report: dict[str, Any] = {"id": sent.id, "sent_to": recipients}
        if failed := [delivery for delivery in sent.deliveries if delivery.error]:
            report["not_sent"] = [f"{delivery.agent}: {delivery.error}" for delivery in failed]
        return report

    async def read_context(args: dict[str, Any]) -> Any:
        """Read a key of the workspace's shared context, with its version. Without one, list all."""
        db = current_run_context().db
        if key := args.get("key"):
            entry = await shared_context.get(db, turn.workspace_id, key)
            return entry.model_dump(include={"key", "value", "version", "updated_by"})
        found = await shared_context.current(db, turn.workspace_id, limit=MAX_CONTEXT_KEYS)
        return [entry.key for entry in found]

    async def write_context(args: dict[str, Any]) -> Any:
        """Write a key of the shared context, which every agent and person here can read."""
        context = current_run_context()
        entry = await context.post.write(Write.parse(args), context.step_key("context"))
        return entry.model_dump(include={"key", "version"})

    tools = [
        function_tool(
            send_message,
            ["kind", "content"],
            recipient=parameter(
                "string", 'An agent, or "*" for all. An event with a topic needs none.'
            ),
            kind=parameter(
                "string",
                "task, question: the answer comes back to you. command, event: it does not.",
                enum=list(get_args(Kind)),
            ),
            content=parameter("string", "All that the recipient needs to know."),
            topic=parameter("string", "The type of an event. Its subscribers get it."),
            priority=parameter("string", "Higher ones go first.", enum=list(get_args(Priority))),
            data=parameter("object", "Structured details."),
        ),
        function_tool(read_context, [], key=parameter("string", "The key.")),
        function_tool(
            write_context,
            ["key", "value", "version"],
            key=parameter("string", "A short name."),
            value={"description": "Text, or any JSON."},
            version=parameter("integer", "The version that you read, or 0 for a new key."),
        ),
    ]
    # A replay has a conversation of its own, but the context is the real one.
    return {
        tool.name: replace(tool, gated=turn.replay and tool.name == "write_context")
        for tool in tools
    }
