"""This process's copy of what has been taken from users, so that a token needs no query.

A notification brings the copy up to date at once. Since one can be lost, the copy is also never
trusted for longer than `TRUST_SECONDS`: the first request after that reads what has changed.
"""

import asyncio
import functools
import hashlib
import math
import time
from contextlib import suppress
from dataclasses import replace

from interlock.state.base.caller import Caller
from interlock.state.base.errors import UnauthenticatedError, UnavailableError
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.stores.access import standings
from interlock.state.stores.access.standings import Standing

TRUST_SECONDS = 1.0
"""So long after a change, every server goes by it."""
_IDLE_SECONDS = 3600


@functools.lru_cache(maxsize=1024)
def topic_of(org: str, user: str) -> str:
    """Return the topic on which this process is told that a user's standing has changed."""
    return "standing:" + hashlib.sha256(f"{org}\0{user}".encode()).hexdigest()


class Standings:
    """Answers whether a user may come in, and which of a token's roles they still have."""

    def __init__(self, db: Database, signals: Signals) -> None:
        self._db = db
        self._signals = signals
        self._by_user: dict[tuple[str, str], Standing] = {}
        self._revision = 0
        self._as_of = -math.inf
        """When the last read that succeeded began, by the monotonic clock."""
        self._reading: asyncio.Task[None] | None = None

    async def follow(self) -> None:
        """Read each change as it is announced, until cancelled."""
        with self._signals.watch(standings.TOPIC) as watch:
            while True:
                if await watch.wait(_IDLE_SECONDS) is None and not self._signals.closing:
                    with suppress(UnavailableError):
                        await self.refresh(0)

    async def refresh(self, max_age: float = TRUST_SECONDS) -> None:
        """Make the copy at most so many seconds old. Those who ask at once share one read."""
        needed = time.monotonic() - max_age
        while self._as_of < needed:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)

    async def _read(self) -> None:
        """Read what has changed, and wake the open connections of the users concerned."""
        began_at = time.monotonic()
        for standing in await standings.changed_since(self._db, self._revision):
            self._by_user[standing.org, standing.user_id] = standing
            self._revision = standing.revision
            self._signals.publish(topic_of(standing.org, standing.user_id))
        self._as_of = began_at

    async def admit(self, caller: Caller, issued_at: float = math.inf) -> None:
        """Raise UnauthenticatedError if the caller is disabled, or has been since `issued_at`."""
        await self.refresh()
        if self._refusal(caller, issued_at):
            await self.refresh(0)  # they may have been enabled a moment ago
        self.admit_as_last_read(caller, issued_at)

    def admit_as_last_read(self, caller: Caller, issued_at: float) -> None:
        """Do as `admit` does, by the copy as it is."""
        if refusal := self._refusal(caller, issued_at):
            raise UnauthenticatedError(refusal)

    def _refusal(self, caller: Caller, issued_at: float) -> str | None:
        """Return why the caller may not come in, or None if they may."""
        standing = self._by_user.get((caller.org, caller.id))
        if standing is None or standing.disabled_at is None:
            return None
        if standing.disabled:
            return standings.DISABLED
        if issued_at <= standing.disabled_at:
            return "This token has ended, as its user was disabled. Get a new one, with an `iat`."
        return None

    def is_disabled(self, org: str, user: str) -> bool:
        """Return whether the user is disabled, by the copy as it is."""
        standing = self._by_user.get((org, user))
        return standing is not None and standing.disabled

    def without_lost_roles(self, caller: Caller, issued_at: float) -> Caller:
        """Return the caller without the roles that they have lost since `issued_at`."""
        standing = self._by_user.get((caller.org, caller.id))
        if standing is None:
            return caller
        lost = {role for role, lost_at in standing.lost_roles.items() if lost_at >= issued_at}
        return replace(caller, roles=tuple(role for role in caller.roles if role not in lost))
