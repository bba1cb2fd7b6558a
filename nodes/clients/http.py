"""One HTTP call through a connection, with a deadline, a size cap and safe retries."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from interlock.nodes.clients.outbound import redact
from interlock.state.errors import ActionError, DeclinedError, NotSentError, OutcomeUnknownError
from interlock.state.specs import HttpCall
from interlock.state.stores.connections import Connection

_MAX_REDIRECTS = 5
_MAX_PAUSE_SECONDS = 60
_QUOTED_CHARACTERS = 300
# Headers that say how to talk, as opposed to who is talking.
_HARMLESS = frozenset({"accept", "accept-language", "content-type", "user-agent"})


@dataclass(frozen=True)
class Reply:
    status: int
    text: str
    retry_after: float | None


async def send(
    client: httpx2.AsyncClient, request: httpx2.Request, connection: Connection, call: HttpCall
) -> str:
    """Return the body of a successful reply. A call that may have landed repeats only if safe."""
    what = f"{request.method} to the connection {connection.name!r}"
    sent = False
    failure: ActionError
    kind: type[ActionError]
    for retry in range(call.retries + 1):
        pause = 0.25 * 2**retry
        try:
            reply = await _exchange(client, request, connection, call)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            kind = ActionError if sent else NotSentError
            failure = kind(f"{what} could not connect: {error or 'timed out'}. Check its URL.")
            again = True
        except (httpx2.HTTPError, TimeoutError) as error:
            late = isinstance(error, TimeoutError | httpx2.TimeoutException)
            cause = f"within {call.timeout_seconds:g} s" if late else f"({type(error).__name__})"
            failure = OutcomeUnknownError(f"{what} got no answer {cause}.")
            sent, again = True, call.repeatable
        else:
            if reply.status < 300:
                return reply.text
            kind = ActionError if reply.status in {502, 504} else DeclinedError
            failure = kind(f"{what} got {reply.status}: {reply.text[:_QUOTED_CHARACTERS]}")
            # 429 says that the request was turned away; a gateway's error does not.
            sent = True
            again = reply.status == 429 or (call.repeatable and reply.status in {502, 503, 504})
            pause = pause if reply.retry_after is None else reply.retry_after
        if not again or retry == call.retries or pause > _MAX_PAUSE_SECONDS:
            break
        await asyncio.sleep(pause)
    raise failure


async def _exchange(
    client: httpx2.AsyncClient, request: httpx2.Request, connection: Connection, call: HttpCall
) -> Reply:
    origin = request.url.scheme, request.url.netloc
    async with asyncio.timeout(call.timeout_seconds + 1):
        for redirects in range(_MAX_REDIRECTS + 1):
            try:
                response = await client.send(request, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout, NotSentError) as error:
                if redirects:  # the first request did go out
                    raise httpx2.ReadError(str(error)) from error
                raise
            try:
                if response.next_request is None:
                    return await _read(response, connection, call.max_response_bytes)
            finally:
                await response.aclose()
            request = response.next_request
            if (request.url.scheme, request.url.netloc) != origin:
                raise ActionError(
                    f"The connection {connection.name!r} redirected to {request.url.host}. Its "
                    "credentials go to no other origin: point the connection at the new address."
                )
    raise ActionError(f"The connection {connection.name!r} redirected too many times.")


async def _read(response: httpx2.Response, connection: Connection, cap: int) -> Reply:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > cap:
            raise ActionError(
                f"The connection {connection.name!r} answered {response.status_code} with more "
                f"than {cap} bytes. Ask for less, or raise http.max_response_bytes."
            )
    text = body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    wait = retry_after(response.headers.get("retry-after", ""))
    return Reply(response.status_code, redact(text, secrets_of(connection)), wait)


def secrets_of(connection: Connection) -> list[str]:
    return [value for name, value in connection.headers.items() if name.lower() not in _HARMLESS]


def retry_after(header: str) -> float | None:
    """The header's seconds or date, as seconds from now."""
    if header.isdecimal():
        return float(header)
    try:
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
