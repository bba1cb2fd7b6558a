"""The plain protocol: `GET /capabilities`, then `POST /chat`."""

import json
from collections.abc import AsyncGenerator

import httpx2

from interlock.nodes.clients.external.interface import LastingError, Letter, Said, Standing
from interlock.nodes.clients.external.transport import Link
from interlock.state.base.errors import OutcomeUnknownError


class ChatAgent:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def send(self, letter: Letter) -> AsyncGenerator[Said | Standing]:
        link, body = self._link, letter.body
        with link.preparing():
            can = dict((await link.client.get(link.at("/capabilities"))).json())
        with link.understanding():
            accept = "text/event-stream" if can.get("streaming", True) else "application/json"
            headers = {"Accept": accept, "Idempotency-Key": str(letter.id)}
            url = link.at("/chat")
            async with link.client.stream("POST", url, json=body, headers=headers) as response:
                if "text/event-stream" not in response.headers["content-type"]:
                    await response.aread()
                    yield Standing(status="completed", text=response.json()["content"])
                    return
                said: list[str] = []
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == "token":
                        said.append(str(json.loads(event.data)["text"]))
                        yield Said(said[-1])
                    elif event.event == "error":
                        yield Standing(status="failed", text=json.loads(event.data)["message"])
                        return
                    elif event.event == "done":
                        whole = dict(json.loads(event.data or "{}")).get("content")
                        yield Standing(status="completed", text=whole or "".join(said))
                        return
        raise OutcomeUnknownError(f"{link.name} ended its stream without `done`.")

    async def read(self, task: Standing) -> Standing:
        raise LastingError("The protocol chat has no tasks to read.")

    async def cancel(self, task: Standing) -> None:
        """Hanging up has said it."""
