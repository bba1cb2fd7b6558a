"""The one place where a webhook is posted. It makes one try; a timer makes the further ones."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import httpx2

from interlock.nodes.clients.outbound import Outbound
from interlock.nodes.clients.proxy.failures import ProxyConnectError, proxy_note
from interlock.state.base.errors import NotSentError

_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class DeliveryFailure:
    """Why a receiver did not take a webhook."""

    reason: str
    """A sentence that holds no secret."""
    is_retryable: bool


async def post_webhook(
    outbound: Outbound,
    url: str,
    body: bytes,
    headers: Mapping[str, str],
    *,
    is_retryable_status: Callable[[int], bool],
) -> DeliveryFailure | None:
    """Post a JSON body through the outbound guard. Return None if the receiver took it.

    Redirects are not followed, and the response's body is not read.
    """
    headers = {"Content-Type": "application/json", **headers}
    client = outbound.client()
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            client.stream("POST", url, content=body, headers=headers, timeout=None) as response,
        ):
            status = response.status_code
    except NotSentError as error:
        return DeliveryFailure(error.in_full, is_retryable=False)
    except ProxyConnectError as error:
        return DeliveryFailure(f"It was not sent: {error}.", is_retryable=True)
    except (httpx2.InvalidURL, UnicodeError):
        return DeliveryFailure("The URL is not valid.", is_retryable=False)
    except (httpx2.HTTPError, TimeoutError) as error:
        reason = f"The receiver gave no answer ({type(error).__name__})."
        return DeliveryFailure(reason, is_retryable=True)
    if status < 300:
        return None
    reason = f"The receiver answered {status}{proxy_note(response)}."
    return DeliveryFailure(reason, is_retryable_status(status))
