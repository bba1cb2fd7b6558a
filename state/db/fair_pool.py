"""A pool that hands out its connections in order, however many wait for one.

In psycopg's own line each waiter times out and has to start again at the back. With a thousand of
them that is most of the pool's work, and who gets a connection is a matter of luck.
"""

import asyncio
import time
from collections import deque
from contextvars import ContextVar
from typing import Any

from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from interlock.state.db.connection import Connection

_IDLE = TransactionStatus.IDLE
_AT_HAND_SECONDS = 0.5

IS_URGENT = ContextVar("is_urgent", default=False)
"""Work that sets it waits in a line of its own, which gets every second connection."""


class FairPool(AsyncConnectionPool[Connection]):
    """Its waiters keep their place while connections come back, and time out once none does.

    A connection that comes back stays at hand for a moment, and the latest goes out first. That
    spares psycopg's bookkeeping, and its session in Postgres is the one with warm caches.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._unclaimed = self.max_size
        self._waiters: dict[bool, deque[asyncio.Future[None]]] = {True: deque(), False: deque()}
        """By whether they are urgent."""
        self._urgent_is_next = True
        self._moved_at = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        self._at_hand: list[Connection] = []
        self._fetching = 0
        self._handing_back: asyncio.Task[None] | None = None

    @property
    def has_waiters(self) -> bool:
        return any(self._waiters.values())

    async def getconn(self, timeout: float | None = None) -> Connection:  # noqa: ASYNC109
        if self._unclaimed:
            self._unclaimed -= 1
        else:
            await self._wait_for_turn()
        if self._at_hand:
            return self._at_hand.pop()
        self._fetching += 1
        try:
            return await super().getconn(timeout)
        except BaseException:
            self._pass_turn_on()
            raise
        finally:
            self._fetching -= 1

    async def putconn(self, conn: Connection) -> None:
        if not conn.closed:
            self._moved_at = time.monotonic()
        try:
            if self._fetching or self.closed or conn.pgconn.transaction_status != _IDLE:
                await super().putconn(conn)
                return
            self._at_hand.append(conn)
            if self._handing_back is None:
                self._handing_back = asyncio.create_task(self._hand_back_soon())
        finally:
            self._pass_turn_on()

    async def _hand_back_soon(self) -> None:
        await asyncio.sleep(_AT_HAND_SECONDS)
        self._handing_back = None
        await self._hand_back()

    async def _hand_back(self) -> None:
        """Return the connections at hand to psycopg's pool, which checks, renews and closes."""
        while self._at_hand:
            await super().putconn(self._at_hand.pop())

    async def check(self) -> None:
        await self._hand_back()
        await super().check()

    async def drain(self) -> None:
        await self._hand_back()
        await super().drain()

    async def close(self, timeout: float = 5.0) -> None:  # noqa: ASYNC109
        if self._handing_back:
            self._handing_back.cancel()
        await self._hand_back()
        await super().close(timeout)

    async def _wait_for_turn(self) -> None:
        turn: asyncio.Future[None] = asyncio.Future()
        self._waiters[IS_URGENT.get()].append(turn)
        if self._watchdog is None:
            self._watch()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._pass_turn_on()
            raise

    def _pass_turn_on(self) -> None:
        """Let the next waiter take a connection, or else whoever comes next."""
        while self.has_waiters:
            line = self._waiters[self._urgent_is_next] or self._waiters[not self._urgent_is_next]
            turn = line.popleft()
            if not turn.done():
                self._urgent_is_next = line is self._waiters[False]
                turn.set_result(None)
                return
        self._unclaimed += 1

    def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(self.timeout, self._time_out_if_stuck, time.monotonic())

    def _time_out_if_stuck(self, since: float) -> None:
        """Raise PoolTimeout in every waiter, unless a working connection has come back since."""
        self._watchdog = None
        if self._moved_at > since:
            if self.has_waiters:
                self._watch()
            return
        for line in self._waiters.values():
            while line:
                if not (turn := line.popleft()).done():
                    turn.set_exception(PoolTimeout(f"no connection came for {self.timeout:g} s"))
