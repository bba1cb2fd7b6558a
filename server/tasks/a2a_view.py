"""A task in the JSON of A2A 1.0, for its door and for push notifications."""

from typing import Any

from pydantic.alias_generators import to_camel

from interlock.server.core import Core
from interlock.server.tasks.describe import Task
from interlock.server.tasks.notices import (
    approval_url,
    notice_of,
    pending_approvals_of,
    question_of,
)
from interlock.state.base.json_data import plain
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run, TaskStatus
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs
from interlock.state.stores.runs.artifacts import KIND_OF_MODE

Json = dict[str, Any]

CONTEXT_KEY = "a2a_context_id"
MESSAGE_KEY = "a2a_message_id"
STATES: dict[TaskStatus, str] = {
    "running": "TASK_STATE_WORKING",
    "input_required": "TASK_STATE_INPUT_REQUIRED",
    "completed": "TASK_STATE_COMPLETED",
    "rejected": "TASK_STATE_REJECTED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}


def context_id(run: Run) -> str:
    """The client's own, if it chose one."""
    return str(run.request.metadata.get(CONTEXT_KEY) or run.thread_id)


def artifact_name(task: Task) -> str:
    """Also its id. A task has one artifact: its plan, its deliverable or else its answer."""
    return KIND_OF_MODE.get(task.mode, "answer")


async def a2a_task(core: Core, task: Task, base_url: str) -> Json:
    chain = await runs.of_task(core.db, task.task_id)
    if not chain:
        raise runs.unknown(task.task_id)
    first, last = chain[0], chain[-1]
    ids = {"taskId": str(task.task_id), "contextId": context_id(first)}

    def message(message_id: object, role: str, parts: list[Json]) -> Json:
        return {"messageId": str(message_id), "role": role, "parts": parts, **ids}

    status: Json = {"state": STATES[task.status], "timestamp": last.updated_at.isoformat()}
    if parts := await _status_parts(core, task, base_url):
        status["message"] = message(f"{last.id}-status", "ROLE_AGENT", parts)
    said = _request(first)
    for approval in await approvals.of_task(core.db, last) if len(chain) > 1 else ():
        said += _exchange(approval)
    cut_short = {"incomplete": task.incomplete} if task.incomplete else {}
    return {
        "id": ids["taskId"],
        "contextId": ids["contextId"],
        "status": status,
        "artifacts": _artifacts(task, last),
        "history": [message(name, role, [{"text": text}]) for name, role, text in said],
        "metadata": _camel(plain(task.metadata)) | cut_short,
    }


def _camel(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {to_camel(key) if "_" in key else key: _camel(item) for key, item in value.items()}


def _request(first: Run) -> list[tuple[object, str, str]]:
    match first.request.input:
        case {"messages": [*_, {"content": str(text)}]}:
            return [(first.request.metadata.get(MESSAGE_KEY) or first.id, "ROLE_USER", text)]
    return []


def _exchange(approval: Approval) -> list[tuple[object, str, str]]:
    question = question_of(approval)
    if question is None or approval.status != "responded":
        return []
    answer = (f"{approval.id}-answer", "ROLE_USER", approval.message or "")
    return [(approval.id, "ROLE_AGENT", question), answer]


async def _status_parts(core: Core, task: Task, base_url: str) -> list[Json]:
    if task.status != "input_required" and not task.approvals:
        why = task.error or (task.content if task.status == "rejected" else None)
        return [{"text": why}] if why else []
    pending = await pending_approvals_of(core, task)
    question = question_of(pending[0]) if pending else None
    listed = [
        {"id": str(each.id), "kind": each.kind, "url": approval_url(base_url, each)}
        for each in pending
    ]
    text = question or await notice_of(core, task, base_url)
    return [{"text": text}, {"data": {"approvals": listed}}]


def _artifacts(task: Task, run: Run) -> list[Json]:
    if task.content is None or task.answer is None:
        return []
    name, made = artifact_name(task), task.artifact
    shown: Json = {"artifactId": name, "name": name, "parts": _answer_parts(task.content, run)}
    if task.incomplete == "cancelled":
        shown["parts"] = [{"text": task.content}]
    if made:
        kind = "application/json" if made.format == "json" else "text/markdown"
        shown["parts"] = [{"text": made.content, "mediaType": kind}]
        shown["metadata"] = _camel(plain(made.model_dump(exclude={"content"})))
    if task.artifacts is not None:
        shown["parts"].append(
            {"data": {"versions": [_camel(each) for each in plain(task.artifacts)]}}
        )
    return [shown]


def _answer_parts(text: str, run: Run) -> list[Json]:
    """A graph in code can also answer with files, or with its output as data."""
    match run.output:
        case {"messages": [*_, {"content": [*blocks]}]}:
            files = [part for part in map(_file_part, blocks) if part]
            return [{"text": text}, *files] if text or not files else files
        case {"messages": [_, *_]} | str() | None:
            return [{"text": text}]
        case dict():
            return [{"data": {k: v for k, v in run.output.items() if (k, v) != ("messages", [])}}]
    return [{"data": run.output}]


def _file_part(block: Any) -> Json | None:
    """One of LangChain's standard content blocks."""
    if not isinstance(block, dict) or block.get("type") not in {"file", "image", "audio", "video"}:
        return None
    named = block.get("filename") or (block.get("extras") or {}).get("filename")
    about = {"mediaType": block.get("mime_type") or "", "filename": named or ""}
    if block.get("url"):
        return {"url": block["url"], **about}
    return {"raw": block["base64"], **about} if block.get("base64") else None
