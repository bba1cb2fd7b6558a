"""The model turns a request into a plan, which has the shape of a workflow."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.orchestrator_tasks import OrchestratorTaskState
from interlock.nodes.prompts.messages import briefed
from interlock.nodes.prompts.plan_forms import MAX_PLANNED, ChainForm, GraphForm
from interlock.nodes.run_context import Node, current_run_context
from interlock.state.base.errors import InvalidError
from interlock.state.graph import last_request
from interlock.state.scheduler.replan import merge_plan
from interlock.state.specs.agents import AgentSpec
from interlock.state.stores.workflows import executions, workflows
from interlock.state.workflows.parsing import parse_workflow
from interlock.state.workflows.spec import Workflow
from interlock.state.workflows.uses import check_agents, check_nesting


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
        taken: Collection[str] = (),
    ) -> list[dict[str, Any]]:
        """Steps that `build` accepts. The model is told of each fault, a few times at most."""
        if not members:
            raise InvalidError("team", f"{self.slug} has no team to plan for")
        chat = metered_chat(self.slug, self.spec.model)
        form = ChainForm() if chat.is_built_in else GraphForm()

        def steps_of(reply: dict[str, Any]) -> list[dict[str, Any]]:
            return _completed(form.steps(reply["steps"], taken))

        def check(reply: dict[str, Any]) -> str | None:
            try:
                check_nesting(build(steps_of(reply)).steps, known, None)
            except InvalidError as error:
                return str(error)
            return None

        words = form.words(templates=bool(templates))
        told: list[BaseMessage] = briefed(self._instructions(members, templates, words))
        schema = form.schema(list(members), list(known))
        reply = await chat.structured([*told, HumanMessage(request)], "plan", schema, check)
        return steps_of(reply)

    def _instructions(
        self, members: Mapping[str, str], templates: Mapping[str, Workflow], form: str
    ) -> str:
        parts = [
            self.spec.instructions,
            getattr(self.spec, "knowledge", ""),
            "Plan the user's request as a few steps for your team. Do not carry it out.",
            "Your team:\n" + "\n".join(f"- {slug}: {about}" for slug, about in members.items()),
            form,
            *(f"The template {slug}: {_sketch(each)}" for slug, each in templates.items()),
        ]
        return "\n\n".join(filter(None, parts))


def _sketch(template: Workflow) -> str:
    """Enough to use it or to follow it."""
    steps: list[dict[str, Any]] = [
        step.model_dump(include={"id", "agent", "workflow", "needs"}, exclude_defaults=True)
        | ({"approval": {}} if step.approval else {})
        for step in template.steps[:MAX_PLANNED]
    ]
    inputs = {each.name: each.options or each.type for each in template.inputs}
    return f"{template.description} {json.dumps({'inputs': inputs, 'steps': steps})}"


def _completed(steps: list[dict[str, Any]], inner: bool = False) -> list[dict[str, Any]]:
    """Write in what models leave out: where a step's material comes from, and who decides."""
    done = []
    for step in map(dict, steps):
        told, needs = step.get("input"), step.get("needs", [])
        if step.get("approval") == {}:
            asker = current_run_context().run.caller.id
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
        scope, request = current_run_context(), last_request(state)
        wanted = planner.spec.workflows
        found = await workflows.with_nested(scope.db, scope.run.caller.org, set(wanted))
        if missing := set(wanted) - found.keys():
            raise InvalidError("workflows", f"there is no workflow {min(missing)!r}")
        known = {slug: saved.spec for slug, saved in found.items()}
        description = state.get("description", request)
        directions = [{"name": n, "default": v} for n, v in state.get("directions", {}).items()]

        def build(steps: list[dict[str, Any]]) -> Workflow:
            made = parse_workflow(
                {"description": description, "directions": directions, "steps": steps}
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

    async def make(state: OrchestratorTaskState) -> dict[str, Any]:
        scope, errand = current_run_context(), state["errand"]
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
            whole = merge_plan(errand, steps, known)
            check_agents(whole.steps, members, " in this project")
            return whole

        taken = {each["id"] for each in (*errand["kept"], *errand["rest"])}
        steps = await planner.propose(request, known, known, members, build, taken)
        return {"result": steps, "messages": [AIMessage(json.dumps({"steps": steps}))]}

    return make
