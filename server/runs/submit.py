"""Submitting a run: authorise it, and write the run and its job in one transaction."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from psycopg.errors import UniqueViolation

from interlock.server.core import Core
from interlock.server.runs import paused_tasks
from interlock.server.runs.confirming import answer_confirmations
from interlock.server.runs.refusals import auditing_refusals
from interlock.server.runs.resume_command import resume_from_command
from interlock.server.runs.room import check_room, size_of_input
from interlock.server.runs.steering import record_steering
from interlock.state.base.caller import Caller
from interlock.state.base.errors import (
    ConflictError,
    NotFoundError,
    UnavailableError,
    UnconfirmedError,
)
from interlock.state.base.hops import CURRENT_HOPS, as_metadata, hops_in
from interlock.state.db.langgraph.state_limit import room_for_input
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.runs import attachments, queue, runs, tasks_aside, threads
from interlock.state.stores.runs.attachments import AttachedFile
from interlock.state.stores.runs.new_runs import (
    check_queue_has_room,
    continue_task,
    start_run,
    start_run_if_simple,
)
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.threads import Thread
from interlock.state.stores.workflows import executions
from interlock.state.workflows.execution import NewExecution


@dataclass(frozen=True)
class Submission:
    """A run that a caller wants: what to execute, on which thread, and when."""

    target: Target
    request: RunRequest
    thread_id: UUID = field(default_factory=uuid4)
    create_thread: bool = False
    thread_may_exist: bool = False
    """With `create_thread`: a client has named the thread, so it is worth looking for it first."""
    stateless: bool = False
    run_id: UUID = field(default_factory=uuid4)
    """Submitting an id again returns its run and starts nothing."""
    delay_seconds: float = 0
    answer: Any = None
    """A resume value as the client sent it, not yet bound to an interrupt."""
    execution: NewExecution | None = None
    """The workflow that the run executes."""
    files: Sequence[AttachedFile] = ()
    """The attachments that its messages name, and that its thread lacks."""
    is_target_presumed: bool = False
    """The target is a graph in code, and `submit` is yet to check that the caller reaches that."""


@contextmanager
def unconfirmed(what: str) -> Iterator[None]:
    """Turn an outage inside the block into an error that says `what` may have been stored.

    The outage may have swallowed the reply to a commit, so a blind retry could act twice.
    """
    try:
        yield
    except UnavailableError as error:
        cause = str(error).partition(". ")[0]
        raise UnconfirmedError(
            f"{cause}. {what} may have been stored: look before you send this again."
        ) from error


async def submit(core: Core, caller: Caller, submission: Submission) -> Run:
    """Queue a run and return it. If its id is already the caller's, return that run."""

    async def in_transaction(tx: Transaction) -> Run:
        return await submit_within(core, tx, caller, submission, limited=True, slot=slot)

    if submission.answer is None:  # an answer ends a wait, and must get through
        await core.queue_limit.check(core.db, caller)
    try:
        with (
            unconfirmed(f"The run {submission.run_id} of thread {submission.thread_id}"),
            core.offer_slot(submission.run_id, caller) as slot,
        ):
            run = await _submit_if_simple(core, caller, submission, slot)
            if run is None:
                submission = await _with_true_target(core, caller, submission)
                async with auditing_refusals(core, caller):
                    run = await core.db.transact(in_transaction)
            if not (slot and slot.claim):
                core.queue_limit.note_queued(caller)
    except (UniqueViolation, ConflictError):
        # Also reached when a commit went through and its reply was lost.
        run = await runs.find(core.db, submission.run_id)
        if run is None:
            raise
        if (run.caller.org, run.submitted_by) != (caller.org, caller.id):
            raise NotFoundError(f"There is no task {run.id} of yours; use another id.") from None
        return run
    if slot and slot.claim and slot.is_worker_idle and run.target.agents:
        await _let_run_ask_first()
    return run


async def _with_true_target(core: Core, caller: Caller, submission: Submission) -> Submission:
    """Return the submission with what its target's name means to the caller, or else raise."""
    if not submission.is_target_presumed:
        return submission
    target = await core.compiler.target(Reach.direct(caller), submission.target.name)
    return replace(submission, target=target, is_target_presumed=False)


async def _let_run_ask_first() -> None:
    """Let a run that has just started send its first queries, before its request is answered.

    Postgres then works while the response is made. Three tasks start one another until then.
    """
    for _ in range(3):
        await asyncio.sleep(0)


async def _submit_if_simple(
    core: Core, caller: Caller, submission: Submission, slot: WorkerSlot | None
) -> Run | None:
    """Queue new input on the caller's own thread in one statement, or else return None.

    That is the usual case, and it needs no transaction.
    """
    request = submission.request
    is_thread_new = submission.create_thread and not submission.thread_may_exist
    if is_thread_new or submission.delay_seconds or request.strategy != "enqueue":
        return None
    steers = request.command or request.checkpoint or submission.answer is not None
    if steers or submission.execution or request.turn or request.input is None:
        return None
    if submission.files or _names_the_holder(request):
        return None
    target = submission.target.for_new_task()
    is_presumed = submission.is_target_presumed
    run = await start_run_if_simple(
        core.db,
        run_id=submission.run_id,
        thread_id=submission.thread_id,
        caller=caller,
        target=target,
        request=_with_hops(request),
        slot=slot,
        most_state=room_for_input(core.settings.state_bytes) - await size_of_input(request),
        only_if=Reach.direct(caller).means_graph(target.name) if is_presumed else None,
    )
    core.signals.announce(submission.thread_id, may_linger=True)
    return run


