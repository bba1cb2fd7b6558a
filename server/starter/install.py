"""Installing the starter agents, workflows and workspace template from their files."""

from pathlib import Path

from interlock.server.core import Core
from interlock.server.starter.upgrade import AUTHOR, upgrade_team
from interlock.server.workflows.saving import parse_as, save_workflow
from interlock.state.base.documents import read_document
from interlock.state.db.pool import Transaction
from interlock.state.specs.agent_files import read_agents
from interlock.state.specs.workspaces import Template
from interlock.state.stores.agents import agents, milestones
from interlock.state.stores.workspaces import templates

ORG = "demo"
_WORKSPACE = {
    "description": "Ask about Interlock, draft a notice, and post it once someone approves.",
    "agents": [{"slug": slug} for slug in ("guide", "writer", "announcer", "noticeboard")],
}


async def install_starter_team(core: Core) -> None:
    """Save the starter agents, workflows and workspace template, or upgrade an earlier team.

    Each happens once per database, so what a user then changes or deletes stays that way.
    """
    here = Path(__file__).parent

    async def install(tx: Transaction) -> None:
        if await milestones.record_once(tx, "starter team"):
            specs = read_agents(here / "team") | read_agents(here / "projects")
            await agents.save(tx, ORG, specs, by=AUTHOR)
            for path in sorted((here / "workflows").glob("*.yaml")):
                template = parse_as(path.stem, read_document(path).data)
                await save_workflow(core, tx, ORG, path.stem, template, by=AUTHOR)
            await templates.save(tx, ORG, "starter", Template.parse(_WORKSPACE))
        if await milestones.record_once(tx, "starter team, second edition"):
            await upgrade_team(tx, ORG, read_agents(here / "team"))

    await core.db.transact(install)
