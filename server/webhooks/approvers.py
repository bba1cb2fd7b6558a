"""Telling approvers: a webhook signed as Standard Webhooks specifies, that Slack can take."""

import asyncio
import base64
import hmac
import html
import time
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid5

import httpx2

from interlock.server.core import Core
from interlock.state.base.errors import NotSentError, SetupError
from interlock.state.base.json_data import as_text, dumps
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals, notifications
from interlock.state.stores.approvals.notifications import Receiver
from interlock.state.stores.runs import queue
from interlock.state.stores.runs.queue import Timer

_TRIES = 30  # about a day, at pauses that grow from a second to an hour
_LONGEST_PAUSE_SECONDS = 3600
_TIMEOUT_SECONDS = 15
_QUOTED_CHARACTERS = 500
_HEADLINES = {
    "review": "{agent} has drafted an answer for {user}, which needs a review.",
    "budget": "{agent} has used up its budget for a task of {user}, and asks for more.",
    "outcome": "A call that {agent} made for {user} may or may not have happened.",
}


async def notify_approvers(core: Core, timer: Timer) -> None:
    """One try at one delivery. It is dropped once nobody is needed any more."""
    db, name = core.db, timer.args["name"]
    approval = await approvals.find(db, UUID(timer.args["id"]))
    if approval is None or approval.status != "pending":
        await queue.finish_timer(db, timer)
        return
    error, again = await _deliver(core, approval, name, timer.args["event"])

    async def conclude(tx: Transaction) -> None:
        await notifications.note_delivery(tx, approval.org, name, error)
        if again and timer.attempts + 1 < _TRIES:
            await queue.retry_timer(tx, timer, min(4**timer.attempts, _LONGEST_PAUSE_SECONDS))
        elif await queue.finish_timer(tx, timer) and error:
            detail = {"approval_id": approval.id, "reason": error}
            await audit.record(tx, approval.org, None, "notification.failed", name, **detail)

    await db.transact(conclude)


async def _deliver(
    core: Core, approval: Approval, name: str, event: str
) -> tuple[str | None, bool]:
    """What went wrong, in words that hold no secret, and whether to try again."""
    try:
        receiver = await notifications.unseal(core.db, core.vault, approval.org, name)
        if receiver is None:
            return None, False
        base = (core.settings.public_url or receiver.server_url).rstrip("/")
        body = dumps(_payload(approval, event, f"{base}/approvals/{approval.id}"))
        headers = _signed(receiver, f"msg_{uuid5(approval.id, f'{name} {event}').hex}", body)
        client = core.clients.outbound.client()
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            client.stream("POST", receiver.url, content=body, headers=headers, timeout=None) as got,
        ):
            status = got.status_code
    except NotSentError as error:
        return error.in_full, False
    except SetupError as error:
        return str(error), True
    except (httpx2.InvalidURL, UnicodeError):
        return "The URL is not valid.", False
    except (httpx2.HTTPError, TimeoutError) as error:
        return f"The receiver gave no answer ({type(error).__name__}).", True
    return (None, False) if status < 300 else (f"The receiver answered {status}.", status != 410)


def _signed(receiver: Receiver, message_id: str, body: bytes) -> dict[str, str]:
    now = int(time.time())
    signature = hmac.digest(receiver.key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _payload(approval: Approval, event: str, link: str) -> dict[str, Any]:
    shown = {"id", "kind", "agent", "thread_id", "requested_by", "policy", "expires_at"}
    data = approval.model_dump(include=shown) | {"action": approval.public_action, "url": link}
    return {
        "type": event,
        "timestamp": datetime.now(UTC),
        "data": data,
        "text": _text(approval, event, link),
        # In Slack these keep `*` and `_` as they were typed, and fetch no link that a user wrote.
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _text(approval: Approval, event: str, link: str) -> str:
    headline = _HEADLINES.get(
        approval.kind, "{user} asked {agent} for {name}, which needs approval."
    )
    action = approval.public_action
    lines = [
        ("Escalated: " if event == "approval.escalated" else "")
        + headline.format(agent=approval.agent, user=approval.requested_by, name=action["name"]),
        *([f"Arguments: {as_text(action['args'])}"] if action["args"] else []),
    ]
    return "\n".join([*map(_inert, lines), link])


def _inert(text: str) -> str:
    """One short line, in which nobody can mention a channel or dress up a link."""
    line = "".join(char if char.isprintable() else " " for char in text[:_QUOTED_CHARACTERS])
    return html.escape(line, quote=False) + ("…" if len(text) > _QUOTED_CHARACTERS else "")
