from contextlib import ExitStack

import pytest


@pytest.fixture
def start():
    """Starts a stand-in of a given class, and stops it after the test."""
    with ExitStack() as stack:
        started = []

        def start(kind, model=None):
            started.append(stack.enter_context(kind(model)))
            return started[-1]

        yield start
        for api in started:
            print(type(api).__name__, "refused:", api.refusals)  # shown if the test fails


@pytest.fixture
def api(start, kind):
    """The stand-in of a test that is parametrised by `kind`."""
    return start(kind)
