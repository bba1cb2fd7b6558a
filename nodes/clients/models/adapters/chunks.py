"""Turning any integration's chunks into text, reasoning, pieces of calls and an ending."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration

from interlock.nodes.clients.models.adapters.repetition import RepetitionWatch
from interlock.nodes.clients.models.adapters.think_tags import SplitText, ThinkTagSplitter
from interlock.nodes.clients.models.adapters.tool_calls import CallNumbering
from interlock.nodes.clients.models.failures import MALFORMED_CALL, ProviderError
from interlock.nodes.clients.models.replies import worst_reason

REASONING = "reasoning_content"
"""The key in a message's `additional_kwargs` under which its reasoning is kept."""


class ReplyReader:
    """Reads one reply, which it is fed chunk by chunk."""

    def __init__(self, *, trusts_normalized_reason: bool, may_circle: bool = False) -> None:
        # LangChain knows the makers' own finish reasons, but not those of compatible servers.
        self._reason_key = (
            "normalized_finish_reason" if trusts_normalized_reason else "finish_reason"
        )
        self._splitter = ThinkTagSplitter()
        self._repetition = RepetitionWatch() if may_circle else None
        self._calls = CallNumbering()
        self._reasons: list[str] = []
        self._model_name: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the provider has said why the reply ended."""
        return bool(self._reasons)

    @property
    def is_circling(self) -> bool:
        """Whether the reply only repeats itself by now, so that no more of it is worth reading."""
        return self._repetition is not None and self._repetition.is_circling

    @property
    def has_calls(self) -> bool:
        return self._calls.count > 0

    def read(self, part: ChatGeneration) -> AIMessageChunk | None:
        """Return what a chunk adds to the reply, or None if it adds nothing to show."""
        self._note_metadata(part.message.response_metadata | (part.generation_info or {}))
        text = self._text_of(part.message)
        if self._repetition:
            text = text._replace(answer=self._repetition.feed(text.answer))
        numbered = map(self._calls.number, getattr(part.message, "tool_call_chunks", ()))
        pieces = [piece for piece in numbered if piece]
        if not (text.answer or text.thought or pieces):
            return None
        return AIMessageChunk(
            content=text.answer,
            id=None,  # LangChain gives it the reply's, and would else make one up first
            additional_kwargs=_reasoning_field(text),
            tool_call_chunks=pieces,
        )

    def cut_off(self) -> None:
        """End the reply as a provider does at its length limit."""
        self._reasons.append("length")

    def finish(self) -> AIMessageChunk:
        """Return the last chunk, with any text that was held back and with the reply's ending."""
        held_back = self._splitter.end()
        if self._repetition:
            held_back = held_back._replace(answer=self._repetition.end() + held_back.answer)
        return AIMessageChunk(
            content=held_back.answer,
            additional_kwargs=_reasoning_field(held_back),
            response_metadata=self._metadata(),
            chunk_position="last",
        )

    def read_whole(self, generation: ChatGeneration, llm_output: Mapping[str, Any]) -> AIMessage:
        """Return a reply that came in one piece."""
        message = generation.message
        self._note_metadata(
            {**llm_output, **message.response_metadata, **(generation.generation_info or {})}
        )
        return AIMessage(
            self._text_of(message).answer + self._splitter.end().answer,
            response_metadata=self._metadata(),
            usage_metadata=getattr(message, "usage_metadata", None),
        )

    def _note_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Remember the model's name and the finish reason, if they are here."""
        self._model_name = metadata.get("model_name") or self._model_name
        reason = metadata.get(self._reason_key) or metadata.get("done_reason")
        if (metadata.get("prompt_feedback") or {}).get("block_reason"):  # Gemini refused the prompt
            reason = "content_filter"
        if metadata.get("finish_reason") == "MODEL_ARMOR":  # a filter that LangChain does not know
            reason = "content_filter"
        if metadata.get("finish_reason") == MALFORMED_CALL:
            raise ProviderError(f"its reply ended with {MALFORMED_CALL}")
        if reason:
            self._reasons.append(str(reason))

    def _metadata(self) -> dict[str, Any]:
        """Return the reply's `response_metadata`."""
        metadata = {"finish_reason": worst_reason(self._reasons), "model_name": self._model_name}
        return {key: value for key, value in metadata.items() if value}

    def _text_of(self, message: BaseMessage) -> SplitText:
        """Return a message's answer and reasoning, wherever its provider has put them."""
        blocks = _split_blocks(message.content)
        tagged = self._splitter.feed(blocks.answer)
        beside = message.additional_kwargs.get(REASONING) or ""
        return SplitText(thought=beside + blocks.thought + tagged.thought, answer=tagged.answer)


def _reasoning_field(text: SplitText) -> dict[str, str]:
    return {REASONING: text.thought} if text.thought else {}


def _split_blocks(content: Any) -> SplitText:
    """Return the text and the reasoning in a message's content, which may be a list of blocks."""
    if not isinstance(content, list):
        return SplitText(answer=content or "")
    thought = ""
    answer = ""
    for block in content:
        match block:
            case str():
                answer += block
            case {"type": "text" | "summary_text" | "reasoning_text", "text": str(text)}:
                answer += text
            case {"type": "refusal", "refusal": str(text)}:
                answer += text
            case {"type": "thinking" | "reasoning"}:
                for key in ("thinking", "reasoning", "summary", "content"):
                    thought += _split_blocks(block.get(key)).answer
    return SplitText(thought=thought, answer=answer)
