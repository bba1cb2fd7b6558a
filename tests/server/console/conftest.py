"""One real Chromium for all of these tests, with a fresh profile for each person."""

import pytest
from playwright.sync_api import expect, sync_playwright
from support.browser import PATIENCE, Visitor, launch


@pytest.fixture(scope="package")
def chromium():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def browse(chromium, server):
    """Opens a page as a user, or as nobody. A script's error or a load from elsewhere fails."""
    visitors = []

    def browse(user=None, path="/", *, at=server, **options):
        visitors.append(visitor := Visitor(chromium, at.url, **options))
        if user:
            visitor.sign_in(user)
        visitor.page.goto(path)
        return visitor.page

    yield browse
    for visitor in visitors:
        visitor.page.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []


@pytest.fixture
def refunds(admin, service):
    """Saves an agent that posts to `service` once its policy is met."""

    def save(slug="refunds", http=None, **spec):
        admin.connect("billing", service.url)
        call = {"connection": "billing", "method": "POST", "path": "/refunds"}
        call |= {"body": {"text": "{{ message }}"}, "response": "result.text", **(http or {})}
        admin.save(slug, **{"type": "api", "http": call, "approval": {}} | spec)

    return save
