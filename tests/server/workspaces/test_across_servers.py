"""A workspace on two servers and two workers, any of which may be killed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.api import Org
from support.cluster import Cluster, Postgres, kill
from support.mail_run import run_mail
from support.project import CONFIG
from support.spaces import Space, socket_of
from websockets.exceptions import ConnectionClosed


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, model_env):
    with (
        Postgres(tmp_path_factory.mktemp("spaces")) as postgres,
        Cluster(postgres, CONFIG, env=model_env | {"INTERLOCK_TAKEOVER_SECONDS": "3"}) as cluster,
    ):
        yield cluster


@pytest.mark.timeout(400)
def test_killing_workers_loses_doubles_and_reorders_no_message(cluster, model):
    report = run_mail(cluster, model, messages=120, kills=2, agents=6)
    assert (report.lost, report.doubled, report.disordered) == (0, 0, 0), cluster.output


def test_a_client_whose_server_dies_sees_each_message_once_and_presence_recovers(cluster):
    steady = Org(cluster.servers[0])
    space = Space.create(steady.admin, "echo", members=["roamer"])
    doomed = Org(cluster.servers[1], steady.name).user("roamer")
    with socket_of(steady.admin) as watcher, ThreadPoolExecutor(1) as pool:
        watcher.subscribe(workspace=space.id)
        with socket_of(doomed) as first:
            first.subscribe(workspace=space.id)
            watcher.next("presence", users=["roamer", "root"])
            watcher.skip()
            sending = pool.submit(lambda: [space.send(str(n)) for n in range(30)])
            for _ in range(10):
                first.next("message")
            kill(cluster.servers[1])
            with suppress(ConnectionClosed):
                first.next("never")
        watcher.next("presence", users=["root"])
        cursor = [each["cursor"] for each in first.frames if "cursor" in each][-1]
        with socket_of(steady.user("roamer")) as second:
            second.subscribe(workspace=space.id, after=cursor)
            sending.result()
            space.settled()
            last = space.send("@roamer that is all")
            while second.next("message")["message"]["id"] != last["id"]:
                pass
    seen = [
        each["message"]["id"] for each in first.frames + second.frames if each["type"] == "message"
    ]
    assert seen == [each["id"] for each in space.messages()]
    assert len(seen) == 61
