"""An agent's knowledge: all of it while it fits the prompt, and else the passages that bear."""

import asyncio
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from langchain_core.messages import HumanMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.embeddings import Vectors, dots
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import clean_text
from interlock.state.graph import messages_of
from interlock.state.stores.agents import spec_texts

# Sizes are in characters. A passage is about what a small embedding model reads well.
_PASSAGE = 800
_ALWAYS_FITS = 2000
_FITS_ANY_LARGE_MODEL = 24_000
_RETRIEVED = 8000
_QUESTION = 2000
_CANDIDATES = 50
_HEADING = re.compile(r"(#{1,6})\s+(.+)")
_BREAKS = ("\n\n", "\n", ". ", " ")


class Knowledge:
    def __init__(self, text: str) -> None:
        self._text = text
        self._indexing = asyncio.Lock()
        self._passages: list[str] = []
        self._postings: dict[str, list[tuple[int, int]]] = {}
        self._vectors: dict[int, Vectors] = {}

    async def for_turn(self, state: Any, chat: Chat) -> str:
        if len(self._text) <= _ALWAYS_FITS or len(self._text) <= (room := await _room(chat)):
            return self._text
        said = [each.text for each in messages_of(state) if isinstance(each, HumanMessage)]
        latest, *earlier = [clean_text(text[:_QUESTION]) for text in said[:-3:-1]] or [""]
        # A follow-up such as "and abroad?" names its subject only in the message before it.
        questions = [latest, *(f"{text}\n{latest}" for text in earlier)]
        chosen: list[int] = []
        room = min(room, _RETRIEVED)
        for index in await self._ranked(questions, chat):
            if (room := room - len(self._passages[index])) < 0 and chosen:
                break
            chosen.append(index)
        found = "\n\n".join(self._passages[index] for index in sorted(chosen))
        return f"The parts of your knowledge that bear on the question:\n\n{found}"

    async def _ranked(self, questions: list[str], chat: Chat) -> list[int]:
        """Rankings by words and by meaning, fused by reciprocal rank."""
        await self._index_words()
        rankings = [
            self._by_words(s)
            for s in await spec_texts.count_stems(current_run_context().db, questions)
        ]
        try:
            rankings += await self._by_meaning(questions, chat)
        except ModelError as error:
            chat.meter.notice(f"Searching the knowledge by words alone. {error}", error.detail)
        fused: dict[int, float] = {}
        for ranking in rankings:
            for place, index in enumerate(ranking):
                fused[index] = fused.get(index, 0) + 1 / (place + 5)
        return sorted(fused, key=fused.__getitem__, reverse=True) or [*range(len(self._passages))]

    async def _index_words(self) -> None:
        async with self._indexing:
            if not self._passages:
                parts = await asyncio.to_thread(list, _split(self._text))
                for index, counts in enumerate(
                    await spec_texts.count_stems(current_run_context().db, parts)
                ):
                    for stem, count in counts.items():
                        self._postings.setdefault(stem, []).append((index, count))
                self._passages = parts

    def _by_words(self, stems: dict[str, int]) -> list[int]:
        """BM25, without its correction for length: passages are of much the same size."""
        scores: dict[int, float] = {}
        for postings in filter(None, map(self._postings.get, stems)):
            rarity = math.log(1 + (len(self._passages) - len(postings) + 0.5) / len(postings))
            for index, count in postings:
                scores[index] = scores.get(index, 0) + rarity * count / (count + 1.2)
        return sorted(scores, key=scores.__getitem__, reverse=True)[:_CANDIDATES]

    async def _by_meaning(self, questions: list[str], chat: Chat) -> list[list[int]]:
        embedder = current_run_context().clients.embedder
        if not (questions[0].strip() and await embedder.available(chat.org)):
            return []
        asked = await embedder.embed(chat.org, questions)
        model, space = id(await embedder.model(chat.org)), embedder.space_of(asked)
        async with self._indexing:
            if model not in self._vectors:
                chat.meter.notice(f"Indexing {len(self._passages)} passages of knowledge.")
                self._vectors[model] = await embedder.embed_once(chat.org, space, self._passages)
        scores = (dots(self._vectors[model], question) for question in asked)
        return [np.argsort(-each)[:_CANDIDATES].tolist() for each in scores]


async def _room(chat: Chat) -> int:
    """A third of the model's window, where that is known."""
    name, window = chat.first_choice, None
    with suppress(ModelError):  # the answer will fail over, or say so
        window = (await chat.models.open(chat.org, name, chat.spec, chat.meter, last=True)).window
    return window * 4 // 3 if window else _FITS_ANY_LARGE_MODEL


def _split(markdown: str) -> Iterator[str]:
    """Passages that stay within a section, each under the headings that lead to it."""
    headings: dict[int, str] = {}
    lines: list[str] = []
    fenced = False
    for line in [*markdown.splitlines(), None]:
        heading = None if line is None or fenced else _HEADING.fullmatch(line)
        if line is not None and heading is None:
            fenced ^= line.lstrip().startswith("```")
            lines.append(line)
            continue
        trail = " > ".join(headings.values())[-200:]
        level = len(heading[1]) if heading else 0
        has_subsections = level > max(headings, default=0)
        pieces = list(_pieces("\n".join(lines))) or ([] if has_subsections else [""])
        yield from (f"# {trail}\n{piece}" if trail else piece for piece in pieces)
        headings, lines = {depth: text for depth, text in headings.items() if depth < level}, []
        if heading:
            headings[level] = heading[2]


def _pieces(text: str) -> Iterator[str]:
    """Cut at the widest break in the second half of each stretch."""
    start = 0
    while start < len(text):
        end = start + _PASSAGE
        if end < len(text):
            cuts = (text.rfind(each, start + _PASSAGE // 2, end) for each in _BREAKS)
            end = next((cut + 1 for cut in cuts if cut >= 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end
