"""A checkpointer for a task that was set aside: the same thread, under another namespace.

A stored agent's task is set aside when it is paused, say for an approval, and a new message comes
to its conversation. Its checkpoints then get a namespace of their own, so that the conversation
can go on and the task can still resume later. `server/runs/paused_tasks.py` decides when.
"""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)


class AsideCheckpointer(BaseCheckpointSaver[str]):
    """Stores the checkpoints of a task that was set aside, with a prefix on each namespace.

    The graph never sees that prefix, so the ids of the graph's steps, and the keys of their
    actions, stay what they were.
    """

    def __init__(self, inner: BaseCheckpointSaver[str], prefix: str) -> None:
        super().__init__(serde=inner.serde)
        self._inner = inner
        self._prefix = prefix

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "AsideCheckpointer":
        """Return a copy that builds these classes too."""
        return AsideCheckpointer(self._inner.with_allowlist(extra_allowlist), self._prefix)

    def _with_prefix(self, config: RunnableConfig) -> RunnableConfig:
        """Return the config with its namespace as it is stored."""
        configurable = config["configurable"]
        namespace = self._prefix + configurable.get("checkpoint_ns", "")
        return {**config, "configurable": configurable | {"checkpoint_ns": namespace}}

    def _without_prefix(self, config: RunnableConfig) -> RunnableConfig:
        """Return the config with its namespace as the graph knows it."""
        configurable = config["configurable"]
        namespace = configurable["checkpoint_ns"].removeprefix(self._prefix)
        return {**config, "configurable": configurable | {"checkpoint_ns": namespace}}

    def _tuple_without_prefix(self, saved: CheckpointTuple) -> CheckpointTuple:
        """Return a stored checkpoint with its own and its parent's namespace as the graph knows."""
        parent = saved.parent_config and self._without_prefix(saved.parent_config)
        return saved._replace(config=self._without_prefix(saved.config), parent_config=parent)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = await self._inner.aget_tuple(self._with_prefix(config))
        return self._tuple_without_prefix(saved) if saved else None

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async for saved in self._inner.alist(config and self._with_prefix(config), **query):
            yield self._tuple_without_prefix(saved)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = await self._inner.aput(
            self._with_prefix(config), checkpoint, metadata, new_versions
        )
        return self._without_prefix(saved)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._inner.aput_writes(self._with_prefix(config), writes, task_id, task_path)

    # A subgraph that a sync node calls with `invoke` uses these four.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = self._inner.get_tuple(self._with_prefix(config))
        return self._tuple_without_prefix(saved) if saved else None

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        for saved in self._inner.list(config and self._with_prefix(config), **query):
            yield self._tuple_without_prefix(saved)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self._inner.put(self._with_prefix(config), checkpoint, metadata, new_versions)
        return self._without_prefix(saved)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._inner.put_writes(self._with_prefix(config), writes, task_id, task_path)

    def get_next_version(self, current: str | None, channel: None) -> str:
        return self._inner.get_next_version(current, channel)
