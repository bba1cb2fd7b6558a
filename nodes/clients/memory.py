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
from interlock.state.stores.agents.memories import Meaning, Query

log = logging.getLogger(__name__)

_CATCH_UP = 32
_STORED = "<f2"


class Memories:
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
        meaning = next(iter(await self._meanings(owner.org, [note.content])), None)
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
        if not (owners and limit):
            return []
        query = replace(query, text=clean_text(query.text[:MAX_TEXT]).strip())
        asked = await self._meanings(owners[0].org, [query.text]) if query.text else []
        cosines = await self._cosines(owners, asked[0]) if asked else {}
        return await memories.search(self._db, owners, query, cosines, limit)

    async def _cosines(self, owners: Sequence[Owner], asked: Meaning) -> dict[int, float]:
        stored = await memories.vectors(self._db, owners, asked.embedder)
        if stale := [each for each, vector in stored.items() if vector is None]:
            stored |= await self._catch_up(owners[0].org, stale[:_CATCH_UP])
        known = {each: vector for each, vector in stored.items() if vector}
        rows = np.frombuffer(b"".join([asked.vector, *known.values()]), _STORED).astype(np.float32)
        question, others = np.split(rows.reshape(len(known) + 1, -1), [1])
        return dict(zip(known, dots(others, question[0]).tolist(), strict=True))

    async def _catch_up(self, org: str, ids: Sequence[int]) -> dict[int, bytes]:
        """Embed what was saved without embeddings, or under another model."""
        stale, vectors = await memories.by_ids(self._db, ids), {}
        texts = [f"{each.text} {as_text(each.data or '')}".strip() for each in stale]
        for memory, meaning in zip(stale, await self._meanings(org, texts), strict=False):
            await memories.set_meaning(self._db, memory, meaning)
            vectors[memory.id] = meaning.vector
        return vectors

    async def _meanings(self, org: str, texts: Sequence[str]) -> list[Meaning]:
        """One for each text, or none at all."""
        try:
            if not (texts and await self._embedder.available(org)):
                return []
            vectors = await self._embedder.embed(org, texts)
        except ModelError as error:
            log.warning("Memory goes on by words alone. %s", error.in_full)
            return []
        space = self._embedder.space_of(vectors)
        return [Meaning(space, vector.astype(_STORED).tobytes()) for vector in vectors]
