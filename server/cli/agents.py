"""`interlock agents`"""

from pathlib import Path

import click
import yaml

from interlock.server.cli.client import Api, printable, with_api
from interlock.state.agent_files import read_agents
from interlock.state.specs import READ_ONLY, dump_spec


@click.group()
def agents() -> None:
    """Import, export and list agents."""


@agents.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@with_api()
def import_agents(api: Api, path: Path) -> None:
    """Save the agents in a file or folder: all of them, or none."""
    specs = {slug: dump_spec(spec) for slug, spec in read_agents(path).items()}
    for agent in api.call("POST", "/api/agents", json={"agents": specs})["items"]:
        click.echo(f"{agent['slug']} is at version {agent['version']}")


@agents.command("export")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False))
@with_api()
def export_agents(api: Api, folder: Path) -> None:
    """Write the organisation's agents to a folder, one YAML file each."""
    for agent in api.items("/api/agents"):
        if agent["org"] == api.org:
            spec = {key: value for key, value in agent.items() if key not in READ_ONLY}
            path = folder / f"{agent['slug']}.yaml"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                path.write_text(yaml.safe_dump(spec, sort_keys=False, allow_unicode=True), "utf-8")
            except OSError as error:
                raise click.FileError(str(path), error.strerror) from None
            click.echo(path)


@agents.command("list")
@with_api()
def list_agents(api: Api) -> None:
    """List the agents that you can talk to."""
    for agent in api.items("/api/agents"):
        about = " ".join(printable(agent.get("description", "")).split())
        click.echo(f"{agent['slug']:<24} {agent['type']:<13} v{agent['version']:<4} {about}")
