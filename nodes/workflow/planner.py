"""The model turns a request into a plan, which has the shape of a workflow."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from interlock.nodes.model import briefed, chat_of
from interlock.nodes.scope import Node, current_scope
from interlock.nodes.workflow.errands import ErrandState
from interlock.nodes.workflow.replan import merged
from interlock.state.errors import InvalidError
from interlock.state.graph import last_request
from interlock.state.specs import AgentSpec
from interlock.state.stores import executions, workflows
from interlock.state.workflows.spec import Workflow, parse_workflow
from interlock.state.workflows.uses import check_agents, check_nesting

_MAX_PLANNED = 50
_MAX_BRIEF = 4
_FORM = """Reply with only JSON: {"steps": [...]}. Each step has a short lower-case `id` of its \
own, and `needs`, the ids of the earlier steps whose output it uses. A step is one of:
- work for a member: {"id": "draft", "agent": "<member>", "input": "what to do", "needs": []}
- a checkpoint for a person, before anything is sent or changed: \
{"id": "review", "approval": {}, "question": "what to decide", "needs": ["draft"]}
- a sub-project: {"id": "launch", "steps": [<steps>], "needs": ["review"]}"""
_NESTED_FORM = '- a template: {"id": "x", "workflow": "<template>", "inputs": {...}, "needs": []}'


@dataclass(frozen=True)
class Planner:
    slug: str
    spec: AgentSpec
    members: Mapping[str, str]
    """What each can do, by slug."""

    async def propose(
        self,
        request: str,
        templates: Mapping[str, Workflow],
        known: Mapping[str, Workflow],
        members: Mapping[str, str],
        build: Callable[[list[dict[str, Any]]], Workflow],
    ) -> list[dict[str, Any]]:
        """Steps that `build` accepts. The model is told of each fault, a few times at most."""
        if not members:
            raise InvalidError("team", f"{self.slug} has no team to plan for")

        def check(reply: dict[str, Any]) -> str | None:
            try:
                check_nesting(build(_completed(reply["steps"])).steps, known, None)
            except InvalidError as error:
                return str(error)
            return None

        chat = chat_of(self.slug, self.spec.model)
        told: list[BaseMessage] = briefed(self._instructions(members, templates))
        schema = _schema(list(members), list(known), brief=chat.is_built_in)
        reply = await chat.structured([*told, HumanMessage(request)], "plan", schema, check)
        return _completed(reply["steps"])

    def _instructions(self, members: Mapping[str, str], templates: Mapping[str, Workflow]) -> str:
        parts = [
            self.spec.instructions,
            getattr(self.spec, "knowledge", ""),
            "Plan the user's request as a few steps for your team. Do not carry it out.",
            "Your team:\n" + "\n".join(f"- {slug}: {about}" for slug, about in members.items()),
            f"{_FORM}\n{_NESTED_FORM}" if templates else _FORM,
            *(f"The template {slug}: {_sketch(each)}" for slug, each in templates.items()),
        ]
        return "\n\n".join(filter(None, parts))


def _sketch(template: Workflow) -> str:
    """Enough to use it or to follow it."""
    steps: list[dict[str, Any]] = [
        step.model_dump(include={"id", "agent", "workflow", "needs"}, exclude_defaults=True)
        | ({"approval": {}} if step.approval else {})
        for step in template.steps[:_MAX_PLANNED]
    ]
    inputs = {each.name: each.options or each.type for each in template.inputs}
    return f"{template.description} {json.dumps({'inputs': inputs, 'steps': steps})}"


def _schema(members: list[str], templates: list[str], *, brief: bool) -> dict[str, Any]:
    """Sub-projects go one level deep: not every provider takes a schema that refers to itself.

    The built-in model repeats itself for minutes unless the schema is `brief`, and so ends it.
    """
    most = _MAX_BRIEF if brief else _MAX_PLANNED
    text = {"type": "string"} | ({"maxLength": 120} if brief else {})
    name = {"type": "string", "pattern": "^[a-z0-9_-]{1,30}$" if brief else "^[a-z0-9_-]+$"}
    needs = {"type": "array", "items": name, "maxItems": most}

    def kind(*required: str, **fields: Any) -> dict[str, Any]:
        properties = {"id": name, **fields, "needs": needs}
        return {"type": "object", "properties": properties, "required": ["id", *required]}

    def list_of(*kinds: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": {"anyOf": kinds}, "minItems": 1, "maxItems": most}

    nothing = {"type": "object", "properties": {}, "additionalProperties": True}
    kinds = [
        kind("agent", agent={"enum": members}, input=text),
        kind("approval", approval={"type": "object", "properties": {}}, question=text),
        *([kind("workflow", workflow={"enum": templates}, inputs=nothing)] if templates else []),
    ]
    steps = list_of(*kinds) if brief else list_of(*kinds, kind("steps", steps=list_of(*kinds)))
    schema = {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}
    return dict(json.loads(json.dumps(schema)))


def _completed(steps: list[dict[str, Any]], inner: bool = False) -> list[dict[str, Any]]:
    """Write in what models leave out: where a step's material comes from, and who decides."""
    done = []
    for step in map(dict, steps):
        told, needs = step.get("input"), step.get("needs", [])
        if step.get("approval") == {}:
            asker = current_scope().run.caller.id
            step["approval"] = {"roles": ["approver", "admin"], "users": [asker]}
        elif isinstance(step.get("steps"), list):
            step["steps"] = _completed(step["steps"], inner=True)
        if isinstance(told, str) and "{{" not in told:
            names = (need if need.isidentifier() else json.dumps(need) for need in needs)
            slots = [f"{{{{ steps.{name}.output }}}}" for name in names]
            step["input"] = "\n\n".join([told, *(slots or ["{{ message }}"] * inner)])
        done.append(step)
    return done


