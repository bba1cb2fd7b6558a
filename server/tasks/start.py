"""Starting a task: what a mode and an action mean, for every door that sends an agent a message."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal
from uuid import UUID, uuid4

from pydantic import field_validator, model_validator

from interlock.server.core import Core
from interlock.server.runs import artifacts
from interlock.server.runs.artifacts import Change
from interlock.server.runs.submit import Submission, submit
from interlock.server.tasks.lookup import latest_run
from interlock.server.workflows import starting
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_data import Input
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import TaskOrigin
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.stores.agents import agents
from interlock.state.stores.runs import artifacts as stored
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.runs.artifacts import KIND_OF_MODE, Kind
from interlock.state.stores.runs.new_runs import (
    record_ended_run,
)

History = Sequence[dict[str, str]]

_ANSWERS = (None, "create", "execute", "continue")


class TaskRequest(Input):
    mode: Literal["converse", "plan", "build"] = "converse"
    message: str | None = None
    conversation_id: UUID | None = None
    task_id: UUID | None = None
    action: Literal["create", "execute", "continue", "rerun", Change] | None = None
    payload: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    wait: bool = True

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    @field_validator("mode", mode="before")
    @classmethod
    def _alias(cls, mode: Any) -> Any:
        return "build" if mode == "deliverable" else mode


def check_org(caller: Caller, org: str, agent: str) -> None:
    if org not in {caller.org, GLOBAL}:
        raise agents.unknown(agent)


async def start_task(
    core: Core, caller: Caller, org: str, agent: str, asked: TaskRequest, history: History = ()
) -> Run:
    """The task's latest run. A `task_id` that is known returns its task and starts nothing.

    `history` is what came before the message, from a client that keeps the conversation itself.
    """
    check_org(caller, org, agent)
    if known := asked.task_id and await runs.task_with_id(core.db, asked.task_id):
        run = await latest_run(core, caller, known)
    else:
        target = await core.compiler.target(caller.org, agent, only_global=org == GLOBAL)
        run = await _start(core, caller, target, asked, history)
    if run.target.name != agent:
        raise ConflictError(f"The task {run.task_id} was sent to {run.target.name}; use a new id.")
    return run


async def _start(
    core: Core, caller: Caller, target: Target, asked: TaskRequest, history: History
) -> Run:
    kind, message, brief = KIND_OF_MODE.get(asked.mode), asked.message, ""
    if kind is None and asked.action not in _ANSWERS:
        raise InvalidError("action", f"{asked.action} needs the mode plan or build")
    if kind:
        is_project = await starting.is_project(core, target)
        match asked.action:
            case "read" | "list" | "edit" | "set_current" | "delete" as change:
                if is_project and (kind, change) == ("plan", "edit"):
                    asked.payload = await starting.edited_plan(core, caller, target, asked.payload)
                return await _change(core, caller, target, asked, kind, change)
        if is_project or (kind == "deliverable" and "workflow" in (asked.payload or {})):
            return await _submit(core, caller, asked, await _project(core, caller, target, asked))
        message, brief = await _commission(core, caller, asked, kind)
    if kind == "plan":
        if await core.compiler.code_name(target):
            raise InvalidError(
                "mode", "a graph in code cannot plan alone; ask a team that it is on"
            )
        target = target.model_copy(update={"planning": True})
    given = _graph_input(asked, history, message, target)
    request = RunRequest(
        input=given, metadata=asked.metadata or {}, origin=TaskOrigin(mode=asked.mode, brief=brief)
    )
    return await _submit(core, caller, asked, Submission(target, request))


async def _submit(core: Core, caller: Caller, asked: TaskRequest, what: Submission) -> Run:
    thread_id, run_id = asked.conversation_id or uuid4(), asked.task_id or uuid4()
    placed = replace(what, thread_id=thread_id, create_thread=True, run_id=run_id)
    return await submit(core, caller, placed)


async def _project(core: Core, caller: Caller, target: Target, asked: TaskRequest) -> Submission:
    """Make a plan that is a workflow, or run a workflow."""
    request = RunRequest(metadata=asked.metadata or {}, origin=TaskOrigin(mode=asked.mode))
    if asked.mode == "build":
        order, at = starting.Order.of(asked.payload), asked.conversation_id
        return await starting.building(
            core, caller, target, order, request, message=asked.message, conversation=at
        )
    wishes = starting.PlanOrder.of(asked.payload)
    message, earlier = await starting.plan_basis(
        core, caller, asked.conversation_id, wishes, rerun=asked.action == "rerun"
    )
    message = (asked.message or "").strip() or message
    if not message:
        raise InvalidError("message", "say what to plan")
    return starting.planning(target, request, message, wishes.directions, earlier)


def _graph_input(
    asked: TaskRequest, history: History, message: str | None, target: Target
) -> dict[str, Any]:
    given = dict(asked.payload or {}) if asked.mode == "converse" else {}
    if given and target.agents and not target.graphs:
        raise InvalidError("payload", "in converse mode only a graph in code takes a payload")
    if message and message.strip():
        given["messages"] = [*history, {"role": "user", "content": message}]
    elif message is None and not given and asked.mode == "converse":
        # An empty one, or else the agent would act on the conversation's last message again.
        given["messages"] = [{"role": "user", "content": ""}]
    if not given:
        raise InvalidError("message", "say what the agent should answer")
    if target.agents:
        wanted = (asked.metadata or {}).get("current_sub_agent", False)
        given["preferred_agent"] = "" if wanted is None else str(wanted) if wanted else None
    return given


async def _commission(
    core: Core, caller: Caller, asked: TaskRequest, kind: Kind
) -> tuple[str | None, str]:
    """The message and the brief from which an agent makes the artifact's next version."""
    rerun = asked.action == "rerun"
    choice = artifacts.choice_of("rerun" if rerun else "create", asked.payload)
    thread = asked.conversation_id and await threads.find(core.db, asked.conversation_id)
    if not (thread and thread.visible_to(caller)):
        if rerun:
            raise threads.unknown(_conversation(asked))
        return asked.message, artifacts.brief(kind, None, None)
    plan = await stored.find(core.db, thread.id, "plan") if kind == "deliverable" else None
    if rerun:
        again = await artifacts.get(core.db, thread.id, kind, choice.version)
        return asked.message or again.request, artifacts.brief(kind, plan, None)
    earlier = await stored.find(core.db, thread.id, kind)
    return asked.message or (plan.request if plan else None), artifacts.brief(kind, plan, earlier)


def _conversation(asked: TaskRequest) -> UUID:
    if asked.conversation_id is None:
        raise InvalidError("conversation_id", f"the action {asked.action} needs it")
    return asked.conversation_id


async def _change(
    core: Core, caller: Caller, target: Target, asked: TaskRequest, kind: Kind, action: Change
) -> Run:
    choice = artifacts.choice_of(action, asked.payload)
    thread_id, task_id = _conversation(asked), asked.task_id or uuid4()
    request = RunRequest(
        origin=TaskOrigin(mode=asked.mode, action=action), metadata=asked.metadata or {}
    )

    async def apply(tx: Transaction) -> Run:
        thread = await threads.lock(tx, thread_id)
        if not (thread and thread.visible_to(caller)):
            raise threads.unknown(thread_id)
        thread.check_changeable()
        if (done := await runs.find(tx, task_id)) and done.thread_id == thread_id:
            return done
        output = await artifacts.change(tx, caller, thread_id, task_id, kind, action, choice)
        return await record_ended_run(
            tx,
            run_id=task_id,
            thread_id=thread_id,
            caller=caller,
            target=target,
            request=request,
            output=output,
        )

    return await core.db.transact(apply)
