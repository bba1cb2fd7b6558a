"""`interlock chat`"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any
from uuid import UUID, uuid4

import click
import httpx2

from interlock.server.cli.approvals import describe, parse_arguments, send_decision
from interlock.server.cli.client import Api, checked, printable, segment, with_api

_RECONNECTS = 30


@click.command()
@click.argument("agent")
@click.argument("message", required=False)
@click.option("--conversation", type=click.UUID, help="Continue this conversation.")
@click.option("--sticky", is_flag=True, help="Stay with the first member that answers.")
@with_api(runs=True)
def chat(
    api: Api, agent: str, message: str | None, conversation: UUID | None, sticky: bool
) -> None:
    """Talk to AGENT: one MESSAGE, or a conversation until Ctrl-D."""
    path = f"/agent-to-agent/{segment(api.org)}/{segment(agent)}/tasks"
    request = {
        "conversation_id": str(conversation or uuid4()),
        "metadata": {} if sticky else {"current_sub_agent": None},
        "wait": False,
    }
    for text in [message] if message is not None else _typed_lines():
        task = api.call("POST", path, json=request | {"message": text})
        task = _follow(api, f"{path}/{task['task_id']}")
        if task["status"] == "failed":
            failure = click.ClickException(printable(task["error"]))
            if message is not None:
                raise failure
            failure.show()


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line
        except EOFError:
            return


def _follow(api: Api, path: str) -> Any:
    """Stream a task through its pauses, for as long as they are this user's to decide."""
    last_id = ""
    while True:
        last_id, task, approvals = _print_stream(api, path, last_id)
        if by := task["metadata"].get("resolvedByDisplayName"):
            click.secho(printable(f"Resolved by {by}"), dim=True)
        if task["status"] != "input_required":
            return task
        if not any([_ask(api, approval) for approval in approvals]):  # noqa: C419 (ask them all)
            return task


def _print_stream(api: Api, path: str, last_id: str) -> tuple[str, Any, list[Any]]:
    approvals, mid_line = [], False
    for _ in range(_RECONNECTS):
        try:
            for name, event_id, data in _events(api, path, last_id):
                last_id = event_id
                if name == "token":
                    click.echo(printable(data["text"]), nl=False)
                    mid_line = True
                elif name == "step" and data.get("notice"):
                    click.secho(printable(data["notice"]), dim=True, err=True)
                elif name == "approval":
                    approvals.append(data)
                elif name in {"reset", "done"} and mid_line:
                    click.echo()
                    mid_line = False
                if name == "done":
                    return last_id, data, approvals
        except httpx2.TransportError:
            time.sleep(1)
    raise click.ClickException(f"Lost the server. The task goes on: GET {path}")


def _events(api: Api, path: str, last_id: str) -> Iterator[tuple[str, str, Any]]:
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with api.http.stream("GET", f"{path}/stream", headers=headers) as response:
        for event in httpx2.EventSource(checked(response)):
            if event.data:
                yield event.event, event.id, json.loads(event.data)


def _ask(api: Api, approval: dict[str, Any]) -> bool:
    """True if it no longer waits."""
    click.echo(f"Approval needed: {describe(approval)}")
    while approval["allowed_decisions"]:
        try:
            if decision := _prompt(approval["allowed_decisions"]):
                approval = send_decision(api, approval["id"], digest=approval["digest"], **decision)
            break
        except click.Abort:  # no terminal, or Ctrl-D
            click.echo()
            break
        except click.ClickException as refusal:  # bad arguments, or somebody else came first
            refusal.show()
            approval = api.call("GET", f"/api/approvals/{approval['id']}")
            click.echo(describe(approval))
    if approval["status"] == "pending":
        click.echo(f"It waits for a decision: interlock approvals approve {approval['id']}")
    return bool(approval["status"] != "pending")


def _prompt(allowed: list[str]) -> dict[str, Any] | None:
    words = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject", "later": "later"}
    words |= {name: name for name in allowed}
    offered = ["y", "n", *(name for name in allowed if name in {"edit", "respond"}), "later"]
    choice = click.prompt(
        f"Approve? [{'/'.join(offered)}]",
        type=click.Choice(words, case_sensitive=False),
        show_choices=False,
    )
    match words[choice]:
        case "edit":
            return {"type": "edit", "args": click.prompt("Arguments", value_proc=parse_arguments)}
        case "respond":
            return {"type": "respond", "message": click.prompt("Your answer")}
        case "later":
            return None
        case kind:
            return {"type": kind}
