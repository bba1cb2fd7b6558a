from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError
from support.database import database_of
from support.sdk import say, start_held, texts
from support.waiting import eventually

YEARLY, EVERY_SECOND = "0 9 1 1 *", "* * * * * *"


@pytest.fixture(autouse=True)
def _leave_none_firing(admin):
    yield
    for cron in admin.sdk.crons.search(limit=100):
        admin.sdk.crons.delete(cron["cron_id"])


def is_due_at(client, cron, at):
    """Set it to fire daily at that second. False if today's has passed."""
    daily = f"{at.minute} {at.hour} * * * {at.second}"
    cron = client.crons.update(cron, schedule=daily, enabled=True)
    return datetime.fromisoformat(cron["next_run_date"]) <= at


def test_crons_fire_once_each_with_two_servers(second_server, client, service):
    """More fire at one instant than a server has database connections."""
    ids = [
        client.crons.create(
            "echo", schedule=EVERY_SECOND, input=say("tick"), enabled=False, webhook=service.url
        )["cron_id"]
        for _ in range(25)
    ]
    at = datetime.now(UTC)
    for cron in ids:
        while not is_due_at(client, cron, at):
            at = datetime.now(UTC) + timedelta(seconds=2)

    def fired():
        return Counter(call.json["metadata"]["cron_id"] for call in service.calls)

    eventually(lambda: len(fired()) == len(ids))
    second_server.stop()
    assert fired() == Counter(ids)
    crons = client.crons.search(limit=100)
    assert {cron["cron_id"] for cron in crons} == set(ids)
    for cron in crons:
        assert datetime.fromisoformat(cron["next_run_date"]) > at + timedelta(hours=23)


def test_a_threads_cron_adds_to_it_until_it_is_disabled(client, thread):
    options = {"input": say("tick"), "config": {"configurable": {"prefix": "cron"}}}
    cron = client.crons.create_for_thread(thread, "echo", schedule=EVERY_SECOND, **options)
    eventually(lambda: len(client.runs.list(thread, status="success")) >= 2)
    assert client.crons.update(cron["cron_id"], enabled=False)["next_run_date"] is None
    assert texts(client.threads.get(thread)["values"])[:4] == ["tick", "cron: tick"] * 2
    assert client.crons.count(thread_id=thread) == 1
    client.threads.delete(thread)
    assert client.crons.count() == 0


def test_a_cron_runs_with_the_roles_that_its_owner_had(org):
    client = org.user("owner", "finance").sdk
    options = {"input": {"log": []}, "context": {"tone": "warm"}, "on_run_completed": "keep"}
    cron = client.crons.create("mirror", schedule=EVERY_SECOND, **options)
    without_roles = org.user("owner").sdk
    [first, *_] = eventually(lambda: without_roles.threads.search(status="idle"))
    [seen] = first["values"]["log"]
    assert (seen["roles"], seen["tone"]) == (["finance"], "warm")
    assert seen["configurable"]["cron_id"] == cron["cron_id"]


def test_a_cron_that_is_rejected_skips_that_time_only(client, thread, latch):
    start_held(client, thread, latch)
    cron = client.crons.create_for_thread(
        thread, "made", schedule=EVERY_SECOND, input={"log": []}, multitask_strategy="reject"
    )
    eventually(lambda: client.crons.search()[0]["next_run_date"] != cron["next_run_date"])
    assert len(client.runs.list(thread)) == 1
    latch.touch()
    eventually(lambda: len(client.runs.list(thread)) > 1)


def test_the_next_time_follows_the_zone_and_the_end(client):
    cron = client.crons.create("echo", schedule=YEARLY, timezone=ZoneInfo("Asia/Tokyo"))
    assert datetime.fromisoformat(cron["next_run_date"]).astimezone(UTC).hour == 0
    assert client.crons.update(cron["cron_id"], end_time=datetime.now(UTC))["next_run_date"] is None
    again = client.crons.update(cron["cron_id"], end_time=None, timezone="UTC")
    assert datetime.fromisoformat(again["next_run_date"]).astimezone(UTC).hour == 9


