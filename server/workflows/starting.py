"""Starting a project: planning it, and pinning all that its workflow names."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from uuid import UUID

from pydantic import Field, model_validator

from interlock.server.core import Core
from interlock.server.runs import artifacts
from interlock.server.runs.submit import Submission
from interlock.server.workflows.references import check_uses
from interlock.state.base.caller import Caller
from interlock.state.base.documents import parse_text
from interlock.state.base.errors import ConflictError, InvalidError
from interlock.state.base.json_data import Strict, as_text
from interlock.state.records.origins import TaskOrigin
from interlock.state.records.runs import RunRequest, Target
from interlock.state.scheduler.step_tasks import user_input
from interlock.state.specs.agents import Orchestrator, Slug
from interlock.state.stores.agents import agents
from interlock.state.stores.runs import artifacts as stored
from interlock.state.stores.runs import threads
from interlock.state.stores.workflows import workflows
from interlock.state.stores.workflows.workflows import SavedWorkflow
from interlock.state.workflows.execution import NewExecution, WorkflowArguments
from interlock.state.workflows.inputs import validate_arguments
from interlock.state.workflows.parsing import parse_workflow
from interlock.state.workflows.spec import Workflow, walk
from interlock.state.workflows.uses import (
    agents_named,
    check_agents,
)
from interlock.state.workflows.values import bullet_list


class Directed(Strict):
    directions: dict[Slug, str] = Field(default={}, max_length=100)

    @model_validator(mode="before")
    @classmethod
    def _in_any_form(cls, data: Any) -> Any:
        """`direction` says the same, and either may be one text."""
        if not isinstance(data, dict):
            return data
        rest = {key: value for key, value in data.items() if key != "direction"}
        given = data.get("directions") or data.get("direction") or {}
        if isinstance(given, dict):
            given = {name: as_text(value) for name, value in given.items() if value is not None}
        return rest | {"directions": {"direction": given} if isinstance(given, str) else given}

    @classmethod
    def of(cls, payload: Any, at: str = "payload") -> Self:
        try:
            return cls.parse(payload or {})
        except InvalidError as error:
            raise error.under(at) from None


class PlanOrder(Directed):
    version: int | None = Field(default=None, ge=1, le=2**31 - 1)


class Order(Directed):
    """The payload of a build. Without `workflow`, it builds the conversation's plan."""

    workflow: Slug | None = None
    inputs: dict[str, Any] = {}


async def is_project(core: Core, target: Target) -> bool:
    return bool(target.agents) and (await core.compiler.team(target)).leader.spec.plans_projects


async def checked_plan(core: Core, caller: Caller, target: Target, content: str) -> Workflow:
    """A plan is JSON or YAML, and gives its steps to the orchestrator's team."""
    plan = parse_workflow(parse_text(content, stored=True))
    check_agents(plan.steps, await _members(core, target), f" on the team of {target.name}")
    await check_uses(core.db, caller.org, plan, None, ())
    return plan


async def edited_plan(
    core: Core, caller: Caller, target: Target, payload: dict[str, Any] | None
) -> dict[str, Any] | None:
    """The payload of an edit, with its plan checked. The plan may come as an object."""
    content = (payload or {}).get("content")
    if content is None:
        return payload
    text = content if isinstance(content, str) else json.dumps(content, indent=2)
    try:
        parse_text(text)  # only now can its author be asked about a doubtful comment
        await checked_plan(core, caller, target, text)
    except InvalidError as error:
        raise error.under("payload.content") from None
    return (payload or {}) | {"content": text}


async def _members(core: Core, target: Target) -> list[str]:
    return [each.leader.slug for each in (await core.compiler.team(target)).members]


async def plan_basis(
    core: Core, caller: Caller, conversation: UUID | None, order: PlanOrder, *, rerun: bool
) -> tuple[str, stored.Artifact | None]:
    """For a rerun, the request to plan again. Otherwise the plan that the user may want changed.

    Either way, the directions of the plan before stand unless the order has others.
    """
    if order.version and not rerun:
        raise InvalidError("payload.version", "create takes none; use rerun")
    thread = conversation and await threads.find(core.db, conversation)
    before = None
    if rerun:
        before = await _plan_of(core, caller, conversation, order.version)
    elif thread and thread.visible_to(caller):
        before = await stored.find(core.db, thread.id, "plan")
    if before is None:
        return "", None
    with suppress(InvalidError):  # another agent of the conversation may have written it
        declared = parse_workflow(parse_text(before.content, stored=True)).directions
        order.directions = {d.name: d.default for d in declared if d.default} | order.directions
    return (before.request, None) if rerun else ("", before)


