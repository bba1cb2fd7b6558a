import pytest
from support.studio import Studio


@pytest.fixture
def studio(org, service):
    studio = Studio(org, service)
    studio.agents("a", "b", "c")
    yield studio
    for event in studio.holds.values():
        event.set()
