import pytest
from support.project import CONFIG

from interlock.server.testing import Server


@pytest.fixture(scope="module")
def mortal(tmp_path_factory, model_env):
    """A server of our own, to kill."""
    env = {"INTERLOCK_TAKEOVER_SECONDS": "2", "INTERLOCK_PUBLIC_URL": "https://agents.example/"}
    folder = tmp_path_factory.mktemp("mortal")
    with Server(folder, ["--config", str(CONFIG)], model_env | env) as server:
        yield server
