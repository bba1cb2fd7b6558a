from playwright.sync_api import expect
from support.api import ok
from support.browser import confirm, field, follow, press, write
from support.studio import Studio


def test_a_workflow_is_designed_run_and_rewound(org, browse, service):
    studio = Studio(org, service)
    studio.agents("fetch", "send")
    page = browse(org.admin)
    follow(page, "Projects")
    follow(page, "New workflow")
    field(page, "Name").fill("Report")
    press(page, "Add input")
    field(page, "Input name").fill("quarter")
    first, second, third = (field(page, f"step {number}") for number in (1, 2, 3))
    field(first, "Agent").select_option("fetch")
    field(first, "What it is asked").fill("{{ inputs.quarter }}")
    press(page, "Add step")
    field(second, "Done by").select_option("A person")
    field(second, "What they see").fill("{{ steps.sales.output }}")
    expect(page.get_by_text("which is not upstream").first).to_be_visible()
    field(first, "Step name").clear()
    field(first, "Step name").press_sequentially("sales")
    press(page, "Add step")
    field(third, "Agent").select_option("send")
    field(third, "What it is asked").fill("{{ steps.sales.output }}")
    field(third, "sales").check()
    expect(field(page, "The steps").locator(".edge")).to_have_count(3)
    press(page, "Save")

    field(page, "Quarter").fill("Q3")
    press(page, "Run")
    expect(page.get_by_role("button", name="step2 Waiting")).to_be_visible()
    expect(page.get_by_role("article")).to_contain_text("fetch(Q3)")
    press(page, "Approve")
    expect(field(page, "Status")).to_have_text("Completed")

    page.get_by_role("button", name="sales Completed").press("Enter")
    press(page, "Edit input")
    expect(page.get_by_role("dialog")).to_contain_text("They have already acted outside")
    field(page, "Do these actions again").check()
    confirm(page, "Rewind", **{"New input": "Q4"})
    expect(page.get_by_role("article")).to_contain_text("fetch(Q4)")
    press(page, "Approve")
    expect(page.get_by_text("send(fetch(Q4))").first).to_be_visible()
    assert studio.sent("send") == ["fetch(Q3)", "fetch(Q4)"]


def test_two_agents_are_mentioned_in_a_workspace_from_a_template(org, admin, browse, model):
    for slug in ("writer", "critic", "silent"):
        admin.save(slug, type="context", instructions=f"You are the {slug}.")
    participants = [{"slug": slug} for slug in ("writer", "critic", "silent")]
    ok(admin.put("/api/workspace-templates/desk", json={"agents": participants}))
    model.otherwise(lambda asked: "Wordy." if "the critic." in str(asked["messages"]) else "Rain.")
    page = browse(org.user("requester"))
    follow(page, "Workspaces")
    press(page, "New workspace")
    field(page, "Template").select_option("desk")
    confirm(page, "Create", Name="Launch", Members="colleague")
    box = field(page, "Message")
    box.wait_for()
    other = browse(org.user("colleague"), page.url)
    expect(field(page, "People")).to_contain_text("2 online")

    box.press_sequentially("@wr")
    box.press("Enter")
    box.press_sequentially("and @")
    page.get_by_role("option", name="@critic").click()
    expect(box).to_have_value("@writer and @critic ")
    box.press("Enter")
    for each in (page, other):
        posts = each.get_by_role("article").filter(has=each.locator(".prose"))
        expect(posts.filter(has_text="Rain.")).to_contain_text("writer")
        expect(posts.filter(has_text="Wordy.")).to_contain_text("critic")
    assert len(model.requests) == 2

    press(other, "Add context")
    confirm(other, "Save", Key="tone", Value="Friendly")
    expect(field(page, "Shared context")).to_contain_text("Friendly")


def test_an_agent_that_waits_says_so_and_its_approval_is_in_line(admin, browse, refunds):
    refunds()
    space = ok(admin.post("/api/workspaces", json={"name": "A", "agents": [{"slug": "refunds"}]}))
    page = browse(admin, f"/console/workspaces/{space['id']}")
    write(page, "@refunds order 7")
    expect(page.get_by_role("region", name="Agents")).to_contain_text("Waiting")
    press(page, "Approve")
    expect(page.get_by_text("done", exact=True)).to_be_visible()


def test_a_long_workspace_opens_at_its_end_and_pages_back(admin, browse):
    space = ok(admin.post("/api/workspaces", json={"name": "Long"}))["id"]
    for number in range(60):
        ok(admin.post(f"/api/workspaces/{space}/messages", json={"content": f"note {number}."}))
    page = browse(admin, f"/console/workspaces/{space}")
    expect(page.get_by_text("note 59.")).to_be_in_viewport()
    expect(page.get_by_role("article")).to_have_count(50)
    press(page, "Show earlier messages")
    expect(page.get_by_role("article").first).to_contain_text("note 0.")
