"""`interlock token`: print a token that is signed with the installation's key."""

import click

from interlock.server.auth.tokens import DEFAULT_SECONDS, Tokens
from interlock.state.base.caller import Caller
from interlock.state.base.secrets import secret_key
from interlock.state.base.settings import load_settings


@click.command()
@click.option("--user", required=True)
@click.option("--org", default="demo", show_default=True)
@click.option("--role", "roles", multiple=True, help="Repeat it for several.")
@click.option("--expires-in", default=DEFAULT_SECONDS, metavar="SECONDS", help="Default: 30 days.")
def token(user: str, org: str, roles: tuple[str, ...], expires_in: int) -> None:
    """Print a token. It needs the secret key, and no running server."""
    click.echo(Tokens(secret_key(load_settings())).issue(Caller(user, org, roles), expires_in))
