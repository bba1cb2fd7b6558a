"""A real `interlock serve` in a child process."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from langgraph_sdk.client import SyncLangGraphClient

_START_SECONDS = 120


class Server:
    """Serves on a free port, with its own Postgres in `data_dir`, until it is stopped.

    It takes no Interlock or OpenAI setting from the environment: only those in `env`.
    """

    def __init__(
        self, data_dir: Path, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        own = ("INTERLOCK_", "OPENAI_")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(own)}
        self.env |= {"INTERLOCK_DATA_DIR": str(data_dir), **(env or {})}
        self.url = ""
        self._arguments = arguments
        self._data_dir = data_dir
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()

    @property
    def output(self) -> str:
        """All that it has printed."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def start(self) -> None:
        """Also after `stop`, or after the process was killed: then on the same port."""
        port, before = self.url.rpartition(":")[2] or "0", len(self.output)
        command = [sys.executable, "-P", "-m", "interlock.server", "serve", "--port", port]
        self.process = subprocess.Popen(
            [*command, *self._arguments], env=self.env, stdout=self._log, stderr=self._log
        )
        deadline = time.monotonic() + _START_SECONDS
        while not (found := re.search(r"serving at (\S+)\n", self.output[before:])):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Interlock did not start:\n{self.output[before:]}")
            time.sleep(0.05)
        self.url = found[1]

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def token(self, user: str = "tester", *roles: str, org: str = "demo") -> str:
        # pytest imports this module for every project, so the rest waits until it is needed.
        from interlock.server.auth.tokens import Tokens
        from interlock.state.caller import Caller
        from interlock.state.secrets import stored_secret

        key = self.env.get("INTERLOCK_SECRET_KEY") or stored_secret(self._data_dir / "secret_key")
        return Tokens(key).issue(Caller(user, org, roles))

    def client(self, user: str = "tester", *roles: str, org: str = "demo") -> "SyncLangGraphClient":
        """A `langgraph_sdk` client for this user."""
        from langgraph_sdk import get_sync_client

        return get_sync_client(url=self.url, api_key=self.token(user, *roles, org=org))
