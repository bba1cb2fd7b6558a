"""A model's message, from the chunks in the log to the protocol's content blocks."""

from collections.abc import Iterator
from typing import Any

import orjson
from langchain_core.messages import AIMessage

from interlock.state.base.json_data import as_text

Data = dict[str, Any]

# The blocks that arrive in pieces: the field that grows, and the type of its delta.
_GROWING = {
    "text": ("text", "text-delta"),
    "reasoning": ("reasoning", "reasoning-delta"),
    "tool_call_chunk": ("args", "tool-call-delta"),
}


def _blocks(chunk: Data) -> Iterator[Data]:
    content = chunk["content"]
    if isinstance(content, str) and not chunk.get("additional_kwargs"):
        yield from [{"type": "text", "text": content}] if content else []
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


def _finished(block: Data) -> Data:
    if block["type"] != "tool_call_chunk":
        return block
    call = {"id": block.get("id"), "name": block.get("name")}
    try:
        return call | {"type": "tool_call", "args": orjson.loads(block["args"] or "{}")}
    except ValueError as error:
        return call | {"type": "invalid_tool_call", "args": block["args"], "error": str(error)}


class Message:
    def __init__(self, message_id: str, namespace: tuple[str, ...], node: str | None) -> None:
        self.namespace = namespace
        self.node = node
        self._id = message_id
        self._blocks: dict[Any, tuple[int, Data]] = {}
        self._usage: dict[str, int] = {}

    def _event(self, name: str, **fields: Any) -> Data:
        # Python's client tells parallel messages apart by `id`, and JavaScript's by `run_id`.
        return {"event": name, "id": self._id, "run_id": self._id, **fields}

    def start(self) -> Data:
        return self._event("message-start", role="ai", metadata={"langgraph_node": self.node})

    def add(self, chunk: Data) -> Iterator[Data]:
        for name, count in (chunk.get("usage_metadata") or {}).items():
            if isinstance(count, int):
                self._usage[name] = self._usage.get(name, 0) + count
        for piece in _blocks(chunk):
            yield from self._add_piece(piece)

    def _add_piece(self, piece: Data) -> Iterator[Data]:
        kind, place = piece["type"], piece.get("index")
        field, delta = _GROWING.get(kind, ("", ""))
        goes_on = place is not None or kind in {"text", "reasoning"}
        key = (kind, place) if goes_on else len(self._blocks)
        fixed = {k: v for k, v in piece.items() if v is not None and k not in {field, "index"}}
        if key not in self._blocks:
            opening = fixed | ({field: ""} if field else {})
            self._blocks[key] = len(self._blocks), dict(opening)
            yield self._event("content-block-start", index=len(self._blocks) - 1, content=opening)
        index, block = self._blocks[key]
        block |= {name: value for name, value in fixed.items() if value}
        if more := piece.get(field):
            block[field] += more
            yield self._event(
                "content-block-delta", index=index, delta={"type": delta, field: more}
            )

    def finish(self) -> Iterator[Data]:
        for index, block in self._blocks.values():
            yield self._event("content-block-finish", index=index, content=_finished(block))
        yield self._event("message-finish", **({"usage": self._usage} if self._usage else {}))

    def fail(self, cause: str) -> Data:
        return self._event("error", message=cause)
