"""`interlock secrets`: the operator's commands, which work on the database itself."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click
import uvloop

from interlock.state.base.caller import GLOBAL
from interlock.state.base.secrets import Vault, secret_keys
from interlock.state.base.settings import Settings, load_settings

if TYPE_CHECKING:
    from interlock.state.db.pool import Database

T = TypeVar("T")


def _run_on_database(work: Callable[[Settings, "Database", Vault], Awaitable[T]]) -> T:
    """Open and migrate the database, with no server, and return the result of `work` on it."""
    from interlock.server.core import postgres
    from interlock.state.db.migrate import migrate
    from interlock.state.db.pool import open_database

    async def run() -> T:
        await migrate(address.direct_url)
        async with open_database(address, 2) as db:
            return await work(settings, db, Vault(*secret_keys(settings)))

    settings = load_settings()
    with postgres(settings) as address:
        return uvloop.run(run())


@click.group()
def secrets() -> None:
    """Rotate the installation's keys."""


@secrets.command("reseal")
def reseal_all() -> None:
    """Encrypt every stored secret under INTERLOCK_SECRET_KEY, so that old keys can go."""
    from interlock.state.db.reseal import Resealed, reseal
    from interlock.state.stores.access import audit

    async def work(_: Settings, db: "Database", vault: Vault) -> Resealed:
        report = await reseal(db, vault)
        counts = {"changed": report.changed, "unreadable": len(report.unreadable)}
        await audit.record(db, GLOBAL, None, "secrets.resealed", "all", **counts)
        return report

    report = _run_on_database(work)
    click.echo(f"Secrets encrypted anew: {report.changed}.")
    if report.unreadable:
        raise click.ClickException("\n".join(sorted(report.unreadable)))
    click.echo("Nothing stored needs an old key.")


@secrets.command()
@click.option("--revoke", is_flag=True, help="Stop publishing earlier keys now, not in an hour.")
def rotate_signing_key(revoke: bool) -> None:
    """Sign the tokens that go to other services with a new key."""
    from interlock.state.stores.access.signing_keys import SigningKeys

    async def work(settings: Settings, db: "Database", vault: Vault) -> str:
        return await SigningKeys(settings, db, vault).rotate(revoke=revoke)

    key_id = _run_on_database(work)
    click.echo(f"Signing with the key {key_id}.")
