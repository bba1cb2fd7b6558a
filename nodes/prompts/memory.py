"""An agent's long-term memory in a run: what it recalls for a prompt, and what it keeps."""

import re
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage

from interlock.nodes.run_context import current_run_context
from interlock.state.base.json_data import Input, clean_text
from interlock.state.graph import last_request, messages_of
from interlock.state.specs.memory import (
    MAX_TEXT,
    Kind,
    Memory,
    MemoryScope,
    MemorySpec,
    Note,
    Owner,
    as_prompt,
    key_of,
)
from interlock.state.stores.agents.memories import Query

_SHORTEST_REMARK = 10

_PROMPT_CHARACTERS = 6000


def in_replay() -> bool:
    """A replay is for debugging, and changes no memory unasked."""
    turn = current_run_context().run.request.turn
    return bool(turn and turn.replay)


def _hears_the_user() -> bool:
    """A workflow's step, like an agent's message, may hold text from anywhere."""
    request = current_run_context().run.request
    return not (request.step_of or in_replay() or (request.turn and request.turn.from_agent))


@dataclass(frozen=True)
class AgentMemory:
    """One agent's use of memory. Without a slug it is that of the graph being run."""

    slug: str | None
    spec: MemorySpec

    @property
    def agent(self) -> str:
        return self.slug or current_run_context().run.target.name

    def owner(self, scope: MemoryScope) -> Owner:
        """Others read and steer a turn in a workspace, so there the workspace stands in for the
        user. Outside one the user stands in for the workspace, and in a draft for every scope.
        """
        run = current_run_context().run
        if scope == "agent" and not run.target.draft:
            return Owner(run.caller.org, "agent", self.agent)
        if turn := run.request.turn:
            return Owner(run.caller.org, "workspace", str(turn.workspace_id))
        return Owner(run.caller.org, "user", run.caller.id)

    @property
    def owners(self) -> list[Owner]:
        return list(dict.fromkeys(map(self.owner, self.spec.scopes)))

    async def find(self, query: Query, limit: int) -> list[Memory]:
        return await current_run_context().clients.memories.find(self.owners, query, limit)

    async def save(self, note: Note, scope: MemoryScope) -> Memory:
        """What comes from a conversation, word for word or in summary, is deleted with it."""
        run = current_run_context().run
        return await current_run_context().clients.memories.save(
            self.owner(scope),
            note,
            told_by=run.caller.id,
            agent=self.agent,
            keep_days=self.spec.keep_days,
            thread_id=run.thread_id if note.kind == "conversation" else None,
        )

    async def relevant(self, state: Any) -> list[Memory]:
        """What bears on the latest message, apart from what the conversation itself shows."""
        said = (each.text for each in messages_of(state) if isinstance(each, HumanMessage))
        shown = [summary_key(), *(_remark_key(_remark(text)) for text in said)]
        query = Query(last_request(state), without=shown, loose=True)
        return await self.find(query, self.spec.recall)

    async def prompt(self, state: Any, *, keys: bool) -> str:
        kept, room = [], _PROMPT_CHARACTERS
        for memory in await self.relevant(state):
            if (size := len(memory.text) + len(str(memory.data))) <= room:
                kept.append(memory.model_dump())
                room -= size
        return as_prompt(kept, keys=keys)

    async def listen(self, state: Any) -> None:
        """Keep what the user has just said. It takes no model, so it works with the weakest.

        It never goes to the agent's scope, which all of its users share.
        """
        messages = messages_of(state)
        scope = next((each for each in self.spec.scopes if each != "agent"), None)
        if scope and _hears_the_user() and messages and isinstance(messages[-1], HumanMessage):
            if len(text := _remark(messages[-1].text)) >= _SHORTEST_REMARK:
                alone = self.owner(scope).scope == "user"
                speaker = "The user" if alone else current_run_context().run.caller.id
                said = f'{speaker} said "{text}"'[:MAX_TEXT]
                await self.save(Note(text=said, key=_remark_key(text), kind="conversation"), scope)


def _remark(message: str) -> str:
    """A message without its questions, which would be the best match for the next question."""
    sentences = re.split(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n", message[:MAX_TEXT])
    told = (each.strip() for each in sentences)
    return clean_text(" ".join(each for each in told if each and each[-1] not in "?\uff1f"))


def _remark_key(remark: str) -> str:
    return "said-" + key_of(f"{current_run_context().run.caller.id} {remark}")


def summary_key() -> str:
    return f"summary-{current_run_context().run.thread_id}"


class Search(Input):
    query: str = ""
    key: str | None = None
    kind: Kind | None = None
    where: dict[str, Any] | None = None

    def as_query(self) -> Query:
        """A key names its memory, whatever the words."""
        return Query("" if self.key else self.query, self.key or None, self.kind, self.where)