def planning(
    target: Target,
    request: RunRequest,
    message: str,
    directions: Mapping[str, str],
    earlier: stored.Artifact | None,
) -> Submission:
    parts = [
        directions and f"The user's direction:\n{bullet_list(directions)}",
        earlier and artifacts.to_change(earlier),
    ]
    brief = "\n\n".join(part for part in parts if isinstance(part, str) and part)
    description = artifacts.whole_request(earlier, message)
    given = user_input(message) | {"directions": directions, "description": description}
    return Submission(
        target.model_copy(update={"role": "planner", "graphs": ()}),
        request.model_copy(update={"input": given, "origin": TaskOrigin(mode="plan", brief=brief)}),
    )


async def building(
    core: Core,
    caller: Caller,
    target: Target,
    order: Order,
    request: RunRequest,
    *,
    message: str | None = None,
    conversation: UUID | None = None,
) -> Submission:
    """The run of a saved workflow, or of the conversation's plan."""
    team = await core.compiler.team(target) if target.agents else None
    if not (team and (team.members or isinstance(team.leader.spec, Orchestrator))):
        raise InvalidError("payload.workflow", f"{target.name} is no orchestrator; ask one")
    if order.workflow:
        saved = await workflows.get(core.db, caller.org, order.workflow)
        workflow, version, usual = saved.spec, saved.version, saved.spec.description
    else:
        plan = await _plan_of(core, caller, conversation)
        version, usual = None, plan.request
        try:
            workflow = await checked_plan(core, caller, target, plan.content)
        except InvalidError as error:
            raise error.under("plan") from None
    given = WorkflowArguments(
        message=message or usual,
        inputs=validate_arguments(workflow.inputs, order.inputs, "payload.inputs"),
        directions=validate_arguments(workflow.directions, order.directions, "payload.directions"),
    )
    pins = await _pins(core, caller, target, workflow, order.workflow)
    told = given.message or f"Run the workflow {order.workflow}."
    return Submission(
        target.model_copy(update={"role": "workflow", "graphs": ()}),
        request.model_copy(
            update={
                "input": user_input(told),
                "origin": TaskOrigin(mode="build"),
                "strategy": "reject",
            }
        ),
        commission=NewExecution(
            workflow.outline, workflow.steps, given, order.workflow, version, pins
        ),
    )


async def cron_workflow_submission(
    core: Core, caller: Caller, target: Target, request: RunRequest
) -> Submission | None:
    """A cron on a stored orchestrator runs a workflow if its input names one."""
    given = request.input
    if not (isinstance(given, dict) and "workflow" in given) or await core.compiler.code_name(
        target
    ):
        return None
    order = Order.of(given, "input")
    plain = RunRequest(metadata=request.metadata, webhook=request.webhook)
    return await building(core, caller, target, order, plain)


async def _plan_of(
    core: Core, caller: Caller, conversation: UUID | None, version: int | None = None
) -> stored.Artifact:
    if conversation:
        await threads.get(core.db, caller, conversation)
        return await artifacts.get(core.db, conversation, "plan", version)
    raise InvalidError("conversation_id", "name one that has a plan, or set payload.workflow")


async def _pins(
    core: Core, caller: Caller, leader: Target, workflow: Workflow, slug: str | None
) -> dict[str, Any]:
    nested = await check_uses(core.db, caller.org, workflow, slug, core.user_code.graphs)
    every = [*workflow.steps, *(step for each in nested.values() for step in each.spec.steps)]
    names = {name for _, name in agents_named(every)}
    if any(step.feedback == "replan" for _, step in walk(every)):
        names.update(await _members(core, leader))
    pins: dict[str, Any] = {
        f"workflow {name}": {"version": each.version, "spec": each.spec.dump()}
        for name, each in nested.items()
    }
    for name in sorted(names):
        pins[f"agent {name}"] = (await core.compiler.target(caller.org, name)).for_new_task()
    return pins


async def default_orchestrator(core: Core, caller: Caller, saved: SavedWorkflow) -> str:
    """For a caller that names only the workflow."""
    if saved.spec.orchestrator:
        return saved.spec.orchestrator
    found = await agents.search(
        core.db, caller.org, text="", capabilities=["orchestrator"], after="", limit=1
    )
    if not found:
        raise ConflictError(f"No orchestrator can run {saved.slug}. Save one, and name it there.")
    return found[0].slug
