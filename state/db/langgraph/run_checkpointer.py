"""The checkpointer of a run, whose writes are fenced and share the journal's commits."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.postgres.base import SELECT_SQL
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import START

from interlock.state.base.json_data import dumps
from interlock.state.base.loops import await_on_server, is_running_on
from interlock.state.base.pace import off_the_loop
from interlock.state.base.pieces import keys_in
from interlock.state.db import outlines
from interlock.state.db.journal import Journal, Rows, Table
from interlock.state.db.langgraph.checkpoint_ids import make_new_ids_follow
from interlock.state.db.langgraph.checkpointer import Checkpointer, Place, split_values
from interlock.state.db.langgraph.internal_keys import NO_TASK_ID, RESUME_CHANNEL
from interlock.state.db.langgraph.outlined_values import (
    OUTLINE,
    longest_in,
    outlined,
)
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.db.langgraph.shared_sends import packed_checkpoint, packed_writes
from interlock.state.db.langgraph.state_limit import LONG_BYTES, StateLimit
from interlock.state.db.pool import Database, Row
from interlock.state.records.runs import Fence, Run

_Outlined = tuple[list[tuple[Table, Sequence[Any]]], outlines.Cutter | None]
"""Rows to write, and what has cut their pieces."""
_TaskKey = tuple[str, str, str, str, str]
"""A task's thread, namespace, checkpoint, id and path."""

_SHORTEST_OUTLINED = outlines.SHORTEST_VALUE["msgpack"]
_CHANNEL = itemgetter(0)

_BLOBS = Table(
    "blobs",
    dict.fromkeys(["thread", "ns", "channel", "version", "type"], "text") | {"blob": "bytea"},
    """INSERT INTO checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    SELECT thread, ns, channel, version, type, blob FROM {rows} ON CONFLICT DO NOTHING""",
)
_CHECKPOINTS = Table(
    "checkpoints",
    dict.fromkeys(["thread", "ns", "id", "parent", "checkpoint", "metadata"], "text"),
    """INSERT INTO checkpoints
        (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
    SELECT thread, ns, id, parent, checkpoint::jsonb, metadata::jsonb FROM {rows}
    ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id)
    DO UPDATE SET checkpoint = excluded.checkpoint, metadata = excluded.metadata""",
    key=3,
)
# A negative index is an error, an interrupt or a resume, which replaces the one before it.
_WRITES = Table(
    "writes",
    dict.fromkeys(["thread", "ns", "checkpoint", "task", "path"], "text")
    | {"idx": "int4", "channel": "text", "type": "text", "blob": "bytea"},
    """INSERT INTO checkpoint_writes AS saved
        (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob)
    SELECT thread, ns, checkpoint, task, path, idx, channel, type, blob FROM {rows}
    ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
    DO UPDATE SET channel = excluded.channel, type = excluded.type, blob = excluded.blob
    WHERE saved.idx < 0""",
    key=6,
)
_EARLIER_MESSAGES = Table(
    "earlier",
    dict.fromkeys(["key", "follows", "type"], "text") | {"blob": "bytea"},
    """INSERT INTO earlier_messages (thread_id, key, follows, type, blob)
    SELECT live.thread_id, key, follows, type, blob FROM {rows} ON CONFLICT DO NOTHING""",
)
# Committed with a command's writes, so that a retry knows not to apply them twice.
_COMMAND = Table(
    "command",
    {"applied": "bool"},
    "UPDATE runs SET command_applied = applied FROM {rows} WHERE runs.id = live.run_id",
    key=1,
)
_LAST_CHANNELS = WRITES_IDX_MAP.keys() - {RESUME_CHANNEL}
"""No checkpoint follows a write to these, such as an interrupt or an error."""

