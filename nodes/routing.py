"""Selecting an agent for a message: the cheapest way that is sure enough."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import SystemMessage

from interlock.nodes.clients.embeddings import Embedder
from interlock.nodes.clients.models import Chat
from interlock.nodes.model import chat_of, prompt
from interlock.nodes.scope import current_scope
from interlock.nodes.topics import Topics
from interlock.state.errors import ModelError
from interlock.state.graph import last_request
from interlock.state.model_specs import ModelSpec
from interlock.state.specs import Skill

log = logging.getLogger(__name__)

Routing = Literal["auto", "semantic", "model"]

# Cosine similarities, set for all-MiniLM-L6-v2.
FLOOR = 0.32
CONFIDENT = 0.45
MARGIN = 0.10
# What another member needs to take a conversation from its holder.
TAKEOVER_SIMILARITY = 0.55
TAKEOVER_MARGIN = 0.2
_SHORTLIST = 8
_SHORTLIST_BY_WORDS = 25
_RECENT_MESSAGES = 6


@dataclass(frozen=True)
class Candidate:
    name: str
    description: str = ""
    skills: Sequence[Skill] = ()

    def topics(self) -> list[list[str]]:
        """Groups of texts that each describe one thing it does."""
        topics = [
            [*skill.examples, f"{skill.name.replace('_', ' ')}. {skill.description}".strip(". ")]
            for skill in self.skills
        ]
        return [*topics, [self.description]] if self.description else topics or [[self.name]]

    def summary(self) -> str:
        skills = "; ".join(f"{s.name} {s.description}".strip() for s in self.skills)
        return f"- {self.name}: {self.description}" + (f" (skills: {skills})" if skills else "")


@dataclass(frozen=True)
class Selection:
    agent: str | None
    method: Literal["requested", "sticky", "only", "semantic", "model", "none", "hop_limit"]
    candidates: list[dict[str, Any]] = field(default_factory=list)
    reason: str | None = None


class Router:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        routing: Routing,
        guidance: str,
        *,
        has_default: bool = False,
    ) -> None:
        """With `has_default`, nobody is a choice of its own, so even a lone candidate must fit."""
        self._takes_all = len(candidates) == 1 and routing != "semantic" and not has_default
        self.candidates = {candidate.name: candidate for candidate in candidates}
        self._routing = routing
        self._guidance = guidance
        self._owners = [c.name for c in candidates for _ in c.topics()]
        self._topics: dict[int, Topics] = {}
        self._fitting = asyncio.Lock()

    async def select(
        self,
        state: Any,
        chat: Chat,
        embedder: Embedder,
        without: Collection[str] = (),
        holder: str | None = None,
    ) -> Selection:
        """Choose who gets the latest message, out of the candidates that are not in `without`.

        `holder` is the member that holds the conversation. It keeps the message, with the method
        `sticky`, unless another fits clearly better.
        """
        names = [name for name in self.candidates if name not in without]
        if not names:
            return Selection(None, "none")
        holder = holder if holder in names else None
        if self._takes_all and holder:
            return Selection(holder, "sticky")
        if self._takes_all:
            return Selection(names[0], "only", [{"agent": names[0], "score": None}])
        message = last_request(state)
        wanted = self._routing != "model" or len(names) > _SHORTLIST_BY_WORDS
        if not (wanted and message.strip() and await embedder.available(chat.org)):
            if self._routing == "semantic" and message.strip():
                raise ModelError(
                    "routing: semantic needs an embedding model: INTERLOCK_EMBEDDINGS."
                )
            if self._routing == "semantic":
                return Selection(holder, "sticky" if holder else "semantic")
            ranked = self._by_words(message, names)
            unscored = [{"agent": name, "score": None} for name in ranked]
            return await self._ask(state, chat, unscored, holder)
        scores, cosines = await self._by_meaning(message, chat.org, embedder)
        ranked = sorted(names, key=scores.__getitem__, reverse=True)[:_SHORTLIST]
        shortlist = [
            {"agent": name, "score": round(scores[name], 3), "similarity": round(cosines[name], 3)}
            for name in ranked
        ]
        best, *others = (cosines[name] for name in ranked)
        if holder and self._routing != "model":
            lead = scores[ranked[0]] - scores[holder]
            if best >= TAKEOVER_SIMILARITY and lead >= TAKEOVER_MARGIN:
                return Selection(ranked[0], "semantic", shortlist)
            return Selection(holder, "sticky", shortlist)
        sure = best >= CONFIDENT and best - max(others, default=0) >= MARGIN
        # The built-in model chooses worse than embeddings that are unsure.
        if self._routing == "semantic" or (self._routing == "auto" and (sure or chat.is_built_in)):
            fits = max([best, *others]) >= FLOOR
            return Selection(ranked[0] if fits else None, "semantic", shortlist)
        return await self._ask(state, chat, shortlist, holder)

    async def _by_meaning(
        self, message: str, org: str, embedder: Embedder
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Each candidate's best score, and its best cosine, over its topics."""
        [query] = await embedder.embed(org, [message])
        model, space = id(await embedder.model(org)), embedder.space_of(query)
        async with self._fitting:
            if model not in self._topics:
                topics = [topic for each in self.candidates.values() for topic in each.topics()]
                texts = await embedder.embed_once(org, space, [t for each in topics for t in each])
                sizes = [len(topic) for topic in topics]
                self._topics[model] = await asyncio.to_thread(Topics, texts, sizes)
        scores, cosines = self._topics[model].fit_of(query)
        return self._best(scores), self._best(cosines)

    def _best(self, of_topics: list[float]) -> dict[str, float]:
        best: dict[str, float] = {}
        for name, value in zip(self._owners, of_topics, strict=True):
            best[name] = max(value, best.get(name, value))
        return best

    def _by_words(self, message: str, names: list[str]) -> list[str]:
        def words(text: str) -> set[str]:
            return set(re.findall(r"[^\W_]{3,}", text.casefold()))

        def overlap(name: str) -> int:
            texts = (text for topic in self.candidates[name].topics() for text in topic)
            return len(asked & words(" ".join([name, *texts])))

        asked = words(message)
        return sorted(names, key=overlap, reverse=True)[:_SHORTLIST_BY_WORDS]

    async def _ask(
        self, state: Any, chat: Chat, shortlist: list[dict[str, Any]], holder: str | None
    ) -> Selection:
        names = [entry["agent"] for entry in shortlist]
        if holder and holder not in names:
            names.append(holder)
        held = f"{holder} holds the conversation. Keep it unless another agent fits clearly better."
        nobody = "(none)" if "none" in names else "none"
        instructions = "\n".join(
            [
                self._guidance,
                "Choose the agent that should handle the user's latest message.",
                *(self.candidates[name].summary() for name in names),
                *([held] if holder else []),
                f'Reply with only {{"agent": "<name>"}}, or {{"agent": "{nobody}"}} if none fits.',
            ]
        ).strip()
        schema = {
            "type": "object",
            "properties": {"agent": {"type": "string", "enum": [*names, nobody]}},
            "required": ["agent"],
            "additionalProperties": False,
        }
        # Not the task's brief: "reply with only a plan" is for the agent that is chosen.
        system, (_, *said) = SystemMessage(instructions), prompt(instructions, state)
        try:
            choice = await chat.structured([system, *said[-_RECENT_MESSAGES:]], "route", schema)
        except ModelError as error:
            if holder is None:
                raise
            log.warning("%s keeps the conversation, since routing failed. %s", holder, error)
            return Selection(holder, "sticky", shortlist, "the chat model could not be asked")
        if choice["agent"] == holder:
            return Selection(holder, "sticky", shortlist)
        return Selection(None if choice["agent"] == nobody else choice["agent"], "model", shortlist)


def log_selection(agent: str | None, selection: Selection) -> None:
    scope = current_scope()
    scope.emit("route", {"from": agent or scope.run.target.name, **vars(selection)})


def route(
    options: dict[str, str | Sequence[str]],
    *,
    default: str,
    routing: Routing = "auto",
    model: str | None = None,
) -> Callable[[Any], Awaitable[str]]:
    """A conditional edge to the option that fits the latest message, or else to `default`.

    `options` maps each node's name to its description, or to examples of what it handles.
    """
    candidates = [
        Candidate(name, about)
        if isinstance(about, str)
        else Candidate(name, skills=[Skill(name=name, examples=list(about))])
        for name, about in options.items()
    ]
    router = Router(candidates, routing, "", has_default=default not in options)
    spec = ModelSpec.parse({"name": model})

    async def choose(state: Any) -> str:
        embedder = current_scope().clients.embedder
        selection = await router.select(state, chat_of(None, spec), embedder)
        log_selection(None, selection)
        return selection.agent or default

    return choose
