"""Making a conversation fit a model's context window."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately

# Tokens are counted as four characters each, which code and other languages exceed.
_MARGIN = 0.75
_SHORTEST_RESULT = 200


def cut_to_length(text: str, characters: int) -> str:
    """Return the text's first `characters`, with a note of how many more were cut."""
    if len(text) <= characters:
        return text
    return f"{text[:characters]}\n[cut: {len(text) - characters} more characters]"


def fit_to_window(messages: Sequence[BaseMessage], tokens: int) -> list[BaseMessage]:
    """Return the messages, cut down towards `tokens`.

    Whole turns are dropped, oldest first, but never the leading system messages or the latest turn.
    Then tool results are shortened. A call always keeps its result.
    """
    kept = list(messages)
    first_turn = next(
        (index for index, message in enumerate(kept) if not isinstance(message, SystemMessage)), 0
    )

    def excess() -> int:
        """Return by how many tokens the kept messages are too long."""
        return count_tokens_approximately(kept) - int(tokens * _MARGIN)

    while excess() > 0:
        later_turns = (
            index
            for index in range(first_turn + 1, len(kept))
            if isinstance(kept[index], HumanMessage)
        )
        if (next_turn := next(later_turns, None)) is None:
            break
        del kept[first_turn:next_turn]
    for index, message in enumerate(kept):
        if isinstance(message, ToolMessage) and (excess_tokens := excess()) > 0:
            # Four characters to a token, and 50 for the note that says what was cut.
            room = max(len(message.text) - 4 * excess_tokens - 50, _SHORTEST_RESULT)
            kept[index] = message.model_copy(update={"content": cut_to_length(message.text, room)})
    return kept
