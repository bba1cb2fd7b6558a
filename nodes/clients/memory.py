"""Saving and finding memories, by meaning where that can be had and by words otherwise."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

import numpy as np

from interlock.nodes.clients.models.embeddings import MESSAGE_SECONDS, Embedder, dots
from interlock.nodes.clients.models.meter import Meter
from interlock.state.base.errors import BudgetError, ModelError
from interlock.state.base.json_data import clean_text
from interlock.state.base.words import start_and_end
from interlock.state.db.pool import Database
from interlock.state.specs.memory import KEEP_DAYS, MAX_TEXT, Memory, Note, Owner, quoted_in
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import Embedding, Query

log = logging.getLogger(__name__)

_MAX_EMBEDDED_PER_SEARCH = 32
_STALE_SECONDS = 20  # how long a provider has for those
_STORED_DTYPE = "<f2"  # little-endian float16


class Memories:
    """The store of memories together with the embedding model that makes them searchable."""

    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db = db
        self._embedder = embedder

    def metered(self, meter: Meter) -> "Memories":
        """Return the same memories, with the calls to an embedding model counted by this meter."""
        return Memories(self._db, self._embedder.metered(meter))

    async def save(
        self,
        owner: Owner,
        note: Note,
        *,
        told_by: str,
        agent: str | None = None,
        keep_days: float = KEEP_DAYS,
        thread_id: UUID | None = None,
    ) -> Memory:
        """Store a note as the owner's memory, with its embedding if one can be made."""
        meaning = None
        with suppress(BudgetError):  # a later search embeds it
            # English words around a remark in another language would hide its meaning.
            meaning = await self._embedding_of(owner.org, quoted_in(note.content))
        return await self._db.transact(
            lambda tx: memories.put(
                tx,
                owner,
                note,
                meaning,
                told_by=told_by,
                agent=agent,
                keep_days=keep_days,
                thread_id=thread_id,
            )
        )

    async def forget(self, owners: Sequence[Owner], key: str) -> bool:
        """Delete the owners' memories that have this key, and return whether there were any."""
        return await memories.forget(self._db, owners, key) > 0

    async def find(self, owners: Sequence[Owner], query: Query, limit: int) -> list[Memory]:
        """Return up to `limit` of the owners' memories that best match the query."""
        if not (owners and limit):
            return []
        query = replace(query, text=clean_text(start_and_end(query.text, MAX_TEXT)).strip())
        cosines = await self._cosines(owners, query.text) if query.text else {}
        return await memories.search(self._db, owners, query, cosines, limit)

    async def _cosines(self, owners: Sequence[Owner], text: str) -> dict[int, float]:
        """Return the cosine between the text and each embedded memory of the owners, by its id.

        Of the two default models, the multilingual one compares them unless both are English.
        """
        org = owners[0].org
        query = await self._embedding_of(org, text)
        if query is None:
            return {}
        stored = await memories.vectors(self._db, owners, query.embedder)
        usual = {key: each.usual for key, each in stored.items() if each.usual}
        multilingual = {
            key: each.multilingual
            for key, each in stored.items()
            if each.multilingual and self._embedder.has_two_models
        }
        comparable = multilingual if query.is_multilingual else usual | multilingual
        stale_ids = [key for key in stored if key not in comparable][:_MAX_EMBEDDED_PER_SEARCH]
        for key, fresh in (await self._embed_stale(org, stale_ids, query.is_multilingual)).items():
            (multilingual if fresh.is_multilingual else usual)[key] = fresh.vector
        cosines = _compare(query, multilingual if query.is_multilingual else usual)
        if others := {key: vector for key, vector in multilingual.items() if key not in cosines}:
            second_query = await self._embedding_of(org, text, multilingual=True)
            if second_query and second_query.is_multilingual:
                cosines |= _compare(second_query, others)
        return cosines

    async def _embed_stale(
        self, org: str, ids: Sequence[int], multilingual: bool
    ) -> dict[int, Embedding]:
        """Embed each memory with a model that can read it, and return the embeddings by id.

        With `multilingual`, that model reads the English ones too.
        """
        by_model: dict[str, list[Memory]] = defaultdict(list)
        fresh = {}
        with suppress(ModelError):
            for memory in await memories.by_ids(self._db, ids) if ids else ():
                text = quoted_in(memory.content)
                by_model[await self._embedder.model_for(org, [text], multilingual)].append(memory)
            for model, stale in by_model.items():
                texts = [quoted_in(memory.content) for memory in stale]
                embeddings = await self._embed(org, texts, model, _STALE_SECONDS)
                for memory, embedding in zip(stale, embeddings, strict=True):
                    await memories.set_embedding(self._db, memory, embedding)
                    fresh[memory.id] = embedding
        return fresh

    async def _embedding_of(
        self, org: str, text: str, multilingual: bool = False
    ) -> Embedding | None:
        """Return a text's embedding by a model that can read it, or None if no model works."""
        if self._embedder.is_off:
            return None
        try:
            model = await self._embedder.model_for(org, [text], multilingual)
            [embedding] = await self._embed(org, [text], model, MESSAGE_SECONDS)
        except ModelError as error:
            log.warning("Memory goes on by words alone. %s", error.in_full)
            return None
        return embedding

    async def _embed(
        self, org: str, texts: Sequence[str], model: str, seconds: float
    ) -> list[Embedding]:
        """Return an embedding for each text, or raise ModelError."""
        vectors = await self._embedder.embed(org, texts, model, seconds)
        space = self._embedder.space_of(vectors, model)
        is_multilingual = model != self._embedder.name
        return [
            Embedding(space, vector.astype(_STORED_DTYPE).tobytes(), is_multilingual)
            for vector in vectors
        ]


def _compare(query: Embedding, vectors: Mapping[int, bytes]) -> dict[int, float]:
    """Return the cosine between the query and each stored vector, under that vector's id."""
    numbers = np.frombuffer(b"".join([query.vector, *vectors.values()]), _STORED_DTYPE)
    rows = numbers.astype(np.float32).reshape(len(vectors) + 1, -1)
    return dict(zip(vectors, dots(rows[1:], rows[0]).tolist(), strict=True))
