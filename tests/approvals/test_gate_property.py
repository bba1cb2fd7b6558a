"""Whatever people and crashes do, no gated action runs without its quorum, and none twice.

The test keeps its own tally of the votes that the server accepted, and holds the calls that the
outside service received against it. GATE_ROUNDS=10 makes it ten times as long.
"""

import itertools
import os
import threading
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support.api import Org, ok
from support.cluster import kill
from support.desk import TWO_FROM_FINANCE, Desk
from support.service import Service
from support.waiting import eventually

ROUNDS = int(os.environ.get("GATE_ROUNDS", "1"))
ELIGIBLE = {"first", "second"}
voters = st.sampled_from(["first", "second", "first", "second", "requester", "admin", "outsider"])
# Rules pick by number, so that what is drawn does not depend on how fast the server is.
picks = st.integers(0, 5)


@dataclass
class Tally:
    text: str
    agreed: set = field(default_factory=set)
    closed: bool = False


class Gate(RuleBasedStateMachine):
    def __init__(self, server, kills, seen):
        super().__init__()
        self.server, self.kills, self.seen = server, kills, seen
        self.service = Service().__enter__()
        self.desk = Desk(Org(server), self.service)
        self.owner = self.desk.requester
        self.desk.agent(TWO_FROM_FINANCE)
        self.desk.agent(TWO_FROM_FINANCE | {"timeout_seconds": 0.4}, "urgent")
        self.texts = (f"order {n}" for n in itertools.count())
        self.threads, self.tallies, self.released = [], {}, Counter()

    def teardown(self):
        self.seen["sent"] += len(self.service.calls)
        self.seen["expired"] += len(self.owner.inbox("expired"))
        self.service.__exit__()

    def thread(self, pick):
        return self.threads[-1 - pick % len(self.threads)]

    def run(self, pick, user=None, **body):
        thread, agent = self.thread(pick)
        body["assistant_id"] = agent
        return (user or self.owner).post(f"/threads/{thread}/runs", json=body)

    def waiting(self, pick):
        pending = self.owner.inbox()
        if not pending:
            self.ask("refunds")
            self.quiet()
            pending = self.owner.inbox()
        return pending[pick % len(pending)]

    def quiet(self):
        busy = {"status": "busy"}
        eventually(lambda: not ok(self.owner.post("/threads/count", json=busy)), 60)

    def cast(self, approval, who, kind, by_sdk=False):
        user, args = getattr(self.desk, who), {"message": next(self.texts)}
        decision = {"type": kind, **({"args": args} if kind == "edit" else {})}
        if by_sdk:
            resume = {approval["interrupt_id"]: {"decisions": [decision]}}
            body = {"assistant_id": approval["agent"], "command": {"resume": resume}}
            response = user.post(f"/threads/{approval['thread_id']}/runs", json=body)
        else:
            response = user.decide(approval["id"], **decision)
        assert response.status_code < 500
        tally = self.tallies.setdefault(approval["id"], Tally(text_of(approval)))
        if not response.is_success or tally.closed or who not in ELIGIBLE:
            return
        if kind == "edit":
            tally.text, tally.agreed = args["message"], set()
        tally.agreed.add(who)
        tally.closed = kind == "reject" or tally.agreed == ELIGIBLE
        if kind != "reject" and tally.closed:
            self.released[tally.text] += 1

    def close(self, thread):
        for approval in self.owner.inbox():
            if approval["thread_id"] == thread:
                self.tallies[approval["id"]] = Tally("", closed=True)

    @initialize()
    def begin(self):
        self.ask("refunds")

    @rule(agent=st.sampled_from(["refunds", "urgent"]))
    def ask(self, agent):
        self.threads.append((self.owner.say(agent, next(self.texts))["conversation_id"], agent))

    @rule(
        pick=picks,
        who=voters,
        kind=st.sampled_from(["approve", "approve", "edit", "edit", "reject"]),
        by_sdk=st.booleans(),
    )
    def vote(self, pick, who, kind, by_sdk):
        self.cast(self.waiting(pick), who, kind, by_sdk)

    @rule(pick=picks, order=st.lists(st.tuples(voters, st.booleans()), min_size=2, max_size=4))
    def vote_in_a_rush(self, pick, order):
        approval = self.waiting(pick)
        for who, by_sdk in order:
            self.cast(approval, who, "approve", by_sdk)

    @rule(pick=picks, editor=st.sampled_from(sorted(ELIGIBLE)))
    def edit_after_a_yes(self, pick, editor):
        approval = self.waiting(pick)
        self.cast(approval, min(ELIGIBLE - {editor}), "approve")
        self.cast(approval, editor, "edit")

    def agree(self, approval):
        for who in sorted(ELIGIBLE):
            self.cast(approval, who, "approve")

    @rule(pick=picks)
    def release_and_try_it_again(self, pick):
        approval = self.waiting(pick)
        self.agree(approval)
        self.quiet()
        self.threads.append((approval["thread_id"], approval["agent"]))
        send = {"node": "send", "input": {"action": approval["action"]}}
        ok(self.run(0, command={"goto": send}))

    @rule()
    def time_out(self):
        self.ask("urgent")
        for approval in self.owner.inbox():
            if approval["expires_at"]:
                path = f"/api/approvals/{approval['id']}"
                eventually(lambda path=path: ok(self.owner.get(path))["status"] == "expired")
                self.tallies[approval["id"]] = Tally("", closed=True)
                self.agree(approval)

    @rule(pick=picks, votes_first=st.booleans())
    def cancel(self, pick, votes_first):
        approval = self.waiting(pick)
        if votes_first:
            self.agree(approval)
        self.owner.post(f"{self.owner.tasks(approval['agent'])}/{approval['task_id']}/cancel")
        self.tallies[approval["id"]] = Tally("", closed=True)
        self.agree(approval)

    @rule(pick=picks)
    def send_a_new_message(self, pick):
        self.close(self.thread(pick)[0])
        ok(self.run(pick, input={"messages": [next(self.texts)]}))

    @rule(pick=picks, back=picks)
    def fork(self, pick, back):
        history = ok(self.owner.get(f"/threads/{self.thread(pick)[0]}/history"))
        ok(self.run(pick, checkpoint_id=history[back % len(history)]["checkpoint_id"]))

    @rule(pick=picks)
    def copy(self, pick):
        thread, agent = self.thread(pick)
        self.threads.append((ok(self.owner.post(f"/threads/{thread}/copy"))["thread_id"], agent))
        self.close(self.threads[-1][0])
        ok(self.run(0))

    @rule(pick=picks, by_goto=st.booleans())
    def jump_the_gate(self, pick, by_goto):
        thread, agent = self.thread(pick)
        values = {"action": {"name": agent, "args": {"message": next(self.texts)}}}
        if by_goto:
            ok(self.run(pick, command={"goto": {"node": "send", "input": values}}))
        else:
            edit = {"values": values, "as_node": "approve"}
            self.owner.post(f"/threads/{thread}/state", json=edit)
            ok(self.run(pick))

    @rule(pick=picks)
    def crash_during_the_call(self, pick):
        """A restart takes seconds, so after the first few only the answer is lost."""
        lost, answer, before = threading.Event(), self.service.handler, len(self.service.calls)
        self.service.handler = lambda call: lost.wait() and None
        self.agree(self.waiting(pick))
        eventually(
            lambda: (
                self.service.calls[before:]
                or not ok(self.owner.post("/threads/count", json={"status": "busy"}))
            )
        )
        killed = self.service.calls[before:] and next(self.kills, False)
        if killed:
            kill(self.server)
        self.service.handler = answer
        lost.set()
        if killed:
            self.server.start()
            self.seen["kills"] += 1

    @invariant()
    def each_call_has_a_quorum_of_its_own(self):
        self.quiet()
        if unearned := Counter(self.desk.sent) - self.released:
            # A replay has no kills left, and Hypothesis then reports only that it differed.
            print("Sent without a quorum:", dict(unearned))
        assert not unearned


def text_of(approval):
    return approval["action"]["args"].get("message")


@pytest.mark.timeout(600 * ROUNDS)
def test_no_gated_action_runs_without_its_quorum_and_none_twice(mortal):
    kills, seen = iter([True] * 2 * ROUNDS), Counter()
    options = settings(
        max_examples=4 * ROUNDS,
        stateful_step_count=20,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(7)(lambda: Gate(mortal, kills, seen)), settings=options)
    print(dict(seen))
    assert min(seen["sent"], seen["expired"], seen["kills"]) > 0
