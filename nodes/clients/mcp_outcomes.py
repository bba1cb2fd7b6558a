"""What became of a call to an MCP tool that gave no result.

The SDK's errors do not say. It makes up "invalid request" for a 202, a redirect or a wrong content
type, after which the tool may have acted, and "internal error" for a 401, after which it has not.
So the HTTP requests of a call are watched, and judged by what really came back.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import httpx2

from interlock.nodes.clients.proxy.failures import NOT_SENT_EVENT, proxy_note
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    NotSentError,
    OutcomeUnknownError,
    failure_for_status,
)

KEY_FIELD = "interlock/idempotencyKey"
"""The field of a call's `_meta` that carries its idempotency key."""

_POST_EXTENSION = "interlock_post"
_TRACE_EXTENSION = "interlock_call"
_NOT_CONNECTED = {"connection.connect_tcp.failed", "connection.start_tls.failed", NOT_SENT_EVENT}
_REPLY_TYPES = ("application/json", "text/event-stream")


@dataclass
class _Post:
    """One HTTP request that carried the call."""

    status: int | None = None
    proxy_note: str = ""
    content_type: str = ""
    could_not_connect: bool = False

    async def trace(self, event: str, _: Any) -> None:
        """Note whether connecting failed. httpcore calls this at each stage of the request."""
        self.could_not_connect |= event in _NOT_CONNECTED

    def error_type(self, *, refusal: bool) -> type[ActionError]:
        """Return the kind of failure, judged by what came back for this request."""
        if self.status is None:
            return NotSentError if self.could_not_connect else OutcomeUnknownError
        if self.status >= 300:
            return failure_for_status(self.status)
        server_replied = self.status != 202 and self.content_type.startswith(_REPLY_TYPES)
        return DeclinedError if refusal and server_replied else OutcomeUnknownError


@dataclass
class CallTrace:
    """The HTTP requests of one call. There are several if the SDK follows a 307 or a 308."""

    headers: dict[str, str]
    """Its own. The SDK sends from the session's task, which many runs share."""
    posts: list[_Post] = field(default_factory=list)
    excesses: list[str] = field(default_factory=list)
    """Why its reply was not read, if that was too large."""

    @property
    def status(self) -> str:
        """The HTTP status of the last request, as an error quotes it, or "" if it got none."""
        if not self.posts or self.posts[-1].status is None:
            return ""
        return f"{self.posts[-1].status}{self.posts[-1].proxy_note}"

    def error_type(self, *, refusal: bool) -> type[ActionError]:
        """Return the kind of failure of the call.

        `refusal` says that the SDK reports an invalid or unknown request.
        """
        if not self.posts or any(post.status not in {307, 308} for post in self.posts[:-1]):
            return OutcomeUnknownError
        return self.posts[-1].error_type(refusal=refusal)


class CallTraces(dict[str, CallTrace]):
    """The calls in flight on one HTTP client, by their keys, with the hooks that follow them."""

    async def on_request(self, request: httpx2.Request) -> None:
        """Add the request to the trace of the call that it carries, if there is one."""
        if self and (trace := self.get(_idempotency_key_in(await request.aread()))):
            request.headers.update(trace.headers)
            post = _Post()
            trace.posts.append(post)
            request.extensions = {
                **request.extensions,
                "trace": post.trace,
                _POST_EXTENSION: post,
                _TRACE_EXTENSION: trace,
            }

    async def on_response(self, response: httpx2.Response) -> None:
        """Record the status and content type of the first response to a traced request."""
        post = response.request.extensions.get(_POST_EXTENSION)
        if post and post.status is None:
            post.status = response.status_code
            post.proxy_note = proxy_note(response)
            post.content_type = response.headers.get("content-type", "").lower()


def trace_of(request: httpx2.Request) -> CallTrace | None:
    """Return the trace of the call that a request carries, once `CallTraces` has seen it."""
    return request.extensions.get(_TRACE_EXTENSION)


def _idempotency_key_in(body: bytes) -> str:
    """Return the idempotency key in a JSON-RPC request's body, or "" if it has none."""
    try:
        return str(json.loads(body)["params"]["_meta"][KEY_FIELD])
    except (ValueError, LookupError, TypeError):
        return ""
