"""One conversation through each protocol, held with that protocol's own client.

`say` returns what the user reads, and leaves the task's id in `task_id`.
"""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import openai
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.a2a_clients import State, a2a_client, assembled, request
from support.api import NO_TLS
from support.spaces import Space
from support.waiting import eventually


def openai_client(user, token=None):
    token = token or user.headers["Authorization"].removeprefix("Bearer ")
    http = httpx2.Client(verify=NO_TLS)
    return openai.OpenAI(base_url=f"{user.server.url}/v1", api_key=token, http_client=http)


@asynccontextmanager
async def mcp_host(user, mode="auto", token=None):
    headers = {"Authorization": token or user.headers["Authorization"]}
    async with httpx2.AsyncClient(headers=headers, timeout=60, verify=NO_TLS) as http:
        transport = streamable_http_client(f"{user.server.url}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


class Chat:
    def __init__(self, user, agent):
        self.user = user
        self.agent = agent
        self.task_id = None
        self.conversation_id = None

    def task(self, task_id=None):
        return self.user.task(self.agent, {"task_id": task_id or self.task_id})

    def ended(self, task_id):
        def has_ended():
            task = self.task(task_id)
            return task["status"] not in {"running", "input_required"} and task

        return eventually(has_ended)


class OpenAiChat(Chat):
    stream = False

    def __init__(self, user, agent, messages=()):
        super().__init__(user, agent)
        self.messages = list(messages)

    def say(self, text, **options):
        self.messages.append({"role": "user", "content": text})
        create = openai_client(self.user).chat.completions.create
        got = create(model=self.agent, messages=self.messages, stream=self.stream, **options)
        if self.stream:
            chunks = list(got)
            reply = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            task = chunks[-1].task
        else:
            reply = got.choices[0].message.content
            task = got.task
        self.task_id = task["task_id"]
        self.conversation_id = task["conversation_id"]
        self.messages.append({"role": "assistant", "content": reply})
        return reply

    def branch(self, without=0):
        """Another chat with this one's history, less its last messages."""
        return type(self)(self.user, self.agent, self.messages[: len(self.messages) - without])


class StreamedOpenAiChat(OpenAiChat):
    stream = True


class McpChat(Chat):
    def say(self, text):
        known = {"conversation_id": self.conversation_id} if self.conversation_id else {}
        return self.call(self.agent, message=text, **known)

    def call(self, tool, **arguments):
        async def call():
            async with mcp_host(self.user) as host:
                return await host.call_tool(tool, arguments)

        result = asyncio.run(call())
        self.task_id = result.structured_content["task_id"]
        self.conversation_id = result.structured_content["conversation_id"]
        return result.content[0].text


class A2aChat(Chat):
    """Sends only the `contextId`."""

    names_paused_task = False
    _is_paused = False

    def say(self, text, **fields):
        if self.conversation_id:
            fields.setdefault("context_id", self.conversation_id)
        if self.names_paused_task and self._is_paused:
            if self.task()["status"] == "input_required":
                fields.setdefault("task_id", self.task_id)

        async def send():
            async with a2a_client(self.user, self.agent, streaming=True) as client:
                return [event async for event in client.send_message(request(text, **fields))]

        events = asyncio.run(send())
        last = events[-1].status_update
        self.task_id = last.task_id
        self.conversation_id = last.context_id
        self._is_paused = last.status.state == State.TASK_STATE_INPUT_REQUIRED
        return assembled(events) + "".join(part.text for part in last.status.message.parts)


class A2aTaskChat(A2aChat):
    """Sends the `taskId` too while a task waits, as the protocol asks of a client."""

    names_paused_task = True


class RoomChat(Chat):
    """A workspace whose only agent this is."""

    def __init__(self, user, agent, space=None):
        super().__init__(user, agent)
        self.space = space or Space.create(user, agent)

    def say(self, text, **rest):
        sent = self.space.send(text, **rest)
        eventually(self._is_quiet)
        replies = self.space.messages(after=sent["cursor"])
        self.task_id = replies[-1]["task_id"] if replies else None
        return "\n".join(each["content"] for each in replies)

    def _is_quiet(self):
        pending = self.space.messages(status="pending")
        deliveries = [each for message in pending for each in message["deliveries"]]
        return all(
            each["status"] not in {"queued", "running"}
            and (each["status"] != "input_required" or self._waits(each))
            for each in deliveries
        )

    def _waits(self, delivery):
        return self.user.task(delivery["agent"], delivery)["status"] == "input_required"


CHAT_TYPES = [OpenAiChat, StreamedOpenAiChat, McpChat, A2aChat, A2aTaskChat, RoomChat]
