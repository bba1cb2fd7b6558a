"""Rehearsing a draft on past tasks: what is found, and that nothing is touched."""

import itertools
import json
import threading

import pytest
from support.api import cli, ok
from support.billing import FINANCE, refund_spec
from support.database import database_of, everything_stored
from support.limits.payers import pay, save_payers
from support.outside import Outside
from support.prompts import system_prompt
from support.waiting import eventually

WRITER = {"type": "context", "instructions": "Be brief."}


def rehearse(user, slug, spec=None, **rest):
    return ok(user.post(f"/api/agents/{slug}/rehearse", json={"spec": spec, **rest}))


def counts(report):
    return report["same"], report["changed"], report["skipped"]


def found(report):
    return [finding["text"] for finding in report["findings"]]


@pytest.fixture
def sampling(model):
    """A model that never says the same twice."""
    numbers = itertools.count()
    model.otherwise(lambda _: f"Answer {next(numbers)}")


def rows_of(org):
    """All that is stored of an organisation and its threads, by table."""
    with database_of(org.server) as conn:
        threads = conn.execute("SELECT id::text FROM threads WHERE org = %s", [org.name])
        marks = [org.name, *(thread for (thread,) in threads)]
        return {
            table: sorted(row for row in rows.splitlines() if any(mark in row for mark in marks))
            for table, rows in everything_stored(conn).items()
        }


def test_no_kind_of_call_is_made_and_nothing_is_left(billing):
    admin, url = billing.admin, Outside(billing.service).url
    save_payers(admin, url)
    admin.save("clerk", type="tool", tools=["refund"], memory="user")
    billing.policy()
    for kind in ("api", "python tool", "mcp tool", "external", "workflow step"):
        pay(admin, kind, 30, url)
    billing.refund(90)  # over the total, so it waits
    ok(admin.put("/api/notifications/chat", json={"url": url}))
    billing.service.calls.clear()
    before = rows_of(billing.org)

    for slug, tasks in {"refunds": 3, "clerk": 1, "till": 1, "partner": 1}.items():
        spec = ok(admin.get(f"/api/agents/{slug}")) | {"description": "Edited"}
        report = rehearse(admin, slug, spec)
        assert (counts(report), report["notes"]) == ((tasks, 0, 0), [])

    assert {call.json["method"] for call in billing.service.calls} == {"tools/list"}
    after = rows_of(billing.org)
    written = {table for table in after if after[table] != before[table]}
    assert written == {"rehearsals", "model_calls", "audit"}


def test_what_it_spends_counts_toward_limits_and_not_in_activity(admin, sampling):
    admin.save("writer", **WRITER)
    for _ in range(2):
        admin.say("writer", "Hi")
    figures = ok(admin.get("/api/activity"))
    draft = WRITER | {"instructions": "Rhyme."}

    report = rehearse(admin, "writer", draft)
    assert found(report) == ["2 of 2 would now answer in other words"]
    assert report["answers_only"] == 2
    assert report["cost"]["spent"]["tokens"] == report["cost"]["after"]["tokens"] > 0
    assert ok(admin.get("/api/activity")) == figures

    short = rehearse(admin, "writer", draft, budget={"tokens": 1})
    assert (short["status"], short["done"]) == ("out_of_budget", 0)
    used = sum(cost["tokens"] for cost in (report["cost"]["before"], report["cost"]["spent"]))
    ok(admin.put("/api/spending-limits/all", json={"tokens": used, "per": "month", "scope": "org"}))
    assert rehearse(admin, "writer", draft)["status"] == "out_of_budget"


