"""Recognising a chat from its history, which is all that a client of this protocol sends.

Each completion leaves marks: digests of the chat's last messages, before and after the reply. A
history that ends with a marked exchange goes on in that conversation, and one that matches as a
whole comes first. A weaker likeness, such as the same first message, counts only where a write is
at stake. To join two chats by mistake costs a question, and to part one could cost a second write.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self
from uuid import NAMESPACE_URL, UUID, uuid5

from interlock.server.protocols.openai.wire import ChatMessage
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text
from interlock.state.db.pool import Sql
from interlock.state.records.runs import Run
from interlock.state.stores.runs import chat_marks
from interlock.state.stores.runs.chat_marks import Awaited, Mark

_LONGEST_TAIL = 20
_TAILS = (_LONGEST_TAIL, 6, 2, 1)
"""How many of the last messages each mark covers, since clients cut a history at its front."""
_LOOK_BACK = 6
"""How many messages may follow the last that is recognised, such as another model's."""
_QUOTED_CHARACTERS = 40
_APPROVAL_LINK = re.compile(r"/approvals/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


@dataclass(frozen=True)
class Place:
    """The conversation that a chat goes on in."""

    thread_id: UUID
    awaited: Awaited
    unheard: UUID | None = None
    """A task whose reply the history lacks, because it failed or the user stopped it."""


@dataclass(frozen=True)
class History:
    """What a user and an agent have said, without what front ends change from turn to turn."""

    parties: tuple[str, str, str]
    said: Sequence[tuple[str, str]]
    """Each message's role and words."""

    @classmethod
    def of(cls, caller: Caller, agent: str, messages: Sequence[ChatMessage]) -> Self:
        said = [
            (each.role, _words(each.text))
            for each in messages
            if each.role in {"user", "assistant"} and each.text.strip()
        ]
        return cls((caller.org, caller.id, agent), said)

    @property
    def approvals_just_shown(self) -> list[UUID]:
        """Those that the reply before the user's message links to."""
        replies = [words for role, words in self.said[-2:-1] if role == "assistant"]
        return [UUID(each) for words in replies for each in _APPROVAL_LINK.findall(words)]

    async def mark_request(self, sql: Sql, run: Run, awaited: Awaited) -> None:
        await chat_marks.add(sql, [self._key(len(self.said), _LONGEST_TAIL)], run, awaited)

    async def mark_reply(self, sql: Sql, run: Run, awaited: Awaited, reply: str) -> None:
        after = replace(self, said=[*self.said, ("assistant", _words(reply))])
        keys = {after._key(len(after.said), length) for length in _TAILS}
        keys.add(after._whole_key(len(after.said)))
        quotes = [words[:_QUOTED_CHARACTERS] for _, words in after.said[-2:]]
        await chat_marks.add(sql, [*keys, self._key(0, 0)], run, awaited, quotes)

    async def recognise(self, sql: Sql, *, may_be_resent: bool) -> Place | None:
        """Find the chat's conversation. Without `may_be_resent`, equal requests are two chats."""
        resent = self._key(len(self.said), _LONGEST_TAIL)
        any_reply = self._key(0, 0)
        earlier = list(self._earlier_keys())
        keys = {resent, *(key for key, _, _ in earlier), *([] if earlier else [any_reply])}
        marks = await chat_marks.find(sql, list(keys))
        for mark in marks if may_be_resent else ():
            if mark.key == resent and mark.task_at_stake:
                return Place(mark.thread_id, mark.awaited)
            if mark.key == any_reply and mark.thread_at_stake and self._quotes(mark):
                return Place(mark.thread_id, {})
        for key, role, is_sure in earlier:
            alike = [m for m in marks if m.key == key and (is_sure or m.thread_at_stake)]
            if alike:
                mark = max(alike, key=lambda each: (each.thread_at_stake, each.is_last))
                return Place(mark.thread_id, mark.awaited, mark.task_id if role == "user" else None)
        return None

    def _earlier_keys(self) -> Iterator[tuple[UUID, str, bool]]:
        """Yield each key that the chat may have left, the best first.

        With it come the role of the message that it ends with, and whether it is sure to mean
        this chat.
        """
        for end in range(len(self.said) - 1, 0, -1)[:_LOOK_BACK]:
            role = self.said[end - 1][0]
            if role == "assistant" and end > 1:
                yield self._whole_key(end), role, True
            for length in _TAILS if role == "assistant" else [_LONGEST_TAIL]:
                is_sure = role == "assistant" and min(length, end) > 1
                yield self._key(end, length), role, is_sure

    def _quotes(self, mark: Mark) -> bool:
        """Whether the message holds that exchange, as a front end's request for a title does."""
        return all(quote and quote in self.said[-1][1] for quote in mark.quotes)

    def _whole_key(self, end: int) -> UUID:
        """Return the key of a chat with just these messages, which no longer chat's tail has."""
        return uuid5(self._key(end, end), "whole")

    def _key(self, end: int, length: int) -> UUID:
        tail = self.said[max(end - length, 0) : end]
        return uuid5(NAMESPACE_URL, "interlock:chat/" + as_text([self.parties, tail]))


def _words(text: str) -> str:
    return " ".join(text.split())
