"""The tools through which a model keeps its own memory."""

from typing import Any

from interlock.nodes.prompts.memory import AgentMemory, Search
from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.built_in import field, own_tool
from interlock.nodes.tools.tool import Tool
from interlock.state.base.json_data import clean_text
from interlock.state.specs.memory import Note
from interlock.state.stores.agents import memories

_FOUND = 20
_SHOWN = {"key", "scope", "kind", "text", "data", "updated_at"}
_SCOPES = {
    "user": "user: private to this user, except in a workspace, whose members share it",
    "agent": "agent: shared with everyone who talks to you, so nothing personal",
    "workspace": "workspace: shared with this workspace",
}


def memory_tools(mind: AgentMemory) -> dict[str, Tool]:
    scopes = mind.spec.scopes

    async def remember(args: dict[str, Any]) -> str:
        """Save something that later conversations should know."""
        note = Note.parse({name: value for name, value in args.items() if name != "scope"})
        return f"Saved under the key {(await mind.save(note, args.get('scope', scopes[0]))).key}."

    async def recall(args: dict[str, Any]) -> Any:
        """Look in your memory: by meaning, by key, or for records with certain values."""
        found = await mind.find(Search.parse(args).as_query(), _FOUND)
        return [each.model_dump(include=_SHOWN, exclude_none=True) for each in found] or "Nothing."

    async def forget(args: dict[str, Any]) -> str:
        """Erase a memory that is wrong, or that the user wants forgotten."""
        erased = await memories.forget(
            current_run_context().db, mind.owners, clean_text(args["key"])
        )
        return "Forgotten." if erased else "Nothing has that key."

    tools = [
        own_tool(
            remember,
            ["text"],
            text=field("string", "One statement that makes sense alone."),
            key=field("string", "A short name. It replaces the memory that has this key."),
            kind=field(
                "string",
                "context: applies to every conversation, such as a preference. record: has data.",
                enum=["fact", "context", "record"],
            ),
            importance=field("number", "From 0 to 1. At 1 it never expires."),
            data=field("object", "The fields of a record."),
            scope=field("string", "; ".join(_SCOPES[each] for each in scopes), enum=scopes),
        ),
        own_tool(
            recall,
            [],
            query=field("string", "What you want to know."),
            key=field("string", "The key of one memory."),
            where=field("object", "Fields that a record's data must have, with their values."),
        ),
        own_tool(forget, ["key"], key=field("string", "The memory's key.")),
    ]
    return {tool.name: tool for tool in tools}
