import pytest


@pytest.fixture
def writers(admin):
    """Agents that the scripted model speaks for."""
    for slug in ("writer", "editor"):
        admin.save(slug, type="context", description=f"The {slug}")


@pytest.fixture
def clerks(admin):
    """Makes agents that need no model."""

    def save(*slugs):
        for slug in slugs:
            admin.save(slug, type="graph", graph="clerk")
        return slugs

    return save


@pytest.fixture
def notifier(admin, service):
    """Makes an agent that posts each message to `service`."""

    def save(**spec):
        admin.connect("board", service.url)
        http = {"connection": "board", "method": "POST", "body": {"text": "{{ message }}"}}
        admin.save("notifier", type="api", http=http | {"response": "result.text"}, **spec)
        return "notifier"

    return save
