"""Makes the embedded Postgres cheap to start, since the tests start it hundreds of times.

A server or command that is not forked gets none of this, so the ordinary way is tested too.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from interlock.state.db.embedded import Postmaster

_PAGE_BYTES = 8192
_SETTINGS = (
    "io_method=sync",
    "max_logical_replication_workers=0",
    "scram_iterations=1",  # or each connection hashes the password 4,096 times
    "wal_init_zero=off",
)


def linking_binaries(copy):
    """Under root, each start copies Postgres's programs. In this block it links to one `copy`."""

    def link(_, scratch):
        for folder in copy.iterdir():
            (scratch / folder.name).symlink_to(folder)

    return mock.patch.object(Postmaster, "_copy_binaries", link)


def empty_the_log(home, copy):
    """Leave a stopped Postgres one log file with a hole in it, where each copy would take 16 MB."""
    Postmaster(home, "")._run(copy, home, "pg_resetwal")
    [segment] = home.glob("pg_wal/0*")
    size = segment.stat().st_size
    os.truncate(segment, _PAGE_BYTES)
    os.truncate(segment, size)


@contextmanager
def light_postgres():
    """Yields the copy of the programs, for forked processes to link to."""
    run = Postmaster._run

    def run_lightly(server, scratch, home, program, *arguments):
        if program == "initdb":
            arguments += tuple(f"--set={setting}" for setting in _SETTINGS)
        run(server, scratch, home, program, *arguments)

    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        copy = Path(name)
        if (server := Postmaster(copy, "")).account:
            copy.chmod(0o711)
            server._copy_binaries(copy)
        with (
            linking_binaries(copy),
            mock.patch.object(Postmaster, "_run", run_lightly),
        ):
            yield copy
