"""Tests of pure rules. They need no server, no Postgres and no other process."""

import pytest


@pytest.fixture(scope="session")
def plain_spawn():
    """Replace the fixture that starts the fork server for every other test."""


@pytest.fixture
def server():
    pytest.fail("A test that needs a server does not belong in tests/unit.")


@pytest.fixture
def postgres():
    pytest.fail("A test that needs Postgres does not belong in tests/unit.")
