"""The tools through which a model works with the others in its workspace."""

from dataclasses import replace
from typing import Any, get_args

from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.built_in import field, own_tool
from interlock.nodes.tools.tool import Tool
from interlock.state.records.origins import WorkspaceTurn
from interlock.state.records.workspace_messages import Draft, Kind, Priority
from interlock.state.specs.workspaces import MAX_CONTEXT_KEYS, Write
from interlock.state.stores.workspaces import shared_context


def workspace_tools(turn: WorkspaceTurn) -> dict[str, Tool]:
    async def send_message(args: dict[str, Any]) -> Any:
        """Send a message to other agents of this workspace. It does not wait: the answer to a
        task or a question comes to you later, as a new message."""
        scope = current_run_context()
        sent = await scope.post.send(Draft.parse(args | {"id": scope.step_key("message")}))
        faults = [f"{each.agent}: {each.error}" for each in sent.deliveries if each.error]
        agents = [each.agent for each in sent.deliveries if not each.error]
        return {"id": sent.id, "sent_to": agents, **({"not_sent": faults} if faults else {})}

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
        scope = current_run_context()
        entry = await scope.post.write(Write.parse(args), scope.step_key("context"))
        return entry.model_dump(include={"key", "version"})

    tools = [
        own_tool(
            send_message,
            ["kind", "content"],
            recipient=field(
                "string", 'An agent, or "*" for all. An event with a topic needs none.'
            ),
            kind=field(
                "string",
                "task, question: the answer comes back to you. command, event: it does not.",
                enum=list(get_args(Kind)),
            ),
            content=field("string", "All that the recipient needs to know."),
            topic=field("string", "The type of an event. Its subscribers get it."),
            priority=field("string", "Higher ones go first.", enum=list(get_args(Priority))),
            data=field("object", "Structured details."),
        ),
        own_tool(read_context, [], key=field("string", "The key.")),
        own_tool(
            write_context,
            ["key", "value", "version"],
            key=field("string", "A short name."),
            value={"description": "Text, or any JSON."},
            version=field("integer", "The version that you read, or 0 for a new key."),
        ),
    ]
    # A replay has a conversation of its own, but the context is the real one.
    return {
        tool.name: replace(tool, gated=turn.replay and tool.name == "write_context")
        for tool in tools
    }
