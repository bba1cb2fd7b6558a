"""Most tests share one server on real Postgres, each in an organisation of its own.

An idle server still polls, so one that few files need ends with its file or its folder.
"""

import fcntl
import gc
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
from support import ledger, own_agents
from support.api import Org
from support.billing import Billing, call_what_is_said
from support.caps import CappedServer
from support.certificates import read_certificates_once
from support.cluster import Postgres
from support.desk import Desk
from support.forking import Forker
from support.light_postgres import light_postgres
from support.project import CONFIG
from support.scheduling import ByFileOrFolder
from support.service import Service
from support.shop import Shop
from support.studio import Studio

from interlock.server.testing import Server
from interlock.server.testing.server import Process


@pytest.fixture(scope="session", autouse=True)
def plain_spawn(tmp_path_factory):
    """Servers and commands are forked. This is the ordinary way, to test starting itself."""
    with light_postgres() as binaries:
        forker, ordinary = Forker(tmp_path_factory.mktemp("blank"), binaries), Process._spawn
        with (
            mock.patch.object(Process, "_spawn", lambda *arguments: forker.spawn(*arguments)),
            mock.patch("support.api.run_command", forker.run),
        ):
            yield ordinary


@pytest.fixture(scope="session")
def model_env(_interlock_model):
    return {
        "INTERLOCK_MODEL": "openai:scripted",
        "INTERLOCK_EMBEDDINGS": "none",
        "OPENAI_BASE_URL": _interlock_model.url,
    }


@pytest.fixture(scope="session")
def server(tmp_path_factory, model_env):
    with Server(tmp_path_factory.mktemp("shared"), ["--config", str(CONFIG)], model_env) as server:
        yield server


@pytest.fixture
def org(server):
    return Org(server)


@pytest.fixture
def admin(org):
    return org.admin


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture
def anyio_backend():
    # Providers' clients close themselves on whichever loop runs when they are collected. One that
    # an earlier test has left would fail this one.
    gc.collect()
    return "asyncio"


@pytest.fixture
def service():
    with Service() as service:
        yield service


@pytest.fixture
def desk(org, service):
    return Desk(org, service)


@pytest.fixture
def billing(org, service, model):
    model.otherwise(call_what_is_said)
    return Billing(org, service)


@pytest.fixture
def shop(org, service):
    return Shop(org, service)


@pytest.fixture
def studio(org, service):
    studio = Studio(org, service)
    studio.agents("a", "b", "c")
    yield studio
    for event in studio.holds.values():
        event.set()


@pytest.fixture(scope="module")
def own_agents_server(tmp_path_factory, model_env):
    """A server for graphs with LangChain's own models and tools. A test may kill and restart it."""
    env = model_env | {"OPENAI_API_KEY": "none", "INTERLOCK_TAKEOVER_SECONDS": "2"}
    folder = tmp_path_factory.mktemp("own_agents")
    with Server(folder, ["--config", str(own_agents.CONFIG)], env) as server:
        yield server


@pytest.fixture
def own_chat(own_agents_server, service):
    return own_agents.Chat(own_agents_server, service)


@pytest.fixture(scope="module")
def _capped(tmp_path_factory, model_env):
    if sys.platform != "linux":
        pytest.skip("Only Linux can cap a running process.")
    folder = tmp_path_factory.mktemp("capped")
    with CappedServer(folder, ["--config", str(CONFIG)], model_env) as server:
        yield server


@pytest.fixture
def capped(_capped):
    """A server like the shared one, with caps on its memory and on its CPU time in each test."""
    _capped.heal()
    return _capped


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("outside")) as postgres:
        yield postgres


@pytest.fixture(scope="module")
def _cluster(postgres):
    with ledger.new_cluster(postgres) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    """Two servers and two workers on an outside Postgres, made whole again before each test."""
    _cluster.heal()
    yield _cluster
    print(_cluster.output)  # shown if the test fails


def pytest_configure(config):
    hiding_tokens = "huggingface_hub._pytest_plugin"  # old versions lack it
    if find_spec("huggingface_hub") and find_spec(hiding_tokens):
        config.pluginmanager.import_plugin(hiding_tokens)
    # As in a server: by default the collector walks all that is imported, again and again.
    gc.set_threshold(100_000, 5, 10)
    startup = str(Path(__file__).parent / "support" / "startup")
    if startup not in (path := os.environ.get("PYTHONPATH", "")):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, path]))
    read_certificates_once()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the others spin when numpy is imported


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Workers take turns at each file, so that only the first rewrites its assertions."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_modifyitems(items):
    """The slow files first and the quick ones last, so that none runs alone at the end."""
    slow = ("startup", "local_models", "console_pages", "outages", "openapi", "docs")
    slow += ("starter_templates", "real_servers", "tutorial", "releases", "workflow_crash")
    slow_units = ("condition_property", "private_names", "fuzzing", "growth", "yes_or_no")
    slow_units += ("schedules", "yaml_values", "shortcuts")
    gc.freeze()  # what has been imported is not walked again by each collection
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow_units)
    items.sort(key=lambda item: item.path.parent.name == "unit")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return ByFileOrFolder(config, log)
