"""Telling when a streamed reply has gone on for longer than a real one, or than is paid for."""

import math

from langchain_core.messages import AIMessageChunk

from interlock.nodes.clients.models.adapters.chunks import REASONING

MAX_REPLY_TOKENS = 64_000
"""For one reply with its reasoning, unless its `max_tokens` asks for more."""

# Tokens are estimated low, so that only a reply which is surely past its limit is cut off.
_CHARACTERS_PER_TOKEN = 8
_SPARE_TOKENS = 256
# What is past a budget costs money, so there the estimate is close to that of English prose.
_CHARACTERS_PER_PAID_TOKEN = 5
_CHUNKS_WITHOUT_TOKENS = 32


class ReplyLimit:
    """Measures one reply against its `max_tokens`, its budgets, and the `longest` real reply.

    It counts characters, and takes each chunk for a token at least, even an empty one.
    """

    def __init__(self, max_tokens: int | None, longest: int = MAX_REPLY_TOKENS) -> None:
        asked_for = 2 * max_tokens + _SPARE_TOKENS if max_tokens else longest
        self._left_for_answer = asked_for * _CHARACTERS_PER_TOKEN
        # Some providers do not count reasoning against `max_tokens`.
        self.most_characters = max(asked_for, longest) * _CHARACTERS_PER_TOKEN
        self._in_all = 0
        self._paid_for = math.inf
        self._to_pay = 0

    def hold_to_budget(self, tokens: float) -> None:
        """End the reply once it has passed the tokens that budgets and spending limits leave."""
        self._paid_for = (tokens + _CHUNKS_WITHOUT_TOKENS) * _CHARACTERS_PER_PAID_TOKEN

    def make_room_for(self, tokens: int) -> None:
        """End the reply that much earlier, since another call has used what was left for it."""
        self._paid_for -= tokens * _CHARACTERS_PER_PAID_TOKEN

    @property
    def tokens_so_far(self) -> int:
        """An estimate of what has been streamed."""
        return self._to_pay // _CHARACTERS_PER_PAID_TOKEN

    @property
    def tokens_if_passed(self) -> int:
        """An estimate of a reply that was cut off before its provider counted it, or else 0."""
        if self.is_past_budget:
            return self.tokens_so_far
        return self._in_all // _CHARACTERS_PER_TOKEN if self.is_passed else 0

    @property
    def is_passed(self) -> bool:
        is_too_long = self._left_for_answer < 0 or self._in_all > self.most_characters
        return is_too_long or self._to_pay > self._paid_for

    @property
    def is_past_budget(self) -> bool:
        return self._to_pay > self._paid_for

    def is_passed_by(self, chunk: AIMessageChunk | None) -> bool:
        """Count a chunk, or None for one with nothing to show. Return whether it is too much."""
        if chunk is None:
            return self.is_passed_after(0)
        answer = len(chunk.content)
        for piece in chunk.tool_call_chunks:
            answer += len(piece["args"] or "")
        return self.is_passed_after(answer, len(chunk.additional_kwargs.get(REASONING, "")))

    def is_passed_after(self, answer: int, reasoning: int = 0) -> bool:
        """Count a chunk with so many characters, and return whether it is too much."""
        if answer:
            self._left_for_answer -= max(answer, _CHARACTERS_PER_TOKEN)
        self._in_all += max(answer + reasoning, _CHARACTERS_PER_TOKEN)
        self._to_pay += max(answer + reasoning, _CHARACTERS_PER_PAID_TOKEN)
        return self.is_passed
