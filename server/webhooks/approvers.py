"""Telling approvers: a webhook signed as Standard Webhooks specifies, that Slack can take."""

import base64
import hmac
import html
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from uuid import uuid5

from interlock.server.core import Core
from interlock.server.webhooks.sender import DeliveryFailure, post_webhook
from interlock.state.base.errors import SetupError
from interlock.state.base.json_data import as_text, dumps
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals, notifications
from interlock.state.stores.approvals.notifications import Receiver
from interlock.state.stores.runs.queue import Timer, TimerResult

_MAX_LINE_CHARACTERS = 500
_DEFAULT_HEADLINE = "{user} asked {agent} for {name}, which needs approval."
_HEADLINE_BY_KIND = {
    "review": "{agent} has drafted an answer for {user}, which needs a review.",
    "budget": "{agent} has used up its budget for a task of {user}, and asks for more.",
    "outcome": "A call that {agent} made for {user} may or may not have happened.",
}


async def notify_approvers(core: Core, timer: Timer) -> TimerResult:
    """Make one try at telling one receiver of an approval, unless it is no longer pending.

    Each try updates the receiver's `last_error`. Giving up is audited.
    """
    approval = await approvals.find(core.db, timer.subject_id)
    if approval is None or approval.status != "pending":
        return TimerResult()
    receiver_name = timer.args["name"]
    failure = await _deliver(core, approval, receiver_name, timer.args["event"])
    reason = failure.reason if failure else None

    async def record_last_try(tx: Transaction) -> None:
        await notifications.record_delivery(tx, approval.org, receiver_name, reason)
        if failure:
            detail = {"approval_id": approval.id, "reason": reason}
            await audit.record(
                tx, approval.org, None, "notification.failed", receiver_name, **detail
            )

    if failure and failure.is_retryable:
        await notifications.record_delivery(core.db, approval.org, receiver_name, reason)
        return TimerResult(retry_reason=reason, on_finish=record_last_try)
    return TimerResult(on_finish=record_last_try)


async def _deliver(
    core: Core, approval: Approval, receiver_name: str, event: str
) -> DeliveryFailure | None:
    """Sign and post one notification. A receiver that has been deleted is no failure."""
    try:
        receiver = await notifications.unseal(core.db, core.vault, approval.org, receiver_name)
    except SetupError as error:
        return DeliveryFailure(str(error), is_retryable=True)
    if receiver is None:
        return None
    base_url = (core.settings.public_url or receiver.server_url).rstrip("/")
    body = dumps(_payload(approval, event, f"{base_url}/approvals/{approval.id}"))
    message_id = uuid5(approval.id, f"{receiver_name} {event}")  # the same on each try
    return await post_webhook(
        core.clients.outbound,
        receiver.url,
        body,
        _signature_headers(receiver, f"msg_{message_id.hex}", body),
        is_retryable_status=lambda status: status != HTTPStatus.GONE,
    )


def _signature_headers(receiver: Receiver, message_id: str, body: bytes) -> dict[str, str]:
    """Return the Standard Webhooks headers, by which the receiver verifies `body`."""
    now = int(time.time())
    signature = hmac.digest(receiver.key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _payload(approval: Approval, event: str, link: str) -> dict[str, Any]:
    """Return a notification's body: `data` for programs, and `text` for Slack."""
    fields = {"id", "kind", "agent", "thread_id", "requested_by", "policy", "expires_at"}
    data = approval.model_dump(include=fields) | {"action": approval.public_action, "url": link}
    return {
        "type": event,
        "timestamp": datetime.now(UTC),
        "data": data,
        "text": _slack_text(approval, event, link),
        # In Slack these keep `*` and `_` as they were typed, and fetch no link that a user wrote.
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _slack_text(approval: Approval, event: str, link: str) -> str:
    """Return the lines that a person reads: a headline, any arguments, and the link."""
    action = approval.public_action
    template = _HEADLINE_BY_KIND.get(approval.kind, _DEFAULT_HEADLINE)
    headline = template.format(
        agent=approval.agent, user=approval.requested_by, name=action["name"]
    )
    if event == "approval.escalated":
        headline = f"Escalated: {headline}"
    lines = [headline]
    if action["args"]:
        lines.append(f"Arguments: {as_text(action['args'])}")
    return "\n".join([*map(_escaped_line, lines), link])


def _escaped_line(text: str) -> str:
    """Return `text` as one short line, in which nobody can mention a channel or disguise a link."""
    line = "".join(char if char.isprintable() else " " for char in text[:_MAX_LINE_CHARACTERS])
    ellipsis = "…" if len(text) > _MAX_LINE_CHARACTERS else ""
    return html.escape(line, quote=False) + ellipsis
