"""The one place where a webhook is posted. It makes one try; a timer makes the further ones."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import httpx2

from interlock.nodes.clients.outbound import Outbound
from interlock.nodes.clients.proxy.failures import ProxyConnectError, proxy_note
from interlock.state.base.errors import NotSentError
from interlock.state.base.hops import header_of_call

TIMEOUT_SECONDS = 15
SEND_ERRORS = (NotSentError, httpx2.InvalidURL, UnicodeError, httpx2.HTTPError, TimeoutError)
"""What a request raises that has got no answer."""


@dataclass(frozen=True)
class DeliveryFailure:
    """Why a receiver did not take what was sent."""

    reason: str
    """A sentence that holds no secret."""
    is_retryable: bool


async def post_webhook(
    outbound: Outbound,
    url: str,
    body: bytes,
    headers: Mapping[str, str],
    *,
    hops: int,
    is_retryable_status: Callable[[int], bool],
) -> DeliveryFailure | None:
    """Post a JSON body through the outbound guard. Return None if the receiver took it.

    Redirects are not followed, and the response's body is not read. `hops` is the count of the run
    that it tells of, since the receiver may start another.
    """
    headers = {"Content-Type": "application/json", **header_of_call(hops), **headers}
    client = outbound.client()
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", url, content=body, headers=headers, timeout=None) as response,
        ):
            status = response.status_code
    except SEND_ERRORS as error:
        return failure_from(error)
    if status < 300:
        return None
    reason = f"The receiver answered {status}{proxy_note(response)}."
    return DeliveryFailure(reason, is_retryable_status(status))


def failure_from(error: Exception) -> DeliveryFailure:
    """Return what one of `SEND_ERRORS` means for a delivery."""
    match error:
        case NotSentError():
            return DeliveryFailure(error.in_full, is_retryable=False)
        case ProxyConnectError():
            return DeliveryFailure(f"It was not sent: {error}.", is_retryable=True)
        case httpx2.InvalidURL() | UnicodeError():
            return DeliveryFailure("The URL is not valid.", is_retryable=False)
    reason = f"The receiver gave no answer ({type(error).__name__})."
    return DeliveryFailure(reason, is_retryable=True)
