"""What happens with no client present: delays, deadlines, crons, webhooks and notices.

`_TIMERS` gives each kind of timer a handler and a `RetryPolicy`. One rule holds for all: a try
that raises, or that asks for a retry, is repeated after a growing pause, up to the policy's last
try. A database outage uses up no tries, because a worker's jobs wait until it is over.

After its last try a webhook or a notice is dropped. Any other timer is kept as failed, because a
task or an approval may be waiting for it: the log and the metric `timers_failed` say so, and each
worker that starts tries it once more.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from uuid import UUID

from interlock.server.core import Core
from interlock.server.notifications.delivery import send_notice, update_slack_message
from interlock.server.rehearsals.running import rehearse_some
from interlock.server.runs.held_writes import release_if_free
from interlock.server.runs.votes import pass_deadline
from interlock.server.tasks.crons import fire_cron, next_submission
from interlock.server.webhooks.runs import send_push_notification, send_run_webhook
from interlock.server.worker.external_polling import poll_external_task
from interlock.server.workspaces.worker_side import check_mailboxes, end_cancelled_turn
from interlock.state.db.pool import Database, Transaction
from interlock.state.scheduler.waking import on_step_timer
from interlock.state.stores.approvals import notices
from interlock.state.stores.runs import queue, runs, threads
from interlock.state.stores.runs.queue import Timer, TimerKind, TimerResult

log = logging.getLogger(__name__)

_UNKNOWN_KIND_PAUSE_SECONDS = 5

Handler = Callable[[Core, Timer], Awaitable[TimerResult]]
"""Makes one try. It runs outside any transaction, so it may call other servers."""


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How often a timer is tried, and how the pauses between its tries grow from one second."""

    tries: int
    growth: int
    longest_pause_seconds: int
    keeps_failed: bool = False
    """Whether the timer is kept after its last try has failed, and not dropped."""

    def pause_after(self, earlier_tries: int) -> int | None:
        """Return the seconds to wait after a try has failed, or None if it was the last."""
        if earlier_tries + 1 >= self.tries:
            return None
        return int(min(self.growth**earlier_tries, self.longest_pause_seconds))


_BRIEF = RetryPolicy(tries=8, growth=2, longest_pause_seconds=64)  # two minutes
_PATIENT = RetryPolicy(tries=30, growth=4, longest_pause_seconds=3600)  # a day
# Three days. Nothing else would do this work, so an operator gets a weekend to mend a fault.
_ESSENTIAL = RetryPolicy(tries=900, growth=2, longest_pause_seconds=300, keeps_failed=True)


@dataclass(frozen=True)
class _TimerSpec:
    """What one kind of timer does, and how it is retried."""

    handler: Handler
    retry: RetryPolicy


def _in_transaction(work: Callable[[Core, Transaction, UUID], Awaitable[object]]) -> Handler:
    """Return a handler that does all of `work` in the transaction that removes its timer."""

    async def handler(core: Core, timer: Timer) -> TimerResult:
        return TimerResult(on_finish=lambda tx: work(core, tx, timer.subject_id))

    return handler


async def _do_nothing(_core: Core, _timer: Timer) -> TimerResult:
    return TimerResult()


async def _enqueue_delayed_run(_core: Core, tx: Transaction, run_id: UUID) -> None:
    """Give a run its job, now that the delay that it was submitted with is over."""
    run = await runs.find(tx, run_id)
    if run and await threads.lock(tx, run.thread_id):
        await runs.enqueue_delayed(tx, run)


async def _wake_workflow(_core: Core, timer: Timer) -> TimerResult:
    """Tell a workflow's execution that one of its steps is due."""
    return TimerResult(on_finish=lambda tx: on_step_timer(tx, timer.subject_id, timer.set_for))


async def _pass_deadline(core: Core, timer: Timer) -> TimerResult:
    return TimerResult(
        on_finish=lambda tx: pass_deadline(core, tx, timer.subject_id, timer.set_for)
    )


async def _submit_cron_run(core: Core, timer: Timer) -> TimerResult:
    """Prepare a cron's run, which is then submitted in the commit that sets its next timer."""
    cron_id = timer.subject_id
    submission = await next_submission(core, cron_id)
    return TimerResult(on_finish=lambda tx: fire_cron(core, tx, cron_id, timer.job_id, submission))


