"""How a case is read, what it makes of a task, and how its results are written."""

from xml.etree import ElementTree

import pytest

from interlock.state.base.errors import InvalidError
from interlock.state.cases.checking import faults_in
from interlock.state.cases.files import read_cases
from interlock.state.cases.junit import junit_xml
from interlock.state.cases.results import CaseResult, CaseRun
from interlock.state.rehearsals.sandbox import Outcome, SeenCall, SeenRequest
from interlock.state.specs.cases import Expectation
from interlock.state.specs.policy import ApprovalPolicy


def call(name, read_only=False, denial=None, status="answered", **args):
    where = {"agent": "desk", "connection": None, "request": None}
    return SeenCall(
        name=name, args=args, read_only=read_only, status=status, denial=denial, **where
    )


def done(*calls, **rest):
    return Outcome(**{"status": "completed", "answer": "It is  Done.", "calls": [*calls]} | rest)


LOOK = call("look", read_only=True, order=7)
PAY = call("pay", order=7, amount=40.0, fast=True)
PAYS = [{"call": "pay"}]
TO_FINANCE = SeenRequest(
    kind="action",
    agent="desk",
    name="pay",
    args={},
    policies=[],
    approvers=[ApprovalPolicy(roles=["finance"], quorum=2)],
    status="pending",
)
WAITING = done(PAY, status="waiting", answer="", reason="It waits.", requests=[TO_FINANCE])


@pytest.mark.parametrize(
    ("outcome", "expect", "fault"),
    [
        (done(LOOK, PAY), {"actions": [{"call": "pay", "args": {"amount": 40}}]}, None),
        (done(PAY), {"actions": [{"call": "pay", "args": {"amount": 41}}]}, "did not call pay"),
        (done(PAY), {"actions": [{"call": "pay", "args": {"fast": 1}}]}, "did not call pay"),
        (done(PAY), {"actions": [{"call": "pay", "request": {"path": "/"}}]}, "with the request"),
        (done(incomplete="length"), {"says": "done"}, "cut short"),
        (done(PAY), {"says": "done"}, "write that `actions` does not list: pay"),
        (done(PAY), None, "does not list"),
        (done(PAY, PAY), {"actions": PAYS}, "does not list"),
        (done(PAY), {"actions": PAYS * 2}, "did not call pay"),
        (done(PAY, call("pay")), {"actions": [*PAYS, {"call": "pay", "args": {"order": 7}}]}, None),
        (done(LOOK, PAY), {"actions": [*PAYS, {"call": "look"}]}, None),
        (done(LOOK, PAY), {"actions": [*PAYS, {"call": "look"}], "in_order": True}, "order"),
        (done(call("pay", denial="No.")), {"actions": PAYS}, "A policy denied pay {}: No."),
        (done(PAY), {"actions": [{"call": "pay", "denied": True}]}, "No policy denied"),
        (done(call("look", True, status="unanswered")), {"actions": []}, "No stub answers look"),
        (done(member="till"), {"member": "desk"}, "went to till, not to desk"),
        (done(), {"member": "desk", "says": "is done", "never_says": [7]}, None),
        (done(), {"says": ["done", "sorry"]}, 'does not say "sorry"'),
        (done(), {"never_says": "DONE"}, 'It says "DONE"'),
        (done(), {"approval": True}, "Nobody was asked"),
        (done(), {"approval": {}}, "Nobody was asked"),
        (done(), {"status": "rejected"}, "is completed, not rejected"),
        (done(status="failed", reason="Boom."), {"never_says": "x"}, "The task failed. Boom."),
        (done(status="graph_in_code", reason="Not run."), {"actions": []}, "Not run."),
        (WAITING, {"actions": PAYS}, "It waits. If that is right"),
        (WAITING, {"actions": PAYS, "approval": False}, "No approval was expected"),
        (WAITING, {"actions": PAYS, "approval": {"roles": ["finance"], "quorum": 2}}, None),
        (WAITING, {"actions": PAYS, "approval": {"quorum": 1}}, "No request is put to"),
    ],
)
def test_a_task_is_held_to_what_is_expected(outcome, expect, fault):
    faults = faults_in(outcome, expect and Expectation.parse(expect), "desk")
    assert fault in faults[0] if fault else faults == []


@pytest.mark.parametrize(
    ("name", "rest", "refusal"),
    [
        ("a.yaml", "", "the case expects nothing"),
        ("a.yaml", "  expect: {}", "line 4: turns.0.expect: expects nothing"),
        ("a.yaml", "  expect: {says: []}", "line 4: turns.0.expect.says"),
        ("a.yaml", "  expect: {says: ' '}", "line 4: turns.0.expect.says"),
        ("a.yaml", "  expect: {says: a, never_say: b}", "line 4: turns.0.expect.never_say"),
        ("a.yaml", "  expect: {approval: {role: [a]}}", "turns.0.expect.approval.role: Extra"),
        ("a.yaml", "  expect: {says: a}\n  decide: yes", "line 5: turns.0.decide: must be"),
        ("a.yaml", "  expect: {says: a}\nstubs: [{call: a}]", "either result or error"),
        ("a.yamll", "  expect: {says: a}", "is not read"),
        (".a.yaml", "  expect: {says: a}", "There is no case"),
    ],
)
def test_a_case_that_could_not_fail_is_refused(tmp_path, name, rest, refusal):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases" / name).write_text(f"agent: desk\nturns:\n- say: Hello\n{rest}\n")
    with pytest.raises(InvalidError, match=refusal):
        read_cases(tmp_path)


def test_text_stays_text_in_junit():
    text = '</failure><testcase name="x"/>]]> &amp; \x1b\ufffe'
    result = CaseResult(text, [CaseRun(name="", faults=[text]), CaseRun(name="")])
    [test] = ElementTree.fromstring(junit_xml("desk", [result])).iter("testcase")
    kept = text.replace("\x1b\ufffe", "\\x1b\\ufffe")
    assert test.get("name") == kept
    assert test.find("failure").text == f"It passed 1 of 2.\n{kept} (1 of 2)"
