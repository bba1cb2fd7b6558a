"""An agent's knowledge: all of it while it fits the prompt, or else its relevant passages."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from langchain_core.messages import HumanMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.embeddings import Vectors, dots
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import clean_text
from interlock.state.base.words import start_and_end
from interlock.state.graph import AgentState, messages_of
from interlock.state.stores.agents import spec_texts

# Sizes are in characters of English, and `_density` scales those that must fit a model.
# A passage is about what a small embedding model reads well.
_PASSAGE = 800
_ALWAYS_FITS = 2000
_FITS_ANY_LARGE_MODEL = 24_000
_RETRIEVED = 8000
_QUESTION = 2000
_CANDIDATES = 50
_HEADING = re.compile(r"(#{1,6})\s+(.+)")
# Widest first. After ". " come the full stops of Chinese and Hindi, and the Chinese commas.
_BREAKS = ("\n\n", "\n", ". ", "\u3002", "\u0964", "\uff0c", "\u3001", " ")


class Knowledge:
    """One agent's knowledge, with a search index that is built on first need."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._density = _density(text)
        self._need_multilingual: bool | None = None
        """Whether the passages need the multilingual embedding model, once that is known."""
        self._indexing = asyncio.Lock()
        self._embedding: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._passages: list[str] = []
        self._postings: dict[str, list[tuple[int, int]]] = {}
        """By word stem: the index of each passage that has it, and how often."""
        self._vectors: dict[int, Vectors] = {}
        """The passages' embeddings, by the identity of the model that made them."""

    async def prompt_section(self, state: AgentState, chat: Chat) -> str:
        """Return the whole text if it fits, or else the passages that best match the question."""
        if len(self._text) * self._density <= _ALWAYS_FITS:
            return self._text
        room = await _room_for_knowledge(chat) // self._density
        if len(self._text) <= room:
            return self._text
        chosen: list[int] = []
        room = min(room, _RETRIEVED)
        for index in await self._ranked_passages(_search_texts(state), chat):
            room -= len(self._passages[index])
            if room < 0 and chosen:
                break
            chosen.append(index)
        found = "\n\n".join(self._passages[index] for index in sorted(chosen))
        return f"The parts of your knowledge that bear on the question:\n\n{found}"

    async def _ranked_passages(self, questions: list[str], chat: Chat) -> list[int]:
        """Return passages' indexes, best first, by the reciprocal ranks of words and meaning."""
        await self._index_words()
        stems_of_questions = await spec_texts.count_stems(current_run_context().db, questions)
        rankings = [self._rank_by_words(stems) for stems in stems_of_questions]
        try:
            rankings += await self._rank_by_meaning(questions, chat)
        except ModelError as error:
            chat.meter.notice(f"Searching the knowledge by words alone. {error}", error.detail)
        fused: dict[int, float] = {}
        for ranking in rankings:
            for place, index in enumerate(ranking):
                fused[index] = fused.get(index, 0) + 1 / (place + 5)
        return sorted(fused, key=fused.__getitem__, reverse=True) or [*range(len(self._passages))]

    async def _index_words(self) -> None:
        """Split the text into passages and index their word stems, unless that is done."""
        async with self._indexing:
            if not self._passages:
                passages = await asyncio.to_thread(list, _split_into_passages(self._text))
                stems_of_passages = await spec_texts.count_stems(current_run_context().db, passages)
                for index, counts in enumerate(stems_of_passages):
                    for stem, count in counts.items():
                        self._postings.setdefault(stem, []).append((index, count))
                self._passages = passages

    def _rank_by_words(self, stems: dict[str, int]) -> list[int]:
        """Return the indexes of the best passages for one question's stems.

        This is BM25, without its correction for length: passages are of much the same size.
        """
        scores: dict[int, float] = {}
        for postings in filter(None, map(self._postings.get, stems)):
            rarity = math.log(1 + (len(self._passages) - len(postings) + 0.5) / len(postings))
            for index, count in postings:
                scores[index] = scores.get(index, 0) + rarity * count / (count + 1.2)
        return sorted(scores, key=scores.__getitem__, reverse=True)[:_CANDIDATES]

    async def _rank_by_meaning(self, questions: list[str], chat: Chat) -> list[list[int]]:
        """Return the indexes of the nearest passages for each question, if there are embeddings."""
        embedder = current_run_context().clients.embedder
        if embedder.is_off or not questions[0].strip():
            return []
        if self._need_multilingual is None:
            self._need_multilingual = await embedder.needs_multilingual(chat.org, self._passages)
        name = await embedder.model_for(chat.org, questions, self._need_multilingual)
        question_vectors = await embedder.embed(chat.org, questions, name)
        model = id(await embedder.model(chat.org, name))
        space = embedder.space_of(question_vectors, name)
        async with self._embedding[model]:
            if model not in self._vectors:
                chat.meter.notice(f"Indexing {len(self._passages)} passages of knowledge.")
                self._vectors[model] = await embedder.embed_once(chat.org, space, self._passages)
        scores = (dots(self._vectors[model], question) for question in question_vectors)
        return [np.argsort(-row)[:_CANDIDATES].tolist() for row in scores]


def _search_texts(state: AgentState) -> list[str]:
    """Return the user's latest message, alone and after the one before it.

    A follow-up such as "and abroad?" names its subject only in the message before it.
    """
    requests = [message for message in messages_of(state) if isinstance(message, HumanMessage)]
    texts = [clean_text(start_and_end(message.text, _QUESTION)) for message in requests[-2:]]
    if len(texts) < 2:
        return texts or [""]
    return [texts[-1], "\n".join(texts)]


async def _room_for_knowledge(chat: Chat) -> int:
    """Return how many English characters fit a third of the model's window, where that is known."""
    name = chat.first_choice
    window = None
    with suppress(ModelError):  # the answer will fail over, or say so
        window = (await chat.models.open(chat.org, name, chat.spec, chat.meter, last=True)).window
    return window * 4 // 3 if window else _FITS_ANY_LARGE_MODEL


def _density(text: str) -> int:
    """Return how many English characters one of this text's is worth, in a model's tokens.

    That is about its bytes in UTF-8: 2 for Russian, and 3 for Chinese.
    """
    return round(len(text.encode(errors="replace")) / len(text)) if text else 1


def _split_into_passages(markdown: str) -> Iterator[str]:
    """Yield passages that stay within a section, each under the headings that lead to it."""
    headings: dict[int, str] = {}
    lines: list[str] = []
    fenced = False
    for line in [*markdown.splitlines(), None]:  # None ends the last section
        heading = None if line is None or fenced else _HEADING.fullmatch(line)
        if line is not None and heading is None:
            fenced ^= line.lstrip().startswith("```")
            lines.append(line)
            continue
        trail = " > ".join(headings.values())[-200:]
        level = len(heading[1]) if heading else 0
        has_subsections = level > max(headings, default=0)
        pieces = list(_cut_to_passage_size("\n".join(lines)))
        if not (pieces or has_subsections):
            pieces = [""]  # a heading with nothing under it is a passage too
        yield from (f"# {trail}\n{piece}" if trail else piece for piece in pieces)
        headings = {depth: text for depth, text in headings.items() if depth < level}
        lines = []
        if heading:
            headings[level] = heading[2]


def _cut_to_passage_size(text: str) -> Iterator[str]:
    """Yield the text in pieces, each cut at the widest break in its second half."""
    size = _PASSAGE // _density(text)
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            cuts = (text.rfind(mark, start + size // 2, end) for mark in _BREAKS)
            end = next((cut + 1 for cut in cuts if cut >= 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end
