import pytest
from support.desk import Desk


@pytest.fixture
def desk(org, service):
    return Desk(org, service)
