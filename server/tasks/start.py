"""Starting a task: what a mode and an action mean, for every protocol that sends a message."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal
from uuid import UUID, uuid4

from pydantic import field_validator, model_validator

from interlock.server.core import Core
from interlock.server.runs import artifacts
from interlock.server.runs.artifacts import ArtifactChange
from interlock.server.runs.submit import Submission, submit
from interlock.server.tasks.attachments import Attachment, AttachmentReader
from interlock.server.tasks.lookup import latest_run
from interlock.server.workflows import plans, starting
from interlock.server.workflows.payloads import BuildPayload, PlanPayload
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_data import Input, Labels
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import TaskOrigin
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.runs import artifacts as stored
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.artifacts import KIND_OF_MODE, Kind
from interlock.state.stores.runs.new_runs import record_ended_run

History = Sequence[dict[str, Any]]
"""Messages with a `role` and a `content`. One of the user's may have `attachments`."""

_CONVERSE_ACTIONS = (None, "create", "execute", "continue")


class TaskRequest(Input):
    """What a client sends to start a task."""

    mode: Literal["converse", "plan", "build"] = "converse"
    message: str | None = None
    attachments: list[Attachment] = []
    conversation_id: UUID | None = None
    task_id: UUID | None = None
    action: Literal["create", "execute", "continue", "rerun", ArtifactChange] | None = None
    payload: dict[str, Any] | None = None
    metadata: Labels | None = None
    wait: bool = True

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}

    @field_validator("mode", mode="before")
    @classmethod
    def _deliverable_means_build(cls, mode: Any) -> Any:
        return "build" if mode == "deliverable" else mode


def check_org(caller: Caller, org: str, agent: str) -> None:
    """Raise that the agent is unknown, unless `org` is the caller's or the global one."""
    if org not in {caller.org, GLOBAL}:
        raise agents.unknown(agent)


async def start_task(
    core: Core, caller: Caller, org: str, agent: str, request: TaskRequest, history: History = ()
) -> Run:
    """Start a task and return its latest run. A `task_id` that is known starts nothing.

    `history` is what came before the message, from a client that keeps the conversation itself.
    Without a message, the history's last one is answered.
    """
    check_org(caller, org, agent)
    if known_task := request.task_id and await runs.task_with_id(core.db, request.task_id):
        run = await latest_run(core, caller, known_task)
    else:
        target = await core.compiler.target(Reach.direct(caller), agent, only_global=org == GLOBAL)
        run = await _start_new_task(core, caller, target, request, history)
    if run.target.name != agent:
        raise ConflictError(f"The task {run.task_id} was sent to {run.target.name}; use a new id.")
    return run


async def _start_new_task(
    core: Core, caller: Caller, target: Target, request: TaskRequest, history: History
) -> Run:
    """Do what the mode and the action ask: change an artifact, or submit a run."""
    kind = KIND_OF_MODE.get(request.mode)
    message = request.message
    brief = ""
    if kind is None and request.action not in _CONVERSE_ACTIONS:
        raise InvalidError("action", f"{request.action} needs the mode plan or build")
    if kind:
        is_project = await plans.plans_projects(core, target)
        match request.action:
            case "read" | "list" | "edit" | "set_current" | "delete" as change:
                _refuse_attachments(request, f"the action {change} takes none")
                if is_project and (kind, change) == ("plan", "edit"):
                    request.payload = await plans.edited_plan(core, caller, target, request.payload)
                return await _change_artifact(core, caller, target, request, kind, change)
        if is_project or (kind == "deliverable" and "workflow" in (request.payload or {})):
            _refuse_attachments(request, "a workflow takes files as its inputs of the type file")
            submission = await _project_submission(core, caller, target, request)
            return await _submit_task(core, caller, request, submission)
        message, brief = await _message_and_brief(core, caller, request, kind)
    if kind == "plan":
        if await core.compiler.code_name(target):
            raise InvalidError(
                "mode", "a graph in code cannot plan alone; ask a team that it is on"
            )
        target = target.model_copy(update={"planning": True})
    graph_input = _graph_input(request, history, message, target)
    is_in_code = bool(request.attachments or history) and await core.compiler.code_name(target)
    reader = AttachmentReader(core, caller, request.conversation_id, inline=bool(is_in_code))
    if request.attachments or history:
        graph_input["messages"] = await reader.read(graph_input["messages"])
    run_request = RunRequest(
        input=graph_input,
        metadata=request.metadata or {},
        origin=TaskOrigin(mode=request.mode, brief=brief),
    )
    submission = Submission(target, run_request, files=list(reader.new_files.values()))
    return await _submit_task(core, caller, request, submission)


def _refuse_attachments(request: TaskRequest, cause: str) -> None:
    if request.attachments:
        raise InvalidError("attachments", cause)


