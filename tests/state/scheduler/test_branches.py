"""Conditions in workflows: what runs behind a refusal, and which text flows on."""

import pytest
from support.api import ok
from support.stored import rewrite_stored
from support.studio import human, statuses, step

APPROVED = "steps.review.decision == 'approve'"
REJECTED = "steps.review.decision == 'reject'"
NEVER = "message == 'never'"
DRAFT = step("draft", "a"), human("review", "draft")
POLISH = step("polish", "b", "review", when=APPROVED)


def test_a_refusal_goes_on_past_a_step_that_its_condition_skipped(studio):
    steps = *DRAFT, POLISH, step("check", "b", "polish"), step("publish", "c", "check")
    task = studio.decide(studio.run(*steps), "reject", message="No.", share_message=True)
    assert (task["status"], task["content"]) == (
        "rejected",
        "The step review was not approved. No.",
    )
    assert (studio.sent("b"), studio.sent("c")) == ([], [])
    assert studio.decide(studio.run(*steps))["content"] == "c(b(b(a(go))))"


@pytest.mark.parametrize(
    "publish",
    [
        step("publish", "c", "polish", "other"),
        step("publish", "c", "polish", when="message == 'go'"),
        step("publish", "c", "polish", when="steps.polish.status != 'failed'"),
        step("publish", "c", "review", when="steps.review.output != 'bad'"),
        step("publish", "c", "review", when="steps.review.choice != 'archive'"),
    ],
)
def test_a_branch_or_a_condition_that_is_not_about_the_refusal_does_not_lift_it(studio, publish):
    task = studio.decide(studio.run(*DRAFT, step("other", "a", "draft"), POLISH, publish), "reject")
    assert (task["status"], studio.sent("c")) == ("rejected", [])


def test_a_refusal_inside_a_sub_project_stops_what_follows_it(studio):
    task = studio.run({"id": "part", "steps": [*DRAFT, POLISH]}, step("publish", "c", "part"))
    assert (studio.decide(task, "reject")["status"], studio.sent("c")) == ("rejected", [])


def test_the_branch_that_was_chosen_for_a_refusal_runs_to_its_end_and_joins(studio):
    revise = step("revise", "a", "review", when=REJECTED), step("tidy", "a", "revise")
    task = studio.run(*DRAFT, POLISH, *revise, step("file", "c", "polish", "tidy"))
    task = studio.decide(task, "reject")
    assert (task["status"], task["content"]) == ("completed", "c(a(a(a(go))))")


def test_a_later_step_can_choose_a_refusal_that_another_passed_over(studio):
    tell = step("tell", "c", "polish", when=REJECTED, input="{{ steps.review.message }}")
    task = studio.run(*DRAFT, POLISH, tell)
    task = studio.decide(task, "reject", message="No.", share_message=True)
    assert (task["status"], task["content"]) == ("completed", "c(No.)")


def test_a_refusal_still_stands_if_the_step_that_was_chosen_for_it_fails(studio):
    studio.script["b"] = [400]
    revise = step("revise", "b", "review", when=REJECTED, on_error="skip")
    task = studio.decide(studio.run(*DRAFT, revise, step("publish", "c", "revise")), "reject")
    assert (task["status"], studio.sent("c")) == ("rejected", [])


@pytest.mark.parametrize("on_error", ["skip", "ask"])
def test_a_condition_that_cannot_be_judged_is_no_way_past_a_refusal(studio, on_error):
    when = f"{APPROVED} || steps.draft.data.urgent"
    polish = step("polish", "b", "review", when=when, on_error=on_error)
    task = studio.decide(studio.run(*DRAFT, polish, step("publish", "c", "polish")), "reject")
    assert (task["status"], studio.sent("c")) == ("failed", [])


def test_a_step_behind_skipped_ones_gets_the_text_so_far(studio):
    skipped = step("one", "b", "a", when=NEVER), step("two", "b", "one", when=NEVER)
    assert studio.run(step("a"), *skipped, step("c", "c", "two"))["content"] == "c(a(go))"
    assert studio.run(step("a", when=NEVER), step("c", "c", "a"))["content"] == "c(go)"


def test_a_step_that_failed_and_was_skipped_leaves_the_text_as_it_was(studio):
    studio.script["b"] = [400]
    task = studio.run(step("a"), step("b", "b", "a", on_error="skip"), step("c", "c", "b"))
    assert task["content"] == "c(a(go))"


def test_a_services_empty_answer_leaves_the_text_as_it_was(studio):
    studio.script["b"] = [""]
    task = studio.run(step("a"), step("b", "b", "a"), step("c", "c", "b"))
    assert task["content"] == "c(a(go))"


