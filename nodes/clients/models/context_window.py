"""Making a conversation fit a model's context window."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

TOKENS_PER_ATTACHMENT = 1000

# Counting bytes, not characters, follows tokenizers in other scripts too.
_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
# Code, numbers and some languages take more tokens than the estimate says.
_MARGIN = 0.75
_SHORTEST_RESULT = 200
_CUT_NOTE_BYTES = 50
# Counting words is slow, and this much has more of them than any window that is cut silently.
_MOST_COUNTED_CHARACTERS = 1_000_000


def cut_to_length(text: str, characters: int) -> str:
    """Return the text's first `characters`, with a note of how many more were cut."""
    if len(text) <= characters:
        return text
    return f"{text[:characters]}\n[cut: {len(text) - characters} more characters]"


def _byte_length(text: str) -> int:
    return len(text.encode(errors="replace"))


def text_tokens(text: str) -> int:
    """Estimate the tokens of a text."""
    return _byte_length(text) // _BYTES_PER_TOKEN


def json_tokens(value: Any) -> int:
    """Estimate the tokens of a value as JSON."""
    return _byte_length(json.dumps(value, ensure_ascii=False)) // _BYTES_PER_TOKEN if value else 0


def count_tokens(messages: Sequence[BaseMessage]) -> int:
    """Estimate the tokens of the messages."""
    return sum(map(_tokens_of, messages))


def _tokens_of(message: BaseMessage) -> int:
    """Estimate the tokens of one message, with its calls and attachments."""
    content = message.content
    tokens = _TOKENS_PER_MESSAGE + json_tokens(vars(message).get("tool_calls"))
    if isinstance(content, str):
        return tokens + text_tokens(content)
    tokens += text_tokens(message.text)
    for block in content:
        if isinstance(block, dict) and block.get("type") != "text":
            tokens += TOKENS_PER_ATTACHMENT
    return tokens


def fewest_tokens(messages: Sequence[BaseMessage]) -> int:
    """Return a number of tokens that the messages have at least, whatever the tokenizer.

    A word takes a token or more. So do four characters of a script that has no spaces.
    """
    text = " ".join(message.text for message in messages)[:_MOST_COUNTED_CHARACTERS]
    beyond_ascii = len(text) - len(text.encode("ascii", errors="ignore"))
    return max(len(text.split()), beyond_ascii // 4)


def room_in(window: int, reserved: int) -> int:
    """Return how many estimated tokens may go into a window, of which some are reserved."""
    return int((window - reserved) * _MARGIN)


def fit_to_room(messages: Sequence[BaseMessage], room: int) -> list[BaseMessage]:
    """Return the messages, cut down towards `room` tokens.

    Whole turns are dropped, oldest first, but never the leading system messages or the latest turn.
    Then tool results are shortened. A call always keeps its result.
    """
    sizes = [_tokens_of(message) for message in messages]
    excess = sum(sizes) - room
    first_turn = next(
        (index for index, message in enumerate(messages) if not isinstance(message, SystemMessage)),
        len(messages),
    )
    first_kept = first_turn
    for index in range(first_turn + 1, len(messages)):
        if excess > 0 and isinstance(messages[index], HumanMessage):
            excess -= sum(sizes[first_kept:index])
            first_kept = index
    kept = [*messages[:first_turn], *messages[first_kept:]]
    for index, message in enumerate(kept):
        if excess > 0 and isinstance(message, ToolMessage):
            kept[index] = _shortened(message, excess)
            excess -= _tokens_of(message) - _tokens_of(kept[index])
    return kept


def _shortened(result: ToolMessage, tokens: int) -> ToolMessage:
    """Return a tool's result with this many tokens fewer, or as near to that as it can be."""
    text = result.text
    size = max(_byte_length(text), 1)
    share_kept = (size - tokens * _BYTES_PER_TOKEN - _CUT_NOTE_BYTES) / size
    characters = max(int(len(text) * share_kept), _SHORTEST_RESULT)
    return result.model_copy(update={"content": cut_to_length(text, characters)})
