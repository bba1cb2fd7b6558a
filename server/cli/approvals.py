"""`interlock approvals`"""

import json
from typing import Any

import click

from interlock.server.cli.client import Api, printable, segment, with_api

_id = click.argument("approval_id", metavar="ID")
_message = click.option("--message", "-m", help="A note for the record and the requester.")
_digest = click.option("--digest", help="As listed. A vote on an edited approval needs it.")


def describe(approval: dict[str, Any], *, with_summary: bool = True) -> str:
    """Return an approval as lines for the terminal."""

    def shown(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = [
        f"{approval['id']}  {approval['status']}",
        *([f"  {_one_line(approval['summary'])}"] if with_summary else []),
        *([f"  detail:    {_one_line(approval['detail'])}"] if approval["detail"] else []),
        f"  asked by:  {approval['requested_by']}",
        f"  arguments: {shown(approval['action']['args'])}",
        *([f"  request:   {shown(approval['preview'])}"] if approval["preview"] else []),
        *([f"  digest:    {approval['digest']}"] if approval["digest"] else []),
    ]
    if approval["status"] == "pending" and (policy := approval["policy"]):
        deadline = f" by {approval['expires_at']}" if approval["expires_at"] else ""
        lines.append(f"  needs:     {policy['quorum']} to approve{deadline}")
    for vote in approval["decisions"]:
        void = " (before the last edit)" if vote["round"] < approval["round"] else ""
        lines.append(f"  {vote['decided_by']}: {vote['type']}{void}")
    return printable("\n".join(lines))


def _one_line(text: str) -> str:
    """Others wrote parts of this text, and a line of theirs could pose as one of ours."""
    return " ".join(text.split())


def parse_arguments(text: str) -> dict[str, Any]:
    try:
        args = json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"the arguments are not JSON: {error}") from None
    if not isinstance(args, dict):
        raise click.BadParameter("the arguments must be a JSON object")
    return args


def send_decision(api: Api, approval_id: str, **decision: Any) -> Any:
    return api.call("POST", f"/api/approvals/{segment(approval_id)}/decisions", json=decision)


@click.group()
def approvals() -> None:
    """List and decide approvals."""


@approvals.command("list")
@click.option("--status", default="pending", show_default=True)
@with_api()
def list_approvals(api: Api, status: str) -> None:
    """List those that you may decide or have requested."""
    found = [describe(approval) for approval in api.items("/api/approvals", status=status)]
    click.echo("\n".join(found) or f"No approval is {status}.")


@approvals.command()
@_id
@_message
@_digest
@with_api()
def approve(api: Api, approval_id: str, message: str | None, digest: str | None) -> None:
    """Vote to let the action happen."""
    approval = send_decision(api, approval_id, type="approve", message=message, digest=digest)
    click.echo(describe(approval))


@approvals.command()
@_id
@_message
@_digest
@with_api()
def reject(api: Api, approval_id: str, message: str | None, digest: str | None) -> None:
    """Refuse the action."""
    approval = send_decision(api, approval_id, type="reject", message=message, digest=digest)
    click.echo(describe(approval))


@approvals.command()
@_id
@click.argument("args", type=parse_arguments)
@_digest
@with_api()
def edit(api: Api, approval_id: str, args: dict[str, Any], digest: str | None) -> None:
    """Approve the action with other ARGS, given as JSON."""
    click.echo(describe(send_decision(api, approval_id, type="edit", args=args, digest=digest)))


@approvals.command()
@_id
@click.argument("message")
@_digest
@with_api()
def respond(api: Api, approval_id: str, message: str, digest: str | None) -> None:
    """Answer with MESSAGE in place of the action."""
    approval = send_decision(api, approval_id, type="respond", message=message, digest=digest)
    click.echo(describe(approval))
