"""Users of the `cluster` fixture."""

import pytest
from support.api import Org
from support.ledger import Ledger, new_cluster


@pytest.fixture(scope="package")
def _cluster(postgres):
    """Most files here need it, so they share one."""
    with new_cluster(postgres) as cluster:
        yield cluster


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
