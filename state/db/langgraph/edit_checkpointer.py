"""A state edit's checkpoints, held back so that they can commit under the thread's lock.

An edit runs the graph's conditional edges, which are users' code and may take long. No lock or
connection is held meanwhile.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.types import TASKS
from psycopg import AsyncConnection, AsyncCursor
from psycopg.types.json import Jsonb

from interlock.state.base.pace import off_the_loop
from interlock.state.db import outlines
from interlock.state.db.langgraph.checkpointer import (
    Checkpointer,
    Place,
    load_checkpoint,
    split_values,
)
from interlock.state.db.langgraph.outlined_values import JoiningCursor, outlined
from interlock.state.db.langgraph.shared_sends import packed_checkpoint, packed_writes
from interlock.state.db.langgraph.state_limit import StateLimit
from interlock.state.db.pool import Connection, Database, Row, Transaction

AfterWrite = Callable[[Transaction, AsyncPostgresSaver], Awaitable[None]]


class _RecordingCursor:
    """Stands in for a cursor, and keeps the statements to send them later."""

    def __init__(self) -> None:
        self.statements: list[tuple[str, Sequence[Any]]] = []

    async def execute(self, query: str, params: Any) -> None:
        self.statements.append((query, [params]))

    async def executemany(self, query: str, rows: Sequence[Any]) -> None:
        self.statements.append((query, rows))

    async def send(self, conn: AsyncConnection[Any]) -> None:
        """Run the recorded statements on a real connection."""
        async with conn.cursor() as cursor:
            for query, rows in self.statements:
                await cursor.executemany(query, rows)


class _ConnectionReader(AsyncPostgresSaver):
    """Reads checkpoints on one connection, and so sees what its transaction has written."""

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[AsyncCursor[Row]]:
        async with self.lock, JoiningCursor(cast("Connection", self.conn)) as cursor:
            yield cursor

    async def _load_checkpoint_tuple(self, value: Row) -> CheckpointTuple:
        return await load_checkpoint(self, value)


class EditCheckpointer(Checkpointer):
    """Holds back the writes of one edit to a thread's state until `commit`."""

    limit: StateLimit

    def __init__(
        self,
        db: Database,
        allowed: Sequence[tuple[str, ...]],
        lock: Callable[[Transaction], Awaitable[None]],
        limit: StateLimit,
        *,
        in_stages: bool,
    ) -> None:
        """Take the function that locks the thread, and raises if the edit may not be written.

        `in_stages` commits each superstep by itself, for a thread that is deleted if one fails.
        """
        super().__init__(db, allowed, exact=True)
        self._lock_thread = lock
        self._in_stages = in_stages
        self._held = _RecordingCursor()
        self._has_read = False
        self.limit = limit

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Read a checkpoint. The first read also keeps new ids above the thread's."""
        if not self._has_read:
            self._has_read = True
            await self._raise_id_floor(config)
        return await self._read_through_cursor(config)  # which sees what is held back

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Hold back a checkpoint, with the messages that the edit has pushed out of the state."""
        thread, ns, parent_id = Place.of(config)
        checkpoint = packed_checkpoint(checkpoint)
        stored, versions = split_values(checkpoint, new_versions)

        def encode() -> tuple[list[Any], list[Any]]:
            self.limit.check_sends(parent_id, checkpoint["channel_values"].get(TASKS))
            blobs: list[Any] = self._dump_blobs(thread, ns, checkpoint["channel_values"], versions)
            self.limit.check_save((thread, ns), parent_id, checkpoint, blobs)
            return self._outlined(blobs), self._departed_rows(checkpoint, set())

        blobs, departed = await off_the_loop(encode)
        if departed:
            await self._held.executemany(
                """INSERT INTO earlier_messages (thread_id, key, follows, type, blob)
                VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING""",
                [(thread, *row) for row in departed],
            )
        if blobs:
            await self._held.executemany(self.UPSERT_CHECKPOINT_BLOBS_SQL, blobs)
        whole_metadata = get_serializable_checkpoint_metadata(config, metadata)
        row = (thread, ns, checkpoint["id"], parent_id, Jsonb(stored), Jsonb(whole_metadata))
        await self._held.execute(self.UPSERT_CHECKPOINTS_SQL, row)
        place = {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint["id"]}
        return {"configurable": place}

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Hold back what the edit writes as a node."""
        await super().aput_writes(config, packed_writes(writes, task_id), task_id, task_path)

    def _dump_writes(self, *arguments: Any, **options: Any) -> list[Any]:
        return self._outlined(super()._dump_writes(*arguments, **options))

    def _outlined(self, rows: list[Any]) -> list[Any]:
        """Return rows with outlines for their long values, and hold back all the pieces of those.

        An edit takes no piece for stored, because the thread may be pruned before it commits.
        """
        cutter = outlines.Cutter()
        rows = outlined(rows, cutter)
        if cutter.new:
            params = {"id": rows[0][0], **outlines.parameters_of(cutter.new)}
            self._held.statements.append((outlines.INSERT, [params]))
        return rows

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[Any]:
        """Yield the recording cursor for a write. For a read, yield one that sees those writes."""
        if pipeline:  # which every write asks for, and no read
            yield self._held
            return
        if self._held.statements and self._in_stages:
            await self.commit()
        async with super()._cursor() as cursor:
            if not self._held.statements:
                yield cursor
                return
            # An edit as `__copy__` reads its fork back, and may yet be refused.
            async with cursor.connection.transaction(force_rollback=True):
                await self._held.send(cursor.connection)
                yield cursor

    async def commit(self, then: AfterWrite | None = None) -> None:
        """Lock the thread and commit the writes that were held back.

        `then` shares the transaction, and gets a checkpointer that sees what was written.
        """

        async def write(tx: Transaction) -> None:
            await self._lock_thread(tx)
            await self._held.send(tx.conn)
            if then:
                await then(tx, _ConnectionReader(tx.conn, serde=self.serde))

        await self._db.transact(write)
        self._held.statements.clear()
