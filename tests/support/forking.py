"""Starts servers, workers and commands quickly: imports, initdb and migrations happen once.

Each is still a process of its own, on a database of its own.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from multiprocessing import forkserver
from multiprocessing.reduction import DupFd
from pathlib import Path
from unittest import mock

import psycopg

from interlock.state.base.secrets import stored_secret
from interlock.state.db.embedded import embedded_postgres
from support.cluster import migrate_now
from support.light_postgres import empty_the_log

TESTS = Path(__file__).parents[1]


def _run(*arguments):
    from support.preloaded import run

    run(*arguments)


class Forked:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, process):
        process.start()
        self._process, self.pid = process, process.pid
        self.kill, self.terminate = process.kill, process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("interlock", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)


class Forker:
    def __init__(self, folder, binaries):
        self._folder, self._binaries = folder, binaries
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["pytest", "support.preloaded"])
        # The fork server takes its path from the environment, not from this process.
        with mock.patch.dict(os.environ, PYTHONPATH=str(TESTS), PYTHONDONTWRITEBYTECODE=""):
            forkserver.ensure_running()

    @cached_property
    def _blank(self):
        with embedded_postgres(self._folder) as url:
            migrate_now(url)
            with psycopg.connect(url, autocommit=True) as conn:  # two thirds of the files to copy
                for template in ("template0", "template1"):
                    conn.execute(f"ALTER DATABASE {template} IS_TEMPLATE false")
                    conn.execute(f"DROP DATABASE {template}")
        empty_the_log(self._folder / "postgres", self._binaries)
        return self._folder

    def _fork(self, arguments, env, streams):
        path = [entry for entry in sys.path if entry and not Path(entry).is_relative_to(TESTS)]
        descriptors = [DupFd(each.fileno()) for each in streams]
        given = (arguments, dict(env), descriptors, path, self._binaries)
        return Forked(self._context.Process(target=_run, args=given))

    def spawn(self, member, arguments):
        data = Path(member.env["INTERLOCK_DATA_DIR"])
        if "INTERLOCK_DATABASE_URL" not in member.env and not (data / "postgres_password").exists():
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            parts = [self._blank / name for name in ("postgres", "postgres_password")]
            stored_secret(data / "secret_key")
            subprocess.run(["cp", "-a", *parts, data], check=True)
        with open(os.devnull) as nothing:
            return self._fork(arguments, member.env, [nothing, member._log, member._log])

    def run(self, arguments, env, timeout, input=""):
        """A command from start to end, as `subprocess.run` would report it."""
        with ExitStack() as stack:
            streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
            streams[0].write(input)
            streams[0].seek(0)
            process = self._fork(arguments, env, streams)
            stack.callback(process.kill)
            status = process.wait(timeout)
            printed = [(each.seek(0), each.read())[1] for each in streams[1:]]
        return subprocess.CompletedProcess(arguments, status, *printed)