def test_an_update_changes_only_what_it_names(client):
    options = {"input": say("one"), "stream_mode": "updates", "durability": "exit"}
    cron = client.crons.create("echo", schedule=YEARLY, metadata={"a": 1}, **options)
    changed = client.crons.update(
        cron["cron_id"], input=say("two"), metadata={"b": 2}, interrupt_before=["reply"]
    )
    assert changed["metadata"] == {"a": 1, "b": 2}
    expected = {"input": say("two"), "stream_mode": ["updates"], "interrupt_before": ["reply"]}
    assert (expected | {"durability": "exit"}).items() <= changed["payload"].items()


def test_search_filters_sorts_and_shows_only_ones_own(org, client):
    client.crons.create("echo", schedule="0 0 1 1 *", metadata={"n": 1})
    off = client.crons.create("steps", schedule="0 0 2 1 *", enabled=False)["cron_id"]

    def schedules(**query):
        return [each["schedule"][4] for each in client.crons.search(select=["schedule"], **query)]

    assert (schedules(), schedules(sort_by="created_at", sort_order="asc")) == (
        ["2", "1"],
        ["1", "2"],
    )
    assert schedules(enabled=False) == schedules(assistant_id="steps") == ["2"]
    assert schedules(metadata={"n": 1}) == schedules(offset=1) == ["1"]
    colleague = org.user("colleague").sdk
    assert colleague.crons.count() == 0
    with pytest.raises(NotFoundError):
        colleague.crons.update(off, enabled=True)


@pytest.mark.parametrize(
    "wrong", [{"schedule": "often"}, {"schedule": "0 0 31 2 *"}, {"timezone": "Mars/Olympus"}]
)
def test_a_bad_schedule_is_refused_by_name(client, wrong):
    with pytest.raises(UnprocessableEntityError, match=next(iter(wrong))):
        client.crons.create("echo", **{"schedule": YEARLY} | wrong)


def test_a_cron_fires_once_when_clocks_go_back_and_ends_at_its_last_time(server, client, thread):
    """New York has 01:30 twice on the first of these two days."""
    cron = client.crons.create_for_thread(
        thread, "echo", schedule="30 1 4,5 11 * 0 2040", timezone="America/New_York", input=say("a")
    )

    def next_after_firing():
        runs = len(client.runs.list(thread))
        with database_of(server) as conn:
            due_now = "UPDATE procrastinate_jobs SET scheduled_at = now() WHERE args ->> 'id' = %s"
            conn.execute(due_now, [cron["cron_id"]])
        eventually(lambda: len(client.runs.list(thread)) == runs + 1)
        return client.crons.search()[0]["next_run_date"]

    assert datetime.fromisoformat(cron["next_run_date"]) == datetime(2040, 11, 4, 5, 30, tzinfo=UTC)
    second = next_after_firing()
    assert datetime.fromisoformat(second) == datetime(2040, 11, 5, 6, 30, tzinfo=UTC)
    renamed = client.crons.update(cron["cron_id"], metadata={"name": "twice"})
    assert datetime.fromisoformat(renamed["next_run_date"]) == datetime.fromisoformat(second)
    assert next_after_firing() is None


def test_a_cron_whose_last_time_has_passed_can_still_be_changed(client, thread):
    cron = client.crons.create_for_thread(thread, "echo", schedule=YEARLY, input=say("once"))
    for seconds in (2, 10):
        at = datetime.now(UTC) + timedelta(seconds=seconds)
        once = f"{at.minute} {at.hour} {at.day} {at.month} * {at.second} {at.year}"
        with suppress(UnprocessableEntityError):  # on a slow machine it has passed already
            client.crons.update(cron["cron_id"], schedule=once)
            break
    eventually(lambda: client.runs.list(thread))
    assert client.crons.update(cron["cron_id"], metadata={"done": True})["next_run_date"] is None
    assert len(client.runs.list(thread)) == 1
