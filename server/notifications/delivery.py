"""The handlers of notifications' timers. Each makes one try, and records how it went."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID, uuid5

from interlock.server.core import Core
from interlock.server.notifications import mail, webhook
from interlock.server.notifications.addresses import addresses_for
from interlock.server.notifications.notice import Notice, notice_for
from interlock.server.notifications.slack import posting
from interlock.server.webhooks.sender import DeliveryFailure
from interlock.state.base.errors import SetupError, UnsupportedError
from interlock.state.base.hops import hops_in
from interlock.state.db.pool import Transaction
from interlock.state.specs.notifications import EmailSpec, SlackSpec
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals, notices, notifications
from interlock.state.stores.approvals.notifications import Receiver
from interlock.state.stores.runs import queue, runs
from interlock.state.stores.runs.queue import Timer, TimerResult

Sent = DeliveryFailure | TimerResult | None
"""How a try has gone. None: it was delivered. A `TimerResult`: there was nothing to deliver yet."""

_NOBODY = "No address is known of anyone whom it concerns. Add them to `people` or `to`."


async def send_notice(core: Core, timer: Timer) -> TimerResult:
    """Make one try at telling one receiver of an event, unless that is no longer true."""
    notice = await notice_for(core.db, timer)
    if notice is None:
        return TimerResult()

    async def send(receiver: Receiver[Any]) -> Sent:
        if not notices.is_wanted(receiver.spec.roles, notice.concerned.roles):
            return TimerResult()
        if timer.args.get("is_of_write") and "action.failed" in receiver.spec.events:
            return TimerResult()  # it has been told of the write that the task failed with
        link = f"{receiver.base_url(core.settings)}/{notice.path}"
        message_id = uuid5(timer.subject_id, str(timer.job_id))  # the same on each try
        match receiver.spec:
            case SlackSpec():
                return await posting.post_notice(core, receiver, notice, link)
            case EmailSpec():
                return await _send_mail(core, receiver, timer, notice, link, message_id)
        hops = await _hops_of(core, timer, notice)
        outbound = core.clients.outbound
        return await webhook.post(outbound, receiver.spec, notice, link, message_id, hops=hops)

    subject = {"approval_id": notice.approval.id} if notice.approval else {"event": notice.event}
    return await _try(core, notice.org, timer.args["name"], send, subject)


async def _hops_of(core: Core, timer: Timer, notice: Notice) -> int:
    """Return the count of the task that a notice is about. A failed task's timer carries it."""
    if notice.event == "task.failed":
        return hops_in(timer.args)
    task_id = notice.approval.task_id if notice.approval else notice.data["task_id"]
    run = await runs.find(core.db, task_id)
    return hops_in(run.request.metadata) if run else 0


async def update_slack_message(core: Core, timer: Timer) -> TimerResult:
    """Make one try at bringing a request's message in Slack up to date."""
    approval = await approvals.find(core.db, timer.subject_id)
    if approval is None:
        return TimerResult()

    async def send(receiver: Receiver[Any]) -> Sent:
        if not isinstance(receiver.spec, SlackSpec):
            return TimerResult()
        link = f"{receiver.base_url(core.settings)}/approvals/{approval.id}"
        return await posting.update(core, receiver, approval.id, link, is_retry=timer.attempts > 0)

    return await _try(core, approval.org, timer.args["name"], send, {"approval_id": approval.id})


async def _send_mail(
    core: Core,
    receiver: Receiver[EmailSpec],
    timer: Timer,
    notice: Notice,
    link: str,
    message_id: UUID,
) -> Sent:
    """Send the mail to the timer's recipient. A timer that has none sets one for each.

    So a mailbox that is full holds up no other, and nobody is sent a mail again for its sake.
    """
    addresses = await addresses_for(core, receiver, notice)
    if "recipient" in timer.args:
        if address := addresses.get(timer.args["recipient"]):
            message = mail.compose(receiver.spec, address, notice, link, message_id)
            return await mail.send(core.clients.outbound, receiver.spec, message)
        return TimerResult()
    if not addresses and notice.event != "approval.reminder":
        return DeliveryFailure(_NOBODY, is_retryable=False)

    async def set_timers(tx: Transaction) -> None:
        for key in addresses:
            await queue.set_timer(tx, queue.TimerKind.NOTICE, None, **timer.args, recipient=key)

    return TimerResult(on_finish=set_timers)


async def _try(
    core: Core,
    org: str,
    name: str,
    send: Callable[[Receiver[Any]], Awaitable[Sent]],
    subject: dict[str, Any],
) -> TimerResult:
    """Call `send` with the notification, unless it has been deleted, and update its `last_error`.

    Giving up is audited, with `subject` as the detail.
    """
    try:
        receiver = await notifications.unseal(core.db, core.vault, org, name)
        sent = await send(receiver) if receiver else TimerResult()
    except (SetupError, UnsupportedError) as error:
        sent = DeliveryFailure(str(error), is_retryable=True)
    if isinstance(sent, TimerResult):
        return sent
    reason = sent.reason if sent else None

    async def record_last_try(tx: Transaction) -> None:
        await notifications.record_delivery(tx, org, name, reason)
        if reason:
            await audit.record(tx, org, None, "notification.failed", name, reason=reason, **subject)

    if sent and sent.is_retryable:
        await notifications.record_delivery(core.db, org, name, reason)
        return TimerResult(retry_reason=reason, on_finish=record_last_try)
    return TimerResult(on_finish=record_last_try)
