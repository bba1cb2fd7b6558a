"""What `demo` starts with: a team that needs no account, and a project team with its templates."""

from pathlib import Path

from interlock.server.core import Core
from interlock.server.workflows import parse_as, save_workflow
from interlock.state.agent_files import read_agents
from interlock.state.caller import Caller
from interlock.state.db.pool import Transaction
from interlock.state.documents import read_document
from interlock.state.stores import agents, connections, milestones, workspaces
from interlock.state.stores.connections import ConnectionSpec
from interlock.state.workspaces import Template

ORG = "demo"
LEADER = "concierge"
_WORKSPACE = {
    "description": "Ask about Interlock, draft a notice, and post it once someone approves.",
    "agents": [{"slug": slug} for slug in ("guide", "writer", "announcer", "noticeboard")],
}
_TEN_YEARS = 10 * 365 * 24 * 3600


async def install_starter_team(core: Core) -> None:
    """Once per database: what a user then changes or deletes stays that way."""
    here = Path(__file__).parent

    async def install(tx: Transaction) -> None:
        if await milestones.reach(tx, "starter team"):
            specs = read_agents(here / "team") | read_agents(here / "projects")
            await agents.save(tx, ORG, specs, by="interlock")
            for path in sorted((here / "workflows").glob("*.yaml")):
                template = parse_as(path.stem, read_document(path).data)
                await save_workflow(core, tx, ORG, path.stem, template, by="interlock")
            await workspaces.save_template(tx, ORG, "starter", Template.parse(_WORKSPACE))

    await core.db.transact(install)


async def connect_noticeboard(core: Core, url: str) -> None:
    """At every start, because the server's address can change."""
    token = core.tokens.issue(Caller("noticeboard", ORG), _TEN_YEARS)
    spec = ConnectionSpec(kind="http", url=f"{url}/store", headers={"X-Api-Key": token})
    vault = core.clients.vault
    await core.db.transact(
        lambda tx: connections.save(tx, vault, ORG, "noticeboard", spec, by=None)
    )
