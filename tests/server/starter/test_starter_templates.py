"""The starter templates run to their ends, and the sample database stands apart."""

import json
import os

import pytest
from support.api import Org, ok

from interlock.server.testing import Server

LEADER = "project-orchestrator"
MAIL = {"to": "team@example.com", "subject": "News"}
SEND = [("email-sender", MAIL)]


@pytest.fixture
def admin(org, server):
    """With copies of what `demo` was given, so that each test has a sample database of its own."""
    demo = Org(server, "demo").admin
    agents = {each["slug"]: each for each in ok(demo.get("/api/agents"))["items"]}
    team = {slug: spec for slug, spec in agents.items() if LEADER in (slug, spec.get("reports_to"))}
    ok(org.admin.post("/api/agents", json={"agents": team}))
    for each in ok(demo.get("/api/workflows"))["items"]:
        if each.get("orchestrator") == LEADER:
            ok(org.admin.put(f"/api/workflows/{each['slug']}", json=each))
    return org.admin


@pytest.fixture
def accounts(admin, service):
    for name in ("email", "slack"):
        admin.connect(name, f"{service.url}/{name}")
    return lambda name: [call.json for call in service.calls if call.path == f"/{name}"]


def run(user, slug, **inputs):
    body = {"mode": "build", "payload": {"workflow": slug, "inputs": inputs}}
    return ok(user.post(user.tasks(LEADER), json=body, timeout=900))


def answer(user, task, at, *vote, **rest):
    assert [step["id"] for step in task["steps"] if step["status"] == "waiting"] == [at], task
    ok(user.decide(task["approvals"][0], *vote, **rest))
    return user.outcome(LEADER, task)


def last_said(request):
    return request["messages"][-1]["content"]


def sql(statement, tool="sample_query"):
    """The model calls the tool, and answers with its result."""
    return [(tool, {"sql": statement})], last_said


def query(user, model, statement, tool="sample_query"):
    model.say(*sql(statement, tool))
    task = user.say("sql-agent", "Do it")
    if tool == "sample_execute":
        ok(user.decide(task["approvals"][0]))
    return user.outcome("sql-agent", task)["content"]


def test_data_analysis_report(admin, model):
    model.say(*sql("SELECT sum(amount) AS total FROM sales WHERE quarter = 'Q4'"))
    model.say(last_said, lambda request: f"Report: {last_said(request)}")
    assert (
        run(admin, "data-analysis-report", quarter="Q4")["content"] == 'Report: [{"total":10000}]'
    )
    assert "- audience: executives" in model.requests[-1]["messages"][0]["content"]


def test_no_starter_agent_acts_unasked_when_it_is_addressed_directly(org, admin, model, accounts):
    model.say(SEND, [("sample_execute", {"sql": "DELETE FROM deals"})])
    user = org.user("requester")
    for slug in ("email-sender", "slack-notifier", "sql-agent"):
        [approval] = user.say(slug, "Do it")["approvals"]
        assert user.decide(approval).status_code == 403
    assert accounts("email") == accounts("slack") == []
    assert query(admin, model, "SELECT count(*) AS n FROM deals") == '[{"n":3}]'


def test_a_request_that_the_leader_passes_on_is_put_to_approvers_and_not_confirmed(
    admin, model, accounts
):
    model.say({"agent": "slack-notifier"})
    admin.say(LEADER, "Tell Slack that we are done")
    assert [each["kind"] for each in admin.inbox()] == ["action"]


def test_the_same_workflow_runs_twice_in_a_conversation_with_one_approval_each(
    admin, model, accounts
):
    body = {"mode": "build", "payload": {"workflow": "sales-pipeline-update"}}
    for _ in range(2):
        model.say(*sql("SELECT * FROM deals"), "One is stalled.", "Call them.")
        task = ok(admin.post(admin.tasks(LEADER), json=body))
        assert [(each["kind"], each["repeats"]) for each in admin.inbox()] == [("action", None)]
        assert answer(admin, task, "post")["status"] == "completed"
        body["conversation_id"] = task["conversation_id"]
    assert accounts("slack") == [{"text": "Call them."}] * 2


