"""Keeping the text that a cancelled run had streamed.

The text is read back from the run's log, so it is exactly what clients were shown: a draft under
review and an answer that waits to be reworked are never in there.

It joins the state as a pending write on the latest checkpoint, which LangGraph applies for every
reader and for the next run. A new checkpoint would change the keys of the step that was cancelled.
"""

from dataclasses import dataclass, field

import orjson
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import LastValue
from langgraph.types import StateSnapshot

from interlock.graphs.user_code.code_graph import Compiled
from interlock.server.runs.answers import text_of_chunk
from interlock.server.worker.event_log import innermost_member
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.db.pool import Database, Sql, Transaction
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import Run
from interlock.state.stores.runs import events, messages, runs, unfinished_answers


@dataclass
class _StreamedMessage:
    """One message of a model, as far as it came."""

    id: str
    namespace: str
    pieces: list[str] = field(default_factory=list)
    has_tool_calls: bool = False
    is_whole: bool = False

    def as_message(self) -> AIMessage:
        """Return the text so far, as an answer that is marked as cancelled."""
        member = innermost_member(self.namespace.split("|"))
        marks = AnswerMarks(incomplete="cancelled", resolved_by=member)
        return AIMessage("".join(self.pieces), id=self.id, response_metadata=marks.as_metadata())


def keeps_streamed_text(run: Run) -> bool:
    """Return whether the run keeps its text: it was cancelled in a conversation with a person.

    A workflow's step is left out, because its text is a draft and a resume writes it afresh. So
    is a graph in code that a LangGraph client runs, whose state is that client's business.
    """
    request = run.request
    in_conversation = bool(request.mode or run.target.agents)
    is_part_of_larger_work = bool(request.step_of or request.turn or run.target.role)
    return run.cancel_action == "interrupt" and in_conversation and not is_part_of_larger_work


async def keep_streamed_text(db: Database, run: Run, graph: Compiled, state: StateSnapshot) -> None:
    """Add the answer that the cancel cut short to the thread. Calling it again adds nothing."""
    streamed = await _last_streamed_message(db, run)
    if streamed is None:
        return
    # A finished reply is no answer if it calls tools, and in a graph in code it may be anything.
    if streamed.is_whole and (streamed.has_tool_calls or not run.target.agents):
        return
    answer = streamed.as_message()
    in_state = _appendable_messages(graph, state)
    if any(message.id == answer.id for message in in_state):
        return

    async def keep(tx: Transaction) -> None:
        if not await runs.lock_attempt(tx, run.fence):
            return
        if in_state:  # the transcript takes it from the state when the run ends
            await unfinished_answers.add(tx, run.thread_id, Serializer().dumps_typed([answer]))
        else:
            entry = messages.entry_of(answer, user=run.caller.id, agent=run.target.name)
            await messages.append(tx, run.thread_id, run.task_id, [entry])

    await db.transact(keep)


def _appendable_messages(graph: Compiled, state: StateSnapshot) -> list[BaseMessage]:
    """Return the state's `messages` if one can be appended to them, and otherwise none.

    A graph in code may have no such key, overwrite it on each write, or keep other things there.
    """
    in_state = state.values.get("messages") if isinstance(state.values, dict) else None
    if not isinstance(in_state, list) or isinstance(graph.channels.get("messages"), LastValue):
        return []
    return in_state if all(isinstance(message, BaseMessage) for message in in_state) else []


async def _last_streamed_message(sql: Sql, run: Run) -> _StreamedMessage | None:
    """Return the last message of which the run's clients got any text."""
    by_id: dict[str, _StreamedMessage] = {}
    last = None
    after = 0
    while True:
        batch, _has_ended = await events.read(sql, run.id, after)
        if not batch:
            return last
        after = batch[-1].seq
        for event in batch:
            if event.name.partition("|")[0] != "messages":
                continue
            chunk, metadata = orjson.loads(event.data)
            if chunk.get("type") != "AIMessageChunk":
                continue
            namespace = metadata.get("langgraph_checkpoint_ns", "")
            streamed = by_id.setdefault(chunk["id"], _StreamedMessage(chunk["id"], namespace))
            streamed.has_tool_calls |= bool(chunk.get("tool_call_chunks"))
            streamed.is_whole |= chunk.get("chunk_position") == "last"
            if text := text_of_chunk(chunk):
                streamed.pieces.append(text)
                last = streamed
