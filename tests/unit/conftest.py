"""Tests of pure rules. They need no server, no Postgres and no other process."""

import pytest


@pytest.fixture(scope="session")
def plain_spawn():
    """Replace the fixture that starts the fork server for every other test."""
