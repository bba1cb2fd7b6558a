"""When a cron falls due, around the days on which clocks change."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from interlock.state.base.schedules import next_time

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
# Noon before each change. Lord Howe moves by half an hour, and Havana and Santiago at midnight.
CHANGES = [
    ("America/New_York", "2024-11-02"),
    ("America/New_York", "2024-03-09"),
    ("Europe/Dublin", "2024-10-26"),
    ("Europe/Paris", "2024-10-26"),
    ("Europe/Paris", "2024-03-30"),
    ("Australia/Lord_Howe", "2024-04-06"),
    ("Australia/Lord_Howe", "2024-10-05"),
    ("America/Havana", "2024-11-02"),
    ("America/Santiago", "2024-04-06"),
    ("America/Santiago", "2024-09-07"),
]


def firings(schedule, zone, start, end):
    found = [start]
    while (at := next_time(schedule, zone, found[-1], "seed").astimezone(UTC)) <= end:
        assert at > found[-1]
        found.append(at)
    return found[1:]


def minutes_from_noon(zone, day):
    noon = datetime.fromisoformat(f"{day}T12:00").replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
    return [noon + count * MINUTE for count in range(24 * 60 + 1)]


def wall(at, zone):
    return at.astimezone(ZoneInfo(zone)).replace(tzinfo=None, fold=0)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_named_hours_fire_once_when_the_clock_first_reaches_or_passes_them(zone, day):
    start, *rest = minutes_from_noon(zone, day)
    draw = random.Random(zone + day)
    for _ in range(25):
        hours = draw.sample([23, 0, 1, 2, 3], draw.randint(1, 3))
        minutes = draw.sample([0, 15, 30, 45, 59], draw.randint(1, 2))
        expected, reached = [], wall(start, zone)
        for at in rest:
            while reached < wall(at, zone):
                reached += MINUTE
                if reached.hour in hours and reached.minute in minutes and at not in expected:
                    expected.append(at)
        schedule = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        assert firings(schedule, zone, start, rest[-1]) == expected, schedule
        for _ in range(5):
            later = draw.choice(rest[600:960])
            remaining = [at for at in expected if at > later]
            assert firings(schedule, zone, later, rest[-1]) == remaining, (schedule, later)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("hours", ["*", "0-23"])
def test_a_schedule_for_every_hour_goes_on_evenly(zone, day, hours):
    minutes = minutes_from_noon(zone, day)
    assert firings(f"*/15 {hours} * * *", zone, minutes[0], minutes[-1]) == minutes[15::15]


def test_a_daily_cron_at_a_random_time_fires_once_a_day():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    found = firings("R R * * *", None, start, start + 30 * DAY)
    assert found == [found[0] + count * DAY for count in range(30)]
