"""LangGraph's Postgres checkpointer on its own tables, without its lock.

Long values are stored as outlines: see `interlock.state.db.outlines`.
"""

import binascii
import functools
import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.postgres.base import SELECT_SQL
from langgraph.checkpoint.serde.types import TASKS, _DeltaSnapshot
from psycopg import AsyncCursor

from interlock.state.base.json_data import UNSTORABLE
from interlock.state.base.loops import await_on_server, is_running_on
from interlock.state.base.pace import Pace, off_the_loop
from interlock.state.base.value_sizes import is_larger, size_of
from interlock.state.db.langgraph.checkpoint_ids import make_new_ids_follow
from interlock.state.db.langgraph.outlined_values import (
    JoiningCursor,
    with_whole_values,
)
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.db.langgraph.shared_sends import is_packed, unpacked, unpacked_writes
from interlock.state.db.langgraph.state_limit import LONG_BYTES, StateLimit
from interlock.state.db.langgraph.sync_calls import SyncCalls
from interlock.state.db.pool import Database, Row
from interlock.state.message_window import departed_from

_IN_NAMESPACE = "WHERE thread_id = %(thread)s AND checkpoint_ns = %(ns)s"
_LATEST = f"{_IN_NAMESPACE} ORDER BY checkpoint_id DESC LIMIT 1"
_BY_ID = f"{_IN_NAMESPACE} AND checkpoint_id = %(id)s"
_OLDEST_VERSION_READ_AS_IT_IS = 4


class Place(NamedTuple):
    """Which checkpoint a config names. Without an id, that is the latest."""

    thread: str
    ns: str
    id: str | None

    @classmethod
    def of(cls, config: RunnableConfig) -> Self:
        configurable = config["configurable"]
        ns = configurable.get("checkpoint_ns", "")
        return cls(str(configurable["thread_id"]), ns, get_checkpoint_id(config) or None)


@functools.lru_cache(maxsize=1024)
def _next_number(number: str) -> str:
    """Return the numbered part of the version that follows one with this."""
    following = str(int(number[1:] if number[0].isalpha() else number) + 1)
    return f"{chr(ord('a') + len(following) - 1)}{following}"


def _fits_inline(value: Any) -> bool:
    """Whether a value is short, and jsonb holds it exactly."""
    if isinstance(value, str):
        return len(value) < LONG_BYTES and not UNSTORABLE.search(value)
    if isinstance(value, float):
        return math.isfinite(value) and abs(value) < 1e15
    return value is None or isinstance(value, int)


def split_values(
    checkpoint: Checkpoint, new_versions: ChannelVersions
) -> tuple[dict[str, Any], ChannelVersions]:
    """Return a checkpoint with only its simple values, and the versions to store as blobs."""
    inline = {}
    versions = {}
    for channel, value in checkpoint["channel_values"].items():
        if _fits_inline(value):
            inline[channel] = value
        elif channel in new_versions:
            versions[channel] = new_versions[channel]
        elif isinstance(value, str):  # an earlier release may have had this version inline
            versions[channel] = checkpoint["channel_versions"][channel]
        if isinstance(value, _DeltaSnapshot):
            inline[channel] = True  # how LangGraph marks that the blob is a full snapshot
    return {**checkpoint, "channel_values": inline}, versions


def is_long(row: Row) -> bool:
    """Return whether a checkpoint's row has values or writes that are slow to work on."""
    length = 0
    for _channel, _kind, blob in row["channel_values"] or ():
        length += len(blob or b"")
    for write in row["pending_writes"] or ():
        length += len(write[3])
    return length >= LONG_BYTES


async def load_checkpoint(saver: AsyncPostgresSaver, row: Row) -> CheckpointTuple:
    """Return a row's checkpoint. LangGraph's own way starts a thread, even for no writes."""

    def config_of(checkpoint_id: str) -> RunnableConfig:
        place = {name: row[name] for name in ("thread_id", "checkpoint_ns")}
        return {"configurable": place | {"checkpoint_id": checkpoint_id}}

    def load() -> CheckpointTuple:
        checkpoint = row["checkpoint"]
        values = (checkpoint.get("channel_values") or {}) | saver._load_blobs(row["channel_values"])
        if is_packed(sends := values.get(TASKS)):
            values[TASKS] = unpacked(sends)
        parent_id = row["parent_checkpoint_id"]
        return CheckpointTuple(
            config=config_of(row["checkpoint_id"]),
            checkpoint=checkpoint | {"channel_values": values},
            metadata=row["metadata"],
            parent_config=config_of(parent_id) if parent_id else None,
            pending_writes=unpacked_writes(saver._load_writes(row["pending_writes"])),
        )

    if is_long(row):
        return await off_the_loop(load)
    pace = Pace()
    loaded = load()
    await pace.give_way()  # a history loads one after another
    return loaded


