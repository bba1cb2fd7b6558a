"""Where a run comes from: a LangGraph client, a task, a workflow's step or a workspace turn.

In code each kind is a class with only its own fields. In the database those fields lie flat in the
run's `request`, where SQL reads some of them. `origin_from_stored` and `origin_to_stored` are the
only code that knows both forms.
"""

from collections.abc import Mapping
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel

TaskMode = Literal["converse", "plan", "build"]
ArtifactAction = Literal["read", "list", "edit", "set_current", "delete"]


class ClientOrigin(BaseModel, frozen=True):
    """A LangGraph client asked for the run, itself or through a cron."""


class TaskOrigin(BaseModel, frozen=True):
    """The run belongs to a task that a user started."""

    mode: TaskMode
    brief: str = ""
    """What the mode asks of every agent of the task, such as the plan to follow."""
    action: ArtifactAction | None = None
    """What the task did to an artifact, if it ran no graph."""


class StepOrigin(BaseModel, frozen=True):
    """The run belongs to a task that a workflow's step started and waits for."""

    execution_id: UUID
    step_id: str
    charged_to: UUID
    """The task of the outermost execution, whose usage includes this one's."""
    brief: str = ""
    """What the workflow asks of every agent of the task."""


class WorkspaceTurn(BaseModel, frozen=True):
    """The run is an agent's turn in a workspace."""

    workspace_id: UUID
    agent: str
    charged_to: UUID
    """The first task of the exchange, whose usage includes this one's."""
    brief: str = ""
    """What the agent is told about the workspace and its own part in it."""
    replay: bool = False
    """The turn is in a replay of an earlier conversation."""
    from_agent: bool = False
    """It answers an agent's message, not a person's."""
    chosen: bool = False
    """The message named nobody, and the workspace's policy chose this agent."""


Origin = ClientOrigin | TaskOrigin | StepOrigin | WorkspaceTurn

FROM_CLIENT = ClientOrigin()
PART_MODE: TaskMode = "converse"
"""The mode of every step's task and of every workspace turn."""


def origin_from_stored(request: Mapping[str, Any]) -> Origin:
    """Return the origin that the fields of a stored request describe."""
    brief = request.get("brief", "")
    if turn := request.get("turn"):
        return WorkspaceTurn(**turn, charged_to=request["charged_to"], brief=brief)
    if step := request.get("step_of"):
        execution_id, step_id = step
        return StepOrigin(
            execution_id=execution_id,
            step_id=step_id,
            charged_to=request["charged_to"],
            brief=brief,
        )
    if mode := request.get("mode"):
        return TaskOrigin(mode=mode, brief=brief, action=request.get("action"))
    return FROM_CLIENT


def origin_to_stored(origin: Origin) -> dict[str, Any]:
    """Return the fields that stand for an origin in a stored request. Empty ones are left out."""
    fields: dict[str, Any]
    if isinstance(origin, ClientOrigin):
        return {}
    if isinstance(origin, TaskOrigin):
        fields = {"mode": origin.mode, "action": origin.action, "brief": origin.brief}
    else:
        fields = {"mode": PART_MODE, "brief": origin.brief, "charged_to": origin.charged_to}
        if isinstance(origin, StepOrigin):
            fields["step_of"] = [origin.execution_id, origin.step_id]
        else:
            fields["turn"] = origin.model_dump(
                exclude={"charged_to", "brief"}, exclude_defaults=True
            )
    return {name: value for name, value in fields.items() if value}
