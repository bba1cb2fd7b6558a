"""Messages between agents: kinds, order, retries, and agents that are outside."""

import json

from support.api import ok
from support.spaces import Space, socket_of
from support.waiting import eventually

BOT = {"slug": "bot", "user": "robot"}


def send(**args):
    return [("send_message", args)]


def test_a_tasks_result_goes_back_to_the_agent_that_sent_it(org, admin, writers, model):
    space = Space.create(admin, "writer", BOT)
    bot = space.seen_by(org.user("robot"))
    model.say(send(recipient="bot", kind="task", content="Count", data={"to": 3}), "Asked.", "3.")
    space.delivery(space.send("@writer how many?"), "completed")
    assert json.loads(model.requests[1]["messages"][-1]["content"])["sent_to"] == ["bot"]
    taken = bot.take("bot")
    assert (taken["user"], taken["message"]["data"]) == ("root", {"to": 3})
    space.delivery(taken["message"], "running")
    ok(bot.ack(taken, content="three"))
    log = [(each["sender"], each["recipient"], each["kind"]) for each in space.settled()]
    assert log[1:] == [
        ("writer", "bot", "task"),
        ("writer", "root", "response"),
        ("bot", "writer", "result"),
        ("writer", None, "response"),
    ]
    assert model.requests[2]["messages"][-1]["content"] == "three"


def test_a_task_that_fails_tells_its_sender(admin, writers, model):
    space = Space.create(admin, "writer", "fails", retries=0)
    model.say(send(recipient="fails", kind="task", content="Try"), "Asked.", "A pity.")
    space.send("@writer go")
    [result] = space.settled(kind="result")
    assert (result["data"], result["status"]) == ({"status": "failed"}, "delivered")


def test_broadcasts_reach_all_and_events_their_subscribers(admin, writers, clerks, model):
    a, b, c = clerks("a", "b", "c")
    participants = {"slug": a, "subscribes": ["order.*"]}, {"slug": b, "subscribes": ["order"]}, c
    space = Space.create(admin, "writer", *participants)
    model.say(
        send(kind="event", topic="order.paid", content="paid"),
        send(kind="command", recipient="*", content="stop"),
        send(kind="command", recipient="ghost", content="boo"),
        "Sent.",
    )
    space.send("@writer go")
    reached = {m["content"]: [d["agent"] for d in m["deliveries"]] for m in space.settled()}
    assert (reached["paid"], reached["stop"], "boo" in reached) == (["a"], ["a", "b", "c"], False)
    assert "'ghost' is no member" in model.requests[3]["messages"][-1]["content"]


def test_a_disabled_agents_messages_wait_and_go_by_priority_then_in_order(admin, clerks):
    space = Space.create(admin, *clerks("a"))
    ok(admin.post("/api/agents/a/disable"))
    sent = ["low", "normal", "urgent", "normal", "high", "urgent"]
    for n, priority in enumerate(sent):
        assert space.send(str(n), priority=priority)["deliveries"][0]["status"] == "queued"
    [doing] = space.get("/presence")["activity"]
    assert (doing["status"], doing["queued"]) == ("disabled", 6)
    ok(admin.post("/api/agents/a/enable"))
    assert [text[-1] for _, text in space.said(sender="a")] == list("254130")


def test_a_full_line_refuses_messages_and_replays(admin):
    space = Space.create(admin, *(BOT | {"slug": f"bot-{n}"} for n in range(100)))
    sent = [space.send("@all hello") for _ in range(200)]
    refused = (
        space.post("/messages", content="@all once more"),
        space.post(f"/conversations/{space.id}/replay", last=sent[0]["id"]),
    )
    assert [each.status_code for each in refused] == [429, 429]


def test_messages_to_an_agent_that_has_gone_fail(admin, clerks):
    space = Space.create(admin, *clerks("a", "b"))
    for slug in "ab":
        ok(admin.post(f"/api/agents/{slug}/disable"))
    space.send("@all hello")
    ok(admin.delete("/api/agents/a"))
    ok(admin.patch(space.url, json={"agents": [{"slug": "a"}]}))
    [message] = space.settled()
    assert [each["status"] for each in message["deliveries"]] == ["failed", "failed"]


