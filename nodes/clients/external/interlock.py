"""Another Interlock: its tasks route, and its approvals whichever protocol led to them."""

import json
import re
from collections.abc import AsyncGenerator
from typing import Any
from uuid import UUID

import httpx2

from interlock.nodes.clients.external.interface import (
    Far,
    FarApproval,
    Letter,
    RefusedError,
    Said,
    Standing,
)
from interlock.nodes.clients.external.transport import Link

_AGENT_PATH = re.compile(r"/(a2a/[^/]+/[^/]+|agent-to-agent/[^/]+/[^/]+/tasks)/?$")


class TasksAgent:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def send(self, letter: Letter) -> AsyncGenerator[Said | Standing]:
        link = self._link
        body = letter.body | {"metadata": letter.metadata, "wait": False}
        with link.understanding():
            yield _standing((await link.client.post(link.url, json=body)).json())
            async with link.client.stream("GET", link.at(f"/{letter.id}/stream")) as response:
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == "token":
                        yield Said(str(json.loads(event.data)["text"]))
                    elif event.event == "reset":
                        yield Said("", afresh=True)
                    elif event.event == "done":
                        yield _standing(json.loads(event.data))

    async def read(self, task: Standing) -> Standing:
        link = self._link
        with link.understanding():
            return _standing((await link.client.get(link.at(f"/{task.task_id}"))).json())

    async def cancel(self, task: Standing) -> None:
        await self._link.client.post(self._link.at(f"/{task.task_id}/cancel"))


def _standing(task: Any) -> Standing:
    has_answered = task["status"] in {"completed", "rejected"}
    text = (has_answered and task["content"]) or task["error"] or ""
    if task["status"] in {"cancelled", "failed"} and task["approvals"]:  # an outcome is unknown
        text = f"{text or 'The task was cancelled.'} {task['content']}"
    return Standing(
        status=task["status"],
        task_id=str(UUID(str(task["task_id"]))),
        text=text,
        approval_id=next(iter(task["approvals"]), None),
    )


def is_interlock(link: Link) -> bool:
    return bool(_AGENT_PATH.search(link.url.path))


def _approval_url(link: Link, approval_id: UUID, rest: str = "") -> httpx2.URL:
    """Made from the connection's URL, and from nothing that the far side says."""
    root = _AGENT_PATH.sub("", link.url.path)
    return link.url.copy_with(path=f"{root}/api/approvals/{approval_id}{rest}")


async def detailed(link: Link, far: Far, task: Standing) -> Standing:
    """Read the task unless it is at rest, and with it the approval that it waits for."""
    task = await far.read(task) if task.status == "running" else task
    if task.status != "input_required" or task.approval_id is None:
        return task
    with link.understanding():
        response = await link.client.get(_approval_url(link, task.approval_id))
        approval = FarApproval.model_validate_json(link.redact(response.text))
    if approval.status != "pending":
        return task.model_copy(update={"status": "running"})
    return task.model_copy(update={"approval": approval, "text": ""})


async def vote(link: Link, approval: FarApproval, decision: dict[str, Any]) -> None:
    """The digest binds it to the arguments that were shown here."""
    url = _approval_url(link, approval.id, "/decisions")
    try:
        await link.client.post(url, json=decision | {"digest": approval.digest})
    except RefusedError as error:
        raise RefusedError(f"{error} {_reason_in(error.detail)}".strip()) from None


def _reason_in(problem: str) -> str:
    """Return why an Interlock refused a vote. It words that for the approver, not for a builder."""
    try:
        return str(json.loads(problem)["detail"])
    except (ValueError, LookupError, TypeError):
        return ""
