"""The limit on how many runs of one user, or of one organisation, may wait to start."""

import time
from collections import Counter
from dataclasses import dataclass, field

from interlock.state.base.caller import Caller
from interlock.state.base.errors import TooManyError
from interlock.state.db.pool import Sql

_USERS_WORTH_IN_ORG = 5
_COUNTS_PER_LIMIT = 10
_TRUSTED_SECONDS = 1.0


@dataclass
class _Estimate:
    """An organisation's waiting runs: as last counted, with those queued here since."""

    of_user: Counter[str] = field(default_factory=Counter)
    total: int = 0
    uncounted: int = 0
    """How many have been queued here since. Any of them may have started."""
    counted_at: float = 0


class QueueLimit:
    """Refuses new work past the limit, and hardly ever reads the database to know.

    It counts an organisation's runs again when this process has queued a tenth of the limit for
    it, and before it refuses on a count that is a second old.
    """

    def __init__(self, per_user: int) -> None:
        self._per_user = per_user
        self._estimates: dict[str, _Estimate] = {}

    async def check(self, sql: Sql, caller: Caller, runs: int = 1) -> None:
        """Raise TooManyError unless the caller may queue this many more runs."""
        if refusal := self._refusal(await self._estimate(sql, caller, runs), caller, runs):
            raise TooManyError(refusal)

    async def room_for(self, sql: Sql, caller: Caller, runs: int) -> int:
        """Return how many of these runs the caller may queue."""
        estimate = await self._estimate(sql, caller, runs)
        of_user = self._per_user - estimate.of_user[caller.id]
        of_org = self._per_user * _USERS_WORTH_IN_ORG - estimate.total
        return max(min(runs, of_user, of_org), 0)

    async def _estimate(self, sql: Sql, caller: Caller, runs: int) -> _Estimate:
        """Return the waiting runs of the caller's organisation, counted again if that is due."""
        estimate = self._estimates.get(caller.org) or _Estimate()
        is_due = estimate.uncounted * _COUNTS_PER_LIMIT >= self._per_user
        is_old = time.monotonic() - estimate.counted_at > _TRUSTED_SECONDS
        if is_due or (is_old and self._refusal(estimate, caller, runs)):
            # The requests that come meanwhile go by the old count, and do not count too.
            estimate.uncounted = 0
            estimate.counted_at = time.monotonic()
            estimate.of_user = await _count_waiting(sql, caller.org)
            estimate.total = estimate.of_user.total()
        return estimate

    def note_queued(self, caller: Caller, runs: int = 1) -> None:
        """Count runs of the caller's that have joined the queue."""
        estimate = self._estimates.setdefault(caller.org, _Estimate())
        estimate.of_user[caller.id] += runs
        estimate.total += runs
        estimate.uncounted += runs

    def _refusal(self, estimate: _Estimate, caller: Caller, runs: int) -> str | None:
        """Return why there is no room for this many more of the caller's runs, if there is none."""
        per_org = self._per_user * _USERS_WORTH_IN_ORG
        if estimate.of_user[caller.id] + runs > self._per_user:
            return f"At most {self._per_user} of your runs may be queued. Wait, or cancel some."
        if estimate.total + runs > per_org:
            return f"At most {per_org} of your organisation's runs may be queued. Try again later."
        return None


async def _count_waiting(sql: Sql, org: str) -> Counter[str]:
    """Return how many of each user's runs wait in the queue, or for their delay to end."""
    # A run without a job is delayed, unless it has had an attempt: then it is a workflow, asleep.
    rows = await sql.all(
        """SELECT user_id, count(*) FROM (
            SELECT args ->> 'user' AS user_id FROM procrastinate_jobs
            WHERE status = 'todo' AND scheduled_at IS NULL AND args ->> 'org' = %(org)s
        UNION ALL
            SELECT caller ->> 'id' FROM runs
            WHERE status = 'pending' AND job_id IS NULL AND attempt = 0
                AND caller ->> 'org' = %(org)s
        ) waiting GROUP BY 1""",
        org=org,
    )
    return Counter({row["user_id"]: row["count"] for row in rows})
