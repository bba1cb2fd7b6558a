"""`interlock keys`: make, list and revoke API keys."""

from typing import Any

import click

from interlock.server.cli.client import Api, checked, printable, segment, with_api


def _describe(key: dict[str, Any]) -> str:
    """Return an API key's details as one line, without its secret."""
    validity = "revoked" if key["revoked_at"] else f"until {key['expires_at'][:10]}"
    roles = ", ".join(key["roles"]) or "no roles"
    return printable(
        f"{key['id']}  ...{key['hint']}  {key['name']}  {key['user_id']} ({roles})  {validity}"
    )


@click.group()
def keys() -> None:
    """Make, list and revoke API keys."""


@keys.command()
@click.argument("name")
@click.option("--grant", "granted", multiple=True, metavar="ROLE", help="One of your own roles.")
@click.option("--expires-in-days", default=90.0, show_default=True)
@with_api()
def create(api: Api, name: str, granted: tuple[str, ...], expires_in_days: float) -> None:
    """Print a new key that acts as you. It is never shown again."""
    spec = {"name": name, "roles": granted, "expires_in_days": expires_in_days}
    key = api.call("POST", "/api/keys", json=spec)
    click.echo(_describe(key), err=True)
    click.echo(key["key"])


@keys.command("list")
@with_api()
def list_keys(api: Api) -> None:
    """List your keys. An admin sees everyone's."""
    click.echo("\n".join(map(_describe, api.items("/api/keys"))) or "There are no keys.")


@keys.command()
@click.argument("key_id", metavar="ID")
@with_api()
def revoke(api: Api, key_id: str) -> None:
    """Make every server refuse a key from now on."""
    checked(api.http.delete(f"/api/keys/{segment(key_id)}"))
    click.echo("Revoked.")