def test_customer_data_update_is_reviewed_before_the_write(admin, model):
    tier = "SELECT tier FROM customers WHERE id = 1"
    update = {"sql": "UPDATE customers SET tier = 'plus' WHERE id = 1"}
    model.say(*sql(tier), [("sample_execute", update)])
    task = run(admin, "customer-data-update", customer="Example Bakery", changes={"tier": "plus"})
    assert last_said(model.requests[-1]).endswith('Set: {"tier":"plus"}')
    assert admin.inbox()[0]["action"]["args"] == update
    assert query(admin, model, tier) == '[{"tier":"basic"}]'
    model.say(last_said)
    assert answer(admin, task, "write")["content"] == '{"rows_changed":1}'
    assert query(admin, model, tier) == '[{"tier":"plus"}]'
    rewind = f"{admin.tasks(LEADER)}/{task['task_id']}/rewind"
    repeats = ok(admin.post(rewind, json={"step": "find", "dry_run": True}))["actions"]
    assert [each["name"] for each in repeats] == ["sample_execute"]


def test_daily_report_is_reviewed_before_sending_and_names_the_connection_it_lacks(
    admin, model, service
):
    model.say(*sql("SELECT * FROM deals"), "All is well.", SEND)
    task = run(admin, "daily-report", recipient=MAIL["to"])
    assert "connection 'email'" in task["steps"][-1]["error"]
    admin.connect("email", service.url)
    task = answer(admin, task, "send")
    email = MAIL | {"text": "To: team@example.com\n\nAll is well."}
    assert (admin.inbox()[0]["preview"]["body"], service.calls) == (email, [])
    assert answer(admin, task, "send")["content"] == "All is well."
    assert [call.json for call in service.calls] == [email]


def test_a_daily_report_that_is_refused_is_not_sent(admin, model, accounts):
    model.say(*sql("SELECT * FROM deals"), "All is well.", SEND)
    task = answer(admin, run(admin, "daily-report", recipient=MAIL["to"]), "send", "reject")
    assert (task["status"], accounts("email")) == ("rejected", [])


def onboard(admin, model):
    model.say(*sql("INSERT INTO customers (name) VALUES ('Example Mill')", "sample_execute"))
    return run(admin, "customer-onboarding", name="Example Mill", email="mill@example.com")


def test_customer_onboarding_has_two_checkpoints(admin, model, accounts):
    task = onboard(admin, model)
    model.say("Welcome!", SEND)
    task = answer(admin, task, "create")
    assert accounts("email") == []
    assert answer(admin, task, "send")["status"] == "completed"
    assert accounts("email")[0]["text"].endswith("Welcome!")


def test_a_customer_who_is_refused_gets_no_welcome(admin, model):
    task = answer(admin, onboard(admin, model), "create", "reject")
    assert [step["status"] for step in task["steps"]] == ["rejected", "skipped", "skipped"]


def test_a_template_whose_query_keeps_failing_fails(admin, model):
    model.say(*[[("sample_query", {"sql": "SELECT * FROM nowhere"})], "Here you are."] * 3)
    task = run(admin, "data-analysis-report", quarter="Q4")
    assert task["steps"][0]["status"] == task["status"] == "failed"
    assert ("did not succeed" in task["error"], len(model.requests)) == (True, 6)


def test_a_retry_shows_the_agent_why_its_statement_failed(admin, model):
    model.say(*sql("SELECT * FROM nowhere"), *sql("SELECT 1 AS n"), last_said, last_said)
    task = run(admin, "data-analysis-report", quarter="Q4")
    assert (task["status"], task["content"]) == ("completed", '[{"n":1}]')
    assert "no such table" in json.dumps(model.requests[2]["messages"])


def test_a_customer_whose_insert_fails_gets_no_welcome(admin, model):
    model.say([("sample_execute", {"sql": "INSERT INTO clients VALUES (1)"})], "Added!")
    task = run(admin, "customer-onboarding", name="Example Mill", email="mill@example.com")
    task = answer(admin, task, "create")
    assert "did not succeed" in task["steps"][0]["error"]
    assert (answer(admin, task, "create", "reject")["status"], len(model.requests)) == ("failed", 2)