def test_a_failure_is_retried_without_letting_the_next_message_by(admin, clerks, tmp_path):
    space = Space.create(admin, *clerks("a"), retries=1)
    for name, failures in (("once", "x"), ("always", "xxx")):
        (tmp_path / name).write_text(failures)
        space.send(f"fail {tmp_path / name}")
    space.send("next")
    outcomes = [m["deliveries"][0] for m in space.settled(sender="root")]
    assert [(each["status"], each["attempts"], each["error"]) for each in outcomes] == [
        ("completed", 2, None),
        ("failed", 2, "The agent a failed because of an unexpected error."),
        ("completed", 1, None),
    ]
    assert [text[-4:] for _, text in space.said(sender="a")] == ["once", "next"]


def test_a_retry_does_not_repeat_a_call_that_may_have_happened(admin, notifier, service):
    service.handler = lambda call: (500, {})
    space = Space.create(admin, notifier())
    space.delivery(space.send("pay"), "input_required")
    assert (len(service.calls), admin.inbox()[0]["kind"]) == (1, "outcome")


def test_a_cancelled_turn_frees_its_agent(admin, clerks, notifier, tmp_path):
    space = Space.create(admin, *clerks("a"), notifier(approval={}))
    stuck, paused = space.send(f"@a meet {tmp_path} 2"), space.send("@notifier hi")
    after = space.send("@a next")
    for message, status in ((stuck, "running"), (paused, "input_required")):
        turn = space.delivery(message, status)
        ok(admin.post(f"{admin.tasks(turn['agent'])}/{turn['task_id']}/cancel"))
        assert space.delivery(message, "cancelled")["error"]
    assert space.delivery(after, "completed")


def test_an_outside_agent_polls_one_message_at_a_time_until_it_acknowledges(org, admin):
    space = Space.create(admin, BOT, "witness", retries=1)
    bot = space.seen_by(org.user("robot"))
    assert space.post("/agents/bot/take").status_code == 403
    assert bot.take("bot") is None
    one, two = space.send("@bot one"), space.send("@bot two")
    first = bot.take("bot", lease_seconds=0.1)
    again = bot.take("bot", wait_seconds=30)
    assert (again["delivery_id"], again["attempt"]) == (first["delivery_id"], 2)
    assert bot.take("bot") is None
    assert space.ack(again).status_code == 403
    for _ in range(2):
        ok(bot.ack(again, content="@witness who asks?"))
    for _ in range(2):
        ok(bot.ack(last := bot.take("bot"), error="jammed"))
    assert bot.ack(last).status_code == 409
    assert space.delivery(one, "completed") and space.delivery(two, "failed")["error"] == "jammed"
    # It never borrows the rights of the admin who wrote to it.
    [(_, witnessed)] = space.said(sender="witness")
    assert witnessed.startswith("robot ")


def test_an_outside_agent_attaches_by_websocket(org, admin):
    space, robot = Space.create(admin, BOT), org.user("robot")
    with socket_of(robot) as socket:
        assert socket.ask("attach", workspace=space.id, agent="other")["status"] == 403
        socket.ask("attach", workspace=space.id, agent="bot", lease_seconds=3000)
        eventually(lambda: space.get("/presence")["agents"] == ["bot"])
        space.send("hello")
        dropped = socket.next("delivery")
    with socket_of(robot) as socket:
        socket.ask("attach", workspace=space.id, agent="bot")
        taken = socket.next("delivery", delivery_id=dropped["delivery_id"], attempt=2)
        socket.ask("ack", workspace=space.id, delivery_id=taken["delivery_id"], content="hi")
        socket.ask("send", workspace=space.id, message={"content": "news", "sender": "bot"})
    assert space.said() == [("root", "hello"), ("bot", "hi"), ("bot", "news")]


def test_a_message_outlives_its_senders_membership(org, admin, clerks, tmp_path):
    space = Space.create(admin, *clerks("a"), members=["leaver"])
    (tmp_path / "once").write_text("x")
    ok(admin.post("/api/agents/a/disable"))
    sent = space.seen_by(org.user("leaver")).send(f"fail {tmp_path / 'once'}")
    ok(admin.patch(space.url, json={"members": []}))
    ok(admin.post("/api/agents/a/enable"))
    assert space.delivery(sent, "completed")["attempts"] == 2


def test_an_outside_agent_that_loses_its_seat_loses_what_it_took(org, admin, clerks):
    space = Space.create(admin, BOT, members=["robot"])
    bot, sent = space.seen_by(org.user("robot")), space.send("hello")
    taken = bot.take("bot")
    ok(admin.patch(space.url, json={"agents": [{"slug": clerks("bot")[0]}]}))
    assert bot.ack(taken, content="late").status_code == 404
    assert space.delivery(sent, "completed")["task_id"]
