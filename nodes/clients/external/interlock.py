"""Talking to another Interlock: the protocol `tasks`, and that server's approvals.

Approvals are read and voted on in the same way whether `tasks` or `a2a` led to them.
"""

import json
import re
from collections.abc import AsyncGenerator
from typing import Any
from uuid import UUID

import httpx2

from interlock.nodes.clients.external.interface import (
    AnswerPiece,
    OutgoingMessage,
    RefusedError,
    RemoteAgentClient,
    RemoteApproval,
    RemoteTask,
)
from interlock.nodes.clients.external.transport import Link
from interlock.state.records.marks import as_incomplete

# How the URL of an agent on an Interlock ends. What comes before it is that server's root.
_AGENT_PATH = re.compile(r"/(a2a/[^/]+/[^/]+|agent-to-agent/[^/]+/[^/]+/tasks)/?$")


class TasksClient:
    """Talks to an agent on another Interlock through its `/agent-to-agent/.../tasks` route."""

    def __init__(self, transport: Link) -> None:
        self._transport = transport

    async def send(self, message: OutgoingMessage) -> AsyncGenerator[AnswerPiece | RemoteTask]:
        """Submit the message and yield its task, then follow that task's stream to its end."""
        transport = self._transport
        body = message.body | {"metadata": message.metadata, "wait": False}
        with transport.reading_answer():
            yield _parse_task((await transport.client.post(transport.url, json=body)).json())
            async with transport.client.stream(
                "GET", transport.url_of(f"/{message.id}/stream")
            ) as response:
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == "token":
                        yield AnswerPiece(str(json.loads(event.data)["text"]))
                    elif event.event == "reset":
                        yield AnswerPiece("", starts_over=True)
                    elif event.event == "done":
                        yield _parse_task(json.loads(event.data))

    async def read(self, task: RemoteTask) -> RemoteTask:
        """Fetch a new snapshot of the task."""
        transport = self._transport
        with transport.reading_answer():
            return _parse_task(
                (await transport.client.get(transport.url_of(f"/{task.task_id}"))).json()
            )

    async def cancel(self, task: RemoteTask) -> None:
        """Ask the other server to cancel the task."""
        await self._transport.client.post(self._transport.url_of(f"/{task.task_id}/cancel"))


def _parse_task(task: Any) -> RemoteTask:
    """Return the snapshot for a task's JSON, as the tasks route gives it."""
    has_answered = task["status"] in {"completed", "rejected"}
    text = (has_answered and task["content"]) or task["error"] or ""
    if task["status"] in {"cancelled", "failed"} and task["approvals"]:  # an outcome is unknown
        text = f"{text or 'The task was cancelled.'} {task['content']}"
    return RemoteTask(
        status=task["status"],
        task_id=str(UUID(str(task["task_id"]))),
        text=text,
        incomplete=as_incomplete(task.get("incomplete")),
        approval_id=next(iter(task["approvals"]), None),
    )


def is_interlock(transport: Link) -> bool:
    """Return whether the connection's URL has the form of an agent on an Interlock."""
    return bool(_AGENT_PATH.search(transport.url.path))


def _approval_url(transport: Link, approval_id: UUID, suffix: str = "") -> httpx2.URL:
    """Return the URL of an approval on the other server.

    It is made from the connection's URL, never from a URL that the other server supplies.
    """
    root = _AGENT_PATH.sub("", transport.url.path)
    return transport.url.copy_with(path=f"{root}/api/approvals/{approval_id}{suffix}")


async def detailed(transport: Link, client: RemoteAgentClient, task: RemoteTask) -> RemoteTask:
    """Return the task brought up to date, with the approval that it waits for, if any.

    Only a running task is fetched again. One whose approval is no longer pending is about to go on,
    so it counts as running.
    """
    if task.status == "running":
        task = await client.read(task)
    if task.status != "input_required" or task.approval_id is None:
        return task
    with transport.reading_answer():
        response = await transport.client.get(_approval_url(transport, task.approval_id))
        approval = RemoteApproval.model_validate_json(transport.redact(response.text))
    if approval.status != "pending":
        return task.model_copy(update={"status": "running"})
    return task.model_copy(update={"approval": approval, "text": ""})


async def vote(transport: Link, approval: RemoteApproval, decision: dict[str, Any]) -> None:
    """Cast a vote on an approval of the other server.

    The digest binds the vote to the arguments that were shown here.
    """
    url = _approval_url(transport, approval.id, "/decisions")
    try:
        await transport.client.post(url, json=decision | {"digest": approval.digest})
    except RefusedError as error:
        raise RefusedError(f"{error} {_refusal_reason(error.detail)}".strip()) from None


def _refusal_reason(problem: str) -> str:
    """Return why an Interlock refused a vote. It words that for the approver, not for a builder."""
    try:
        return str(json.loads(problem)["detail"])
    except (ValueError, LookupError, TypeError):
        return ""