def test_a_workflow_that_ends_with_an_empty_answer_says_that_it_is_done(studio):
    studio.script["b"] = [""]
    assert studio.run(step("a"), step("b", "b", "a"))["content"] == "Done."


def test_a_models_empty_answer_fails_its_step_and_passes_nothing_on(studio, model):
    studio.admin.save("quiet", type="context", reports_to="boss")
    model.say("")
    task = studio.run(step("a"), step("quiet", "quiet", "a"), step("c", "c", "quiet"))
    assert (task["status"], studio.sent("c")) == ("failed", [])


def test_a_text_that_a_reviewer_has_emptied_does_not_come_back(studio):
    task = studio.run(*DRAFT, step("publish", "c", "review"))
    assert "go" not in studio.decide(task, "edit", args={"text": ""})["content"]


def test_a_join_gets_the_newest_text_of_each_line_of_work(studio):
    start = step("a"), step("skipped", "b", "a", when=NEVER)
    twin = studio.run(*start, step("b", "b", "a"), step("c", "c", "skipped", "b"))
    apart = studio.run(*start, step("b"), step("c", "c", "skipped", "b"))
    assert (twin["content"], apart["content"]) == ("c(b(a(go)))", "c(a(go)\n\nb(go))")


def test_a_choice_picks_a_branch_and_the_text_flows_on_as_people_left_it(studio):
    steps = (
        step("a"),
        human("pick", "a", options=["post", "file"]),
        step("b", "b", "pick", when="steps.pick.choice == 'post'"),
        step("c", "c", "pick", when="steps.pick.choice == 'file'"),
    )
    assert studio.decide(studio.run(*steps), "respond", message="file")["content"] == "c(a(go))"
    edit = {"choice": "post", "text": "better"}
    assert studio.decide(studio.run(*steps), "edit", args=edit)["content"] == "b(better)"


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ('{"sum": 7}', "'total' is missing"),
        ('{"total": "7"}', "compares a text with a number"),
        ("The total is 7.", "not JSON"),
        ("[7]", "takes a list for an object"),
    ],
)
def test_a_condition_that_cannot_be_judged_fails_its_step(studio, output, cause):
    studio.script["a"] = [output]
    big = human("big", "a", when="steps.a.data.total > `5`")
    task = studio.run(step("a"), big, step("b", "b", "big"))
    assert (task["status"], statuses(task)["big"], studio.sent("b")) == ("failed", "failed", [])
    assert cause in task["error"]


ORDER = {"type": "object", "properties": {"amount": {"type": "number"}}}
INPUTS = [
    {"name": "note"},
    {"name": "file", "type": "file"},
    {"name": "order", "type": "data", "data_schema": ORDER, "default": {}},
]


def test_what_is_declared_and_absent_is_null(studio):
    conditions = [
        "inputs.note",
        "inputs.note == 'x'",
        "inputs.file.name == 'x'",
        "inputs.order.amount > `5`",
        "steps.skipped.data.total > `5`",
        "steps.a.data && steps.a.data.total > `5`",
    ]
    tests = [step(f"s{n}", "b", "a", "skipped", when=when) for n, when in enumerate(conditions)]
    absent = step("c", when="!(inputs.note) && inputs.order.amount == `null`")
    task = studio.run(step("a"), step("skipped", "b", when=NEVER), *tests, absent, inputs=INPUTS)
    assert (task["status"], studio.sent("b"), studio.sent("c") != []) == ("completed", [], True)


@pytest.mark.parametrize("kind", [{"approval": {}}, {"steps": [human("inner")]}])
def test_a_review_of_large_amounts_is_not_skipped_for_lack_of_an_amount(studio, kind):
    review = {"id": "review", "when": "inputs.order.amount > `5`", **kind}
    task = studio.run(review, step("b", "b", "review"), inputs=INPUTS)
    assert (task["status"], studio.sent("b")) == ("failed", [])


def test_a_mistake_that_was_stored_earlier_loads_and_fails_its_step(studio, server):
    mistake = "steps.review.decision != 'rejected'"
    ok(studio.put(*DRAFT, POLISH))
    rewrite_stored(server, "workflow_versions", studio.admin.org, APPROVED, mistake)
    assert ok(studio.admin.get("/api/workflows/flow"))["steps"][2]["when"] == mistake
    task = studio.decide(ok(studio.build(message="go")), "reject")
    assert (task["status"], studio.sent("b")) == ("failed", [])
    assert "never 'rejected'" in task["error"]
    ok(studio.put(*DRAFT))
    assert studio.admin.post("/api/workflows/flow/rollback", json={"version": 1}).status_code == 422
