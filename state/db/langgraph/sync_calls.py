"""A checkpointer's sync methods, for a subgraph that a thread calls with `invoke`."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from interlock.state.base.loops import is_running_on, wait_on_server


class SyncCalls(AsyncPostgresSaver):
    """Raises if the server's loop stays blocked, where LangGraph's own would wait for good."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if is_running_on(self.loop):
            return super().get_tuple(config)  # which raises, and says what to await
        return wait_on_server(self.loop, self.aget_tuple(config))

    def put(self, *arguments: Any, **options: Any) -> RunnableConfig:
        return wait_on_server(self.loop, self.aput(*arguments, **options))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        wait_on_server(self.loop, self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(self, **query: Any) -> Any:
        if is_running_on(self.loop):
            return super().get_delta_channel_history(**query)
        return wait_on_server(self.loop, self.aget_delta_channel_history(**query))

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        async def read_all() -> Sequence[CheckpointTuple]:
            return [saved async for saved in self.alist(config, **query)]

        if is_running_on(self.loop):
            return super().list(config, **query)
        return iter(wait_on_server(self.loop, read_all()))
