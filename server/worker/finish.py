"""Ending a run. Its status, its last events and its approvals commit together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from interlock.server.core import Core
from interlock.server.runs import early_ends
from interlock.server.runs.artifacts import keep_answer
from interlock.server.workspaces.worker_side import end_turn
from interlock.state.base.json_data import clean_text
from interlock.state.base.pace import Pace, off_the_loop
from interlock.state.db.pool import Transaction
from interlock.state.graph import answer_of, output_in
from interlock.state.records.failures import Failure
from interlock.state.records.runs import Event, Run
from interlock.state.scheduler.run_pass import after_run
from interlock.state.stores.approvals import asking, notices, unknown_outcomes
from interlock.state.stores.runs import messages, queue, runs, tasks_aside
from interlock.state.stores.runs.artifacts import KIND_OF_MODE
from interlock.state.stores.runs.runs import Outcome

_MAX_CAUSE_CHARACTERS = 500


async def finish_run(
    core: Core,
    run: Run,
    outcome: Outcome,
    events: Sequence[Event],
    earlier_thread_status: str,
    stored_pieces: set[bytes],
) -> bool:
    """Commit a run's end with all that follows from it, and tell the run's followers.

    Return False if the run was cancelled meanwhile, or is no longer this attempt's.
    """
    pace = Pace()
    has_succeeded = outcome.status == "success"
    if outcome.is_large:
        transcript_entries = await off_the_loop(_transcript_entries, run, outcome)
    else:
        transcript_entries = _transcript_entries(run, outcome)
    # Then no approval can have opened or closed.
    thread_stays_idle = (
        has_succeeded
        and outcome.thread_status == earlier_thread_status == "idle"
        and not outcome.aside
    )
    has_artifact = run.request.mode in KIND_OF_MODE and has_succeeded and not outcome.paused
    await pace.give_way()
    encoded = await outcome.encoded()
    await pace.give_way()
    ended = dataclasses.replace(
        run,
        status=outcome.status,
        paused=outcome.paused,
        output=await output_in(encoded[0]),
        error=outcome.error,
        is_output_large=outcome.is_large,
    )
    await pace.give_way()

    async def finish_with_consequences(tx: Transaction) -> bool:
        if not await runs.finish(tx, run, outcome, encoded, events, stored_pieces):
            return False
        if not has_succeeded:
            await unknown_outcomes.ask_about_unfinished_writes(tx, run)
        # A workflow's own interrupt asks nobody: its steps do.
        if not thread_stays_idle and run.target.role != "workflow":
            await asking.sync_with_interrupts(
                tx,
                run.thread_id,
                outcome.interrupts,
                run.caller,
                run.task_id,
                run.target.name,
                aside=outcome.aside,
            )
        if outcome.aside:
            await tasks_aside.drop_if_ended(tx, run.thread_id, run.task_id)
        if transcript_entries:
            await messages.append(tx, run.thread_id, run.task_id, transcript_entries)
        if not has_succeeded:
            await early_ends.tell_of_writes(tx, run, outcome)
        if outcome.error:
            await notices.announce_failed_run(tx, run, outcome.error.summary)
        if has_artifact:
            await keep_answer(
                tx,
                run,
                answer_of(await output_in(encoded[1])),
                outcome.values,
            )
        await after_run(tx, run, outcome, core.queue_limit)
        if run.request.webhook:
            await queue.set_timer(tx, queue.TimerKind.RUN_WEBHOOK, None, id=run.id)
        if run.request.turn:
            await end_turn(core, tx, ended)
        return True

    is_awaited = run.request.webhook or run.request.step_of or run.request.turn
    if thread_stays_idle and not (has_artifact or is_awaited or outcome.is_large):
        # Nothing follows from this end, so one statement does, with no transaction around it.
        is_finished = await runs.finish(
            core.db,
            run,
            outcome,
            encoded,
            events,
            stored_pieces,
            transcript_entries=transcript_entries,
        )
    else:
        is_finished = await core.db.transact(finish_with_consequences)
    if not is_finished:
        core.signals.announce(run.id)  # the commit may have gone through and its reply been lost
        return False
    core.signals.announce(run.id, *events, ended)
    return True


async def fail_unstorable_run(core: Core, run: Run, error: Exception) -> None:
    """Fail a run that could not be ended as it was. Another attempt would meet the same fault."""
    cause = f"{type(error).__name__}: {clean_text(str(error))[:_MAX_CAUSE_CHARACTERS]}"
    failure = Failure("StorageError", "The result cannot be stored.", detail=cause)
    current = await runs.find(core.db, run.id)
    if current and current.fence == run.fence:
        aside = await tasks_aside.contains(core.db, run.task_id)
        outcome = Outcome("error", "error", error=failure, aside=aside)
        outcome = await early_ends.with_writes(core.db, current, outcome)
        await finish_run(core, current, outcome, [], "error", set())


def _transcript_entries(run: Run, outcome: Outcome) -> list[dict[str, Any]]:
    """Return the users' and agents' messages in the run's last state, as the transcript has them.

    There are none for a plain LangGraph run, a workspace's turn or a task that was set aside.
    """
    is_conversation = run.target.agents or run.request.mode
    if not is_conversation or run.request.turn or outcome.aside:
        return []
    in_state = outcome.values.get("messages") if isinstance(outcome.values, dict) else None
    if not isinstance(in_state, list):
        return []
    return [
        messages.entry_of(message, user=run.caller.id, agent=run.target.name)
        for message in in_state
        if isinstance(message, HumanMessage | AIMessage) and message.id and message.text
        if not message.id.startswith(messages.RETOLD)
    ]
