"""`interlock rehearse`: see what a draft would do differently in an agent's past tasks."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from interlock.server.cli.client import Api, printable, segment, with_api

_POLL_SECONDS = 0.25
_TASKS_SHOWN = 20
_LINE_CHARACTERS = 200


@click.command()
@click.argument("agent")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--last", type=int, default=50, show_default=True, help="How many tasks.")
@click.option("--model", help="Try this model for every agent, as provider:name.")
@click.option("--tokens", type=int, help="The most tokens to spend. Default: 2,000,000.")
@click.option("--usd", type=float, help="The most US dollars to spend.")
@click.option("--allow-rewording", is_flag=True, help="Exit with 0 if only answers would change.")
@with_api(needs_worker=True)
def rehearse(
    api: Api,
    agent: str,
    file: Path | None,
    last: int,
    model: str | None,
    tokens: int | None,
    usd: float | None,
    allow_rewording: bool,
) -> None:
    """Run AGENT's latest tasks on the draft in FILE, and say what would change.

    No call is made, and nothing is saved. FILE may be a folder of a team's drafts, or a project.
    The exit code is 1 if a task would change, or if not every task was tried or none compared.
    """
    if file is None and model is None:
        raise click.UsageError("Give a FILE, or --model.")
    body = {"last": last, "model": model, "wait": False} | (_drafts(agent, file) if file else {})
    if tokens is not None or usd is not None:
        body["budget"] = {"tokens": tokens, "usd": usd}
    report = _follow(api, api.call("POST", f"/api/agents/{segment(agent)}/rehearse", json=body))
    for line in _lines(report):
        click.echo(printable(line))
    if report["status"] != "completed":
        raise click.ClickException(f"Only {report['done']} of {report['total']} tasks were tried.")
    changed = report["changed"] - (report["answers_only"] if allow_rewording else 0)
    if changed or not report["same"] + report["changed"]:
        raise click.exceptions.Exit(1)


def _drafts(agent: str, path: Path) -> dict[str, Any]:
    """Return the request's `spec` and `team`. A file's only spec is the agent's, by any name."""
    from interlock.state.specs.agent_files import read_agents
    from interlock.state.specs.agent_parsing import dump_spec

    if (path / "agents").is_dir():
        note = "Only the project's agents are drafts. Policies and connections are the saved ones."
        click.echo(f"! {note}", err=True)
        path /= "agents"
    found = read_agents(path)
    specs = {slug: dump_spec(spec) for slug, spec in found.items()}
    if path.is_file() and len(specs) == 1:
        return {"spec": specs.popitem()[1]}
    return {"spec": specs.pop(agent, None), "team": specs}


def _follow(api: Api, report: dict[str, Any]) -> dict[str, Any]:
    """Return the report once the rehearsal has ended. Ctrl-C cancels it."""
    url = f"/api/rehearsals/{report['id']}"
    stderr = sys.stderr
    is_hidden = not (stderr.isatty() and report["total"])
    try:
        with click.progressbar(length=report["total"], file=stderr, hidden=is_hidden) as progress:
            while report["status"] == "running":
                time.sleep(_POLL_SECONDS)
                report = api.call("GET", url, params={"limit": _TASKS_SHOWN})
                progress.update(report["done"] - progress.pos)
    except KeyboardInterrupt:
        report = api.call("POST", f"{url}/cancel")
    return report


def _verdict(report: dict[str, Any]) -> str:
    compared = report["same"] + report["changed"]
    if not compared:
        return "No task could be compared."
    reworded = report["answers_only"]
    how = f", {reworded} of them only in the answer" if reworded else ""
    return f"{report['changed']} of {compared} tasks would change{how}."


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield _verdict(report)
    yield from (f"  {finding['text']}" for finding in report["findings"])
    shown = report["items"][:_TASKS_SHOWN]
    for item in shown:
        yield ""
        yield _one_line(f"{item['user']}: {item['message']}") + f"  ({item['task_id']})"
        for change in item["changes"]:
            yield f"  {change['summary']}"
            for sign, side in (("-", "before"), ("+", "after")):
                if change[side]:
                    yield f"    {sign} {_one_line(change[side])}"
    if rest := report["changed"] - len(shown):
        yield f"\nThe other {rest} are at /api/rehearsals/{report['id']}."
    yield ""
    yield from report["notes"]
    cost = report["cost"]
    if cost["before"]["tokens"] or cost["after"]["tokens"]:
        yield f"Cost: {_amount(cost['before'])} before, {_amount(cost['after'])} after."
    yield f"This rehearsal used {_amount(cost['spent'])}."


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…"


def _amount(cost: dict[str, Any]) -> str:
    tokens = f"{cost['tokens']:,} tokens"
    return f"{tokens} (${cost['usd']:.4g})" if cost["usd"] else tokens