# An attempt's first read also finds the thread's highest id, and outlines that it need not store:
# those of the checkpoint's values, and that of the last output.
_FIRST_READ = (
    SELECT_SQL.removesuffix("from checkpoints ")
    + f""", (
        SELECT max(checkpoint_id) FROM checkpoints other
        WHERE other.thread_id = checkpoints.thread_id
    ) AS highest_id, ARRAY(
        SELECT blob FROM jsonb_each_text(checkpoint -> 'channel_versions') own, LATERAL (
            SELECT type, blob FROM stored_blobs
            WHERE (thread_id, checkpoint_ns, channel, version)
                = (checkpoints.thread_id, checkpoints.checkpoint_ns, own.key, own.value)
            LIMIT 1
        ) stored WHERE type = '{OUTLINE}'
        UNION ALL SELECT output_outline FROM (
            SELECT output_outline FROM runs
            WHERE thread_id = checkpoints.thread_id::uuid AND output IS NOT NULL
            ORDER BY created_at DESC LIMIT 1
        ) last WHERE output_outline IS NOT NULL
    ) AS outlines FROM checkpoints """
)


@dataclass
class _AttemptState:
    """What a `RunCheckpointer` knows of the one attempt that it writes for."""

    fence: Fence
    thread_id: str
    blank: bool
    """The claim found no checkpoint on the thread, which spares the first read."""
    stored_pieces: set[bytes]
    """The keys of pieces that the thread is known to have."""
    has_read: bool = False
    early_read: asyncio.Task[Row | None] | None = None
    may_run_ahead: bool = False
    """The next step may begin before its checkpoint is committed."""
    unconfirmed: list[asyncio.Future[None]] = field(default_factory=list)
    """Writes that were queued and not awaited. The next write awaits them first."""
    last_write: asyncio.Future[None] | None = None
    departed: set[str] = field(default_factory=set)
    """The keys of the messages that have left the state and been queued."""
    call_metadata: object = None
    """The `metadata` of the config that `config_values` were picked from."""
    config_values: CheckpointMetadata = field(default_factory=lambda: CheckpointMetadata())


