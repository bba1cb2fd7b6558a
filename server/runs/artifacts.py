"""What a task does with the conversation's plan or deliverable."""

from typing import Any, Literal
from uuid import UUID

from langchain_core.messages import AIMessage
from pydantic import Field

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_data import Strict
from interlock.state.db.pool import Sql, Transaction
from interlock.state.graph import last_request
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.runs import Run
from interlock.state.stores.runs import artifacts
from interlock.state.stores.runs.artifacts import KIND_OF_MODE, Artifact, Kind

ArtifactChange = Literal["read", "list", "edit", "set_current", "delete"]
"""The actions on an artifact that need no agent."""

_BRIEFS: dict[Kind, str] = {
    "plan": "Do not carry out the user's request yet. Reply with only a plan for it, in Markdown: "
    "a title and numbered steps.",
    "deliverable": "Carry out the user's request. Reply with only the finished work, without "
    "remarks about it.",
}


class ArtifactPayload(Strict):
    """The payload of an action on an artifact."""

    version: int | None = Field(default=None, ge=1, le=2**31 - 1)
    content: str | None = None


def parse_payload(action: str, payload: dict[str, Any] | None) -> ArtifactPayload:
    """Return the payload of an action on an artifact, or raise if it does not fit the action."""
    try:
        parsed = ArtifactPayload.parse(payload or {})
    except InvalidError as error:
        raise error.under("payload") from None
    if (action == "edit") != (parsed.content is not None):
        raise InvalidError("payload.content", "goes with the action edit, and with no other")
    if action == "set_current" and parsed.version is None:
        raise InvalidError("payload.version", "say which version becomes the current one")
    if action == "create" and parsed.version:
        raise InvalidError("payload.version", "create takes none; use rerun")
    return parsed


async def get(sql: Sql, thread_id: UUID, kind: Kind, version: int | None) -> Artifact:
    """Return this version of the conversation's artifact, or else its current one, or raise."""
    if artifact := await artifacts.find(sql, thread_id, kind, version):
        return artifact
    what = f"version {version} of its {kind}" if version else kind
    raise NotFoundError(f"The conversation has no {what}.")


def brief(kind: Kind, plan: Artifact | None, earlier: Artifact | None) -> str:
    """Return the instructions for making a plan or a deliverable.

    `plan` is the plan to follow, and `earlier` the version that the user may want changed.
    """
    parts = [_BRIEFS[kind]]
    if plan:
        parts.append(f"Follow this plan:\n{plan.content}")
    if earlier:
        parts.append(offer_for_changes(earlier))
    return "\n\n".join(parts)


def offer_for_changes(earlier: Artifact) -> str:
    """Return the end of a brief that offers this version for changes."""
    return f"If the user asks for changes, make them to this {earlier.kind}:\n{earlier.content}"


def whole_request(earlier: Artifact | None, message: str) -> str:
    """Return a plan's whole request: that of the plan which it changes, and then the message."""
    if earlier is None or earlier.request in {"", message}:
        return message
    return f"{earlier.request}\n\nThen: {message}"


async def _changed_plan(sql: Sql, run: Run) -> Artifact | None:
    """Return the plan that the run was given to change, which may no longer be the current one."""
    if run.request.mode != "plan":
        return None
    current = await artifacts.find(sql, run.thread_id, "plan")
    if current is None or run.request.brief.endswith(offer_for_changes(current)):
        return current
    versions = await artifacts.versions(sql, run.thread_id, "plan", None)
    return next(
        (plan for plan in versions if run.request.brief.endswith(offer_for_changes(plan))), None
    )


async def change(
    tx: Transaction,
    caller: Caller,
    thread_id: UUID,
    task_id: UUID,
    kind: Kind,
    action: ArtifactChange,
    payload: ArtifactPayload,
) -> dict[str, Any]:
    """Apply an action that needs no agent, and return the task's output."""
    if action == "list":
        listed = await artifacts.versions(tx, thread_id, kind, payload.version)
        return _task_output(await artifacts.find(tx, thread_id, kind)) | {"artifacts": listed}
    artifact = await get(tx, thread_id, kind, None if action == "edit" else payload.version)
    match action:
        case "edit":
            if payload.version not in {None, artifact.version}:
                raise ConflictError(
                    f"You edited version {payload.version}, but the {kind} is at version "
                    f"{artifact.version}. Read it again."
                )
            artifact = await artifacts.add(
                tx,
                thread_id,
                kind,
                payload.content or "",
                request=artifact.request,
                credit=artifact.credit,
                task_id=task_id,
                by=caller.id,
            )
        case "set_current":
            artifact = await artifacts.set_current(tx, artifact)
        case "delete":
            await artifacts.delete(tx, artifact, whole=payload.version is None)
            return _task_output(await artifacts.find(tx, thread_id, kind))
    return _task_output(artifact)


def _task_output(artifact: Artifact | None) -> dict[str, Any]:
    """Return the output of a task that answers with this artifact, or with nothing."""
    if artifact:
        answer = AIMessage(artifact.content, response_metadata=artifact.credit)
    else:
        answer = AIMessage("")
    return {"messages": [answer], "artifact": artifact}


async def keep_answer(tx: Transaction, run: Run, answer: AIMessage, values: Any) -> None:
    """Store the answer of a task in plan or build mode as the artifact's next version.

    One that was cut short stays in the conversation only. A build would follow half a plan.
    """
    marks = AnswerMarks.of(answer)
    # A run that finds its task finished, such as a second resume, ends with the same answer.
    kept = run.target.role != "workflow" and await artifacts.of_task(tx, run.task_id)
    repeated = kept and kept.content == str(answer.text)
    if not (repeated or marks.rejected or marks.incomplete):
        await artifacts.add(
            tx,
            run.thread_id,
            KIND_OF_MODE[run.request.mode],
            str(answer.text),
            request=whole_request(await _changed_plan(tx, run), last_request(values)),
            credit=credit_of(answer),
            task_id=run.task_id,
            by=run.caller.id,
        )


def credit_of(answer: AIMessage) -> dict[str, Any]:
    """Return who made an answer, as the metadata that tasks and artifacts show."""
    return AnswerMarks.of(answer).credit.as_metadata()
