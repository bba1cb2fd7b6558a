"""Points the black-box suite at a server of our own, unless SERVER_URL names another."""

import os

import pytest

OURS = "http://started-by-the-fixture"
os.environ.setdefault("SERVER_URL", OURS)


@pytest.fixture(autouse=True, scope="module")
def _connect(request):
    if os.environ["SERVER_URL"] == OURS:
        server = request.getfixturevalue("interlock_server")
        headers = {"Authorization": f"Bearer {server.token()}"}
        request.module.CONNECTION.update(url=server.url, headers=headers)
