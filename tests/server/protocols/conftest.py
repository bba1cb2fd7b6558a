import threading

import pytest

REFUND = {"connection": "billing", "method": "POST", "path": "/refunds", "response": "result.text"}


@pytest.fixture
def helper(admin):
    """An agent that answers with the model's words."""
    skills = [{"name": "explain", "description": "Explains things", "examples": ["Why?"]}]
    admin.save("helper", type="context", name="Helper", description="Helps", skills=skills)


@pytest.fixture
def refunds(admin, service):
    """An agent that calls `service`, once the role finance has approved."""
    admin.connect("billing", service.url)
    http = REFUND | {"body": {"text": "{{ message }}"}}
    admin.save("refunds", type="api", http=http, approval={"roles": ["finance"]})


@pytest.fixture
def finance(org):
    return org.user("approver", "finance")


@pytest.fixture
def slow(admin, service):
    """An agent whose call to `service` lasts until this event is set."""
    release = threading.Event()
    service.handler = lambda call: (release.wait(60), (200, {"result": {"text": "at last"}}))[1]
    admin.connect("billing", service.url)
    admin.save("slow", type="api", http=REFUND)
    yield release
    release.set()


@pytest.fixture
def stall(service):
    """The service takes each call, and answers only when the test has ended."""
    over = threading.Event()
    service.handler = lambda call: over.wait() and None
    yield
    over.set()
