"""Wakes whoever waits on a topic, in this process or another, through LISTEN and NOTIFY.

A signal is only a hint to read the database again, so a lost one costs time and nothing else.
"""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from interlock.state.db.pool import Sql, connect

log = logging.getLogger(__name__)

CHANNEL = "interlock"
JOBS = "jobs"
CANCELS = "cancels"
_JOBS_CHANNEL = "procrastinate_any_queue_v1"
_MAX_PARCELS = 256


class Watch:
    """One waiter. Parcels spare it a read when this process did the writing."""

    def __init__(self) -> None:
        self._woken = asyncio.Event()
        self._parcels: list[Any] = []
        self._stale = False

    def wake(self, *parcels: Any) -> None:
        if not parcels or len(self._parcels) >= _MAX_PARCELS:
            self._stale = True
            self._parcels.clear()
        elif not self._stale:
            self._parcels += parcels
        self._woken.set()

    async def wait(self, seconds: float) -> list[Any] | None:
        """Return the parcels since the last call ([] on a timeout), or None for "read again"."""
        if not self._woken.is_set():
            timer = asyncio.get_running_loop().call_later(seconds, self._woken.set)
            try:
                await self._woken.wait()
            finally:
                timer.cancel()
        self._woken.clear()
        parcels, stale = self._parcels, self._stale
        self._parcels, self._stale = [], False
        return None if stale else parcels


class Signals:
    def __init__(self) -> None:
        self.origin = secrets.token_hex(6)
        """Opens a NOTIFY payload that this process delivers to itself by `publish`."""
        self.closing = False
        self.empty_topics: set[str] = set()
        """New topics with nothing to read yet. A watch that begins now misses nothing."""
        self._watches: dict[str, set[Watch]] = {}

    @contextmanager
    def watch(self, *topics: object) -> Iterator[Watch]:
        watch, names = Watch(), set(map(str, topics))
        for name in names:
            self._watches.setdefault(name, set()).add(watch)
        try:
            yield watch
        finally:
            for name in names:
                self._watches[name].discard(watch)
                if not self._watches[name]:
                    del self._watches[name]

    def publish(self, topic: object, *parcels: Any) -> None:
        self.empty_topics.discard(name := str(topic))
        for watch in self._watches.get(name, ()):
            watch.wake(*parcels)

    def close(self) -> None:
        """Tell those who follow runs to let go, because this process is stopping."""
        self.closing = True
        self._wake_all()

    def _wake_all(self) -> None:
        for topic in self._watches:
            self.publish(topic)

    async def listen(self, url: str) -> None:
        while True:
            try:
                async with await connect(url) as conn:
                    await conn.execute(f"LISTEN {CHANNEL}; LISTEN {_JOBS_CHANNEL}")
                    self._wake_all()  # for whatever happened while nobody listened
                    async for notice in conn.notifies():
                        self._receive(notice)
            except psycopg.Error as error:
                log.info("Listening again: %s", str(error).partition("\n")[0])
                await asyncio.sleep(0.25)

    def _receive(self, notice: psycopg.Notify) -> None:
        if notice.channel == _JOBS_CHANNEL:
            return self.publish(JOBS)
        origin, *topics = notice.payload.split(" ")
        if origin != self.origin:
            for topic in topics:
                self.publish(topic)
        return None


async def notify(sql: Sql, *topics: object) -> None:
    """Wake the topics in every process, this one too, once the transaction commits."""
    payload = " ".join(["*", *map(str, topics)])
    await sql.all("SELECT pg_notify(%(channel)s, %(payload)s)", channel=CHANNEL, payload=payload)
