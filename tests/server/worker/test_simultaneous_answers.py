"""Twenty answers to one pause, yes and no mixed, at once and through two servers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import Org
from support.ledger import asked

ANSWERS = 20


def the_one_winner(cluster, org, answer):
    users = [Org(cluster.servers[n % 2], org).user(f"admin-{n}", "admin") for n in range(ANSWERS)]
    together = threading.Barrier(ANSWERS)

    def send(number):
        together.wait()
        return answer(users[number], number).status_code

    with ThreadPoolExecutor(ANSWERS) as pool:
        statuses = list(pool.map(send, range(ANSWERS)))
    assert sorted(statuses) == [200] + [409] * (ANSWERS - 1)
    return statuses.index(200)


@pytest.mark.parametrize("first_yes", [0, 1, 2])
def test_one_decision_wins_and_the_action_happens_at_most_once(cluster, user, service, first_yes):
    user.connect("billing", service.url)
    http = {"connection": "billing", "method": "POST", "path": "/refunds"}
    user.save("refunds", type="api", http=http, approval={})
    task = user.say("refunds", "Refund it")
    [approval] = task["approvals"]
    votes = ["reject" if (n + first_yes) % 3 else "approve" for n in range(ANSWERS)]
    winner = the_one_winner(cluster, user.org, lambda admin, n: admin.decide(approval, votes[n]))
    outcome = user.outcome("refunds", task)["status"], len(service.calls)
    assert outcome == (("completed", 1) if votes[winner] == "approve" else ("rejected", 0))


def test_one_resume_wins_and_no_other_answers_the_next_gate(cluster, new_ledger):
    ledger = new_ledger("gates").start()
    [interrupt] = ledger.result()["__interrupt__"]

    def resume(admin, number):
        body = {"assistant_id": "gates", "command": {"resume": {interrupt["id"]: number}}}
        return admin.post(f"{ledger.thread}/runs", json=body)

    winner = the_one_winner(cluster, ledger.user.org, resume)
    assert asked(ledger.submit().result()) == ["second"]
    assert ledger.starts == [f"first={winner}"]
