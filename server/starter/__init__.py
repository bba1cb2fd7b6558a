"""What `demo` starts with: a team that needs no account, and a project team with its templates."""

from contextlib import suppress
from pathlib import Path

from interlock.server.auth.tokens import Tokens
from interlock.server.core import Core
from interlock.server.starter.upgrade import upgrade_team
from interlock.server.workflows.saving import parse_as, save_workflow
from interlock.state.base.caller import Caller
from interlock.state.base.documents import read_document
from interlock.state.base.errors import NotFoundError
from interlock.state.base.secrets import secret_keys
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Transaction
from interlock.state.specs.agent_files import read_agents
from interlock.state.specs.workspaces import Template
from interlock.state.stores.access import connections
from interlock.state.stores.access.connections import Connection, ConnectionSpec
from interlock.state.stores.agents import agents, milestones
from interlock.state.stores.workspaces import templates

ORG = "demo"
_WORKSPACE = {
    "description": "Ask about Interlock, draft a notice, and post it once someone approves.",
    "agents": [{"slug": slug} for slug in ("guide", "writer", "announcer", "noticeboard")],
}
_BOARD = "noticeboard"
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
            await templates.save(tx, ORG, "starter", Template.parse(_WORKSPACE))
        if await milestones.reach(tx, "starter team, second edition"):
            await upgrade_team(tx, ORG, read_agents(here / "team"))

    await core.db.transact(install)


def noticeboard_connection(settings: Settings, url: str) -> Connection:
    """Return the connection by which the starter team reaches the store of the server at `url`.

    A process that serves passes it to `open_core`, and so calls itself.
    """
    token = Tokens(*secret_keys(settings)).issue(Caller(_BOARD, ORG), _TEN_YEARS)
    return Connection(_BOARD, f"{url}/store", {"X-Api-Key": token}, trusted=True)


async def save_noticeboard(core: Core, board: Connection, *, passing: bool = False) -> None:
    """Store the noticeboard's connection, at every start, because the server's address can change.

    A process that only works calls the server that started last, unless that is a `passing` one,
    which a command has started for the moment.
    """
    spec = ConnectionSpec(kind="http", url=board.url, headers=board.headers)
    if passing:
        with suppress(NotFoundError):
            await connections.summary(core.db, ORG, _BOARD)
            return
    vault = core.vault
    await core.db.transact(lambda tx: connections.save(tx, vault, ORG, _BOARD, spec, by=None))
