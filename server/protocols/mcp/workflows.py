"""The caller's workflows, as tools."""

from typing import Any

from interlock.server.protocols.mcp.calls import Host, Tool
from interlock.server.tasks.start import TaskRequest, start_task
from interlock.server.workflows.starting import default_orchestrator
from interlock.state.records.runs import Run
from interlock.state.stores.workflows import workflows
from interlock.state.stores.workflows.workflows import SavedWorkflow
from interlock.state.workflows.inputs import schema_of

_PREFIX = "Workflow_"  # it has a capital, so no agent's slug can hide one
_PAGE = 200


def _tool(saved: SavedWorkflow) -> Tool:
    async def run(host: Host, arguments: dict[str, Any], metadata: dict[str, Any]) -> Run:
        payload = {key: value for key, value in arguments.items() if key != "message"}
        asked = TaskRequest.parse(
            {
                "mode": "build",
                "message": arguments.get("message"),
                "payload": payload | {"workflow": saved.slug},
                "metadata": metadata,
            }
        )
        agent = await default_orchestrator(host.core, host.caller, saved)
        return await start_task(host.core, host.caller, host.caller.org, agent, asked)

    spec = saved.spec
    parts = {"inputs": schema_of(spec.inputs), "directions": schema_of(spec.directions)}
    schema = {
        "type": "object",
        "properties": {"message": {"type": "string", "description": "What it is run for."}}
        | {name: part for name, part in parts.items() if part["properties"]},
        "required": ["inputs"] if parts["inputs"]["required"] else [],
    }
    about = spec.description or f"The workflow {saved.slug}."
    return Tool(_PREFIX + saved.slug, spec.name or saved.slug, about, schema, run)


class Workflows:
    async def page(self, host: Host, after: str) -> tuple[list[Tool], str | None]:
        found = await workflows.search(host.core.db, host.caller.org, after=after, limit=_PAGE)
        return [_tool(each) for each in found], found[-1].slug if len(found) == _PAGE else None

    async def find(self, host: Host, name: str) -> Tool | None:
        if not name.startswith(_PREFIX):
            return None
        found = await workflows.find(host.core.db, host.caller.org, [name.removeprefix(_PREFIX)])
        return next(map(_tool, found.values()), None)
