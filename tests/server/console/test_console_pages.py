"""Every page, full of text that would run if it were markup, in both themes and on a phone."""

import re

import pytest
from playwright.sync_api import expect
from support import needs
from support.api import ok
from support.browser import DESKTOP, PHONE, follow, press
from support.studio import Studio, human, step

MARKUP = "<img src=x onerror=ran()><script>ran()</script>'\"><b id=injected>" + "w" * 60
MEANT = re.compile("boom|but it failed")  # the failures that pages should show
DIALOGS = {"/console/workspaces": "New workspace", "/console/settings": "New schedule"}
_SERIOUS = """axe.run({resultTypes: ['violations'], ...options}).then(found => found.violations
    .filter(each => ['serious', 'critical'].includes(each.impact))
    .map(each => `${each.id}: ${each.nodes.map(node => node.html).slice(0, 3)}`))"""


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axe")
    flags = "--prefer-offline", "--no-audit", "--no-fund"
    needs.fetch("npm", "install", *flags, "--prefix", folder, "axe-core@4")
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


def furnish(org, user, service, model):
    """Returns each page, and whether it shows users' text."""
    studio = Studio(org, service)
    studio.agents("fetch", name=MARKUP, description=MARKUP)
    studio.agents("send", approval={})
    user.save("writer", type="context", name=MARKUP, instructions=MARKUP)
    ok(user.put("/api/agents/writer/documents/<img src=x>.md", content=MARKUP))
    model.otherwise(f"{MARKUP}\n\n![chart]({service.url}/a.png) [run](javascript:ran)")
    answer = user.say("writer", MARKUP, mode="build")
    [approval] = user.say("send", MARKUP)["approvals"]
    studio.script["send"].append(404)
    refused = user.say("send", MARKUP)
    ok(user.decide(refused["approvals"][0]))
    assert user.outcome("send", refused)["status"] == "failed"
    steps = step("fetch", input=MARKUP), human("check", "fetch", name=MARKUP, question=MARKUP)
    ok(studio.put(*steps, name=MARKUP, inputs=[{"name": "topic", "description": MARKUP}]))
    run = user.say("boss", "go", mode="build", payload={"workflow": "flow"})
    setup = {"name": MARKUP, "agents": [{"slug": "writer"}], "context": {"note": MARKUP}}
    space = ok(user.post("/api/workspaces", json=setup))["id"]
    ok(user.post(f"/api/workspaces/{space}/messages", json={"content": f"@writer {MARKUP}"}))
    rules = [{"when": "agent == 'other'", "deny": MARKUP}, {"approval": {"roles": [MARKUP]}}]
    policy = {"description": MARKUP, "match": {"action": "*"}, "rules": rules}
    ok(user.put("/api/policies/all", json=policy))
    ok(user.put("/api/freeze", json={"reason": MARKUP}))
    action = ok(user.get("/api/actions"))["items"][0]
    failed = user.say("fails", MARKUP)  # with the error "boom"
    start = {"assistant_id": "writer", "schedule": "0 0 1 1 *", "metadata": {"name": MARKUP}}
    ok(user.post("/runs/crons", json=start))
    trigger = {"agent": "writer", "message": MARKUP, "secret": "whsec_a2V5"}
    ok(user.put("/api/triggers/hook", json=trigger))
    ok(user.post("/api/keys", json={"name": "nightly"}))
    ok(user.post("/api/memories", json={"text": MARKUP}))
    hook = {"url": service.url, "roles": [MARKUP], "events": ["action.failed"]}
    ok(user.put("/api/notifications/ops", json=hook))
    limit = {"tokens": 10**6, "per": "day", "scope": "user", "only": MARKUP}
    ok(user.put("/api/spending-limits/daily", json=limit))
    with_text = f"""inbox inbox/history inbox/{approval} chat/{answer["conversation_id"]} agents
        agents/hierarchy agents/named/writer agents/named/fetch/edit agents/named/writer/versions
        agents/named/writer/share projects projects/named/flow projects/named/flow/edit
        projects/runs projects/runs/{run["task_id"]} workspaces workspaces/{space} activity
        activity/runs activity/runs/{answer["task_id"]} activity/audit ledger/{action["id"]}
        activity/runs/{failed["task_id"]} ledger policies policies/named/all policies/freeze
        policies/named/all/edit agents/named/writer/documents settings settings/triggers
        settings/keys settings/memories settings/notifications settings/limits
        inbox/{refused["approvals"][0]} activity/traces/{answer["task_id"]}"""
    without = "agents/catalogue agents/connections agents/models slack"
    return {
        f"/console/{each}": each not in without.split() for each in f"{with_text} {without}".split()
    }


def faults_of(page):
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")
    found = page.evaluate(f"options => {_SERIOUS}", {})
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    by_look = ["color-contrast", "scrollable-region-focusable", "link-in-text-block"]
    found += page.evaluate(f"options => {_SERIOUS}", {"runOnly": by_look})
    if page.evaluate("document.documentElement.scrollWidth") > PHONE["width"]:
        found.append("it is wider than a phone")
    return [f"{page.url}: {fault}" for fault in found]


def test_text_stays_text_and_axe_finds_nothing_serious(org, browse, service, model, axe):
    user = org.user(MARKUP, "admin")
    page, faults = browse(user, private=True), []
    page.add_init_script(axe)
    for path, shows_text in furnish(org, user, service, model).items():
        page.goto(path)
        main = page.get_by_role("main")
        expect(main.get_by_role("heading", level=1)).to_be_visible()
        expect(main.locator(".loading:visible")).to_have_count(0)
        expect(main.get_by_role("alert").filter(has_not_text=MEANT)).to_have_count(0)
        if shows_text:
            expect(main).to_contain_text("<img src=x")
        expect(page.locator("#injected, main img, main script, [href^=javascript]")).to_have_count(
            0
        )
        faults += faults_of(page)
        if path in DIALOGS:
            press(page, DIALOGS[path])
            page.get_by_role("dialog").wait_for()
            faults += faults_of(page)
    page.context.clear_cookies()
    page.goto("/")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert faults + faults_of(page) == []
    assert [call.path for call in service.calls] == ["/send", "/fetch"]


def test_a_remote_image_in_an_answer_is_only_a_link(admin, browse, service, model):
    admin.save("writer", type="context")
    model.say(f"![chart]({service.url}/a.png) <img src='{service.url}/b.png'>")
    page = browse(admin, f"/console/chat/{admin.say('writer', 'Draw')['conversation_id']}")
    link = page.get_by_role("link", name="Image: chart")
    expect(link).to_have_attribute("href", f"{service.url}/a.png")
    assert service.calls == []


def test_a_page_that_fails_says_what_to_do(org, browse):
    page = browse(org.user("requester"), "/console/activity/audit")
    expect(page.get_by_role("alert")).to_contain_text("You need the role admin")
    page.route("**/api/agents?*", lambda route: route.abort(), times=1)
    follow(page, "Agents")
    expect(page.get_by_role("alert")).to_contain_text("Check your connection")
    press(page, "Try again")
    expect(page.get_by_text("Ask a builder to create one.")).to_be_visible()


def test_the_reference_lists_every_route_and_links_its_schemas(admin, browse):
    page = browse(admin, "/docs")
    paths = ok(admin.get("/docs/openapi.json"))["paths"]
    assert set(page.locator("summary code").all_text_contents()) == set(paths)
    page.get_by_text("/api/approvals/{approval_id}/decisions").click()
    follow(page.locator("details[open]"), "Decision")
    expect(page.locator(":target")).to_contain_text("digest")
