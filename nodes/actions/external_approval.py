"""A pause on the far side, as a pause of our own."""

from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID

from langgraph.errors import GraphInterrupt
from pydantic import BaseModel

from interlock.nodes.actions.asking import ask
from interlock.nodes.clients.external.interface import FarApproval, Standing
from interlock.nodes.run_context import current_run_context
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text
from interlock.state.records.approvals import Approval, Cause, Kind, Question, is_question
from interlock.state.specs.agents import ExternalAgent, Remote
from interlock.state.specs.policy import Action, ApprovalPolicy
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import queue

MOVED_ON = "The far side has moved on."
"""Why a mirror is withdrawn when the task should go on."""


class PollingTarget(BaseModel):
    """A timer's arguments. It looks at the far task for as long as the mirror is pending."""

    id: UUID
    caller: Caller
    remote: Remote
    task_id: str
    fingerprint: str
    since: datetime


async def ask_external_approval(
    key: UUID, slug: str, spec: ExternalAgent, far: Standing, note: str
) -> Approval:
    """Anyone may use the agent, so only its policy's people may vote as its connection."""
    shown, policy, cause = far.approval, None, None
    kind: Kind = "input"
    earlier = None
    if shown and shown.earlier:
        ours = await find_external_approval(slug, shown.earlier)
        earlier = ours.id if ours else shown.earlier
    action: Action = {"name": "interrupt", "args": {"value": far.text}}
    if shown:
        action = {"name": shown.action["name"], "args": shown.action["args"]}
    if shown and not is_question(shown.kind, action):
        mirrored = shown.kind in {"review", "outcome", "budget", "confirm"}
        kind = cast("Kind", shown.kind) if mirrored else "action"
        policy = spec.remote.approval or spec.approval or ApprovalPolicy()
        if kind == "confirm":  # it is a question to the user, there as here
            policy = ApprovalPolicy(users=[current_run_context().run.caller.id])
            cause = Cause(message=shown.summary) if shown.summary else None
        about = {"connection": spec.remote.connection, "agent": shown.agent, "approval": shown.id}
        more = {"context": shown.action.get("context"), "preview": shown.preview, "note": note}
        action["context"] = about | {name: value for name, value in more.items() if value}
    try:
        question = Question(id=key, kind=kind, agent=slug, action=action, policy=policy)
        return await ask(question.model_copy(update={"cause": cause, "earlier": earlier}))
    except GraphInterrupt:
        scope = current_run_context()
        watch = PollingTarget(
            id=key,
            caller=scope.run.caller,
            remote=spec.remote,
            task_id=far.task_id,
            fingerprint=far.fingerprint,
            since=datetime.now(UTC),
        )
        await queue.set_timer(
            scope.db, queue.TimerKind.EXTERNAL_POLL, None, **watch.model_dump(mode="json")
        )
        raise


async def find_external_approval(slug: str, far_id: UUID) -> Approval | None:
    """The approval by which another task of the conversation waits for this far one."""
    scope = current_run_context()
    for approval in await approvals.open_in_conversation(scope.db, scope.run.thread_id):
        is_same = str(approval.action.get("context", {}).get("approval")) == str(far_id)
        if is_same and approval.agent == slug and approval.task_id != scope.run.task_id:
            return approval
    return None


def reply_of(approval: Approval) -> str | dict[str, Any]:
    """What a person answered. A LangGraph client's resume value comes wrapped."""
    given = approval.votes[-1]
    if given.args is None:
        return given.message or "Yes."
    value = given.args["value"] if given.args.keys() == {"value"} else given.args
    return value if isinstance(value, dict) else as_text(value)


def decision_of(approval: Approval, shown: FarApproval) -> dict[str, Any]:
    if approval.status == "responded":
        reply = reply_of(approval)
        return {"type": "respond", "args" if isinstance(reply, dict) else "message": reply}
    if approval.status == "approved" and approval.action["args"] != shown.action["args"]:
        return {"type": "edit", "args": approval.action["args"], "message": approval.message}
    verdict = "approve" if approval.status == "approved" else "reject"
    return {"type": verdict, "message": approval.message}