def _with_hops(request: RunRequest) -> RunRequest:
    """Return the request with the count of the HTTP request that submits it, if that is higher.

    A workspace's turn has the count of its message, whatever has caused it to start now.
    """
    hops = CURRENT_HOPS.get()
    if not hops or request.turn or hops <= hops_in(request.metadata):
        return request
    return request.model_copy(update={"metadata": request.metadata | as_metadata(hops)})


def _names_the_holder(request: RunRequest) -> bool:
    """Return whether the input says which member holds the conversation, as a state edit could."""
    return isinstance(request.input, dict) and bool(request.input.get("sticky_agents"))


async def submit_within(
    core: Core,
    tx: Transaction,
    caller: Caller,
    submission: Submission,
    *,
    limited: bool = False,
    slot: WorkerSlot | None = None,
) -> Run:
    """Queue a run as part of a transaction: a resume, a yes or no, or a task's first run.

    `limited` refuses a run on a thread whose queue is full, as a client can try again and a cron
    can skip.
    """
    thread = await _create_or_lock_thread(core, tx, caller, submission)
    target = submission.target
    request = _with_hops(submission.request)
    if request.command or _names_the_holder(request):
        target.check_steerable()
    if submission.answer is not None:
        return await resume_from_command(
            core, tx, caller, thread, submission.answer, target, request, submission.run_id, slot
        )
    if request.turn is None:  # a turn was authorised when its message was sent
        if not thread.visible_to(caller):
            raise threads.unknown(thread.id)
        thread.check_changeable().check_no_workflow()
    is_sent_by_person = not (submission.delay_seconds or request.is_from_cron)
    if request.input is not None and thread.target and is_sent_by_person:
        answered = await answer_confirmations(
            core, tx, caller, thread, target, request, run_id=submission.run_id, slot=slot
        )
        if answered:
            return answered
    if limited and thread.busy and request.strategy == "enqueue":
        await check_queue_has_room(tx, thread.id)
    if not (request.turn or submission.execution):
        await check_room(tx, thread, request, core.settings.state_bytes)
    if submission.files:
        await attachments.add(tx, thread.id, caller.id, submission.files)
    await _apply_strategy(tx, caller, thread, request)
    await record_steering(tx, caller, thread.id, submission.run_id, request)
    if thread.metadata:
        request = request.model_copy(update={"metadata": thread.metadata | request.metadata})
    delayed = submission.delay_seconds > 0
    if previous := await _run_to_continue(tx, caller, thread, submission):
        run = await continue_task(
            tx,
            task_id=previous.task_id,
            run_id=submission.run_id,
            thread_id=thread.id,
            caller=caller,
            target=previous.target.for_new_task(),
            request=request.continuing(previous.request),
            delayed=delayed,
            slot=slot,
        )
    else:
        run = await start_run(
            tx,
            run_id=submission.run_id,
            thread_id=thread.id,
            caller=caller,
            target=target.for_new_task(),
            request=request,
            delayed=delayed,
            slot=slot,
        )
    if submission.execution:
        await executions.begin(tx, run, submission.execution)
    if delayed:
        await queue.set_timer(
            tx, queue.TimerKind.DELAYED_RUN, timedelta(seconds=submission.delay_seconds), id=run.id
        )
    return run


async def _create_or_lock_thread(
    core: Core, tx: Transaction, caller: Caller, submission: Submission
) -> Thread:
    """Return the submission's thread, locked. Create it if that is asked for and it is new."""
    thread = None
    if submission.create_thread and (turn := submission.request.turn):
        thread = await threads.create(
            tx, caller, submission.thread_id, workspace_id=turn.workspace_id
        )
    elif submission.create_thread:
        # Users' auth handlers find a thread by the metadata that they gave the run.
        metadata = submission.request.metadata if core.user_code.auth else None
        thread = await threads.create(
            tx,
            caller,
            submission.thread_id,
            metadata=metadata,
            ttl=core.default_ttl,
            stateless=submission.stateless,
        )
    thread = thread or await threads.lock(tx, submission.thread_id)
    if thread is None or thread.org != caller.org:
        raise threads.unknown(submission.thread_id)
    return thread


async def _apply_strategy(
    tx: Transaction, caller: Caller, thread: Thread, request: RunRequest
) -> None:
    """Refuse the run, or cancel those ahead of it, as its multitask strategy says.

    New input also supersedes what the thread is paused on, where it may.
    """
    if request.strategy != "enqueue":
        for run in await runs.active(tx, thread.id):
            if run.id != run.task_id and await tasks_aside.contains(tx, run.task_id):
                continue  # it is no longer the conversation's turn, and people have released it
            if request.strategy == "reject":
                raise ConflictError(f"The thread is busy with run {run.id}. Wait, or cancel it.")
            await runs.cancel(tx, run, request.strategy, "A newer run took its place.")
    if request.input is not None and thread.interrupts:
        await paused_tasks.before_queueing(tx, caller, thread)


async def _run_to_continue(
    tx: Transaction, caller: Caller, thread: Thread, submission: Submission
) -> Run | None:
    """Return the run whose task and pinned versions this submission carries on, if any.

    Anything that steers the thread starts a new task on today's versions. Otherwise an old thread
    would be a way round a gate that has been added since.
    """
    request = submission.request
    if request.input is not None or request.command or request.checkpoint or not thread.task_id:
        return None
    previous = await runs.latest_of_task(tx, thread.task_id)
    if previous is None or previous.target.role == "workflow":
        return None
    is_same = previous.caller.id == caller.id and previous.target.name == submission.target.name
    return previous if is_same else None
