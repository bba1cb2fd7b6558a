"""A model's message, from the chunks in the log to the protocol's content blocks."""

from collections.abc import Iterator
from typing import Any

import orjson
from langchain_core.messages import AIMessage

from interlock.state.base.json_data import as_text

Data = dict[str, Any]

# The blocks that arrive in pieces: the field that grows, and the type of its delta.
_GROWING_BLOCKS = {
    "text": ("text", "text-delta"),
    "reasoning": ("reasoning", "reasoning-delta"),
    "tool_call_chunk": ("args", "tool-call-delta"),
}


def _content_pieces(chunk: Data) -> Iterator[Data]:
    """Yield a chunk's content and tool calls as pieces of standard content blocks."""
    content = chunk["content"]
    if isinstance(content, str) and not chunk.get("additional_kwargs"):
        if content:
            yield {"type": "text", "text": content}
    else:
        # LangChain knows each provider's own forms of content.
        extras = {key: chunk.get(key) or {} for key in ("additional_kwargs", "response_metadata")}
        standard: list[Any] = AIMessage(content, **extras).content_blocks
        yield from (block for block in standard if not block["type"].startswith("tool_call"))
    if chunk["type"] == "ai":
        for call in chunk.get("tool_calls") or ():
            yield {**call, "type": "tool_call_chunk", "args": as_text(call["args"])}
    for call in chunk.get("tool_call_chunks") or ():
        yield {**call, "type": "tool_call_chunk"}


def _finished_block(block: Data) -> Data:
    """Return a block in its final form: a tool call's arguments are parsed, or marked invalid."""
    if block["type"] != "tool_call_chunk":
        return block
    call = {"id": block.get("id"), "name": block.get("name")}
    try:
        return call | {"type": "tool_call", "args": orjson.loads(block["args"] or "{}")}
    except ValueError as error:
        return call | {"type": "invalid_tool_call", "args": block["args"], "error": str(error)}


class StreamedMessage:
    """One message of a model as it arrives. Its methods return the data of `messages` events."""

    def __init__(self, message_id: str, namespace: tuple[str, ...], node: str | None) -> None:
        self.namespace = namespace
        self.node = node
        self._id = message_id
        self._blocks: dict[Any, tuple[int, Data]] = {}
        """Each block's index in the message, and its content so far."""
        self._usage: dict[str, int] = {}

    def _event(self, name: str, **fields: Any) -> Data:
        """Return the data of one event about this message."""
        # Python's client tells parallel messages apart by `id`, and JavaScript's by `run_id`.
        return {"event": name, "id": self._id, "run_id": self._id, **fields}

    def start(self) -> Data:
        """Return the event that opens the message."""
        return self._event("message-start", role="ai", metadata={"langgraph_node": self.node})

    def add(self, chunk: Data) -> Iterator[Data]:
        """Add a chunk's content and token counts, and yield the events for its content."""
        for name, count in (chunk.get("usage_metadata") or {}).items():
            if isinstance(count, int):
                self._usage[name] = self._usage.get(name, 0) + count
        for piece in _content_pieces(chunk):
            yield from self._add_piece(piece)

    def _add_piece(self, piece: Data) -> Iterator[Data]:
        """Add a piece to its block, and yield the block's start if it is new, and any delta."""
        kind = piece["type"]
        piece_index = piece.get("index")
        field, delta_type = _GROWING_BLOCKS.get(kind, ("", ""))
        can_continue = piece_index is not None or kind in {"text", "reasoning"}
        # A piece that cannot continue a block gets a key that no other has.
        key = (kind, piece_index) if can_continue else len(self._blocks)
        fixed = {
            name: value
            for name, value in piece.items()
            if value is not None and name not in {field, "index"}
        }
        if key not in self._blocks:
            opening = fixed | ({field: ""} if field else {})
            self._blocks[key] = len(self._blocks), dict(opening)
            yield self._event("content-block-start", index=len(self._blocks) - 1, content=opening)
        index, block = self._blocks[key]
        block |= {name: value for name, value in fixed.items() if value}
        if addition := piece.get(field):
            block[field] += addition
            yield self._event(
                "content-block-delta", index=index, delta={"type": delta_type, field: addition}
            )

    def finish(self) -> Iterator[Data]:
        """Yield the events that close each block, and then the message."""
        for index, block in self._blocks.values():
            yield self._event("content-block-finish", index=index, content=_finished_block(block))
        yield self._event("message-finish", **({"usage": self._usage} if self._usage else {}))

    def fail(self, cause: str) -> Data:
        """Return the event that ends the message with an error."""
        return self._event("error", message=cause)
