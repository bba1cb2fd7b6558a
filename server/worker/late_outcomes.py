"""Bringing the outcome of a task that was set aside back into its conversation."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.types import StateUpdate

from interlock.server.core import Core
from interlock.server.runs.early_ends import writes_of
from interlock.server.runs.snapshots import output_of
from interlock.server.runs.transcribing import transcribe_pause
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.db.pool import Sql, Transaction
from interlock.state.graph import answer_of, messages_in, output_in
from interlock.state.records import sentences
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import RETRIED_APPROVAL, Run
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import late_messages, runs, threads
from interlock.state.stores.runs.runs import Outcome


def with_late_messages(graph_input: Any, late: Sequence[AIMessage]) -> Any:
    """Return a run's input, with the late messages before its own."""
    if not (late and isinstance(graph_input, dict)):
        return graph_input
    return graph_input | {"messages": [*late, *messages_in(graph_input)]}


async def tell_conversation(core: Core, run: Run, outcome: Outcome, config: RunnableConfig) -> Any:
    """Add what the task has to say to its conversation. Calling it again adds nothing.

    Return the conversation's state if that could take the message at once. While it is paused
    or has failed, the message waits for its next turn. `config` is the thread's own.
    """
    message = await _outcome_message(core.db, run, outcome)
    if message is None:
        return None
    sender = AnswerMarks.of(message).resolved_by or run.target.name

    async def add_late_message(tx: Transaction) -> bool:
        if not await runs.lock_attempt(tx, run.fence):
            return False
        if thread := await threads.find(tx, run.thread_id):
            await transcribe_pause(tx, thread)
        await late_messages.add(tx, run.thread_id, run.task_id, sender, message)
        return True

    if not await core.db.transact(add_late_message):
        return None
    return await _move_late_messages_into_state(core, run, config)


async def _outcome_message(sql: Sql, run: Run, outcome: Outcome) -> AIMessage | None:
    """Return the task's answer, its failure or a new question for its user, if it has one."""
    task_approvals = await approvals.of_task(sql, run)
    retried = run.request.metadata.get(RETRIED_APPROVAL) if run.target.role == "retry" else None
    requests = [each for each in task_approvals if retried in {None, str(each.id)}]
    request_name = sentences.name_of(requests[0].public_action) if requests else None
    marks = AnswerMarks(about=request_name)
    if outcome.error:
        if any(write.fate == "done" for write in await writes_of(sql, run)):
            # The request itself may be what was done, so it is not said to have failed.
            text = outcome.error.message
            return AIMessage(text, id=f"{run.id}-failed", response_metadata=marks.as_metadata())
        text = f"The request {marks.about or ''} has failed. {outcome.error.message}"
        return AIMessage(text, id=f"{run.id}-failed")
    if outcome.paused:
        new = [approval for approval in task_approvals if approval.status == "asking"]
        return AIMessage(sentences.what_waits(new), id=f"{new[0].id}-asked") if new else None
    if outcome.status != "success":
        return None
    answer = answer_of(await output_in(await dumps_in_pieces(outcome.values)))
    metadata = answer.response_metadata | marks.as_metadata()
    message_id = f"{retried or run.task_id}-answer"  # a retried task may have answered before
    return AIMessage(answer.content, id=message_id, response_metadata=metadata)


async def _move_late_messages_into_state(core: Core, run: Run, config: RunnableConfig) -> Any:
    """Add the late messages to the state of an idle stored agent's thread, and return that state.

    Return None for any other thread.
    """
    thread = await threads.find(core.db, run.thread_id)
    if not (thread and thread.target and thread.status == "idle") or thread.held_by:
        return None
    if thread.target.is_graph_in_code or thread.target.role:
        return None
    late = await late_messages.of_thread(core.db, thread.id)
    graph = await core.compiler.compiled(thread.target)
    # As input, which every graph takes; and before and after it, an end to whatever was to run.
    clear_next_nodes = [StateUpdate(None, END)]
    add_messages = [StateUpdate({"messages": late}, START)]
    await graph.abulk_update_state(config, [clear_next_nodes, add_messages, clear_next_nodes])
    values = output_of(graph, await graph.aget_state(config))

    encoded = await dumps_in_pieces(values)

    async def record(tx: Transaction) -> None:
        await threads.set_values(tx, thread.id, encoded)
        await late_messages.remove(tx, thread.id, late)

    await core.db.transact(record)
    return values
