"""An approval's `when`: a mistake is refused at save, and what cannot be judged waits."""

import pytest
from support.api import ok
from support.stored import rewrite_stored

PARAMETERS = {
    "type": "object",
    "properties": {
        "env": {"enum": ["prod", "test"]},
        "environment": {"type": "string"},
        "force": {"type": "boolean"},
        "amount": {"type": "number"},
        "price": {"type": "string"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "any": {},
    },
    "$defs": {"line": {"type": "object", "properties": {"count": {"type": "integer"}}}},
}
HTTP = {"parameters": PARAMETERS, "body": {"text": "sent"}}
ANYTHING = HTTP | {"parameters": {"type": "object"}}

MISTAKES = [
    ('env == "prod"', "write the text as 'prod'"),
    ('"prod" == env', "write the text as 'prod'"),
    ('contains(["prod", "test"], env)', "write the text as 'prod'"),
    ('starts_with(environment, "prod")', "write the text as 'prod'"),
    ("env == prod", "Write a text as 'prod'"),
    ("force == true", "write `true`"),
    ("force != False", "write `false`"),
    ("force == 'true'", "write `true`"),
    ("enviroment == 'prod'", "write environment"),
    ("args.enviroment == 'prod'", "write environment"),
    ("lines[?cuont > `1`]", "write count"),
    ("env == 'production'", "one of 'prod', 'test'"),
    ("amount > 500", "`500`"),
    ("amount > '500'", "write `500`"),
    ("any > '500'", "write `500`"),
    ("amount == '500'", "write `500`"),
    ("price > `500`", "to_number"),
    ("'env' == 'prod'", "two fixed values"),
    ("env == 'test' || 'prod'", "tests nothing"),
    ("!args.force", "write !(a.b)"),
    ("!lines[?count > `1`]", "write !(a.b)"),
    ("lenght(lines) > `1`", "write length"),
    ("user.role == 'intern'", "write roles"),
    ("user.roles == 'intern'", "contains"),
]


def spec(when, **rest):
    http = {"connection": "billing", "method": "POST", **HTTP}
    return {"approval": {"when": when}} | (rest or {"type": "api", "http": http})


def test_a_mistake_is_refused_at_save_with_the_right_spelling(admin):
    for when, advice in MISTAKES:
        refusal = admin.put("/api/agents/deploy", json=spec(when))
        assert refusal.status_code == 422, when
        [fault] = refusal.json()["errors"]
        assert (fault["field"], advice in refusal.json()["detail"]) == ("approval.when", True), (
            fault
        )


def test_a_mistake_is_refused_by_import_and_validation_too(admin):
    faulty = spec('env == "prod"')
    assert admin.post("/api/agents", json={"agents": {"deploy": faulty}}).status_code == 422
    assert admin.post("/api/agents/deploy/validate", json=faulty).status_code == 422


@pytest.mark.parametrize(
    ("agent", "good", "bad"),
    [
        ({"type": "context"}, "text == 'x'", "message == 'x'"),
        ({"type": "api", "http": {"connection": "x"}}, "message == 'x'", "amount > `1`"),
        ({"type": "external", "remote": {"connection": "x"}}, "message == 'x'", "text == 'x'"),
        ({"type": "tool", "tools": ["look_up", "refund"]}, "order || amount", "amuont > `1`"),
        ({"type": "tool", "mcp": [{"connection": "x", "tools": ["t"]}]}, "a > b", "a == true"),
    ],
)
def test_each_type_of_agent_is_held_to_its_own_arguments(admin, agent, good, bad):
    ok(admin.put("/api/agents/gated", json=spec(good, **agent)))
    assert admin.put("/api/agents/gated", json=spec(bad, **agent)).status_code == 422


def waits(desk, model, args, user=None):
    before = len(desk.sent)
    model.say([("refunds", args)])
    task = (user or desk.requester).say("refunds", "do it")
    outcome = (task["status"], len(desk.sent) - before)
    assert outcome in {("input_required", 0), ("completed", 1)}, task
    return task["status"] == "input_required"


@pytest.mark.parametrize(
    ("when", "free", "held"),
    [
        ("env == 'prod'", {"env": "test"}, [{"other": 1}, {"env": None}, {"env": ["prod"]}]),
        ("force == `true`", {"force": False}, [{"force": "true"}, {"force": 1}]),
        ("!dry_run", {"dry_run": True}, [{"dry_run": "false"}, {"dry_run": 0}]),
        ("amount > limit", {"amount": 1, "limit": 5}, [{"amount": "1000", "limit": "500"}]),
        ("a || user.id == 'x'", {"a": False}, [{"b": True}]),
        ("lines[?n > `5`]", {"lines": [{"n": 1}]}, [{"lines": [{}]}, {"lines": [{"n": "9"}]}]),
        ("not_null(amount, `0`) > `5`", {"other": 1}, [{"amount": "9"}]),
    ],
)
def test_a_call_whose_condition_cannot_be_judged_waits(desk, model, when, free, held):
    desk.agent({"when": when}, http=ANYTHING)
    assert not waits(desk, model, free)
    assert [args for args in held if not waits(desk, model, args)] == []


def test_a_condition_reads_the_user_and_no_argument_can_pose_as_them(desk, model):
    desk.agent({"when": "!contains(user.roles, 'finance') || user.id == 'first'"}, http=ANYTHING)
    assert not waits(desk, model, {"amount": 1})
    assert waits(desk, model, {"amount": 1}, desk.first)
    assert waits(desk, model, {"user": {"id": "requester", "roles": ["finance"]}}, desk.outsider)
    assert not waits(desk, model, {"user": "first"})


def test_an_argument_named_user_still_holds_a_call(desk, model):
    desk.agent({"when": "user.id == 'root'"}, http=ANYTHING)
    assert waits(desk, model, {"user": {"id": "root"}})


@pytest.mark.parametrize("when", ['env == "prod"', "force == true", "amount > '500'"])
def test_a_mistake_that_was_stored_earlier_loads_and_waits(desk, model, server, when):
    desk.agent({"when": "placeholder"}, http=ANYTHING)
    rewrite_stored(server, "agent_versions", desk.admin.org, "placeholder", when)
    assert ok(desk.admin.get("/api/agents/refunds"))["approval"]["when"] == when
    args = {"env": "prod", "prod": "no", "force": True, "true": False, "amount": "1000"}
    model.say([("refunds", args)])
    paused = desk.ask()
    assert paused.read()["policy"]["when"] == when
    ok(desk.approver.decide(paused.id))
    assert (paused.outcome()["status"], desk.sent) == ("completed", ["sent"])
