"""The connection of the starter team's noticeboard, which is kept in the server's own store."""

from contextlib import suppress

from interlock.server.auth.tokens import Tokens
from interlock.server.core import Core
from interlock.server.starter.install import ORG
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.secrets import secret_keys
from interlock.state.base.settings import Settings
from interlock.state.stores.access import connections
from interlock.state.stores.access.connections import Connection, ConnectionSpec

_NAME = "noticeboard"
_TEN_YEARS_SECONDS = 10 * 365 * 24 * 3600


def noticeboard_connection(settings: Settings, url: str) -> Connection:
    """Return the connection by which the starter team reaches the store of the server at `url`.

    A process that serves passes it to `open_core`, and so calls itself.
    """
    token = Tokens(*secret_keys(settings)).issue(Caller(_NAME, ORG), _TEN_YEARS_SECONDS)
    return Connection(_NAME, f"{url}/store", {"X-Api-Key": token}, trusted=True)


async def save_noticeboard(core: Core, board: Connection, *, temporary: bool = False) -> None:
    """Store the noticeboard's connection, at every start, because the server's address can change.

    A process that only works calls the server that started last, unless that is a `temporary` one,
    which a command has started for the moment. That stores its address only if there is none.
    """
    spec = ConnectionSpec(kind="http", url=board.url, headers=board.headers)
    if temporary:
        with suppress(NotFoundError):
            await connections.summary(core.db, ORG, _NAME)
            return
    await core.db.transact(lambda tx: connections.save(tx, core.vault, ORG, _NAME, spec, by=None))
