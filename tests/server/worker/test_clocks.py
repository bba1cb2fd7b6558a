"""No process's clock decides what came first: not for checkpoints, keys or timers."""

import random
import threading
from datetime import UTC, datetime, timedelta

import pytest
from support.api import Org, ok
from support.clocks import restart_skewed, skewed
from support.cluster import Cluster
from support.project import CONFIG
from support.sdk import say, texts
from support.waiting import eventually

HOUR = 3600


@pytest.fixture
def server(postgres):
    """One server that also works on runs, so that its clock is the only one."""
    with Cluster(postgres, CONFIG, servers=1, workers=0, api_only=False) as cluster:
        yield cluster.servers[0]
        print(cluster.output)


def now_at(user):
    """The time by the clock of the user's server."""
    cron = user.sdk.crons.create("echo", schedule="0 0 1 1 *", enabled=False)
    return datetime.fromisoformat(cron["now"])


def history(client, thread, **checkpoint):
    return client.threads.get_history(thread, limit=1000, checkpoint=checkpoint or None)


def assert_each_follows_its_parent(states):
    assert any(state["parent_checkpoint_id"] for state in states)
    for state in states:
        assert state["checkpoint_id"] > (state["parent_checkpoint_id"] or "")


def test_turns_that_alternate_between_two_clocks_are_all_kept(postgres):
    cluster = Cluster(postgres, CONFIG, servers=2, workers=0, api_only=False)
    skewed(cluster.servers[1], -HOUR)
    with cluster:
        users = [Org(each, "demo").admin for each in cluster.servers]
        assert now_at(users[0]) - now_at(users[1]) > timedelta(minutes=59)
        thread = users[0].sdk.threads.create()["thread_id"]
        for turn in range(10):
            users[turn % 2].sdk.runs.wait(thread, "echo", input=say(str(turn)))
        kept = texts(users[0].sdk.threads.get_state(thread)["values"])
        assert kept[::2] == [str(turn) for turn in range(10)]


def test_runs_edits_and_forks_each_become_the_latest_while_the_clock_only_goes_back(server):
    client = Org(server).admin.sdk
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "echo", input=say("first"))
    first = client.threads.get_state(thread)["checkpoint"]

    def run(text, **options):
        client.runs.wait(thread, "echo", input=say(text), **options)
        return [text, f"echo: {text}"]

    def edit(text, **options):
        client.threads.update_state(thread, say(text), as_node="reply", **options)
        return [text]

    def run_saved_at_exit(text, **options):
        return run(text, durability="exit", **options)

    steps = [(step, fork) for step in (run, edit, run_saved_at_exit) for fork in (False, True)]
    random.Random(1).shuffle(steps)
    start = expected = ["first", "echo: first"]
    for number, (step, fork) in enumerate(steps, 1):
        restart_skewed(server, -number * HOUR)
        added = step(str(number), checkpoint=first if fork else None)
        expected = (start if fork else expected) + added
        assert texts(client.threads.get_state(thread)["values"]) == expected, (step, fork)
    assert_each_follows_its_parent(history(client, thread))


def test_a_paused_subgraph_is_edited_and_resumed_by_earlier_clocks(server):
    client = Org(server).admin.sdk
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "nested", input={"action": "a letter"})

    def child():
        return client.threads.get_state(thread, subgraphs=True)["tasks"][0]["state"]

    restart_skewed(server, -HOUR)
    inside = child()["checkpoint"]
    client.threads.update_state(thread, {"action": "a card"}, as_node="draft", checkpoint=inside)
    assert child()["values"]["action"] == "a card"

    restart_skewed(server, -2 * HOUR)
    client.runs.wait(thread, "nested", command={"resume": "yes"})
    state = client.threads.get_state(thread)
    assert (state["next"], state["values"]["action"]) == ([], "a card")
    inner = history(client, thread, checkpoint_ns=inside["checkpoint_ns"])
    assert_each_follows_its_parent(inner)
    assert state["checkpoint_id"] > inner[0]["checkpoint_id"]


def test_a_kill_during_a_post_keeps_its_key_after_the_clock_was_set_back(server, service):
    admin = Org(server).admin
    admin.connect("billing", service.url)
    http = {"connection": "billing", "method": "POST", "body": {"text": "{{ message }}"}}
    admin.save("payer", type="api", http=http)
    conversation = admin.say("payer", "Pay order 1")["conversation_id"]

    restart_skewed(server, -600)
    killed = threading.Event()
    answer = service.handler
    service.handler = lambda call: killed.wait(60) and answer(call)
    task = admin.say("payer", "Pay order 2", conversation_id=conversation, wait=False)
    eventually(lambda: len(service.calls) == 2)
    restart_skewed(server, -600)
    killed.set()

    task = admin.outcome("payer", task)
    assert (task["status"], len(service.calls)) == ("input_required", 2)
    ok(admin.decide(task["approvals"][0]))
    assert admin.outcome("payer", task)["status"] == "completed"
    keys = [call.headers["Idempotency-Key"] for call in service.calls]
    assert keys[0] != keys[1] and keys[1:] == [keys[1]] * 2


@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_a_cron_fires_each_time_once_by_the_databases_clock(server, skew):
    restart_skewed(server, skew)
    client = Org(server).admin.sdk
    thread = client.threads.create()["thread_id"]
    before = datetime.now(UTC)
    cron = client.crons.create_for_thread(thread, "echo", schedule="* * * * * *", input=say("tick"))
    for field in ("created_at", "next_run_date"):
        assert before <= datetime.fromisoformat(cron[field]) < before + timedelta(minutes=10)
    eventually(lambda: len(client.runs.list(thread)) >= 3)
    client.crons.update(cron["cron_id"], enabled=False)
    seconds = (datetime.now(UTC) - before).total_seconds()
    assert len(client.runs.list(thread, limit=1000)) <= seconds + 1


def test_a_delay_counts_from_the_databases_clock(server):
    restart_skewed(server, -HOUR)
    client = Org(server).admin.sdk
    waiting = client.runs.create(None, "echo", input=say("later"), after_seconds=600)
    soon = client.runs.create(None, "echo", input=say("soon"), after_seconds=1)
    client.runs.join(soon["thread_id"], soon["run_id"])
    assert client.runs.get(waiting["thread_id"], waiting["run_id"])["status"] == "pending"
