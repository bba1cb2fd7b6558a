"""Makes the embedded Postgres cheap to start, since the tests start it hundreds of times.

A server or command that is not forked gets none of this, so the ordinary way is tested too.
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from interlock.state.db.embedded import Postmaster

_SETTINGS = """
io_method = sync
max_logical_replication_workers = 0
wal_init_zero = off
"""


def linking_binaries(copy):
    """Under root, each start copies Postgres's programs. In this block it links to one `copy`."""

    def link(_, scratch):
        for folder in copy.iterdir():
            (scratch / folder.name).symlink_to(folder)

    return mock.patch.object(Postmaster, "_copy_binaries", link)


@contextmanager
def light_postgres():
    """Yields the copy of the programs, for forked processes to link to."""
    initialise = Postmaster._initialise

    def initialise_lightly(server, scratch):
        initialise(server, scratch)
        with (server.home / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)

    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        copy = Path(name)
        if (server := Postmaster(copy, "")).account:
            copy.chmod(0o711)
            server._copy_binaries(copy)
        with (
            linking_binaries(copy),
            mock.patch.object(Postmaster, "_initialise", initialise_lightly),
        ):
            yield copy
