"""Searching texts for the passages that bear on a question, by words and by meaning."""

import asyncio
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.embeddings import Embedder, Vectors, dots
from interlock.nodes.prompts.splitting import density, split_into_passages
from interlock.state.base.errors import ModelError
from interlock.state.db.pool import Sql
from interlock.state.specs.documents import DocumentRef
from interlock.state.stores.agents import documents, spec_texts

_CANDIDATES = 50
_STEMMED_AT_ONCE = 200
_CACHED_CHARACTERS = 30_000_000

_cached: OrderedDict[tuple[DocumentRef, ...], "Corpus"] = OrderedDict()
"""Agents' documents, least recently used first. Routing and answering share them."""
_unsaved: WeakValueDictionary[tuple[DocumentRef, ...], "Corpus"] = WeakValueDictionary()
"""The documents of drafts, which are in no table."""


class Passage(NamedTuple):
    """A piece of a text, under the headings that lead to it."""

    source: str
    """The name of its file, or "" for a spec's own knowledge."""
    text: str

    @property
    def searched_text(self) -> str:
        return f"{self.source}\n{self.text}" if self.source else self.text


class Corpus:
    """Some texts, with search indexes that are built on first need."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts
        """By the name of their source."""
        self.characters = sum(map(len, texts.values()))
        self.size = sum(len(text) * density(text) for text in texts.values())
        """In characters of English, which is what must fit a model."""
        self._indexing = asyncio.Lock()
        self._embedding: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._passages: list[Passage] = []
        self._postings: dict[str, list[tuple[int, int]]] | None = None
        """By word stem: the index of each passage that has it, and how often."""
        self._need_multilingual: bool | None = None
        self._vectors: dict[int, Vectors] = {}
        """The passages' embeddings, by the identity of the model that made them."""

    async def passages(self) -> list[Passage]:
        """Return all passages, in the order of the texts."""
        async with self._indexing:
            if not self._passages:
                self._passages = await asyncio.to_thread(self._split)
        return self._passages

    def _split(self) -> list[Passage]:
        return [
            Passage(source, piece)
            for source, text in self.texts.items()
            for piece in split_into_passages(text)
        ]

    async def first_that_fit(self, ranking: Iterable[int], room: int) -> list[Passage]:
        """Return the first passages of a ranking that fit `room`, in the order of the texts."""
        passages = await self.passages()
        chosen: list[int] = []
        for index in ranking:
            room -= len(passages[index].text)
            if room < 0 and chosen:
                break
            chosen.append(index)
        return [passages[index] for index in sorted(chosen)]

    async def rank(
        self, sql: Sql, questions: list[str], chat: Chat, embedder: Embedder
    ) -> list[int]:
        """Return passages' indexes, best first, by the reciprocal ranks of words and meaning."""
        rankings = await self.rank_by_words(sql, questions)
        try:
            rankings += await self._rank_by_meaning(questions, chat, embedder.metered(chat.meter))
        except ModelError as error:
            chat.meter.notice(f"Searching the knowledge by words alone. {error}", error.detail)
        return fuse(rankings) or [*range(len(self._passages))]

    async def rank_by_words(self, sql: Sql, questions: list[str]) -> list[list[int]]:
        """Return the indexes of the best passages for each question's words.

        This is BM25, without its correction for length: passages are of much the same size.
        """
        postings_by_stem = await self._word_index(sql)
        rankings = []
        for stems in await spec_texts.count_stems(sql, questions):
            scores: dict[int, float] = {}
            for postings in filter(None, map(postings_by_stem.get, stems)):
                rarity = math.log(1 + (len(self._passages) - len(postings) + 0.5) / len(postings))
                for index, count in postings:
                    scores[index] = scores.get(index, 0) + rarity * count / (count + 1.2)
            rankings.append(sorted(scores, key=scores.__getitem__, reverse=True)[:_CANDIDATES])
        return rankings

    async def _word_index(self, sql: Sql) -> dict[str, list[tuple[int, int]]]:
        """Return the postings. They are built in batches, so that other work goes on meanwhile."""
        texts = await self._searched_texts() if self._postings is None else []
        async with self._indexing:
            if self._postings is None:
                postings: dict[str, list[tuple[int, int]]] = {}
                for start in range(0, len(texts), _STEMMED_AT_ONCE):
                    batch = texts[start : start + _STEMMED_AT_ONCE]
                    for index, counts in enumerate(await spec_texts.count_stems(sql, batch), start):
                        for stem, count in counts.items():
                            postings.setdefault(stem, []).append((index, count))
                self._postings = postings
        return self._postings

    async def _searched_texts(self) -> list[str]:
        return [passage.searched_text for passage in await self.passages()]

    async def _rank_by_meaning(
        self, questions: list[str], chat: Chat, embedder: Embedder
    ) -> list[list[int]]:
        """Return the indexes of the nearest passages for each question, if there are embeddings."""
        if embedder.is_off or not questions[0].strip():
            return []
        multilingual = await self.needs_multilingual(embedder, chat.org)
        name = await embedder.model_for(chat.org, questions, multilingual)
        question_vectors = await embedder.embed(chat.org, questions, name)
        if id(await embedder.model(chat.org, name)) not in self._vectors:
            chat.meter.notice(f"Indexing {len(self._passages)} passages of knowledge.")
        vectors = await self.vectors(embedder, chat.org, name, like=question_vectors)
        scores = (dots(vectors, question) for question in question_vectors)
        return [np.argsort(-row)[:_CANDIDATES].tolist() for row in scores]

    async def needs_multilingual(self, embedder: Embedder, org: str) -> bool:
        """Return whether the passages need the multilingual embedding model."""
        if self._need_multilingual is None:
            texts = [passage.text for passage in await self.passages()]
            self._need_multilingual = await embedder.needs_multilingual(org, texts)
        return self._need_multilingual

    async def vectors(self, embedder: Embedder, org: str, name: str, *, like: Vectors) -> Vectors:
        """Return the passages' embeddings by the model `name`, which has also made `like`."""
        model = id(await embedder.model(org, name))
        async with self._embedding[model]:
            if model not in self._vectors:
                space = embedder.space_of(like, name)
                texts = await self._searched_texts()
                self._vectors[model] = await embedder.embed_once(org, space, texts)
        return self._vectors[model]

    async def embed_ahead(self, embedder: Embedder, org: str) -> None:
        """Store the embeddings that a question in the passages' own language will need."""
        if sample := (await self._searched_texts())[:1]:
            multilingual = await self.needs_multilingual(embedder, org)
            name = await embedder.model_for(org, [], multilingual)
            await self.vectors(embedder, org, name, like=await embedder.embed(org, sample, name))


def fuse(rankings: Iterable[Sequence[int]]) -> list[int]:
    """Return one ranking out of several, by the sum of reciprocal ranks."""
    fused: dict[int, float] = {}
    for ranking in rankings:
        for place, index in enumerate(ranking):
            fused[index] = fused.get(index, 0) + 1 / (place + 5)
    return sorted(fused, key=fused.__getitem__, reverse=True)


def unsaved_corpus(refs: Sequence[DocumentRef], texts: Mapping[str, str]) -> Corpus:
    """Return a corpus that stands for these documents, for as long as the caller keeps it."""
    corpus = _unsaved[tuple(refs)] = Corpus(texts)
    return corpus


async def corpus_of_documents(sql: Sql, refs: Sequence[DocumentRef]) -> Corpus:
    """Return the texts of the documents that a spec lists, from the cache if it can."""
    key = tuple(refs)
    if unsaved := _unsaved.get(key):
        return unsaved
    if key not in _cached:
        _cached.setdefault(key, Corpus(await documents.texts(sql, [ref.id for ref in refs])))
        while sum(corpus.characters for corpus in _cached.values()) > _CACHED_CHARACTERS:
            _cached.popitem(last=False)
    _cached.move_to_end(key)
    return _cached[key]
