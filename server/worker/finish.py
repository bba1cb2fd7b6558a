"""Ending a run. Its status, its last events and its approvals commit together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from interlock.server.core import Core
from interlock.server.runs import early_ends
from interlock.server.runs.artifacts import keep_answer
from interlock.server.workspaces.worker_side import end_turn
from interlock.state.base.json_data import clean_text, plain
from interlock.state.db.pool import Transaction
from interlock.state.graph import answer_of
from interlock.state.records.failures import Failure
from interlock.state.records.runs import Event, Run
from interlock.state.scheduler.progress import after_run
from interlock.state.stores.approvals import approvals, unknown_outcomes
from interlock.state.stores.runs import messages, queue, runs, tasks_aside
from interlock.state.stores.runs.artifacts import KIND_OF_MODE
from interlock.state.stores.runs.runs import Outcome


async def finish(
    core: Core, run: Run, outcome: Outcome, events: Sequence[Event], thread_was: str
) -> bool:
    """False if the run was cancelled meanwhile, or is no longer this attempt's."""
    db, origin = core.db, core.signals.origin
    transcribed = (run.target.agents or run.request.mode) and not run.request.turn
    said = _transcript(run, outcome.values) if transcribed and not outcome.aside else []
    stays_idle = outcome.thread_status == thread_was == "idle" and not outcome.aside
    plain_end = stays_idle and outcome.status == "success"

    delivers = (
        run.request.mode in KIND_OF_MODE and outcome.status == "success" and not outcome.paused
    )

    ended = dataclasses.replace(
        run,
        status=outcome.status,
        paused=outcome.paused,
        output=plain(outcome.output),
        error=outcome.error,
    )

    async def with_the_rest(tx: Transaction) -> bool:
        if not await runs.finish(tx, run, outcome, events, origin=origin):
            return False
        if outcome.status != "success":
            await unknown_outcomes.ask_about_unfinished_writes(tx, run)
        # A workflow's own interrupt asks nobody: its steps do.
        if not plain_end and run.target.role != "workflow":
            await approvals.sync_with_interrupts(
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
        if said:
            await messages.append(tx, run.thread_id, run.task_id, said)
        if outcome.status != "success":
            await early_ends.tell_of_writes(tx, run, outcome)
        if delivers:
            await keep_answer(tx, run, answer_of(plain(outcome.values)), outcome.values)
        await after_run(tx, run, outcome)
        if run.request.webhook:
            await queue.set_timer(tx, queue.TimerKind.RUN_WEBHOOK, None, id=run.id)
        if run.request.turn:
            await end_turn(core, tx, ended)
        return True

    awaited = run.request.webhook or run.request.step_of or run.request.turn
    if plain_end and not (said or delivers or awaited):
        done = await runs.finish(db, run, outcome, events, origin=origin)
    else:
        done = await db.transact(with_the_rest)
    if not done:
        core.signals.publish(run.id)  # the commit may have gone through and its reply been lost
        return False
    core.signals.publish(run.id, *events, ended)
    return True


async def give_up(core: Core, run: Run, error: Exception) -> None:
    """Fail a run that could not be ended as it was. Another attempt would meet the same fault."""
    cause = f"{type(error).__name__}: {clean_text(str(error))[:500]}"
    failure = Failure("StorageError", "The result cannot be stored.", detail=cause)
    current = await runs.find(core.db, run.id)
    if current and current.fence == run.fence:
        aside = await tasks_aside.contains(core.db, run.task_id)
        outcome = Outcome("error", "error", error=failure, aside=aside)
        outcome = await early_ends.with_writes(core.db, current, outcome)
        await finish(core, current, outcome, [], "error")


def _transcript(run: Run, values: Any) -> list[dict[str, Any]]:
    found = values.get("messages") if isinstance(values, dict) else None
    return [
        messages.entry_of(message, user=run.caller.id, agent=run.target.name)
        for message in (found if isinstance(found, list) else ())
        if isinstance(message, HumanMessage | AIMessage) and message.id and message.text
        if not message.id.startswith(messages.RETOLD)
    ]
