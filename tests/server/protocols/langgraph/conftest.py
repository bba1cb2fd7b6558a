"""Each file here has a server whose langgraph.json sets a store index, sweeps and CORS."""

from pathlib import Path

import pytest

from interlock.server.testing import Server

CONFIG = Path(__file__).parent / "user_code" / "langgraph.json"


@pytest.fixture(scope="module")
def _sdk_server(tmp_path_factory, model_env):
    with Server(tmp_path_factory.mktemp("sdk"), ["--config", str(CONFIG)], model_env) as server:
        yield server


@pytest.fixture
def server(_sdk_server):
    return _sdk_server


@pytest.fixture
def second_server(server):
    """Another process, with a worker, on the same database."""
    with Server(
        Path(server.env["INTERLOCK_DATA_DIR"]), ["--config", str(CONFIG)], server.env
    ) as other:
        yield other


@pytest.fixture
def user(org):
    return org.user("requester")


@pytest.fixture
def client(user):
    with user.sdk as client:
        yield client


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def latch(tmp_path):
    """The graph `held` waits for this file."""
    path = tmp_path / "latch"
    yield path
    path.touch()


@pytest.fixture
def refunds(admin, service):
    """A stored agent that two people from finance must approve."""
    admin.connect("billing", service.url)
    http = {
        "connection": "billing",
        "method": "POST",
        "path": "/refunds",
        "response": "result.text",
    }
    admin.save("refunds", type="api", http=http, approval={"roles": ["finance"], "quorum": 2})
    return "refunds"
