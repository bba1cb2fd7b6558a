"""Reading what a run has answered."""

from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage

from interlock.server.core import Core
from interlock.state.graph import answer_of
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import Run
from interlock.state.stores.runs import runs


def answer_of_run(run: Run) -> AIMessage | None:
    """Return the run's answer, or None if it is unfinished, paused, failed or cancelled."""
    return answer_of(run.output) if run.status == "success" and not run.paused else None


async def joined_run(core: Core, run: Run) -> Run | None:
    """Return the latest run of the task that this run's task has joined, if it has.

    A task joins an earlier one of its conversation when it only asks for the same thing again.
    """
    answer = answer_of_run(run)
    joined_task = AnswerMarks.of(answer).joined_task if answer else None
    if not joined_task:
        return None
    try:
        task_id = UUID(joined_task)
    except ValueError:  # a graph in code can put anything in its message's metadata
        return None
    earlier = await runs.latest_of_task(core.db, task_id)
    is_same_thread = earlier and earlier.thread_id == run.thread_id
    return earlier if is_same_thread and task_id != run.task_id else None


def text_of_chunk(chunk: dict[str, Any]) -> str:
    """Return the words in a logged message chunk. A whole message has none to stream."""
    content = chunk["content"] if chunk.get("type") == "AIMessageChunk" else ""
    return content if isinstance(content, str) else str(AIMessage(content).text)
