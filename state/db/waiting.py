"""How a `Connection` waits for an answer, and hands an unusual wait over to psycopg."""

import asyncio
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from psycopg.abc import PQGen
from psycopg.waiting import Ready, Wait

T = TypeVar("T")

_WATCH_SECONDS = 1


class SocketWatch:
    """Has the event loop go on watching a socket from one answer to the next, for a while.

    It expires because uvloop silently stops watching a socket once it has reported a reset.
    """

    def __init__(self, fileno: int) -> None:
        self._fileno = fileno
        self._loop = asyncio.get_running_loop()
        self._readable: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(fileno, self._wake)
        self._expiry = self._loop.call_later(_WATCH_SECONDS, self.end)
        self.is_on = True

    def readable(self) -> asyncio.Future[None]:
        self._readable = self._loop.create_future()
        return self._readable

    def _wake(self) -> None:
        if self._readable.done():
            self.end()  # nobody asked for this, and it would be reported again and again
        else:
            self._readable.set_result(None)

    def end(self) -> None:
        """Cease to watch. Call it before anything else watches, or can reuse, the number."""
        if self.is_on:
            self.is_on = False
            self._expiry.cancel()
            self._loop.remove_reader(self._fileno)
            if not self._readable.done():
                self._readable.set_result(None)


@dataclass
class Begun(Generator[Any, Any, T], Generic[T]):
    """Steps that have begun, for psycopg to go on with. A cancel is raised to it first."""

    steps: PQGen[T]
    waits_for: Wait
    cancel: asyncio.CancelledError | None

    def send(self, ready: Ready | None) -> Wait:
        if cancel := self.cancel:
            self.cancel = None
            raise cancel
        if ready is not None:
            self.waits_for = self.steps.send(ready)
        return self.waits_for

    def throw(self, *error: Any) -> Wait:
        return self.steps.throw(*error)
