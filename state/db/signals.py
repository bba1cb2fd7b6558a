"""Wakes whoever waits on a topic, in this process or another, through LISTEN and NOTIFY.

A signal is only a hint to read the database again, so a lost one costs time and nothing else.
"""

import asyncio
import logging
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import UUID

import psycopg

from interlock.state.base.errors import UnavailableError
from interlock.state.db.pool import Sql, connect

log = logging.getLogger(__name__)

CHANNEL = "interlock"
JOBS = "jobs"
"""The topic that says that a job was queued."""
CANCELS = "cancels"
"""The topic that says that a run was asked to stop."""
_JOBS_CHANNEL = "procrastinate_any_queue_v1"
_MAX_PAYLOADS = 256
_TOPICS_PER_NOTIFY = 200  # as UUIDs, they fit its 8,000 bytes
_LINGER_SECONDS = 0.1


class Watch:
    """One waiter's subscription to some topics.

    A signal from this process can carry payloads, which spare the waiter a read of the database.
    """

    def __init__(self, wanted: type = object) -> None:
        self._wanted = wanted
        self._woken = asyncio.Event()
        self._payloads: list[Any] = []
        self._must_read = False

    def wake(self, *payloads: Any) -> None:
        """Wake the waiter with these payloads. With none, or too many, it must read again."""
        if not payloads or len(self._payloads) >= _MAX_PAYLOADS:
            self._must_read = True
            self._payloads.clear()
        elif not isinstance(payloads[-1], self._wanted):
            return
        elif not self._must_read:
            self._payloads += payloads
        self._woken.set()

    async def wait(self, seconds: float) -> list[Any] | None:
        """Return the payloads since the last call ([] on a timeout), or None for "read again"."""
        if not self._woken.is_set():
            timer = asyncio.get_running_loop().call_later(seconds, self._woken.set)
            try:
                await self._woken.wait()
            finally:
                timer.cancel()
        self._woken.clear()
        payloads = self._payloads
        must_read = self._must_read
        self._payloads = []
        self._must_read = False
        return None if must_read else payloads


class Signals:
    """This process's watches by topic, and the listener that wakes them for other processes."""

    def __init__(self) -> None:
        self.origin = secrets.token_hex(6)
        """Opens a NOTIFY payload that this process delivers to itself by `publish`."""
        self.closing = False
        self.empty_topics: set[str] = set()
        """New topics with nothing to read yet. A watch that begins now misses nothing."""
        self._watches: dict[str, set[Watch]] = {}
        self._unannounced: set[str] = set()
        self._announcement_due = asyncio.Event()
        self._lingering: asyncio.TimerHandle | None = None

    @contextmanager
    def watch(self, *topics: object, wanted: type = object) -> Iterator[Watch]:
        """Yield a Watch that each signal on these topics wakes, until the block ends.

        It sleeps through a signal with payloads, unless the last of those is of the `wanted` type.
        """
        watch = Watch(wanted)
        names = set(map(str, topics))
        for name in names:
            self._watches.setdefault(name, set()).add(watch)
        try:
            yield watch
        finally:
            for name in names:
                self._watches[name].discard(watch)
                if not self._watches[name]:
                    del self._watches[name]

    def publish(self, topic: object, *payloads: Any) -> None:
        """Wake this process's watches of a topic. `announce` and `notify` reach the others too."""
        name = str(topic)
        self.empty_topics.discard(name)
        for watch in self._watches.get(name, ()):
            watch.wake(*payloads)

    def announce(self, topic: UUID, *payloads: Any, may_linger: bool = False) -> None:
        """Publish what has been committed, and wake the topic in the other processes soon.

        Postgres flushes transactions that NOTIFY one at a time, so the frequent ones leave it to
        this. It lingers to take more topics along, if asked to or if this process has the follower.
        """
        name = str(topic)
        self.publish(name, *payloads)
        self._unannounced.add(name)
        if not (may_linger or name in self._watches):
            self._announcement_due.set()
        elif self._lingering is None:
            loop = asyncio.get_running_loop()
            self._lingering = loop.call_later(_LINGER_SECONDS, self._announcement_due.set)

    async def send_announcements(self, sql: Sql) -> None:
        """Send what is announced to the other processes until cancelled, and then the rest."""
        try:
            while True:
                await self._announcement_due.wait()
                await self._send_unannounced(sql)
        finally:
            await self._send_unannounced(sql)

    async def _send_unannounced(self, sql: Sql) -> None:
        self._announcement_due.clear()
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        while topics := [*islice(self._unannounced, _TOPICS_PER_NOTIFY)]:
            self._unannounced.difference_update(topics)
            try:
                await _send(sql, self.origin, topics)
            except asyncio.CancelledError:
                self._unannounced.update(topics)
                raise
            except (psycopg.Error, UnavailableError) as error:
                log.info("Other processes get no signal: %s", error)
            if len(topics) < _TOPICS_PER_NOTIFY:
                return

    def close(self) -> None:
        """Tell those who follow runs to let go, because this process is stopping."""
        self.closing = True
        self._wake_all()

    def _wake_all(self) -> None:
        for topic in self._watches:
            self.publish(topic)

    async def listen(self, url: str) -> None:
        """Turn Postgres's notifications into signals until cancelled, reconnecting as needed."""
        while True:
            try:
                async with await connect(url) as conn:
                    await conn.execute(f"LISTEN {CHANNEL}; LISTEN {_JOBS_CHANNEL}")
                    self._wake_all()  # for whatever happened while nobody listened
                    while True:
                        for channel, payload in await conn.notifications():
                            self._receive(channel, payload)
            except psycopg.Error as error:
                log.info("Listening again: %s", str(error).partition("\n")[0])
                await asyncio.sleep(0.25)

    def _receive(self, channel: str, payload: str) -> None:
        """Publish the topics that a notification names, unless this process has done so already."""
        if channel == _JOBS_CHANNEL:
            self.publish(JOBS)
            return
        origin, *topics = payload.split(" ")
        if origin != self.origin:
            for topic in topics:
                self.publish(topic)


async def notify(sql: Sql, *topics: object) -> None:
    """Wake the topics in every process, this one too, once the transaction commits."""
    await _send(sql, "*", topics)  # no process's origin, so none skips the notification


async def _send(sql: Sql, origin: str, topics: Iterable[object]) -> None:
    payload = " ".join([origin, *map(str, topics)])
    await sql.all("SELECT pg_notify(%(channel)s, %(payload)s)", channel=CHANNEL, payload=payload)
