"""Selecting an agent for a message: the cheapest way that is sure enough."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from langchain_core.messages import AIMessage, SystemMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.embeddings import MULTILINGUAL, Embedder
from interlock.nodes.prompts.messages import prompt_messages
from interlock.nodes.run_context import current_run_context
from interlock.nodes.selection.documents import CandidateDocuments, Libraries
from interlock.nodes.selection.follow_ups import FOLLOW_UPS
from interlock.nodes.selection.matching import (
    Match,
    Matcher,
    Matches,
    Profile,
    Topic,
    Wording,
    texts_to_embed,
)
from interlock.nodes.selection.takeover import (
    best_challenge,
    last_question_in,
    message_clauses,
    message_parts,
)
from interlock.nodes.trace import add_to_trace, route_entry
from interlock.state.base.errors import ModelError
from interlock.state.graph import last_request, messages_of
from interlock.state.specs.agents import Skill

log = logging.getLogger(__name__)

Routing = Literal["auto", "semantic", "model"]
"""The chooser: embeddings, a chat model, or (`auto`) a chat model only if embeddings are unsure."""

# Cosine similarities, set for all-MiniLM-L6-v2. No candidate below this one fits.
_MIN_SIMILARITY = 0.32
# A choice is sure if it is this similar, and this far ahead of every other candidate.
_SURE_SIMILARITY = 0.45
_SURE_MARGIN = 0.10
# A message that is this much nearer to a follow-up than to any candidate is for none of them.
_FOLLOW_UP_MARGIN = 0.2
# In the ranking, words only settle what meaning leaves close.
_WORDING_WEIGHT = 0.1
# Without embeddings, the lead in wording that takes a message from the holder.
_WORDS_TAKEOVER = 0.5

_SUMMARY_CHARACTERS = 1000
# An embedding model may not read to the end of a longer message.
_LONG_MESSAGE = 1000
# How many candidates a chat model is shown, when embeddings or else shared words rank them.
_SHORTLIST = 8
_SHORTLIST_BY_WORDS = 25
# How much of the conversation it is shown.
_RECENT_MESSAGES = 6


@dataclass(frozen=True)
class Candidate:
    """An agent that a message can be routed to, as its spec describes it."""

    name: str
    description: str = ""
    skills: Sequence[Skill] = ()
    documents: Libraries = ()

    def topics(self) -> list[list[str]]:
        """Return groups of texts that each describe one thing that the agent does."""
        topics = [
            [*skill.examples, f"{skill.name.replace('_', ' ')}. {skill.description}".strip(". ")]
            for skill in self.skills
        ]
        if self.description:
            topics.append([self.description])
        return topics or [[self.name]]

    def summary(self) -> str:
        """Return the agent's line in the list that a chat model chooses from."""
        skills = "; ".join(f"{skill.name} {skill.description}".strip() for skill in self.skills)
        return f"- {self.name}: {self.description}" + (f" (skills: {skills})" if skills else "")

    def profile(self) -> Profile:
        """Return the texts that messages are matched against."""
        return Profile(self.topics(), self.summary()[:_SUMMARY_CHARACTERS])


