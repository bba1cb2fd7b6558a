"""Reading a model's reply strictly: how it ended, and which of its calls may be believed.

LangChain closes cut-off JSON in streamed tool calls, so `{"amount": 12` of 1250 looks valid. Calls
are therefore parsed again here, from their raw text.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import ToolCallChunk, invalid_tool_call, tool_call

from interlock.state.base.errors import InvalidError, ModelError
from interlock.state.base.json_data import check_storable, clean_text
from interlock.state.base.json_sizes import check_size
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.models import TokenCounts

Ending = Literal["whole", "unstated", "unknown", "length", "content_filter", "error"]
"""How a reply ended. It is `unstated` with no finish reason, and `unknown` with an unlisted one."""

# Compatible servers pass on their own models' words for these. The worst ending comes first.
_FINISH_REASONS: dict[Ending, set[str]] = {
    "error": {"error", "abort", "cancelled", "network_error", "insufficient_system_resource"},
    "content_filter": {"content_filter", "safety", "recitation", "refusal", "sensitive"},
    "length": {
        *("length", "max_tokens", "model_length"),
        *("model_context_window_exceeded", "context_exceeded"),
    },
}
_NORMAL_REASONS = {
    *("stop", "tool_calls", "function_call", "tool_call", "tool_use"),
    *("eos", "eos_token", "end_turn", "stop_sequence", "complete"),
}
_FAULTS: dict[Ending, str] = {
    "length": "the reply was cut off at its length limit",
    "content_filter": "the reply was stopped by a content filter",
    "unknown": "the reply did not end normally",
}
# A provider that reports more for one call is wrong.
_MAX_TOKENS = 10**9


def worst_reason(reasons: Sequence[str]) -> str | None:
    """Return the finish reason that counts, of a reply whose chunks gave several."""
    for words in _FINISH_REASONS.values():
        for reason in reasons:
            if reason.lower() in words:
                return reason
    abnormal = [reason for reason in reasons if reason.lower() not in _NORMAL_REASONS]
    return next(iter(abnormal or reasons), None)


def ending_of(reply: AIMessage) -> Ending:
    """Return how a reply ended."""
    reason = str(reply.response_metadata.get("finish_reason") or "").lower()
    for ending, words in _FINISH_REASONS.items():
        if reason in words:
            return ending
    if not reason:
        return "unstated"
    return "whole" if reason in _NORMAL_REASONS else "unknown"


def is_empty(reply: AIMessage) -> bool:
    """Return whether a reply has neither text nor calls."""
    return not (reply.text.strip() or reply.tool_calls or reply.invalid_tool_calls)


def filtered() -> AIMessage:
    """Return the reply that stands for a prompt which a content filter refused."""
    return from_whole(AIMessage("", response_metadata={"finish_reason": "content_filter"}))


def reported_tokens(reply: AIMessage) -> TokenCounts | None:
    """Return the usage that the provider reports, or None if that is missing or absurd."""
    if not (usage := reply.usage_metadata):
        return None
    input_tokens = usage["input_tokens"]
    # Gemini's compatible route counts reasoning only in the total.
    output_tokens = max(usage["output_tokens"], usage["total_tokens"] - input_tokens)
    if min(input_tokens, usage["output_tokens"]) < 0:
        return None
    if not 0 < input_tokens + output_tokens <= _MAX_TOKENS:
        return None
    input_details: Mapping[str, Any] = usage.get("input_token_details", {})
    output_details: Mapping[str, Any] = usage.get("output_token_details", {})
    cached = _part_of(input_tokens, input_details, "cache_read")
    return TokenCounts(
        input=input_tokens,
        output=output_tokens,
        cached=cached,
        cache_write=_part_of(input_tokens - cached, input_details, "cache_creation", "ephemeral"),
        reasoning=_part_of(output_tokens, output_details, "reasoning"),
    )


def _part_of(whole: int, details: Mapping[str, Any], *words: str) -> int:
    """Return the sum of the details whose names hold one of the words, within 0 and `whole`.

    LangChain puts a service tier or a cache's lifetime into those names.
    """
    counts = (count for name, count in details.items() if any(word in name for word in words))
    return min(max(sum(filter(None, counts)), 0), whole)


def fault_of(reply: AIMessage) -> str | None:
    """Return why no value may be taken from a reply that was not streamed, if there is a reason."""
    return _FAULTS.get(ending_of(reply))


def from_whole(reply: AIMessage) -> AIMessage:
    """Return a reply that was not streamed. Such a request offers no tools, so it has no calls."""
    return _checked_reply(reply, ending_of(reply), [])


def from_chunks(chunks: Sequence[AIMessageChunk]) -> AIMessage:
    """Return the streamed reply, with every doubtful call moved to `invalid_tool_calls`."""
    merged = add_ai_message_chunks(*chunks)
    reply = cast("AIMessage", message_chunk_to_message(merged))
    return _checked_reply(reply, ending_of(reply), merged.tool_call_chunks)


def _checked_reply(
    reply: AIMessage, ending: Ending, raw_calls: Sequence[ToolCallChunk]
) -> AIMessage:
    """Return the reply with storable text, and its calls parsed strictly from their raw text.

    One that was cut short is marked `incomplete`. One that ended with an error raises ModelError.
    """
    if ending == "error":
        raise ModelError("its reply ended with an error")
    calls = []
    invalid = []
    for raw in raw_calls:
        try:
            args = _parse_arguments(raw["args"] or "", ending)
        except ValueError as error:
            text = clean_text(raw["args"] or "")
            reason = clean_text(str(error))
            invalid.append(
                invalid_tool_call(name=raw["name"], args=text, id=raw["id"], error=reason)
            )
        else:
            calls.append(tool_call(name=raw["name"] or "", args=args, id=raw["id"]))
    marks = AnswerMarks(incomplete=ending if ending in ("length", "content_filter") else None)
    return reply.model_copy(
        update={
            "content": clean_text(reply.text),
            "tool_calls": calls,
            "invalid_tool_calls": invalid,
            "response_metadata": reply.response_metadata | marks.as_metadata(),
        }
    )


def _parse_arguments(text: str, ending: Ending) -> dict[str, Any]:
    """Return a call's arguments, or raise a ValueError that tells the model what was wrong."""
    if ending in _FAULTS:
        raise ValueError(_FAULTS[ending])
    if not text.strip() and ending == "whole":
        return {}  # some servers send nothing for a tool without parameters
    try:
        value, rest = _leading_object(text.lstrip())
        if rest.strip():
            raise ValueError("more text follows the object")
    except ValueError as error:
        raise ValueError(f"its arguments are not a JSON object ({error})") from None
    return value


def object_in(text: str) -> dict[str, Any]:
    """Return the JSON object that the text ends with, or raise a ValueError that says why not.

    Models put prose and a code fence before it. Words after it could take it back.
    """
    if "{" not in text:
        raise ValueError("it holds no JSON object")
    value, rest = _leading_object(text[text.index("{") :])
    if rest.strip() not in {"", "```"}:
        raise ValueError("more text follows the JSON object")
    return value


def _leading_object(text: str) -> tuple[dict[str, Any], str]:
    """Return the JSON object that opens the text, and the text after it."""
    try:
        check_size(text.encode(errors="replace"))
        value, end = json.JSONDecoder(object_pairs_hook=_without_duplicates).raw_decode(text)
        check_storable(value)  # it also refuses NaN and the infinities
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except InvalidError as error:
        raise ValueError(str(error)) from None
    if not isinstance(value, dict):
        raise ValueError("it is another kind of JSON value")
    return value, text[end:]


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict, or raise ValueError if a key comes twice."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} is given twice")
        result[key] = value
    return result