class Checkpointer(SyncCalls):
    """Reads threads. A run writes through `RunCheckpointer`, and an edit through its own."""

    limit: StateLimit | None = None
    """Of one that writes. It is told the size of what is read."""

    def __init__(
        self, db: Database, allowed: Sequence[tuple[str, ...]] = (), *, exact: bool = False
    ) -> None:
        super().__init__(db.plain_pool, serde=Serializer(allowed, exact=exact))
        self._db = db

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[AsyncCursor[Row]]:
        """Yield a cursor on a pooled connection, without the lock that LangGraph's would take.

        LangGraph asks for a `pipeline` when it writes, which gets a transaction here.
        """
        async with self._db.pool.connection() as conn, JoiningCursor(conn) as cursor:
            if pipeline:
                async with conn.transaction():
                    yield cursor
            else:
                yield cursor

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Read a checkpoint, retrying while the database is away."""
        return await self._tuple_of(await self._read_row(SELECT_SQL, Place.of(config)), config)

    async def _read_row(self, select: str, place: Place) -> Row | None:
        query = with_whole_values(select + (_BY_ID if place.id else _LATEST))
        return await self._db.one(query, **place._asdict())

    async def _tuple_of(self, row: Row | None, config: RunnableConfig) -> CheckpointTuple | None:
        """Return a row's checkpoint. LangGraph reads one of an old version again, its own way."""
        if row and row["checkpoint"]["v"] < _OLDEST_VERSION_READ_AS_IT_IS:
            return await self._read_through_cursor(config)
        return await self._load_checkpoint_tuple(row) if row else None

    async def _read_through_cursor(self, config: RunnableConfig) -> CheckpointTuple | None:
        read = super().aget_tuple
        return await self._db.retrying(lambda: read(config))

    async def aget_delta_channel_history(self, **query: Any) -> Any:
        """Read a delta channel's history, retrying while the database is away."""
        read = super().aget_delta_channel_history
        histories = await self._db.retrying(lambda: read(**query))
        stored = [[history.get("seed"), history["writes"]] for history in histories.values()]
        if self.limit and is_larger(stored, LONG_BYTES):
            self.limit.note_stored(await off_the_loop(size_of, stored))
        return histories

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        """List checkpoints. For another loop than the pool's, all are read before the first."""

        async def read_all() -> list[CheckpointTuple]:
            return [saved async for saved in self.alist(config, **query)]

        if is_running_on(self.loop):
            async with aclosing(cast("Any", super().alist(config, **query))) as listed:
                async for saved in listed:
                    yield saved
        else:
            for saved in await await_on_server(self.loop, read_all()):
                yield saved

    async def adelete_thread(self, thread_id: str) -> None:
        await self._db.retrying(functools.partial(super().adelete_thread, thread_id))

    async def aprune(self, thread_ids: Sequence[str], **options: Any) -> None:
        await self._db.retrying(functools.partial(super().aprune, thread_ids, **options))

    async def _load_checkpoint_tuple(self, value: Row) -> CheckpointTuple:
        loaded = await load_checkpoint(self, value)
        if limit := self.limit:
            blobs = value["channel_values"] or ()
            lengths = {name.decode(): len(blob or b"") for name, _, blob in blobs}
            place = (value["thread_id"], value["checkpoint_ns"])
            if is_long(value):
                limit.is_large = True  # maybe only by its writes
                await off_the_loop(limit.note_read, place, loaded.checkpoint, lengths)
            else:
                limit.note_read(place, loaded.checkpoint, lengths)
        return loaded

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Return a channel's next version, in a quarter of the 50 characters of LangGraph's own.

        Versions are compared as text, so a letter gives the number's length. That also puts them
        after all of LangGraph's own, which begin with a 0.
        """
        # The random part tells the branches of a fork apart.
        random_part = binascii.b2a_base64(os.urandom(6), newline=False).decode()
        return f"{_next_number(str(current or 0).partition('.')[0])}.{random_part}"

    def _departed_rows(self, checkpoint: Checkpoint, stored: set[str]) -> list[tuple[Any, ...]]:
        """Return a row for each message that has left the state, and add its key to `stored`.

        Those that are in `stored` already are left out.
        """
        rows = []
        for link in departed_from(checkpoint["channel_values"].get("messages")):
            if link.key not in stored:
                stored.add(link.key)
                rows.append((link.key, link.follows, *self.serde.dumps_typed(link.message)))
        return rows

    async def _raise_id_floor(self, config: RunnableConfig) -> None:
        """Make new checkpoints come after all that the thread has.

        The parent alone would not do: a fork must pass the branch that it leaves, and LangGraph
        compares a subgraph's ids with those of the graph around it.
        """
        query = "SELECT max(checkpoint_id) AS id FROM checkpoints WHERE thread_id = %(thread)s"
        [highest] = await self._db.all(query, thread=str(config["configurable"]["thread_id"]))
        if highest["id"]:
            make_new_ids_follow(highest["id"])
