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

_RECONNECT_SECONDS = 0.25
_BEATS_PER_TAKEOVER = 5


class Heartbeat(threading.Thread):
    """Keeps this worker registered, and unregisters those silent for `takeover_seconds`.

    `on_workers_changed` is called on this thread, when it has registered or removed a worker.
    """

    def __init__(
        self, url: str, takeover_seconds: float, *, on_workers_changed: Callable[[], object]
    ) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self.worker_id: int | None = None
        """None until the worker is registered. It changes if the worker was taken for dead."""
        self._connect_options: dict[str, Any] = CONNECTION_OPTIONS | conninfo_to_dict(url)
        self._takeover_seconds = takeover_seconds
        self._on_workers_changed = on_workers_changed
        self._stopping = threading.Event()

    def stop(self) -> None:
        """End the heartbeat, and block until it has unregistered this worker."""
        self._stopping.set()
        self.join(self._takeover_seconds)

    def run(self) -> None:
        """Beat until stopped and then unregister, connecting again after any database error."""
        while not self._stopping.is_set():
            try:
                with psycopg.connect(
                    autocommit=True, prepare_threshold=None, **self._connect_options
                ) as conn:
                    self._beat_until_stopped(conn)
                    conn.execute(queue.UNREGISTER, [self.worker_id])
            except psycopg.Error as error:
                log.info("No heartbeat: %s", str(error).partition("\n")[0])
                self._stopping.wait(_RECONNECT_SECONDS)

    def _beat_until_stopped(self, conn: psycopg.Connection[Any]) -> None:
        """Record a beat at each interval, and unregister the workers that have none."""
        grace_seconds = self._takeover_seconds / 2
        last_beat_at = time.monotonic()
        steady_since = last_beat_at
        while True:
            is_registered = conn.execute(queue.HEARTBEAT, [self.worker_id]).rowcount
            if not is_registered:
                [(self.worker_id,)] = conn.execute(queue.REGISTER)
                self._on_workers_changed()
            now = time.monotonic()
            if now - last_beat_at > grace_seconds:
                steady_since = now
            last_beat_at = now
            # After an outage every worker looks dead, so the others get time to show otherwise.
            if now - steady_since > grace_seconds:
                if conn.execute(queue.PRUNE, [self._takeover_seconds]).rowcount:
                    self._on_workers_changed()
            if self._stopping.wait(self._takeover_seconds / _BEATS_PER_TAKEOVER):
                return
