"""The client for the protocol `chat`: `GET /capabilities`, then `POST /chat`."""

import json
from collections.abc import AsyncGenerator
from typing import Any

import httpx2

from interlock.nodes.clients.external.interface import (
    AnswerPiece,
    LastingError,
    OutgoingMessage,
    RemoteTask,
)
from interlock.nodes.clients.external.transport import Link
from interlock.state.base.errors import OutcomeUnknownError
from interlock.state.records.marks import as_incomplete


class ChatClient:
    """Talks to an agent that answers each message in one request, and has no tasks."""

    def __init__(self, transport: Link) -> None:
        self._transport = transport

    async def send(self, message: OutgoingMessage) -> AsyncGenerator[AnswerPiece | RemoteTask]:
        """Post the message, and yield the answer's tokens, if it is streamed, and then its end."""
        transport = self._transport
        body = message.body
        with transport.reading_before_send():
            capabilities = dict(
                (await transport.client.get(transport.url_of("/capabilities"))).json()
            )
        with transport.reading_answer():
            streams = capabilities.get("streaming", True)
            accept = "text/event-stream" if streams else "application/json"
            headers = {"Accept": accept, "Idempotency-Key": str(message.id)}
            url = transport.url_of("/chat")
            async with transport.client.stream("POST", url, json=body, headers=headers) as response:
                if "text/event-stream" not in response.headers["content-type"]:
                    await response.aread()
                    whole = response.json()
                    yield _answer(whole["content"], whole)
                    return
                tokens: list[str] = []
                size = 0
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == "token":
                        tokens.append(str(json.loads(event.data)["text"]))
                        size += len(tokens[-1].encode(errors="replace"))
                        transport.check_answer_size(size)
                        yield AnswerPiece(tokens[-1])
                    elif event.event == "error":
                        yield RemoteTask(status="failed", text=json.loads(event.data)["message"])
                        return
                    elif event.event == "done":
                        done = dict(json.loads(event.data or "{}"))
                        yield _answer(done.get("content") or "".join(tokens), done)
                        return
        raise OutcomeUnknownError(f"{transport.name} ended its stream without `done`.")

    async def read(self, task: RemoteTask) -> RemoteTask:
        """Raise, because this protocol has no tasks."""
        raise LastingError("The protocol chat has no tasks to read.")

    async def cancel(self, task: RemoteTask) -> None:
        """Do nothing. Closing the request is this protocol's way to cancel."""


def _answer(text: str, fields: dict[str, Any]) -> RemoteTask:
    incomplete = as_incomplete(fields.get("incomplete"))
    return RemoteTask(status="completed", text=text, incomplete=incomplete)
