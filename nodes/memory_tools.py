"""The tools through which a model keeps its own memory."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from interlock.nodes.memory import Mind, Search
from interlock.nodes.scope import current_scope
from interlock.nodes.tools import Result, Tool
from interlock.state.errors import InvalidError
from interlock.state.memory import Note
from interlock.state.plain import as_text, clean_text
from interlock.state.policy import Action
from interlock.state.stores import memories

_FOUND = 20
_SHOWN = {"key", "scope", "kind", "text", "data", "updated_at"}
_SCOPES = {
    "user": "user: private to this user",
    "agent": "agent: shared with everyone who talks to you, so nothing personal",
    "workspace": "workspace: shared with this workspace",
}


def _tool(
    use: Callable[[dict[str, Any]], Awaitable[Any]], needs: list[str], **fields: dict[str, Any]
) -> Tool:
    async def perform(action: Action, _: UUID) -> Result:
        try:
            return {"tool_output": as_text(await use(action["args"]))}
        except InvalidError as error:
            return {"tool_output": str(error), "failed": True}

    schema = {"type": "object", "properties": fields, "required": needs}
    about = " ".join((use.__doc__ or "").split())
    return Tool(use.__name__, about, schema, perform, idempotent=True, gated=False)


def _field(kind: str, description: str, **rest: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **rest}


def memory_tools(mind: Mind) -> dict[str, Tool]:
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
        erased = await memories.forget(current_scope().db, mind.owners, clean_text(args["key"]))
        return "Forgotten." if erased else "Nothing has that key."

    tools = [
        _tool(
            remember,
            ["text"],
            text=_field("string", "One statement that makes sense alone."),
            key=_field("string", "A short name. It replaces the memory that has this key."),
            kind=_field(
                "string",
                "context: applies to every conversation, such as a preference. record: has data.",
                enum=["fact", "context", "record"],
            ),
            importance=_field("number", "From 0 to 1. At 1 it never expires."),
            data=_field("object", "The fields of a record."),
            scope=_field("string", "; ".join(_SCOPES[each] for each in scopes), enum=scopes),
        ),
        _tool(
            recall,
            [],
            query=_field("string", "What you want to know."),
            key=_field("string", "The key of one memory."),
            where=_field("object", "Fields that a record's data must have, with their values."),
        ),
        _tool(forget, ["key"], key=_field("string", "The memory's key.")),
    ]
    return {tool.name: tool for tool in tools}