class RunCheckpointer(Checkpointer):
    """Writes a run's checkpoints through the journal."""

    limit: StateLimit

    def __init__(self, db: Database, journal: Journal, allowed: Sequence[tuple[str, ...]]) -> None:
        super().__init__(db, allowed, exact=True)
        self._journal = journal
        self._attempt: _AttemptState

    def fenced(self, run: Run, stored_pieces: set[bytes], state_bytes: int, *, blank: bool) -> Self:
        """Return a copy for one attempt, whose writes fail once another worker takes the run.

        It adds to `stored_pieces` those that it finds or writes. `blank` says that the thread has
        no checkpoint yet.
        """
        checkpointer = self._twin()
        checkpointer._attempt = _AttemptState(run.fence, str(run.thread_id), blank, stored_pieces)
        checkpointer.limit = StateLimit(str(run.thread_id), state_bytes, may_finish=True)
        return checkpointer

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """Return a copy that builds these classes too. LangGraph asks for one at each run."""
        checkpointer = self._twin()
        checkpointer.serde = cast("Serializer", self.serde).with_msgpack_allowlist(extra_allowlist)
        return checkpointer

    def _twin(self) -> Self:
        """Return what `copy.copy` would, sooner."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Read a checkpoint. The attempt's first read also keeps new ids above the thread's."""
        if self._attempt.has_read:
            return await super().aget_tuple(config)
        return await self._tuple_of(await self._read_first_row(config), config)

    async def _read_first_row(self, config: RunnableConfig) -> Row | None:
        attempt = self._attempt
        attempt.has_read = True
        if attempt.blank:
            return None
        place = Place.of(config)
        if attempt.early_read and place == Place(attempt.thread_id, "", None):
            row = await attempt.early_read
        else:
            row = await self._read_row(_FIRST_READ, place)
        attempt.early_read = None
        if row is None:
            await self._raise_id_floor(config)
            return None
        make_new_ids_follow(row["highest_id"])
        for outline in row["outlines"]:
            attempt.stored_pieces.update(keys_in(outline))
        return row

    @contextmanager
    def reading_early(self) -> Iterator[None]:
        """Begin to read the thread's latest checkpoint, which must not change until it is used."""
        attempt = self._attempt
        if attempt.blank or attempt.has_read:
            yield
            return
        latest = Place(attempt.thread_id, "", None)
        reading = attempt.early_read = asyncio.create_task(self._read_row(_FIRST_READ, latest))
        try:
            yield
        finally:
            attempt.early_read = None
            reading.cancel()

    def _outlined(self, table: Table, rows: list[Any], longest: int) -> _Outlined:
        """Return rows with outlines for their long values, their pieces, and what has cut those.

        A node can call a graph under a thread id of its own, which has no pieces.
        """
        if longest < _SHORTEST_OUTLINED or rows[0][0] != self._attempt.thread_id:
            return [(table, rows)], None
        cutter = outlines.Cutter(self._attempt.stored_pieces)
        return [(table, outlined(rows, cutter)), (outlines.TABLE, cutter.new)], cutter

    def _write_large(self, encode: Callable[..., _Outlined], *parts: Any) -> asyncio.Future[None]:
        """Queue the rows that `encode` makes of the parts. This and later saves use a thread."""

        async def write() -> None:
            await self._write(*await off_the_loop(encode, *parts))

        self.limit.is_large = True
        # The words of a node that runs ahead must not overtake its checkpoint.
        self._attempt.may_run_ahead = False
        return self.loop.create_task(write())

    def let_first_step_run_ahead(self) -> None:
        """Begin the first node while its checkpoint is on its way. That node must make no action.

        The journal keeps a run's rows in order, so no client sees its words before that commit.
        """
        self._attempt.may_run_ahead = True

    async def flush(self) -> None:
        """Wait until every checkpoint so far is committed."""
        written = self._attempt.last_write
        if written and (written.cancelled() or not written.done()):
            await self._journal.write(self._attempt.fence, [])

    def _write(
        self,
        rows: Rows,
        cutter: outlines.Cutter | None,
        graph: tuple[str, str] | None = None,
        *,
        urgent: bool = True,
    ) -> asyncio.Future[None]:
        """Queue rows in the journal. The future is done once they and all before are committed.

        Those of one `graph`, named by its thread and namespace, may share their future.
        """
        attempt = self._attempt
        written = self._journal.write(attempt.fence, rows, urgent=urgent, writer=graph)
        attempt.last_write = written
        if written in attempt.unconfirmed:
            attempt.unconfirmed.remove(written)
        if not (attempt.unconfirmed or cutter):
            return written
        writes = [*attempt.unconfirmed, written]
        attempt.unconfirmed = []
        return self.loop.create_task(_confirm(writes, cutter))

    def _write_in_passing(self, rows: Rows, graph: tuple[str, str]) -> asyncio.Future[None]:
        """Queue rows to share a later commit, and return a future that is done already.

        The next `_write` fails if they do.
        """
        attempt = self._attempt
        attempt.last_write = self._journal.write_in_passing(attempt.fence, rows, graph)
        attempt.unconfirmed.append(attempt.last_write)
        queued = self.loop.create_future()
        queued.set_result(None)
        return queued

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if not is_running_on(self.loop):
            put = self.aput(config, checkpoint, metadata, new_versions)
            return await await_on_server(self.loop, put)
        await self.queue_checkpoint(config, checkpoint, metadata, new_versions)
        place = Place.of(config)
        saved = {"thread_id": place.thread, "checkpoint_ns": place.ns}
        return {"configurable": saved | {"checkpoint_id": checkpoint["id"]}}

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if is_running_on(self.loop):
            await self.queue_writes(config, writes, task_id, task_path)
        else:
            await await_on_server(self.loop, self.aput_writes(config, writes, task_id, task_path))

    def queue_checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> asyncio.Future[None]:
        """Begin to save a checkpoint: simple values in its own row, and the others as blobs.

        The graph may go on once the future is done.
        """
        configurable = config["configurable"]
        thread = str(configurable["thread_id"])
        ns = configurable["checkpoint_ns"]
        parent_id = configurable.get("checkpoint_id")
        checkpoint = packed_checkpoint(checkpoint)
        stored, versions = split_values(checkpoint, new_versions)
        row = (
            thread,
            ns,
            checkpoint["id"],
            parent_id,
            dumps(stored).decode(),
            dumps(self._with_config(metadata, config)).decode(),
        )
        if self.limit.is_large:
            return self._write_large(self._large_checkpoint_rows, row, checkpoint, versions)
        blobs = self._dump_blobs(thread, ns, checkpoint["channel_values"], versions)
        longest = longest_in(blobs)
        if longest >= LONG_BYTES:
            return self._write_large(self._large_checkpoint_rows, row, checkpoint, versions)
        rows, cutter = self._checkpoint_rows(row, checkpoint, blobs, longest)
        # No node runs between the input's checkpoint and the next, so the two share a commit.
        is_input = metadata.get("source") == "input" and START in checkpoint["channel_values"]
        if not (is_input or self._attempt.may_run_ahead):
            return self._write(rows, cutter, (thread, ns))
        self._attempt.may_run_ahead &= is_input
        queued = self._write_in_passing(rows, (thread, ns))
        if not is_input:
            self._journal.commit_if_alone(self._attempt.fence)
        return queued

    def _checkpoint_rows(
        self, row: tuple[Any, ...], checkpoint: Checkpoint, blobs: list[Any], longest: int
    ) -> _Outlined:
        """Return a checkpoint's own row with all its others, or raise if it is too large."""
        self.limit.check_save(row[:2], row[3], checkpoint, blobs)
        rows, cutter = self._outlined(_BLOBS, blobs, longest) if blobs else ([], None)
        rows.append((_CHECKPOINTS, [row]))
        if departed := self._departed_rows(checkpoint, self._attempt.departed):
            rows.append((_EARLIER_MESSAGES, departed))
        return rows, cutter

    def _large_checkpoint_rows(
        self, row: tuple[Any, ...], checkpoint: Checkpoint, versions: ChannelVersions
    ) -> _Outlined:
        thread, ns, _, parent_id = row[:4]
        self.limit.check_sends(parent_id, checkpoint["channel_values"].get(TASKS))
        blobs = self._dump_blobs(thread, ns, checkpoint["channel_values"], versions)
        return self._checkpoint_rows(row, checkpoint, blobs, longest_in(blobs))

    def _with_config(self, metadata: CheckpointMetadata, config: RunnableConfig) -> dict[str, Any]:
        """Return a checkpoint's metadata, over the simple values of its graph's config.

        Those are picked once for each call of a graph, which has `metadata` of its own.
        """
        attempt = self._attempt
        of_call = config.get("metadata")
        if of_call is None or of_call is not attempt.call_metadata:
            attempt.call_metadata = of_call
            attempt.config_values = get_serializable_checkpoint_metadata(config, {})
        return {**attempt.config_values, **metadata}

    def queue_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> asyncio.Future[None]:
        """Begin to save what one node, or a `Command`, wrote since the last checkpoint."""
        configurable = config["configurable"]
        graph = (str(configurable["thread_id"]), configurable["checkpoint_ns"])
        key = (*graph, configurable["checkpoint_id"], task_id, task_path)
        writes = packed_writes(writes, task_id)  # a copy, since LangGraph may change its own
        if self.limit.is_large:
            return self._write_large(self._large_write_rows, key, writes)
        dumped = self._dump_writes(*key, writes)
        longest = longest_in(dumped)
        if longest >= LONG_BYTES:
            return self._write_large(self._large_write_rows, key, writes)
        rows, cutter = self._write_rows(key, writes, dumped, longest)
        # A checkpoint follows an ordinary step at once, and can share the commit.
        is_last = not _LAST_CHANNELS.isdisjoint(map(_CHANNEL, writes))
        if self._attempt.may_run_ahead and not is_last:
            return self._write_in_passing(rows, graph)
        return self._write(rows, cutter, graph, urgent=is_last)

    def _write_rows(
        self, key: _TaskKey, writes: list[tuple[str, Any]], dumped: list[Any], longest: int
    ) -> _Outlined:
        """Return all rows of a task's encoded writes, or raise if its step has written too much."""
        self.limit.check_writes(key[2], writes, dumped)
        rows, cutter = self._outlined(_WRITES, dumped, longest)
        if key[3] == NO_TASK_ID:
            rows.append((_COMMAND, [(True,)]))
        return rows, cutter

    def _large_write_rows(self, key: _TaskKey, writes: list[tuple[str, Any]]) -> _Outlined:
        self.limit.check_sends(key[2], [value for channel, value in writes if channel == TASKS])
        dumped = self._dump_writes(*key, writes)
        return self._write_rows(key, writes, dumped, longest_in(dumped))


async def _confirm(writes: list[asyncio.Future[None]], cutter: outlines.Cutter | None) -> None:
    """Wait for the writes, of which the last has the cutter's pieces."""
    for written in writes:
        await written
    if cutter:
        cutter.mark_stored()
