import pytest
from support.shop import Shop


@pytest.fixture
def shop(org, service):
    return Shop(org, service)
