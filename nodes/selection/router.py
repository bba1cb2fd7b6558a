"""Selecting an agent for a message: the cheapest way that is sure enough."""

import asyncio
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, SystemMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.embeddings import Embedder
from interlock.nodes.prompts.messages import prompt
from interlock.nodes.run_context import current_run_context
from interlock.nodes.selection.follow_ups import FOLLOW_UPS
from interlock.nodes.selection.matching import Match, Matcher, Matches, Profile, Topic, texts_of
from interlock.nodes.selection.takeover import challenge, parts_of, question_in
from interlock.state.base.errors import ModelError
from interlock.state.graph import last_request, messages_of
from interlock.state.specs.agents import Skill

log = logging.getLogger(__name__)
Routing = Literal["auto", "semantic", "model"]

# Cosine similarities, set for all-MiniLM-L6-v2.
FLOOR = 0.32

CONFIDENT = 0.45

MARGIN = 0.10

FOLLOW_UP_MARGIN = 0.2

# In the ranking, words only settle what meaning leaves close.
_WORDING = 0.1

_SUMMARY_CHARACTERS = 1000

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

    def profile(self) -> Profile:
        return Profile(self.topics(), self.summary()[:_SUMMARY_CHARACTERS])


@dataclass(frozen=True)
class Selection:
    agent: str | None
    method: Literal["requested", "sticky", "only", "semantic", "model", "none", "hop_limit"]
    candidates: list[dict[str, Any]] = field(default_factory=list)
    reason: str | None = None


class Router:
    """Chooses among one set of candidates, by embeddings where they are sure enough."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        routing: Routing,
        guidance: str,
        *,
        has_default: bool = False,
        follow_ups: Sequence[Topic] = FOLLOW_UPS,
    ) -> None:
        """With `has_default`, nobody is a choice of its own, so even a lone candidate must fit.

        `follow_ups` are examples of messages that ask for no candidate in particular.
        """
        self._takes_all = len(candidates) == 1 and routing != "semantic" and not has_default
        self.candidates = {candidate.name: candidate for candidate in candidates}
        self._routing = routing
        self._guidance = guidance
        self._follow_ups = follow_ups
        self._matchers: dict[int, Matcher] = {}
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
        `sticky`, unless another fits clearly better. It also keeps it if a model fails.
        """
        names = [name for name in self.candidates if name not in without]
        if not names:
            return Selection(None, "none")
        if holder is None or holder not in names:
            return await self._choose(state, chat, embedder, names, None)
        if names == [holder] or not last_request(state).strip():
            return Selection(holder, "sticky")
        try:
            selection = await self._choose(state, chat, embedder, names, holder)
        except ModelError as error:
            log.warning("%s keeps the conversation, since routing failed. %s", holder, error)
            return Selection(holder, "sticky", reason="the model that routes did not answer")
        return replace(selection, method="sticky") if selection.agent == holder else selection

    async def _choose(
        self, state: Any, chat: Chat, embedder: Embedder, names: list[str], holder: str | None
    ) -> Selection:
        if self._takes_all:
            return Selection(names[0], "only", [{"agent": names[0], "score": None}])
        message = last_request(state)
        wanted = self._routing != "model" or len(names) > _SHORTLIST_BY_WORDS
        if not (wanted and message.strip() and await embedder.available(chat.org)):
            if self._routing == "semantic" and message.strip():
                raise ModelError(
                    "No agent could be chosen for the message.",
                    detail="routing: semantic needs an embedding model: INTERLOCK_EMBEDDINGS.",
                )
            if self._routing == "semantic":
                return Selection(None, "semantic")
            unscored = [{"agent": name, "score": None} for name in self._by_words(message, names)]
            return await self._ask(state, chat, unscored, holder)
        matches = await self._match(state, chat.org, embedder, is_held=holder is not None)
        ranked = sorted(names, key=lambda name: _rank(matches.candidates[name]), reverse=True)
        agent: str | None
        if holder:
            best = challenge(matches, holder, [name for name in names if name != holder])
            agent = best.member if best.lead > 0 else holder
            sure = not best.is_close
        else:
            agent, sure = _first_choice(matches, ranked[:_SHORTLIST])
        shortlist = [_entry(name, matches.candidates[name]) for name in ranked[:_SHORTLIST]]
        # The built-in model chooses worse than embeddings that are unsure.
        if self._routing == "semantic" or (self._routing == "auto" and (sure or chat.is_built_in)):
            return Selection(agent, "semantic", shortlist)
        return await self._ask(state, chat, shortlist, holder)

    async def _match(self, state: Any, org: str, embedder: Embedder, *, is_held: bool) -> Matches:
        message = last_request(state)
        parts = parts_of(message) if is_held else [message]
        question = question_in(_last_reply(state)) if is_held else None
        vectors = await embedder.embed(org, [*parts, question] if question else parts)
        matcher = await self._matcher(org, embedder, embedder.space_of(vectors))
        return matcher.match(message, vectors[: len(parts)], vectors[-1] if question else None)

    async def _matcher(self, org: str, embedder: Embedder, space: str) -> Matcher:
        model = id(await embedder.model(org))
        async with self._fitting:
            if model not in self._matchers:
                profiles = {name: each.profile() for name, each in self.candidates.items()}
                known = texts_of(profiles, self._follow_ups)
                vectors = await embedder.embed_once(org, space, known)
                self._matchers[model] = await asyncio.to_thread(
                    Matcher, profiles, self._follow_ups, vectors
                )
        return self._matchers[model]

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
        choice = await chat.structured([system, *said[-_RECENT_MESSAGES:]], "route", schema)
        return Selection(None if choice["agent"] == nobody else choice["agent"], "model", shortlist)


def _rank(match: Match) -> float:
    return match.score + _WORDING * match.wording


def _entry(name: str, match: Match) -> dict[str, Any]:
    return {
        "agent": name,
        "score": round(_rank(match), 3),
        "similarity": round(match.similarity, 3),
    }


def _first_choice(matches: Matches, ranked: list[str]) -> tuple[str | None, bool]:
    """Return who gets a message that nobody holds, and whether that is sure."""
    best, *others = (matches.candidates[name].similarity for name in ranked)
    if best >= CONFIDENT and best - max(others, default=0) >= MARGIN:
        return ranked[0], True
    nearest = max([best, *others])
    fits = nearest >= FLOOR and matches.follow_up_similarity - nearest < FOLLOW_UP_MARGIN
    return ranked[0] if fits else None, False


def _last_reply(state: Any) -> str:
    replies = (each for each in reversed(messages_of(state)) if isinstance(each, AIMessage))
    return next((str(reply.text) for reply in replies), "")


def log_selection(agent: str | None, selection: Selection) -> None:
    scope = current_run_context()
    scope.emit("route", {"from": agent or scope.run.target.name, **vars(selection)})
