"""When a cron expression next falls due."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, CroniterError, croniter

from interlock.state.base.errors import InvalidError

_HOUR_FIELD = 1
_RANDOM = re.compile(r"\bR\b", re.IGNORECASE)


def next_time(schedule: str, timezone: str | None, after: datetime, seed: str) -> datetime | None:
    """Return the schedule's first time after `after`, or None if it has no more.

    When clocks go back, a schedule that names its hours takes only the first pass of the repeated
    time. One for every hour takes both. `seed` fixes what a random field, `R`, stands for.
    """
    start = after.astimezone(_zone(timezone))
    # croniter would draw `R` anew each time, and so fire a daily cron several times a day.
    hashed, random_fields = _RANDOM.subn("H", schedule)
    try:
        times = croniter(hashed, start, hash_id=seed if random_fields else None)
        hours = times.expanded[_HOUR_FIELD]
        every_hour = "*" in hours or len(hours) == 24
        at: datetime = times.get_next(datetime)
        while _is_second_pass(at) and not every_hour:
            at = times.get_next(datetime)
    except CroniterBadDateError:
        return None
    except (CroniterError, ValueError) as error:
        raise InvalidError("schedule", f"is not a cron expression: {error}") from None
    return at


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise InvalidError("timezone", "must be an IANA name, such as Europe/Paris") from None


def _is_second_pass(at: datetime) -> bool:
    """Whether the clocks have shown this time already, before they went back."""
    return at.utcoffset() != at.replace(fold=0).utcoffset()
