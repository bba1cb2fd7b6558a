"""Making a conversation fit a model's context window."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately

# Tokens are counted as four characters each, which code and other languages exceed.
_MARGIN = 0.75
_SHORTEST_RESULT = 200


def cut_to_length(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[:characters]}\n[cut: {len(text) - characters} more characters]"


def fit_to_window(messages: Sequence[BaseMessage], tokens: int) -> list[BaseMessage]:
    """Drop whole turns, oldest first; then shorten tool results. A call keeps its result."""
    kept = list(messages)
    head = next((i for i, each in enumerate(kept) if not isinstance(each, SystemMessage)), 0)

    def excess() -> int:
        return count_tokens_approximately(kept) - int(tokens * _MARGIN)

    while excess() > 0:
        later = (i for i in range(head + 1, len(kept)) if isinstance(kept[i], HumanMessage))
        if (next_turn := next(later, None)) is None:
            break
        del kept[head:next_turn]
    for index, message in enumerate(kept):
        if isinstance(message, ToolMessage) and (over := excess()) > 0:
            room = max(len(message.text) - 4 * over - 50, _SHORTEST_RESULT)
            kept[index] = message.model_copy(update={"content": cut_to_length(message.text, room)})
    return kept
