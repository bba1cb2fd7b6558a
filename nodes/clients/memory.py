"""Saving and finding memories, by meaning where that can be had and by words otherwise."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

import numpy as np

from interlock.nodes.clients.models.embeddings import Embedder, dots
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.db.pool import Database
from interlock.state.specs.memory import KEEP_DAYS, MAX_TEXT, Memory, Note, Owner
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import Embedding, Query

log = logging.getLogger(__name__)

_MAX_EMBEDDED_PER_SEARCH = 32
_STORED_DTYPE = "<f2"  # little-endian float16


class Memories:
    """The store of memories together with the embedding model that makes them searchable."""

    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db = db
        self._embedder = embedder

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
        meaning = next(iter(await self._embed(owner.org, [note.content])), None)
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

    async def find(self, owners: Sequence[Owner], query: Query, limit: int) -> list[Memory]:
        """Return up to `limit` of the owners' memories that best match the query."""
        if not (owners and limit):
            return []
        query = replace(query, text=clean_text(query.text[:MAX_TEXT]).strip())
        embedded = await self._embed(owners[0].org, [query.text]) if query.text else []
        cosines = await self._cosines(owners, embedded[0]) if embedded else {}
        return await memories.search(self._db, owners, query, cosines, limit)

    async def _cosines(self, owners: Sequence[Owner], query: Embedding) -> dict[int, float]:
        """Return the cosine between the query and each embedded memory of the owners, by its id."""
        stored = await memories.vectors(self._db, owners, query.embedder)
        if stale_ids := [memory_id for memory_id, vector in stored.items() if vector is None]:
            stored |= await self._embed_stale(owners[0].org, stale_ids[:_MAX_EMBEDDED_PER_SEARCH])
        known = {memory_id: vector for memory_id, vector in stored.items() if vector}
        rows = np.frombuffer(b"".join([query.vector, *known.values()]), _STORED_DTYPE).astype(
            np.float32
        )
        query_row, memory_rows = np.split(rows.reshape(len(known) + 1, -1), [1])
        return dict(zip(known, dots(memory_rows, query_row[0]).tolist(), strict=True))

    async def _embed_stale(self, org: str, ids: Sequence[int]) -> dict[int, bytes]:
        """Embed memories saved without embeddings or under another model. Return vectors by id."""
        stale = await memories.by_ids(self._db, ids)
        vectors = {}
        texts = [f"{memory.text} {as_text(memory.data or '')}".strip() for memory in stale]
        for memory, meaning in zip(stale, await self._embed(org, texts), strict=False):
            await memories.set_embedding(self._db, memory, meaning)
            vectors[memory.id] = meaning.vector
        return vectors

    async def _embed(self, org: str, texts: Sequence[str]) -> list[Embedding]:
        """Return an embedding for each text, or none at all if no embedding model works."""
        try:
            if not (texts and await self._embedder.available(org)):
                return []
            vectors = await self._embedder.embed(org, texts)
        except ModelError as error:
            log.warning("Memory goes on by words alone. %s", error.in_full)
            return []
        space = self._embedder.space_of(vectors)
        return [Embedding(space, vector.astype(_STORED_DTYPE).tobytes()) for vector in vectors]
