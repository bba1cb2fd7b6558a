"""Recognising a chat from its history, which is all that a client of this protocol sends.

Each completion leaves marks: digests of the chat's last messages, before and after the reply. A
history that ends with a marked exchange goes on in that conversation, and one that matches as a
whole comes first. A weaker likeness, such as the same first message, counts only where a write is
at stake. To join two chats by mistake costs a question, and to part one could cost a second write.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self
from uuid import NAMESPACE_URL, UUID, uuid5

from interlock.server.protocols.openai.wire import ChatMessage
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text
from interlock.state.db.pool import Sql
from interlock.state.records.runs import Run
from interlock.state.stores.runs import chat_marks
from interlock.state.stores.runs.chat_marks import Awaited, Mark

_LONGEST_TAIL = 20
_TAIL_LENGTHS = (_LONGEST_TAIL, 6, 2, 1)
"""How many of the last messages each mark covers, since clients cut a history at its front."""
_LOOK_BACK = 6
"""How many messages may follow the last that is recognised, such as another model's."""
_QUOTED_CHARACTERS = 40
_LONGEST_SPELT_OUT = 1000
"""In bytes, without whitespace. A longer message is hashed once, and not again for each key."""
_MOST_QUOTING_CHARACTERS = 1_000_000
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())
_OTHER_SPACES = [space for space in map(chr, range(128, 0x3001)) if space.isspace()]
_APPROVAL_LINK = re.compile(r"/approvals/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


@dataclass(frozen=True)
class Conversation:
    """The conversation that a chat was recognised as, and the outcomes that the chat lacks."""

    thread_id: UUID
    awaited: Awaited
    task_without_reply: UUID | None = None
    """A task whose reply the history lacks, because it failed or the user stopped it."""


class Parties(NamedTuple):
    """The user and the agent of a chat. The order of the fields is hashed into stored keys."""

    org: str
    user: str
    agent: str


@dataclass(frozen=True)
class _Message:
    """A message of the user or the agent."""

    role: str
    sent: str

    @cached_property
    def text(self) -> str:
        """Its text with the whitespace collapsed, as far as quotes are looked for."""
        return " ".join(self.sent[:_MOST_QUOTING_CHARACTERS].split())

    @cached_property
    def identity(self) -> list[str]:
        """What stands for it in a key, whatever a front end does to its whitespace."""
        text = self.sent
        if not text.isascii():
            for space in _OTHER_SPACES:
                text = text.replace(space, "")
        bare = text.encode(errors="replace").translate(None, _ASCII_SPACES)
        if len(bare) <= _LONGEST_SPELT_OUT:
            return [self.role, " ".join(self.sent.split())]
        return [self.role, "sha256", hashlib.sha256(bare).hexdigest()]


@dataclass(frozen=True)
class _Candidate:
    """A key under which an earlier completion of the chat may have left a mark."""

    key: UUID
    ends_with_reply: bool
    """Whether the last message that the key covers is the agent's, and not the user's."""
    is_certain: bool
    """Whether a mark with this key is sure to be this chat's."""


@dataclass(frozen=True)
class History:
    """A chat's messages, without what front ends change from turn to turn."""

    parties: Parties
    messages: Sequence[_Message]

    @classmethod
    def of(cls, caller: Caller, agent: str, messages: Sequence[ChatMessage]) -> Self:
        """Return the history of a request, leaving out its system messages and empty ones."""
        kept = [
            _Message(message.role, message.text)
            for message in messages
            if message.role in {"user", "assistant"}
            and (message.text.strip() or message.attachments)
        ]
        return cls(Parties(caller.org, caller.id, agent), kept)

    @property
    def approvals_in_last_reply(self) -> list[UUID]:
        """The ids of the approvals that the reply just before the user's message links to."""
        if len(self.messages) < 2 or self.messages[-2].role != "assistant":
            return []
        return [UUID(linked_id) for linked_id in _APPROVAL_LINK.findall(self.messages[-2].sent)]

    async def mark_request(self, sql: Sql, run: Run, awaited: Awaited) -> None:
        """Store the mark by which this request is recognised, even if its reply never comes."""
        await chat_marks.add(sql, [self._request_key()], run, awaited)

    async def mark_reply(self, sql: Sql, run: Run, awaited: Awaited, reply: str) -> None:
        """Store the marks by which a later request that holds this reply is recognised."""
        messages = [*self.messages, _Message("assistant", reply)]
        with_reply = replace(self, messages=messages)
        keys = {with_reply._tail_key(len(messages), length) for length in _TAIL_LENGTHS}
        keys.add(with_reply._whole_key(len(messages)))
        quotes = [message.text[:_QUOTED_CHARACTERS] for message in messages[-2:]]
        await chat_marks.add(sql, [*keys, self._any_reply_key()], run, awaited, quotes)

    async def recognise(self, sql: Sql, *, may_be_resent: bool) -> Conversation | None:
        """Return the conversation that the chat goes on in, or None for a new chat.

        Without `may_be_resent`, equal requests are two chats.
        """
        candidates = list(self._candidates())
        request_key = self._request_key()
        any_reply_key = self._any_reply_key()
        keys = {request_key, *(candidate.key for candidate in candidates)}
        if not candidates:  # a lone message, which may quote another chat
            keys.add(any_reply_key)
        marks = await chat_marks.find(sql, list(keys))
        if may_be_resent:
            for mark in marks:
                if mark.key == request_key and mark.task_at_stake:
                    return Conversation(mark.thread_id, mark.awaited)
                if mark.key == any_reply_key and mark.thread_at_stake and self._is_quoted(mark):
                    return Conversation(mark.thread_id, awaited={})
        return _best_match(candidates, marks)

    def _candidates(self) -> Iterator[_Candidate]:
        """Yield the keys under which the chat's earlier completions may have left marks.

        The best come first: those that end later, and of those the ones that cover more messages.
        """
        for end in range(len(self.messages) - 1, 0, -1)[:_LOOK_BACK]:
            if self.messages[end - 1].role != "assistant":
                key = self._tail_key(end, _LONGEST_TAIL)
                yield _Candidate(key, ends_with_reply=False, is_certain=False)
                continue
            if end > 1:
                yield _Candidate(self._whole_key(end), ends_with_reply=True, is_certain=True)
            for length in _TAIL_LENGTHS:
                key = self._tail_key(end, length)
                yield _Candidate(key, ends_with_reply=True, is_certain=min(length, end) > 1)

    def _is_quoted(self, mark: Mark) -> bool:
        """Return whether the latest message quotes the mark's message and reply.

        A front end's request for a chat's title does.
        """
        return all(quote and quote in self.messages[-1].text for quote in mark.quotes)

    def _request_key(self) -> UUID:
        """Return the key of the request itself, which it has again if it is resent."""
        return self._tail_key(len(self.messages), _LONGEST_TAIL)

    def _any_reply_key(self) -> UUID:
        """Return the key that covers no messages. Every reply of this agent to this user has it."""
        return self._tail_key(0, 0)

    def _whole_key(self, end: int) -> UUID:
        """Return the key of a chat of just the first `end` messages. No longer chat has it."""
        return uuid5(self._tail_key(end, end), "whole")

    def _tail_key(self, end: int, length: int) -> UUID:
        """Return the digest of the parties and of up to `length` messages before index `end`."""
        start = max(end - length, 0)
        tail = [message.identity for message in self.messages[start:end]]
        return uuid5(NAMESPACE_URL, "interlock:chat/" + as_text([list(self.parties), tail]))


def _best_match(candidates: Sequence[_Candidate], marks: Sequence[Mark]) -> Conversation | None:
    """Return the conversation of the first candidate that has a mark.

    An uncertain candidate matches only a conversation with a write at stake. Among several marks,
    one with a write at stake wins, and then one that is its conversation's last.
    """
    for candidate in candidates:
        matches = [
            mark
            for mark in marks
            if mark.key == candidate.key and (candidate.is_certain or mark.thread_at_stake)
        ]
        if matches:
            best = max(matches, key=lambda mark: (mark.thread_at_stake, mark.is_last))
            task_without_reply = None if candidate.ends_with_reply else best.task_id
            return Conversation(best.thread_id, best.awaited, task_without_reply)
    return None