def plan(planner: Planner) -> Node:
    async def make(state: Any) -> dict[str, Any]:
        scope, request = current_scope(), last_request(state)
        wanted = planner.spec.workflows
        found = await workflows.with_nested(scope.db, scope.run.caller.org, set(wanted))
        if missing := set(wanted) - found.keys():
            raise InvalidError("workflows", f"there is no workflow {min(missing)!r}")
        known = {slug: saved.spec for slug, saved in found.items()}
        directions = [{"name": n, "default": v} for n, v in state.get("directions", {}).items()]

        def build(steps: list[dict[str, Any]]) -> Workflow:
            made = parse_workflow(
                {"description": request, "directions": directions, "steps": steps}
            )
            check_agents(made.steps, planner.members, " on the team")
            return made

        templates = {slug: known[slug] for slug in wanted}
        steps = await planner.propose(request, templates, known, planner.members, build)
        content = json.dumps(build(steps).dump(), indent=2, ensure_ascii=False)
        return {"messages": [AIMessage(content)]}

    return make


def replan(planner: Planner) -> Node:
    """Only what the task pinned when it began can be used."""

    async def make(state: ErrandState) -> dict[str, Any]:
        scope, errand = current_scope(), state["errand"]
        root = await executions.find(scope.db, scope.run.request.charged_to or scope.run.task_id)
        agents = await executions.pinned_agents(scope.db, root) if root else {}
        known = await executions.pinned_workflows(scope.db, root) if root else {}
        members = {slug: planner.members.get(slug, slug) for slug in agents}
        request = (
            f"The project:\n{errand['project']}\n\n"
            f"These steps stay, and yours may need them: {[s['id'] for s in errand['kept']]}\n\n"
            f"At {errand['at']} a person saw:\n{errand['reviewed']}\n\n"
            f"Their feedback:\n{last_request(state)}\n\n"
            "Plan the rest anew, in the place of these steps. Keep the checkpoints among them.\n"
            f"{json.dumps(errand['rest'])}"
        )

        def build(steps: list[dict[str, Any]]) -> Workflow:
            whole = merged(errand, steps, known)
            check_agents(whole.steps, members, " in this project")
            return whole

        steps = await planner.propose(request, known, known, members, build)
        return {"result": steps, "messages": [AIMessage(json.dumps({"steps": steps}))]}

    return make
