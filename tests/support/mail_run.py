"""Numbered messages through one workspace while its workers are killed."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from support.api import Org
from support.cluster import kill
from support.spaces import Space
from support.waiting import eventually

RELAY, SINK = "relay", "sink"


@dataclass
class Report:
    kills: int
    taken_over: int
    lost: int = 0
    doubled: int = 0
    disordered: int = 0
    """Recipients that answered out of order."""

    def check(self, expected, got):
        self.lost += len(set(expected) - set(got))
        self.doubled += len(got) - len(set(got))
        self.disordered += got != sorted(got)


def pass_it_on(request):
    """The relay's model: it hands each number to the sink, through its tool."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return "Passed on."
    return [("send_message", {"recipient": SINK, "kind": "command", "content": last["content"]})]


def run_mail(cluster, model, *, messages, kills, agents=12, seed=1):
    admin, dice = Org(cluster.servers[0]).admin, random.Random(seed)
    clerks = [f"clerk-{n}" for n in range(agents - 2)]
    for slug in (*clerks, SINK):
        admin.save(slug, type="graph", graph="clerk")
    admin.save(RELAY, type="context")
    model.otherwise(pass_it_on)
    recipients = [RELAY, *clerks]
    space = Space.create(admin, SINK, *recipients)
    numbers = {slug: range(n, messages, len(recipients)) for n, slug in enumerate(recipients)}

    def send_all(slug):
        mine = space.seen_by(Org(random.choice(cluster.servers), admin.org).admin)
        for number in numbers[slug]:
            mine.send(str(number), recipient=slug, kind="command")

    with cluster.connect() as conn, ThreadPoolExecutor(len(recipients)) as pool:

        def count(table, where):
            query = f"SELECT count(*) FROM {table} WHERE workspace_id = %s AND {where}"
            return conn.execute(query, [space.id]).fetchone()[0]

        sending = [pool.submit(send_all, slug) for slug in recipients]
        for due in (messages * n // (kills + 1) for n in range(1, kills + 1)):
            eventually(lambda: count("deliveries", "status = 'completed'") >= due, 900)  # noqa: B023
            kill(dice.choice(cluster.workers))
            cluster.heal()
        for each in sending:
            each.result()
        eventually(lambda: not count("deliveries", "status IN ('queued', 'running')"), 900)
        report = Report(kills, count("runs JOIN threads t ON t.id = thread_id", "takeovers > 0"))
    log = space.messages()
    asked = {each["id"]: int(each["content"]) for each in log if each["kind"] == "command"}
    for slug, expected in (numbers | {SINK: numbers[RELAY]}).items():
        replies = (each for each in log if (each["sender"], each["kind"]) == (slug, "response"))
        report.check(expected, [asked[each["reply_to"]] for each in replies])
    return report