def test_sales_pipeline_update_uses_the_specialised_agents(admin, model, accounts):
    model.say(*sql("SELECT * FROM deals"), "One is stalled.", "Call them.")
    assert answer(admin, run(admin, "sales-pipeline-update"), "post")["content"] == "Call them."
    prompts = [request["messages"][0]["content"] for request in model.requests[-2:]]
    assert ["sales" in prompt for prompt in prompts] == [True, True]
    assert accounts("slack") == [{"text": "Call them."}]


def test_code_development_has_a_question_a_review_and_a_revision(admin, model):
    model.say("QUESTION: Which sign-in?", {"answer": None})
    task = run(admin, "code-development", specification="An API for users")
    model.say("first draft", "Handle errors.", "second draft", "APPROVED")
    assert answer(admin, task, "code", "respond", message="Tokens")["content"] == "second draft"
    told = [each["content"] for each in model.requests[4]["messages"]]
    assert (told[3:5], "Handle errors." in told[5]) == (["Tokens", "first draft"], True)


def test_research_joins_two_researchers(admin, model):
    model.say(*[last_said] * 4)
    task = run(admin, "research", topic="tides")
    assert task["content"] == "The benefits of tides\n\nThe risks of tides"


@pytest.mark.timeout(900)
def test_the_real_local_model_runs_research_and_plans(tmp_path):
    if not os.environ.get("CI"):
        pytest.importorskip("xllamacpp", reason="The local extra is not installed.")
    with Server(tmp_path, env={"INTERLOCK_EMBEDDINGS": "none"}) as server:
        admin = Org(server, "demo").admin
        for slug in ("researcher", "data-analyzer", "report-generator"):
            # Left to itself, it stops after some 150 tokens, each of which takes its time here.
            brief = "Answer in one short sentence."
            spec = {"type": "context", "instructions": brief, "model": {"temperature": 0}}
            admin.save(slug, reports_to="project-orchestrator", **spec)
        task = run(admin, "research", topic="solar power")
        admin.save("lead", type="orchestrator", strategy="project")
        admin.save("writer", type="context", description="Writes and edits", reports_to="lead")
        body = {"mode": "plan", "message": "Write a brief on tides"}
        planned = ok(admin.post(admin.tasks("lead"), json=body, timeout=600))
    if "the hub " in (task["error"] or "") and not os.environ.get("CI"):
        pytest.skip(f"The model cannot be had: {task['error']}")
    assert (task["status"], task["metadata"]["usage"]["calls"]) == ("completed", 4)
    assert {bool(step["output"].strip()) for step in task["steps"]} == {True}
    chain = [(each["id"], each.get("needs")) for each in json.loads(planned["content"])["steps"]]
    longest = [("step1", None), ("step2", ["step1"]), ("step3", ["step2"]), ("step4", ["step3"])]
    assert chain and chain == longest[: len(chain)]


def test_the_sample_database_reaches_nothing_else(admin, model, server, tmp_path):
    join = " ,".join(f"sales s{n}" for n in range(12))
    for statement, tool, cause in [
        ("SELECT * FROM approvals", "sample_query", "no such table"),
        ("DELETE FROM sales", "sample_query", "not authorized"),
        ("DROP TABLE sales", "sample_execute", "not authorized"),
        (f"ATTACH '{tmp_path}/other.db' AS other", "sample_execute", "not authorized"),
        (f"SELECT count(*) FROM {join}", "sample_query", "interrupted"),
        ("SELECT zeroblob(1000000000)", "sample_query", "too big"),
    ]:
        assert cause in query(admin, model, statement, tool)
    assert query(admin, model, "DELETE FROM deals", "sample_execute") == '{"rows_changed":3}'
    other = Org(server, "demo").admin
    assert query(other, model, "SELECT count(*) AS n FROM deals") == '[{"n":3}]'
