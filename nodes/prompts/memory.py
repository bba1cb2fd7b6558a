"""An agent's long-term memory in a run: what it recalls for a prompt, and what it keeps."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage

from interlock.nodes.actions.budgets import meter_of
from interlock.nodes.clients.memory import Memories
from interlock.nodes.run_context import current_handover, current_run_context, in_replay
from interlock.state.base.json_data import Input, clean_text
from interlock.state.graph import UserState, last_request, messages_of
from interlock.state.specs.memory import (
    MAX_TEXT,
    Kind,
    Memory,
    MemoryScope,
    MemorySpec,
    Note,
    Owner,
    as_prompt,
    as_quotation,
    key_of,
    prompt_line,
)
from interlock.state.stores.agents.memories import Query
from interlock.state.stores.runs.traces import Quote

_SHORTEST_REMARK = 10

_PROMPT_CHARACTERS = 6000


def _message_is_from_a_person() -> bool:
    """Return whether the run's message is a person's own words.

    A workflow's step, like an agent's message, may hold text from anywhere.
    """
    request = current_run_context().run.request
    is_from_agent = current_handover().from_agent or (request.turn and request.turn.from_agent)
    return not (request.step_of or in_replay() or is_from_agent)


@dataclass(frozen=True)
class AgentMemory:
    """One agent's use of memory. Without a slug it is that of the graph being run."""

    slug: str | None
    spec: MemorySpec

    @property
    def agent(self) -> str:
        """The name under which the agent's memories are kept."""
        return self.slug or current_run_context().run.target.name

    def owner(self, scope: MemoryScope) -> Owner:
        """Return whose memories a scope stands for in this run.

        Others read and steer a run in a workspace, so there the workspace stands in for the user.
        Outside one the user stands in for the workspace, and in a draft for every scope.
        """
        run = current_run_context().run
        if scope == "agent" and not run.target.draft:
            return Owner(run.caller.org, "agent", self.agent)
        if turn := run.request.turn:
            return Owner(run.caller.org, "workspace", str(turn.workspace_id))
        return Owner(run.caller.org, "user", run.caller.id)

    @property
    def owners(self) -> list[Owner]:
        """The owners of all of the agent's scopes, each once."""
        return list(dict.fromkeys(map(self.owner, self.spec.scopes)))

    @property
    def _memories(self) -> Memories:
        context = current_run_context()
        return context.clients.memories.metered(meter_of(context, self.slug))

    async def find(self, query: Query, limit: int) -> list[Memory]:
        """Return the memories that match the query, from all of the agent's scopes."""
        return await self._memories.find(self.owners, query, limit)

    async def save(self, note: Note, scope: MemoryScope) -> Memory:
        """Store a note in a scope.

        What comes from a conversation, word for word or in summary, is deleted with it.
        """
        run = current_run_context().run
        return await self._memories.save(
            self.owner(scope),
            note,
            told_by=run.caller.id,
            agent=self.agent,
            keep_days=self.spec.keep_days,
            thread_id=run.thread_id if note.kind == "conversation" else None,
        )

    async def relevant(self, state: UserState) -> list[Memory]:
        """Return the memories that bear on the latest message, and that the state does not show."""
        messages = messages_of(state)
        texts = (message.text for message in messages if isinstance(message, HumanMessage))
        shown = [_summary_key(), *(_remark_key(_remark(text)) for text in texts)]
        query = Query(last_request(state), without=shown, loose=True)
        return await self.find(query, self.spec.recall)

    async def keep_summary(self, summary: str) -> None:
        """Keep this conversation's summary, for the user's other conversations to recall."""
        if not current_run_context().run.request.turn:  # whose thread lasts for one message
            note = Note(text=summary[:MAX_TEXT], key=_summary_key(), kind="conversation")
            await self.save(note, "user")

    async def keep_latest_remark(self, state: UserState) -> None:
        """Keep what the user has just said. It takes no model, so it works with the weakest.

        It never goes to the agent's scope, which all of its users share.
        """
        messages = messages_of(state)
        scope = next((scope for scope in self.spec.scopes if scope != "agent"), None)
        ends_with_request = messages and isinstance(messages[-1], HumanMessage)
        if not (scope and ends_with_request and _message_is_from_a_person()):
            return
        remark = _remark(messages[-1].text)
        if len(remark) + _ideographs_in(remark) < _SHORTEST_REMARK:
            return
        is_private = self.owner(scope).scope == "user"
        speaker = "The user" if is_private else current_run_context().run.caller.id
        text = as_quotation(speaker, remark)
        await self.save(Note(text=text, key=_remark_key(remark), kind="conversation"), scope)


_LEADERS_MEMORIES: ContextVar[tuple[AgentMemory, ...]] = ContextVar("leaders_memories", default=())


@contextmanager
def lending_memory(memory: AgentMemory | None) -> Iterator[None]:
    """Let the members that run inside the block recall from their leader's memory too."""
    lent = _LEADERS_MEMORIES.get()
    token = _LEADERS_MEMORIES.set((memory, *lent) if memory else lent)
    try:
        yield
    finally:
        _LEADERS_MEMORIES.reset(token)


async def memory_section(own: AgentMemory | None, state: UserState, *, keys: bool = False) -> str:
    """Return the relevant memories of an agent and of its leaders that fit a system prompt.

    `keys` shows each memory's key.
    """
    kept: dict[int, dict[str, Any]] = {}
    room = _PROMPT_CHARACTERS
    searched: set[Owner] = set()
    for source in filter(None, [own, *_LEADERS_MEMORIES.get()]):
        if searched.issuperset(source.owners):
            continue
        searched.update(source.owners)
        for memory in await source.relevant(state):
            size = len(memory.text) + len(str(memory.data))
            if size <= room and memory.id not in kept:
                kept[memory.id] = memory.model_dump()
                room -= size
                line = prompt_line(kept[memory.id], keys=keys)
                quote = Quote(line, memory.id, f"{memory.updated_at} {keys}")
                current_run_context().quoted_memories[line] = quote
    return as_prompt(list(kept.values()), keys=keys)


def _remark(message: str) -> str:
    """Return a message without its questions, which would best match the next question."""
    sentences = re.split(
        r"(?<=[.!?\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])|\n", message[:MAX_TEXT]
    )
    stripped = filter(None, map(str.strip, sentences))
    statements = (sentence for sentence in stripped if sentence[-1] not in "?\uff1f\u061f")
    return clean_text(" ".join(statements))


def _ideographs_in(text: str) -> int:
    """Count the wide characters of Chinese, Japanese and Korean, which each say more than one."""
    return sum(
        unicodedata.east_asian_width(character) == "W" for character in text if character.isalpha()
    )


def _remark_key(remark: str) -> str:
    """Return the memory key of a remark, so that a user who repeats it stores it once."""
    return "said-" + key_of(f"{current_run_context().run.caller.id} {remark}")


def _summary_key() -> str:
    """Return the memory key of this conversation's running summary."""
    return f"summary-{current_run_context().run.thread_id}"


class MemorySearch(Input):
    """What a model or a graph in code looks for in memory."""

    query: str = ""
    key: str | None = None
    kind: Kind | None = None
    where: dict[str, Any] | None = None

    def as_query(self) -> Query:
        """Return the store's query. A key names its memory, whatever the words."""
        return Query("" if self.key else self.query, self.key or None, self.kind, self.where)