def test_an_unchanged_spec_changes_nothing_on_a_model_that_samples(org, admin, model, sampling):
    spec = WRITER | {"memory": "user", "model": {"pool": ["openai:a", "openai:b"]}}
    admin.save("writer", **spec)
    chat = admin.say("writer", "My cat is called Tom.")["conversation_id"]
    admin.say("writer", "What about my cat?", conversation_id=chat)
    admin.say("writer", "My cat is a ginger cat.")

    report = rehearse(admin, "writer", spec)
    assert (counts(report), len(model.requests)) == ((3, 0, 0), 3)

    with database_of(org.server) as conn:  # as for old tasks, whose history is pruned
        conn.execute(
            "DELETE FROM trace_entries USING runs WHERE run_id = runs.id AND thread_id = %s", [chat]
        )
        conn.execute("DELETE FROM checkpoints WHERE thread_id = %s", [chat])
    assert counts(rehearse(admin, "writer", spec)) == (3, 0, 0)
    asked_again = sorted(
        ([each["content"] for each in request["messages"][1:]] for request in model.requests[3:]),
        key=len,
    )
    first = ["My cat is called Tom."]
    assert asked_again == [first, [*first, "Answer 0", "What about my cat?"]]


def test_decisions_and_totals_are_as_they_were(billing):
    billing.policy()
    billing.refund(60)
    edited, rejected = billing.refund(50), billing.refund(200, order=8)
    args = {"order": 7, "amount": 45}
    ok(billing.first.decide(edited["approvals"][0], "edit", args=args))
    ok(billing.first.decide(rejected["approvals"][0], "reject", message="No."))
    for task in (edited, rejected):
        billing.ended(task)
    billing.refund(6000, order=9)

    same = rehearse(billing.admin, "refunds", refund_spec())
    assert (counts(same), same["notes"]) == ((4, 0, 0), [])

    gated = rehearse(billing.admin, "refunds", refund_spec({"roles": ["audit"]}))
    assert found(gated) == [
        "2 of 4 would now need other approvers for refunds",
        "1 of 4 would now need approval for refunds",
    ]
    assert billing.admin.inbox() == []

    moved = rehearse(billing.admin, "refunds", refund_spec(path="/v2/refunds"))
    assert found(moved) == [
        "4 of 4 would now send another request for refunds",
        "2 of 4 would no longer need approval for refunds",
    ]
    assert {item["after"]["status"] for item in moved["items"]} == {"unanswered"}
    assert "In 4 tasks the draft makes a call that the record lacks" in moved["notes"][0]
    assert billing.paid == [60, 45]


def test_a_message_beside_a_waiting_request_finds_it_as_it_was(billing, model):
    spec = refund_spec(FINANCE)
    billing.admin.save("refunds", **spec)
    task = billing.refund(40)
    billing.refund(40, conversation_id=task["conversation_id"])  # it joins the first
    ok(billing.first.decide(task["approvals"][0], "edit", args={"order": 7, "amount": 30}))
    billing.ended(task)
    asked = len(model.requests)

    report = rehearse(billing.admin, "refunds", spec)

    assert (counts(report), report["notes"], len(model.requests)) == ((2, 0, 0), [], asked)


def test_a_new_member_takes_messages_and_a_graph_in_code_is_never_run(admin, model, service):
    def choose(request):
        if "response_format" not in request:
            return system_prompt(request).split()[0]
        wanted = request["messages"][-1]["content"].split()[-1]
        offered = json.dumps(request["response_format"])
        return {"agent": wanted if wanted in offered else "faq"}

    model.otherwise(choose)
    admin.save("desk", type="orchestrator", routing="model")
    admin.save("faq", type="context", description="Questions", reports_to="desk")
    admin.save("parrot", type="graph", graph="echo", reports_to="desk")
    tasks = {name: admin.say("desk", f"Ask {name}") for name in ("faq", "legal", "parrot")}

    legal = {"type": "context", "description": "Law", "reports_to": "desk"}
    report = rehearse(admin, "legal", legal)

    assert counts(report) == (1, 1, 1)
    assert found(report)[0] == "1 of 2 would now go to legal instead of faq"
    assert [item["task_id"] for item in report["items"]] == [tasks["legal"]["task_id"]]
    assert "parrot is a graph in code" in report["notes"][0]
    assert "No agent legal is saved" in report["notes"][-1]
    assert admin.get("/api/agents/legal").status_code == 404


