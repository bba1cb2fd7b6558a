"""Tasks in every state of waiting or acting, through one `kill -9` and restart of their server."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from support.api import Org, ok
from support.cluster import kill
from support.desk import TWO_FROM_FINANCE, Desk
from support.service import Service
from support.waiting import eventually


@pytest.fixture(scope="module")
def after(mortal):
    dead = threading.Event()

    def answer_too_late(call):
        dead.wait()
        return 200, {"result": {"text": "done"}}

    def new_desk():
        return Desk(Org(mortal), stack.enter_context(Service()))

    def in_flight(**http):
        desk = new_desk()
        desk.service.handler = answer_too_late
        desk.agent({}, http=http)
        paused = desk.ask()
        ok(desk.approver.decide(paused.id))
        eventually(lambda: desk.service.calls)
        return paused

    with ExitStack() as stack:
        stack.callback(dead.set)
        tasks = {name: in_flight() for name in ("retry", "skip", "supply")}
        tasks["idempotent"] = in_flight(idempotent=True)
        tasks["plain"] = new_desk().pause({})
        tasks["half"] = half = new_desk().pause(TWO_FROM_FINANCE)
        ok(half.desk.first.decide(half.id))

        desk = new_desk()
        desk.admin.save("support", type="orchestrator", rework="Be polite.")
        desk.admin.save("clerk", type="graph", graph="steps_around_a_gate", reports_to="support")
        tasks["team"] = desk.ask(desk.service.url, "support")

        desk = new_desk()
        desk.service.handler = answer_too_late
        ok(desk.admin.put("/api/notifications/chat", json={"url": desk.service.url}))
        tasks["announced"] = desk.pause({})
        eventually(lambda: desk.service.calls)

        tasks["hurried"] = new_desk().pause({"timeout_seconds": 2})
        kill(mortal)
        dead.set()
        mortal.start()
        yield SimpleNamespace(**tasks)


def test_a_paused_call_happens_exactly_once_when_it_is_approved(after):
    paused, desk = after.plain, after.plain.desk
    assert (paused.outcome()["status"], desk.sent) == ("input_required", [])
    ok(desk.approver.decide(paused.id))
    assert paused.outcome()["status"] == "completed"
    ok(desk.approver.decide(paused.id))
    ok(paused.run(desk.requester))
    assert desk.sent == ["order 7"]


def test_a_vote_short_of_the_quorum_is_kept(after):
    ok(after.half.desk.second.decide(after.half.id))
    assert (after.half.outcome()["status"], after.half.desk.sent) == ("completed", ["order 7"])


def test_each_step_of_a_member_runs_once_and_its_supervisor_has_the_last_word(after, model):
    model.say("Gladly done.")
    ok(after.team.desk.approver.decide(after.team.id))
    task = after.team.outcome()
    assert (task["content"], task["metadata"]["resolvedBy"]) == ("Gladly done.", "clerk")
    steps = [call.json["step"] for call in after.team.desk.service.calls]
    assert steps == ["before", "gate", "after"]


def test_a_deadline_passes_with_no_client_and_a_late_yes_is_refused(after):
    paused, desk = after.hurried, after.hurried.desk
    eventually(lambda: desk.trail(action="approval.expired"))
    assert desk.approver.decide(paused.id).status_code == 409
    assert paused.resume(desk.approver).status_code == 409
    assert (paused.outcome()["status"], desk.sent) == ("rejected", [])


def test_a_notification_in_flight_is_sent_again_under_its_id(after):
    calls = after.announced.desk.service.calls
    eventually(lambda: len(calls) > 1, 60)
    assert len({call.headers["webhook-id"] for call in calls}) == 1
    assert calls[-1].json["data"]["url"] == f"https://agents.example/approvals/{after.announced.id}"


def keys(paused):
    return [call.headers["Idempotency-Key"] for call in paused.desk.service.calls]


def test_an_idempotent_call_in_flight_repeats_with_the_same_key(after):
    assert after.idempotent.outcome()["status"] == "completed"
    first, again = keys(after.idempotent)
    assert first == again


@pytest.mark.parametrize(
    ("name", "decision", "content", "calls"),
    [
        ("retry", {"type": "approve"}, "done", 2),
        (
            "skip",
            {"type": "reject"},
            "The action refunds may have happened, and was not tried again.",
            1,
        ),
        ("supply", {"type": "respond", "message": "Receipt 12"}, "Receipt 12", 1),
    ],
)
def test_any_other_call_in_flight_waits_for_a_person(after, name, decision, content, calls):
    question = getattr(after, name).next_pause()
    desk = question.desk
    assert (question.read()["kind"], desk.sent) == ("outcome", ["order 7"])
    assert question.read()["preview"] == getattr(after, name).read()["preview"] is not None
    assert desk.requester.decide(question.id).status_code == 403
    ok(desk.approver.decide(question.id, **decision))
    assert question.outcome()["content"] == content
    assert keys(question) == keys(question)[:1] * calls