@dataclass(frozen=True)
class Selection:
    """Which agent gets a message, if any, how it was chosen, and which were considered."""

    agent: str | None
    method: Literal[
        "requested", "sticky", "only", "semantic", "words", "model", "none", "hop_limit", "called"
    ]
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
        """Set up the choice. `guidance` opens the instructions of a chat model that chooses.

        With `has_default`, nobody is a choice of its own, so even a lone candidate must fit.
        `follow_ups` are examples of messages that ask for no candidate in particular.
        """
        self._only_candidate_takes_all = (
            len(candidates) == 1 and routing != "semantic" and not has_default
        )
        self.candidates = {candidate.name: candidate for candidate in candidates}
        self._documents = CandidateDocuments({each.name: each.documents for each in candidates})
        self._routing = routing
        self._guidance = guidance
        self._follow_ups = follow_ups
        self._matchers: dict[int, Matcher] = {}
        self._fitting: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._need_multilingual: bool | None = None
        """Whether the candidates' own texts need the multilingual model, once that is known."""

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
        `sticky`, unless another fits clearly better. It also keeps it if the chat model fails.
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
        """Choose among `names` by embeddings, and ask a chat model where the routing says so."""
        if self._only_candidate_takes_all:
            return Selection(names[0], "only", [{"agent": names[0], "score": None}])
        has_text = bool(last_request(state).strip())
        if self._routing == "semantic" and not has_text:
            return Selection(None, "semantic")
        if self._routing == "semantic" and embedder.is_off:
            raise ModelError(
                "No agent could be chosen for the message.",
                detail="routing: semantic needs an embedding model: INTERLOCK_EMBEDDINGS.",
            )
        wants_embeddings = self._routing != "model" or len(names) > _SHORTLIST_BY_WORDS
        if embedder.is_off or not (wants_embeddings and has_text):
            return await self._choose_without_embeddings(state, chat, embedder, names, holder)
        try:
            matches = await self._match(
                state, chat.org, embedder.metered(chat.meter), is_held=holder is not None
            )
        except ModelError as error:
            log.warning("Routing goes on without embeddings. %s", error.in_full)
            chat.meter.notice(f"Routing without embeddings. {error}", error.detail)
            selection = await self._choose_without_embeddings(state, chat, embedder, names, holder)
            return replace(selection, reason="the embedding model did not answer")
        ranked = sorted(
            names, key=lambda name: _ranking_score(matches.candidates[name]), reverse=True
        )
        agent: str | None
        if holder:
            best = best_challenge(matches, holder, [name for name in names if name != holder])
            agent = best.member if best.lead > 0 else holder
            sure = not best.is_close
        else:
            choice = _first_choice(matches, ranked[:_SHORTLIST])
            agent = choice.agent
            sure = choice.is_sure
        shortlist = [
            _shortlist_entry(name, matches.candidates[name]) for name in ranked[:_SHORTLIST]
        ]
        # The built-in model chooses worse than embeddings that are unsure.
        if self._routing == "semantic" or (self._routing == "auto" and (sure or chat.is_built_in)):
            return Selection(agent, "semantic", shortlist)
        return await self._ask_model(state, chat, embedder, shortlist, holder)

    async def _choose_without_embeddings(
        self, state: Any, chat: Chat, embedder: Embedder, names: list[str], holder: str | None
    ) -> Selection:
        """Rank `names` by the message's words, and have a chat model choose if the routing may."""
        scores = self._wording.scores(last_request(state))
        ranked = sorted(names, key=lambda name: scores.get(name, 0), reverse=True)
        shortlist = [{"agent": name, "score": None} for name in ranked[:_SHORTLIST_BY_WORDS]]
        if self._routing != "semantic":
            return await self._ask_model(state, chat, embedder, shortlist, holder)
        # The holder, or else nobody, has the message unless its words point elsewhere.
        lead = scores.get(ranked[0], 0) - scores.get(None, 0)
        is_clear = lead - scores.get(holder, 0) > _WORDS_TAKEOVER if holder else lead > 0
        return Selection(ranked[0] if is_clear else holder, "words", shortlist[:_SHORTLIST])

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        """Each candidate's texts, by its name."""
        return {name: candidate.profile() for name, candidate in self.candidates.items()}

    @cached_property
    def _wording(self) -> Wording:
        """Which words point to which candidate."""
        return Wording(self._profiles, self._follow_ups)

    async def _match(self, state: Any, org: str, embedder: Embedder, *, is_held: bool) -> Matches:
        """Embed the latest message and match it against every candidate.

        If a member holds the conversation, the message's first and last sentences count too, and so
        does the question that the user was just asked. A long message's sentences always count.
        With the multilingual model, so do the clauses of a first message that fits nobody well.
        """
        message = last_request(state)
        parts = message_parts(message) if is_held or len(message) > _LONG_MESSAGE else [message]
        question = last_question_in(_last_reply(state)) if is_held else None
        texts = [*parts, question] if question else parts
        if self._need_multilingual is None:
            groups = (profile.texts() for profile in self._profiles.values())
            self._need_multilingual = await embedder.needs_multilingual(org, *groups)
        multilingual = self._need_multilingual or await self._documents.need_multilingual(
            embedder, org
        )
        if len(message) > _LONG_MESSAGE and not multilingual:
            # What was pasted may be English, and the request beside it not.
            multilingual = await embedder.needs_multilingual(org, *([part] for part in parts))
        model = await embedder.model_for(org, [message, question or ""], multilingual)
        vectors = await embedder.embed(org, texts, model)
        matcher = await self._matcher(org, embedder, model, embedder.space_of(vectors, model))
        matches = matcher.match(message, vectors[: len(parts)], vectors[-1] if question else None)
        passages = await self._documents.nearest(embedder, org, model, vectors[: len(parts)])
        matches = matcher.with_passages(matches, passages)
        if model != MULTILINGUAL:
            return matches
        nearest = max(match.similarity for match in matches.candidates.values())
        clauses = message_clauses(message) if not is_held and nearest < _SURE_SIMILARITY else []
        if new_parts := [clause for clause in clauses if clause not in parts]:
            vectors = np.vstack([vectors, await embedder.embed(org, new_parts, model)])
            matches = matcher.with_passages(matcher.match(message, vectors, None), passages)
            matches = replace(matches, is_by_clauses=True)
        return replace(matches, is_multilingual=True)

    async def _matcher(self, org: str, embedder: Embedder, model: str, space: str) -> Matcher:
        """Return the matcher for an embedding model. It is fitted on first use."""
        model_id = id(await embedder.model(org, model))
        async with self._fitting[model_id]:
            if model_id not in self._matchers:
                texts = texts_to_embed(self._profiles, self._follow_ups)
                vectors = await embedder.embed_once(org, space, texts)
                self._matchers[model_id] = await asyncio.to_thread(
                    Matcher, self._profiles, self._follow_ups, vectors
                )
        return self._matchers[model_id]

    async def _ask_model(
        self,
        state: Any,
        chat: Chat,
        embedder: Embedder,
        shortlist: list[dict[str, Any]],
        holder: str | None,
    ) -> Selection:
        """Have the chat model choose one of the shortlist, the holder, or nobody."""
        names = [entry["agent"] for entry in shortlist]
        if holder and holder not in names:
            names.append(holder)
        holder_hint = (
            f"{holder} holds the conversation. Keep it unless another agent fits clearly better."
        )
        nobody = "(none)" if "none" in names else "none"
        summaries = [
            self.candidates[name].summary()
            + await self._documents.evidence(embedder, name, last_request(state))
            for name in names
        ]
        instructions = "\n".join(
            [
                self._guidance,
                "Choose the agent that should handle the user's latest message.",
                *summaries,
                *([holder_hint] if holder else []),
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
        recent = prompt_messages(instructions, state)[1:][-_RECENT_MESSAGES:]
        choice = await chat.structured([SystemMessage(instructions), *recent], "route", schema)
        agent = None if choice["agent"] == nobody else choice["agent"]
        return Selection(agent, "model", shortlist)


def _ranking_score(match: Match) -> float:
    """Return the figure that candidates are ranked by."""
    return match.score + _WORDING_WEIGHT * match.wording


def _shortlist_entry(name: str, match: Match) -> dict[str, Any]:
    """Return a candidate's entry in `Selection.candidates`."""
    return {
        "agent": name,
        "score": round(_ranking_score(match), 3),
        "similarity": round(match.similarity, 3),
    }


class _Choice(NamedTuple):
    """The candidate that embeddings chose, if any, and whether they are sure."""

    agent: str | None
    is_sure: bool


def _first_choice(matches: Matches, ranked: list[str]) -> _Choice:
    """Return who gets a message in a conversation that nobody holds."""
    best, *others = (matches.candidates[name].similarity for name in ranked)
    if best >= _SURE_SIMILARITY and best - max(others, default=0) >= _SURE_MARGIN:
        return _Choice(ranked[0], is_sure=not matches.is_by_clauses)
    nearest = max([best, *others])
    fits = nearest >= _MIN_SIMILARITY and matches.follow_up_similarity - nearest < _FOLLOW_UP_MARGIN
    return _Choice(ranked[0] if fits else None, is_sure=False)


def _last_reply(state: Any) -> str:
    """Return the text of the latest message from an agent, or ""."""
    replies = (
        message for message in reversed(messages_of(state)) if isinstance(message, AIMessage)
    )
    return next((str(reply.text) for reply in replies), "")


def log_selection(agent: str | None, selection: Selection) -> None:
    """Emit the run's `route` event, and trace it. `agent` is who chose, or None for the target."""
    context = current_run_context()
    chooser = agent or context.run.target.name
    context.emit("route", {"from": chooser, **vars(selection)})
    detail = {name: value for name, value in vars(selection).items() if name != "agent"}
    add_to_trace(context, route_entry(chooser, selection.agent, detail))
