"""A notice as a webhook, signed as Standard Webhooks specifies, that a chat service can show."""

import base64
import hmac
import html
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from uuid import UUID

from interlock.nodes.clients.outbound import Outbound
from interlock.server.notifications.notice import Notice
from interlock.server.webhooks.sender import DeliveryFailure, post_webhook
from interlock.state.base.json_data import as_text, dumps
from interlock.state.records.sentences import marked_if_test
from interlock.state.specs.notifications import WebhookSpec

_MAX_LINE_CHARACTERS = 500
_DEFAULT_HEADLINE = "{user} asked {agent} for {name}, which needs approval."
_HEADLINE_BY_KIND = {
    "review": "{agent} has drafted an answer for {user}, which needs a review.",
    "budget": "{agent} has used up its budget for a task of {user}, and asks for more.",
    "outcome": "A call that {agent} made for {user} may or may not have happened.",
}


async def post(
    outbound: Outbound, spec: WebhookSpec, notice: Notice, link: str, message_id: UUID, *, hops: int
) -> DeliveryFailure | None:
    """Sign and post one notice. Return None if the receiver took it."""
    body = dumps(_payload(notice, link))
    return await post_webhook(
        outbound,
        spec.url,
        body,
        _signature_headers(spec.signing_key, f"msg_{message_id.hex}", body),
        hops=hops,
        is_retryable_status=lambda status: status != HTTPStatus.GONE,
    )


def _signature_headers(key: bytes, message_id: str, body: bytes) -> dict[str, str]:
    """Return the Standard Webhooks headers, by which the receiver verifies `body`."""
    now = int(time.time())
    signature = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _payload(notice: Notice, link: str) -> dict[str, Any]:
    """Return the body: `data` for programs, and `text` for a chat service's incoming webhook."""
    return {
        "type": notice.event,
        "timestamp": datetime.now(UTC),
        "data": notice.data | {"url": link},
        "text": "\n".join([*map(_escaped_line, _lines(notice)), link]),
        # In Slack these keep `*` and `_` as they were typed, and fetch no link that a user wrote.
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _lines(notice: Notice) -> list[str]:
    """Return what a person reads: a headline, and for a request that waits its arguments."""
    approval = notice.approval
    if not (approval and notice.asks_for_votes):
        return [notice.sentence]
    action = approval.public_action
    template = _HEADLINE_BY_KIND.get(approval.kind, _DEFAULT_HEADLINE)
    headline = template.format(
        agent=approval.agent, user=approval.requested_by, name=action["name"]
    )
    if notice.event != "approval.requested":
        headline = f"{notice.label}: {headline}"
    else:
        headline = marked_if_test(headline, is_test=approval.test)
    return [headline, f"Arguments: {as_text(action['args'])}"] if action["args"] else [headline]


def _escaped_line(text: str) -> str:
    """Return `text` as one short line, in which nobody can mention a channel or disguise a link."""
    line = "".join(char if char.isprintable() else " " for char in text[:_MAX_LINE_CHARACTERS])
    ellipsis = "…" if len(text) > _MAX_LINE_CHARACTERS else ""
    return html.escape(line, quote=False) + ellipsis