def test_only_tasks_that_the_caller_may_read_are_used_or_shown(org, admin, sampling):
    builder, user = org.user("maker", "builder"), org.user("ann")
    admin.save("writer", **WRITER)
    own = builder.say("writer", "Mine")
    admin.say("writer", "In their chat", conversation_id=own["conversation_id"])
    others = user.say("writer", "Private")
    other_model = {"model": "openai:other"}

    report = rehearse(builder, "writer", **other_model)
    assert [item["message"] for item in report["items"]] == ["Mine"]
    assert "Only your own tasks" in report["notes"][0]
    assert user.post("/api/agents/writer/rehearse", json=other_model).status_code == 403

    url = f"/api/rehearsals/{rehearse(admin, 'writer', last=2, **other_model)['id']}"
    assert ok(admin.get(url, params={"limit": 1}))["next"] == "1"
    assert org.user(admin.name, "builder").get(url).status_code == 404
    user.sdk.threads.delete(others["conversation_id"])
    assert [item["message"] for item in ok(admin.get(url))["items"]] == ["In their chat"]


def test_it_shows_progress_and_can_be_cancelled(admin, model):
    admin.save("writer", **WRITER)
    model.say("One", "Two")
    for message in ("quick", "slow"):
        admin.say("writer", message)
    release = threading.Event()

    def answer(request):
        if request["messages"][-1]["content"] == "slow":
            release.wait(60)
        return "Other"

    model.otherwise(answer)
    started = rehearse(admin, "writer", model="openai:other", wait=False)
    url = f"/api/rehearsals/{started['id']}"
    try:
        eventually(lambda: ok(admin.get(url))["done"] == 1 and len(model.requests) == 4)
        report = ok(admin.post(f"{url}/cancel"))
    finally:
        release.set()
    assert (report["status"], report["total"], report["changed"]) == ("cancelled", 2, 1)


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ({}, "needs `spec`, `team` or `model`"),
        ({"spec": WRITER | {"team": ["writer"]}}, "cycle"),
        ({"team": {"other": {"type": "graph", "graph": "none"}}}, "team.other.graph"),
        ({"spec": WRITER, "budget": {}}, "needs tokens, usd or both"),
    ],
)
def test_a_draft_that_could_not_be_saved_is_refused(admin, body, fault):
    response = admin.post("/api/agents/writer/rehearse", json=body)
    assert (response.status_code, fault in response.json()["detail"]) == (422, True)


def test_the_command_leads_with_changed_actions(billing, tmp_path):
    billing.refund(40)
    draft = tmp_path / "agents/refunds.json"
    draft.parent.mkdir()
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/all.yaml").write_text("rules: [{deny: Never}]")
    draft.write_text(json.dumps(refund_spec(FINANCE, body={"amount": "{{ args.amount }}"})))
    env = billing.org.server.env

    done = cli(env, "rehearse", "refunds", tmp_path, "--last", 5, "--org", billing.org.name)

    assert done.stdout.splitlines()[:3] == [
        "1 of 1 tasks would change.",
        "  1 of 1 would now send another request for refunds",
        "  1 of 1 would now need approval for refunds",
    ], done.stderr
    assert "Policies and connections are the saved ones" in done.stderr
    assert done.returncode == 1


def test_the_command_can_pass_a_draft_that_only_rewords(admin, model, tmp_path):
    admin.save("desk", type="context")
    model.say("At nine.", "We open at nine.")
    admin.say("desk", "When do you open?")
    draft = tmp_path / "desk.yaml"
    draft.write_text("{type: context, instructions: Use whole sentences.}")
    done = cli(admin.server.env, "rehearse", "desk", draft, "--allow-rewording", "--org", admin.org)
    assert (done.returncode, "1 of 1 tasks would change" in done.stdout) == (0, True), done.stderr
