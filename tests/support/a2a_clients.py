"""The A2A SDK's client, held to one binding and one version."""

import uuid
from contextlib import asynccontextmanager

import httpx2
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

from support.api import NO_TLS

WIRES = [(binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")]
State = types.TaskState


@asynccontextmanager
async def a2a_client(user, agent, wire=WIRES[0], **config):
    headers = {"Authorization": user.headers["Authorization"]}
    async with httpx2.AsyncClient(headers=headers, timeout=60, verify=NO_TLS) as http:
        url = f"{user.server.url}/a2a/{user.org}/{agent}"
        card = await A2ACardResolver(http, url).get_agent_card()
        kept = [
            i for i in card.supported_interfaces if (i.protocol_binding, i.protocol_version) == wire
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(kept)
        config = {"streaming": False, "supported_protocol_bindings": [wire[0]]} | config
        yield ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)


def request(text, **fields):
    fields = {"message_id": uuid.uuid4().hex, "parts": [types.Part(text=text)]} | fields
    return types.SendMessageRequest(message=types.Message(role=types.Role.ROLE_USER, **fields))


async def send(client, text, **fields):
    [event] = [event async for event in client.send_message(request(text, **fields))]
    return event.task


async def get(client, task):
    return await client.get_task(types.GetTaskRequest(id=task.id))


def answer(task):
    return task.artifacts[0].parts[0].text


def assembled(events):
    """The text of the one artifact, as its chunks build it."""
    text = ""
    for update in (event.artifact_update for event in events if event.HasField("artifact_update")):
        text = text * update.append + "".join(part.text for part in update.artifact.parts)
    return text