async def _submit_task(
    core: Core, caller: Caller, request: TaskRequest, submission: Submission
) -> Run:
    """Submit a task's first run under the ids that the client chose, or under new ones."""
    placed = replace(
        submission,
        thread_id=request.conversation_id or uuid4(),
        create_thread=True,
        thread_may_exist=request.conversation_id is not None,
        run_id=request.task_id or uuid4(),
    )
    return await submit(core, caller, placed)


async def _project_submission(
    core: Core, caller: Caller, target: Target, request: TaskRequest
) -> Submission:
    """Return the submission that makes a plan which is a workflow, or that runs a workflow."""
    run_request = RunRequest(metadata=request.metadata or {}, origin=TaskOrigin(mode=request.mode))
    if request.mode == "build":
        return await starting.workflow_submission(
            core,
            caller,
            target,
            BuildPayload.of(request.payload),
            run_request,
            message=request.message,
            conversation=request.conversation_id,
        )
    payload = PlanPayload.of(request.payload)
    message, earlier = await plans.plan_basis(
        core, caller, request.conversation_id, payload, rerun=request.action == "rerun"
    )
    message = (request.message or "").strip() or message
    if not message:
        raise InvalidError("message", "say what to plan")
    return plans.planning_submission(target, run_request, message, payload.directions, earlier)


def _graph_input(
    request: TaskRequest, history: History, message: str | None, target: Target
) -> dict[str, Any]:
    """Return the graph's input: the payload, the messages and the preferred member."""
    graph_input = dict(request.payload or {}) if request.mode == "converse" else {}
    if graph_input and target.agents and not target.graphs:
        raise InvalidError("payload", "in converse mode only a graph in code takes a payload")
    if request.attachments:
        latest = {"role": "user", "content": message or "", "attachments": request.attachments}
        graph_input["messages"] = [*history, latest]
    elif message and message.strip():
        graph_input["messages"] = [*history, {"role": "user", "content": message}]
    elif message is None and history:
        graph_input["messages"] = list(history)
    elif message is None and not graph_input and request.mode == "converse":
        # An empty one, or else the agent would act on the conversation's last message again.
        graph_input["messages"] = [{"role": "user", "content": ""}]
    if not graph_input:
        raise InvalidError("message", "say what the agent should answer")
    if target.agents:
        graph_input["preferred_agent"] = _preferred_agent(request.metadata or {})
    return graph_input


def _preferred_agent(metadata: dict[str, Any]) -> str | None:
    """Return the member that `current_sub_agent` names, "" if it is null, or None if left out."""
    member = metadata.get("current_sub_agent", False)
    if member is None:
        return ""
    return str(member) if member else None


async def _message_and_brief(
    core: Core, caller: Caller, request: TaskRequest, kind: Kind
) -> tuple[str | None, str]:
    """Return the message and the brief from which an agent makes an artifact's next version."""
    rerun = request.action == "rerun"
    payload = artifacts.parse_payload("rerun" if rerun else "create", request.payload)
    thread = request.conversation_id and await threads.find(core.db, request.conversation_id)
    if not (thread and thread.visible_to(caller)):
        if rerun:
            raise threads.unknown(_required_conversation(request))
        return request.message, artifacts.brief(kind, None, None)
    plan = await stored.find(core.db, thread.id, "plan") if kind == "deliverable" else None
    if rerun:
        previous = await artifacts.get(core.db, thread.id, kind, payload.version)
        return request.message or previous.request, artifacts.brief(kind, plan, None)
    earlier = await stored.find(core.db, thread.id, kind)
    return request.message or (plan.request if plan else None), artifacts.brief(kind, plan, earlier)


def _required_conversation(request: TaskRequest) -> UUID:
    """Return the conversation's id, or raise that the request's action needs one."""
    if request.conversation_id is None:
        raise InvalidError("conversation_id", f"the action {request.action} needs it")
    return request.conversation_id


async def _change_artifact(
    core: Core,
    caller: Caller,
    target: Target,
    request: TaskRequest,
    kind: Kind,
    action: ArtifactChange,
) -> Run:
    """Apply an action that needs no agent to an artifact, and record it as an ended task."""
    payload = artifacts.parse_payload(action, request.payload)
    thread_id = _required_conversation(request)
    task_id = request.task_id or uuid4()
    run_request = RunRequest(
        origin=TaskOrigin(mode=request.mode, action=action), metadata=request.metadata or {}
    )

    async def apply(tx: Transaction) -> Run:
        thread = await threads.lock(tx, thread_id)
        if not (thread and thread.visible_to(caller)):
            raise threads.unknown(thread_id)
        thread.check_changeable()
        if (recorded := await runs.find(tx, task_id)) and recorded.thread_id == thread_id:
            return recorded
        output = await artifacts.change(tx, caller, thread_id, task_id, kind, action, payload)
        return await record_ended_run(
            tx,
            run_id=task_id,
            thread_id=thread_id,
            caller=caller,
            target=target,
            request=run_request,
            output=output,
        )

    return await core.db.transact(apply)