async def _remind(_core: Core, timer: Timer) -> TimerResult:
    return TimerResult(on_finish=lambda tx: notices.remind(tx, timer))


_TIMERS: Mapping[TimerKind, _TimerSpec] = {
    TimerKind.STALE_RUN: _TimerSpec(_do_nothing, _BRIEF),
    TimerKind.DELAYED_RUN: _TimerSpec(_in_transaction(_enqueue_delayed_run), _ESSENTIAL),
    TimerKind.DEADLINE: _TimerSpec(_pass_deadline, _ESSENTIAL),
    TimerKind.HELD_WRITE: _TimerSpec(_in_transaction(release_if_free), _ESSENTIAL),
    TimerKind.CRON: _TimerSpec(_submit_cron_run, _ESSENTIAL),
    TimerKind.WORKFLOW_STEP: _TimerSpec(_wake_workflow, _ESSENTIAL),
    TimerKind.CANCELLED_TURN: _TimerSpec(_in_transaction(end_cancelled_turn), _ESSENTIAL),
    TimerKind.MAILBOXES: _TimerSpec(_in_transaction(check_mailboxes), _ESSENTIAL),
    TimerKind.EXTERNAL_POLL: _TimerSpec(poll_external_task, _ESSENTIAL),
    TimerKind.REHEARSAL: _TimerSpec(rehearse_some, _ESSENTIAL),
    TimerKind.RUN_WEBHOOK: _TimerSpec(send_run_webhook, _BRIEF),
    TimerKind.PUSH_NOTIFICATION: _TimerSpec(send_push_notification, _BRIEF),
    TimerKind.NOTICE: _TimerSpec(send_notice, _PATIENT),
    TimerKind.REMINDER: _TimerSpec(_remind, _PATIENT),
    TimerKind.SLACK_UPDATE: _TimerSpec(update_slack_message, _PATIENT),
}


async def fire_timer(core: Core, timer: Timer) -> None:
    """Make one try at a timer that is due, and then remove it, set its next try or give it up."""
    if timer.kind is None:  # a newer worker's, during an upgrade
        await queue.postpone_timer(core.db, timer, _UNKNOWN_KIND_PAUSE_SECONDS)
        return
    spec = _TIMERS[timer.kind]
    pause = spec.retry.pause_after(timer.attempts)
    is_dropped_on_failure = pause is None and not spec.retry.keeps_failed
    try:
        result = await spec.handler(core, timer)
        failure = result.retry_reason
        if failure is None or is_dropped_on_failure:
            await _finish(core, timer, result)
    except Exception as error:
        log.exception("The %s failed", _label(timer))
        failure = type(error).__name__
    if failure is None:
        return
    if pause is None:
        await _give_up(core.db, timer, spec.retry, failure)
    else:
        await queue.retry_timer(core.db, timer, pause)


async def retry_failed_timers(db: Database) -> None:
    """Give each failed timer one more try. A worker does so as it starts: it may bring the fix."""
    try:
        if count := await queue.requeue_failed_timers(db):
            log.warning("Trying %s failed timers once more.", count)
    except Exception:
        log.exception("Cannot requeue the failed timers")


async def _give_up(db: Database, timer: Timer, policy: RetryPolicy, failure: str) -> None:
    """Drop a timer whose last try has failed, or keep it as failed, and log that."""
    summary = f"Giving up on the {_label(timer)} after {timer.attempts + 1} tries: {failure}"
    if policy.keeps_failed:
        await queue.fail_timer(db, timer)
        log.error("%s. Mend the cause and restart a worker, which tries it again.", summary)
    else:
        await queue.finish_timer(db, timer)  # still there if its try raised
        log.warning("%s", summary)


def _label(timer: Timer) -> str:
    """Return the timer's name in the log."""
    return f"{timer.kind} timer of {timer.args.get('id')}"


async def _finish(core: Core, timer: Timer, result: TimerResult) -> None:
    """Remove a timer and do its `on_finish` in one commit.

    The work thus happens once, however many workers have tried the timer.
    """

    async def remove_and_work(tx: Transaction) -> None:
        if await queue.finish_timer(tx, timer) and result.on_finish:
            await result.on_finish(tx)

    await core.db.transact(remove_and_work)
