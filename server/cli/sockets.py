"""Listening on a port, and telling this machine's other commands where."""

import errno
import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address

from interlock.state.base.errors import SetupError
from interlock.state.base.settings import Settings


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = "Stop what uses it, or pick another with --port."
            raise SetupError(f"Port {port} on {host} is already in use. {advice}") from None
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # noqa: S104
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def url_for_workers(listener: socket.socket, settings: Settings) -> str:
    """Workers on an outside database may be on other machines, or in other containers."""
    host, port, *_ = listener.getsockname()
    elsewhere = not settings.embedded and ip_address(host).is_unspecified
    return settings.public_url or (
        f"http://{socket.gethostname()}:{port}" if elsewhere else url_of(listener)
    )


@contextmanager
def announced(settings: Settings, url: str) -> Iterator[None]:
    """The lock dies with the process, so a stale file never draws a token to another's port."""
    if not settings.embedded:
        yield
        return
    with (settings.data_dir / "server_url").open("a") as note:
        with suppress(BlockingIOError):
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            note.truncate(0)
            print(url, file=note, flush=True)
        yield


def announced_url(settings: Settings) -> str | None:
    path = settings.data_dir / "server_url"
    if settings.embedded and path.exists():
        with path.open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return note.read().strip() or None
    return None
