"""Two servers and two workers on an outside Postgres, made whole again before each test."""

import pytest
from support.api import Org
from support.cluster import Cluster, Postgres
from support.ledger import CONFIG, Ledger


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("outside")) as postgres:
        yield postgres


@pytest.fixture(scope="session")
def _cluster(postgres):
    with Cluster(postgres, CONFIG, env={"INTERLOCK_DRAIN_SECONDS": "4"}) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.heal()
    yield _cluster
    print(_cluster.output)  # shown if the test fails


@pytest.fixture
def user(cluster):
    return Org(cluster.servers[0]).admin


@pytest.fixture
def elsewhere(cluster, user):
    """The same user at the other server."""
    return Org(cluster.servers[1], user.org).admin


@pytest.fixture
def new_ledger(user, tmp_path):
    return lambda graph="ledger": Ledger(user, tmp_path, graph)
