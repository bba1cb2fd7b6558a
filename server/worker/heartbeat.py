"""A worker's heartbeat, on a thread of its own: users' code may block the event loop."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from interlock.state.db.pool import CONNECTION_OPTIONS
from interlock.state.stores.runs import queue

log = logging.getLogger(__name__)


class Heartbeat(threading.Thread):
    """Keeps this worker registered, and unregisters those that have fallen silent."""

    def __init__(self, url: str, timeout: float, changed: Callable[[], object]) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self.worker_id: int | None = None
        self._options: dict[str, Any] = CONNECTION_OPTIONS | conninfo_to_dict(url)
        self._timeout = timeout
        self._changed = changed
        self._ending = threading.Event()

    def end(self) -> None:
        self._ending.set()
        self.join(self._timeout)

    def run(self) -> None:
        while not self._ending.is_set():
            try:
                with psycopg.connect(
                    autocommit=True, prepare_threshold=None, **self._options
                ) as conn:
                    self._beat(conn)
                    conn.execute(queue.UNREGISTER, [self.worker_id])
            except psycopg.Error as error:
                log.info("No heartbeat: %s", str(error).partition("\n")[0])
                self._ending.wait(0.25)

    def _beat(self, conn: psycopg.Connection[Any]) -> None:
        steady_since = last = time.monotonic()
        while True:
            if not conn.execute(queue.HEARTBEAT, [self.worker_id]).rowcount:
                [(self.worker_id,)] = conn.execute(queue.REGISTER)
                self._changed()
            now = time.monotonic()
            if now - last > self._timeout / 2:
                steady_since = now
            last = now
            # After an outage every worker looks dead, so the others get time to show otherwise.
            if now - steady_since > self._timeout / 2:
                if conn.execute(queue.PRUNE, [self._timeout]).rowcount:
                    self._changed()
            if self._ending.wait(self._timeout / 5):
                return
