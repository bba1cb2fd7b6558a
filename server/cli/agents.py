"""`interlock agents`: import, export, list, disable and enable stored agents."""

from pathlib import Path
from typing import Any

import click

from interlock.server.cli.client import Api, printable, segment, with_api
from interlock.server.cli.project.exporting import fetch_documents, writing_files


@click.group()
def agents() -> None:
    """Import, export, list, disable and enable agents."""


@agents.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@with_api()
def import_agents(api: Api, path: Path) -> None:
    """Save the agents in a file or folder, with their documents: all of them, or none."""
    from interlock.server.cli.project.sending import Sender
    from interlock.state.projects.folder import Project
    from interlock.state.specs.agent_files import read_agent_files

    found = read_agent_files(path)
    for sentence in found.unread:
        click.echo(printable(sentence), err=True)
    project = Project(path)
    project.add_agents(path, found)
    applied = Sender(api, project, environ={}).send()
    for item in applied["items"]:
        click.echo(f"{item['name']} is at version {item['version']}")
    for sentence in applied["warnings"]:
        click.echo(printable(sentence), err=True)


@agents.command("export")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), required=False)
@with_api()
def export_agents(api: Api, folder: Path | None) -> None:
    """Write the organisation's agents to a folder, or else print them as one YAML list."""
    from interlock.state.base import yaml_values
    from interlock.state.specs.agent_files import write_agent

    exported = api.call("GET", "/api/project")
    if folder is None:
        entries = [{"slug": slug, **spec} for slug, spec in exported["agents"].items()]
        click.echo(yaml_values.dump(entries), nl=False)
        if exported["documents"]:
            click.echo("Documents are left out. Name a folder to export them too.", err=True)
        return
    for slug, spec in exported["agents"].items():
        with writing_files():
            click.echo(write_agent(folder, slug, spec, fetch_documents(api, exported, slug)))


@agents.command("list")
@click.argument("words", nargs=-1)
@with_api()
def list_agents(api: Api, words: tuple[str, ...]) -> None:
    """List the agents that you can see, or those that match all the words."""
    for agent in api.items("/api/agents", q=" ".join(words)):
        description = " ".join(printable(agent.get("description", "")).split())
        line = f"{agent['slug']:<24} {agent['type']:<13} v{agent['version']:<4}"
        click.echo(f"{line}{_disabled_suffix(agent)} {description}")


@agents.command()
@with_api()
def tree(api: Api) -> None:
    """Show who is on whose team."""

    def print_team(agent: dict[str, Any], indent: str) -> None:
        click.echo(f"{indent}{agent['slug']}{_disabled_suffix(agent)}")
        for member in agent["members"]:
            print_team(member, indent + "  ")

    for root in api.items("/api/hierarchy"):
        print_team(root, "")


def _disabled_suffix(agent: dict[str, Any]) -> str:
    return " (disabled)" if agent["status"] == "disabled" else ""


@agents.command()
@click.argument("slug")
@with_api()
def disable(api: Api, slug: str) -> None:
    """Refuse the agent's new tasks, and route nothing to it."""
    api.call("POST", f"/api/agents/{segment(slug)}/disable")
    click.echo(f"{slug} is disabled")


@agents.command()
@click.argument("slug")
@with_api()
def enable(api: Api, slug: str) -> None:
    """Let a disabled agent take tasks again."""
    api.call("POST", f"/api/agents/{segment(slug)}/enable")
    click.echo(f"{slug} is enabled")
