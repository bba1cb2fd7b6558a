"""Hang up on the clients of a server whose sockets belong to native code in this process."""

import os
import socket
import stat
from contextlib import suppress
from pathlib import Path

# Without the flag, Python applies any default timeout to the socket, which its owner would feel.
_UNTOUCHED = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)


def hang_up(host: str, port: int) -> None:
    """Shut down every socket of this process whose own end is at `host` and `port`."""
    # Listing twice catches a connection that is accepted while the listener shuts down.
    for descriptor in (number for _ in range(2) for number in _descriptors()):
        # Other threads close descriptors at any time, and a copy cannot be reused under us.
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.fromfd(descriptor, socket.AF_INET, _UNTOUCHED) as copy:
                    if copy.getsockname() == (host, port):
                        copy.shutdown(socket.SHUT_RDWR)


def _descriptors() -> list[int]:
    """Return this process's open file descriptors, or none if the system does not list them."""
    try:
        return [int(path.name) for path in Path("/dev/fd").iterdir()]
    except OSError:
        return []
