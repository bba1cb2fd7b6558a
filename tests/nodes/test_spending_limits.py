"""Spending limits, by day or month, for an organisation, each user or each agent."""

import asyncio
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support.api import Org, User, data_of, ok, spoken
from support.capped_replies import calls_in_line, within_cap
from support.database import database_of, statements_during
from support.model_apis import OpenAI, Reply
from support.model_apis.script import Usage
from support.slow_model import StallingModel
from support.waiting import eventually

from interlock.nodes.clients.models.reservations import Balance, LongestReply, Reservations
from interlock.server.testing.completions import CutOff
from interlock.state.base.errors import BudgetError
from interlock.state.db.migrate import migrate
from interlock.state.db.pool import Address, open_database
from interlock.state.db.signals import Signals
from interlock.state.specs.budgets import Headroom
from interlock.state.stores.runs.model_calls import ModelCall

LIMITS = "/api/spending-limits"
REPLY = "a " * 100  # the scripted model counts a token per word


def set_limit(admin, name="daily", **limit):
    return ok(admin.put(f"{LIMITS}/{name}", json={"per": "day", "scope": "org"} | limit))


def spent(admin, name="daily"):
    return ok(admin.get(f"{LIMITS}/{name}"))["spent"]


@pytest.fixture
def writers(admin, model):
    admin.save("writer", type="context")
    admin.save("poet", type="context")
    model.otherwise(REPLY)


@pytest.mark.parametrize(
    ("limit", "refusal", "other_user", "other_agent"),
    [
        ({"scope": "org"}, "Your organisation has reached its", "failed", "failed"),
        ({"scope": "user"}, "You have reached your", "completed", "failed"),
        ({"scope": "agent"}, "The agent writer has reached its", "failed", "completed"),
    ],
)
def test_a_limit_stops_those_in_its_scope(org, writers, limit, refusal, other_user, other_agent):
    ana = org.user("ana")
    set_limit(org.admin, tokens=100, **limit)
    assert ana.say("writer", "Write")["status"] == "completed"
    error = ana.say("writer", "Write")["error"]
    assert error.startswith(f"{refusal} spending limit for today (daily). It starts again on 20")
    assert "100 tokens" not in error
    assert org.user("ben").say("writer", "Write")["status"] == other_user
    assert ana.say("poet", "Write")["status"] == other_agent


def test_a_limit_for_one_user_leaves_the_others_alone(org, writers):
    set_limit(org.admin, tokens=0, scope="user", only="ana")
    assert org.user("ana").say("writer", "Write")["status"] == "failed"
    assert org.user("ben").say("writer", "Write")["status"] == "completed"


def test_what_is_spent_stays_until_the_period_ends(server, admin, writers):
    first = admin.say("writer", "Write")
    each = first["metadata"]["usage"]["total_tokens"]
    assert set_limit(admin, tokens=2 * each, per="month")["spent"]["tokens"] == each
    second = admin.say("writer", "Write")
    for task in (first, second):
        ok(admin.delete(f"/threads/{task['conversation_id']}"))
    assert "for this month" in admin.say("writer", "Write")["error"]
    [limit] = ok(admin.get(LIMITS))["items"]
    assert limit["spenders"] == [{"name": admin.org, "usd": 0, "tokens": 2 * each, "reached": True}]
    assert limit["resets_at"].endswith("-01T00:00:00Z")

    with database_of(server) as conn:
        conn.execute(
            "UPDATE spending SET since = since - interval '1 month' WHERE org = %s", [admin.org]
        )
    assert spent(admin)["tokens"] == 0
    assert admin.say("writer", "Write")["status"] == "completed"
    assert spent(admin)["tokens"] == each


def test_a_limit_in_dollars_needs_a_price(org, admin, model, writers):
    set_limit(admin, usd=0.2)
    assert "PUT /api/models/openai:scripted" in admin.say("writer", "Write")["error"]
    assert model.requests == []
    ok(admin.put("/api/models/openai:scripted", json={"price": {"input": 0, "output": 1000}}))
    ana = org.user("ana")
    statuses = [user.say("writer", "Write")["status"] for user in (ana, admin, ana)]
    assert statuses == ["completed", "completed", "failed"]
    assert spent(admin)["usd"] == 0.2
    costs = {each["user"]: each["usd"] for each in ok(admin.get("/api/activity"))["users"]}
    assert costs == {"ana": 0.1, "root": 0.1}
    assert [each["user"] for each in ok(ana.get("/api/activity"))["users"]] == ["ana"]
    ok(admin.delete(f"{LIMITS}/daily"))
    assert ana.say("writer", "Write")["status"] == "completed"


def test_trying_a_route_counts_and_a_failed_call_does_not(admin, model):
    admin.connect("wrong", f"{model.url}/nowhere", kind="model", provider="ollama")
    admin.save("broken", type="context", model={"name": "wrong:model"})
    admin.save("front", type="orchestrator", routing="model")
    for member in ("writer", "poet"):
        admin.save(member, type="context", reports_to="front")
    set_limit(admin, tokens=1000)
    assert "no usable answer" in admin.say("broken", "Write")["error"]
    assert spent(admin)["tokens"] == 0
    model.say({"agent": "poet"})
    ok(admin.post("/api/agents/front/route", json={"message": "A poem"}))
    assert spent(admin)["tokens"] > 0
    set_limit(admin, tokens=spent(admin)["tokens"] + 1)
    refused = admin.post("/api/agents/front/route", json={"message": "A poem"})
    assert (refused.status_code, "has too little left of its" in refused.text) == (402, True)
    draft = {"spec": {"type": "context"}, "message": "Write"}
    assert "spending limit" in admin.post("/api/agents/draft/preview", json=draft).text


def cancel(admin, task):
    ok(admin.post(f"{admin.tasks('writer')}/{task['task_id']}/cancel"))
    assert admin.outcome("writer", task)["status"] == "cancelled"


@pytest.fixture
def stalled(admin):
    """A task whose call has reserved all of a limit, and has streamed a hundred tokens."""
    set_limit(admin, tokens=1000)
    with StallingModel(["word "] * 99 + ["final"]) as slow:
        admin.connect("slow", slow.url, kind="model")
        admin.save("writer", type="context", model={"name": "slow:model"})
        task = admin.say("writer", "Write", wait=False)
        with admin.stream("GET", f"{admin.tasks('writer')}/{task['task_id']}/stream") as events:
            next(line for line in events.iter_lines() if "final" in line)
        yield task


def test_a_cancelled_call_counts_by_what_it_streamed_and_makes_way(server, admin, stalled):
    cancelled, patient = (admin.say("writer", "Write", wait=False) for _ in range(2))
    eventually(lambda: calls_in_line(server) == 2)
    cancel(admin, cancelled)
    assert admin.task("writer", patient)["status"] == "running"
    cancel(admin, stalled)
    done = admin.outcome("writer", patient)
    assert done["content"] == "Done."
    used = admin.task("writer", stalled)["metadata"]["usage"]
    assert used["output_tokens"] == 100
    both = used["total_tokens"] + done["metadata"]["usage"]["total_tokens"]
    assert spent(admin)["tokens"] == both


@pytest.mark.parametrize(("limit", "cap"), [({"tokens": 50_000}, None), ({"usd": 0.5}, 64_000)])
def test_a_stalled_call_leaves_half_of_a_limit_to_others(org, admin, limit, cap):
    set_limit(admin, **limit)
    with StallingModel(["word"]) as slow:
        admin.connect("slow", slow.url, kind="model")
        ok(admin.put("/api/models/slow:model", json={"price": {"input": 3, "output": 15}}))
        admin.save("writer", type="context", model={"name": "slow:model", "max_tokens": cap})
        admin.say("writer", "Write " * 12_000, wait=False)
        eventually(slow.stalled.is_set)
        ben = org.user("ben")
        assert ben.outcome("writer", ben.say("writer", "Write", wait=False))["content"] == "Done."


def test_a_wait_at_a_users_own_limit_is_announced_and_holds_up_no_other(
    server, org, admin, stalled
):
    set_limit(admin, tokens=50_000)
    set_limit(admin, "each", tokens=1000, scope="user")
    waiting = admin.say("writer", "Write", wait=False)
    with admin.stream("GET", f"{admin.tasks('writer')}/{waiting['task_id']}/stream") as events:
        next(line for line in events.iter_lines() if "Waiting for other model calls" in line)
    assert calls_in_line(server) == 1
    ben = org.user("ben")
    assert ben.outcome("writer", ben.say("writer", "Write", wait=False))["content"] == "Done."
    cancel(admin, waiting)


@pytest.mark.parametrize(("scope", "tokens"), [("org", 50_000), ("user", 9000)])
def test_a_long_reply_is_asked_for_once(admin, model, writers, scope, tokens):
    set_limit(admin, tokens=tokens, scope=scope)
    model.say(within_cap(6000))
    events = admin.say_streamed("writer", "Write")
    [task] = data_of(events, "done")
    assert (len(spoken(events).split()), task["incomplete"]) == (6000, None)
    assert task["metadata"]["usage"]["output_tokens"] == 6000
    assert spent(admin)["tokens"] == task["metadata"]["usage"]["total_tokens"]


@pytest.fixture
def provider():
    with OpenAI() as api:
        yield api


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ({}, None),
        ({"calls": [("divide", {"a": 6, "b": 3})]}, None),
        ({"text": '{"sum": 2'}, {"properties": {"sum": {"type": "integer"}}}),
        ({"text": "It is"}, None),
    ],
)
def test_a_reply_that_outgrows_half_a_limit_is_not_paid_for_again(admin, provider, reply, output):
    set_limit(admin, tokens=50_000)
    admin.save("sums", type="tool", tools=["divide"], model=provider.connect(admin), output=output)
    provider.say(Reply(**reply, ending="length", usage=Usage(20, 24_900, reasoning=24_890)))
    task = admin.say("sums", "6 / 3?")
    [request] = provider.requests
    assert 24_000 < request["max_output_tokens"] < 25_000
    if reply == {"text": "It is"}:
        assert (task["content"], task["incomplete"]) == ("It is", "length")
    else:
        assert "a spending limit is nearly used up" in task["error"]


def test_a_reservation_lasts_only_while_its_server_renews_it(server, admin, stalled):
    with database_of(server) as conn:
        latest = "SELECT id, expires_at FROM reservations ORDER BY ticket DESC"
        key, expiry = conn.execute(latest).fetchone()
        eventually(lambda: conn.execute(latest).fetchone()[1] > expiry)
        conn.execute(  # the same again, as a server that has died leaves it
            """INSERT INTO reservations (id, pots, tokens, usd, expires_at)
            SELECT gen_random_uuid(), pots, tokens, usd, now() + interval '1 second'
            FROM reservations WHERE id = %s""",
            [key],
        )
    cancel(admin, stalled)
    assert admin.say("writer", "Write")["content"] == "Done."


def test_an_agent_that_is_anothers_model_does_not_wait_for_its_caller(admin, writers):
    set_limit(admin, tokens=1000)
    headers = {"Authorization": admin.headers["Authorization"]}
    admin.connect("self", f"{admin.server.url}/v1", kind="model", headers=headers)
    admin.save("front", type="context", model="self:writer")
    assert admin.say("front", "Write")["content"].split() == REPLY.split()


def test_a_reply_that_breaks_off_counts_by_what_it_streamed(admin, model, writers):
    set_limit(admin, tokens=1000)
    model.say(CutOff("word " * 100, finish_reason=None))
    task = admin.say("writer", "Write")
    usage = task["metadata"]["usage"]
    assert (task["status"], usage["output_tokens"]) == ("failed", pytest.approx(100, abs=3))
    assert spent(admin)["tokens"] == usage["total_tokens"]


@pytest.mark.parametrize("graph", ["two_model_calls", "blocking_model", "agent"])
def test_a_limit_holds_a_graphs_own_models(own_chat, model, graph):
    set_limit(own_chat.admin, tokens=1000)

    def use_up_the_limit(_):
        with database_of(own_chat.admin.server) as conn:  # the graph may be blocking the server
            query = "UPDATE spending_limits SET tokens = 9 WHERE org = %s"
            conn.execute(query, [own_chat.admin.org])
        return [("look_up", {"order": "A"})] if graph == "agent" else "a reply of five words"

    model.say(use_up_the_limit)
    task = own_chat.customer.say(graph, "one two three four five six seven eight nine")
    assert "spending limit" in task["error"]
    assert spent(own_chat.admin)["tokens"] == task["metadata"]["usage"]["total_tokens"] >= 9


def test_a_limit_holds_across_servers(cluster, model):
    org = uuid.uuid4().hex
    admins = [User(server, "root", ["admin"], org) for server in cluster.servers]
    set_limit(admins[0], tokens=1000)
    admins[0].connect("own", model.url, kind="model")
    admins[0].save("writer", type="context", model={"name": "own:scripted"})
    model.otherwise(within_cap(100))
    each = admins[0].say("writer", "Write")["metadata"]["usage"]["total_tokens"]
    limit = 8 * each + 80
    set_limit(admins[0], tokens=limit)

    def ask_until_refused(admin):
        tasks = [admin.say("writer", "Write")]
        while tasks[-1]["status"] == "completed" and len(tasks) < 12:
            tasks.append(admin.say("writer", "Write"))
        assert "spending limit" in tasks.pop()["error"]
        return tasks

    with ThreadPoolExecutor(4) as clients:
        answered = [task for tasks in clients.map(ask_until_refused, admins * 2) for task in tasks]
    assert Counter(task["incomplete"] for task in answered) == {None: 7, "length": 1}
    used = each + sum(task["metadata"]["usage"]["total_tokens"] for task in answered)
    assert spent(admins[1])["tokens"] == used <= limit


def test_an_organisation_with_no_limit_pays_no_query(server, admin, writers):
    set_limit(Org(server).admin, tokens=1)
    admin.say("writer", "Write")
    with statements_during(server) as statements:
        admin.say("writer", "Write")
    assert any("model_calls" in each for each in statements)
    assert not any("INTO spending" in each or "INTO reservations" in each for each in statements)


def test_only_admins_manage_limits_and_each_change_is_audited(org, admin):
    builder = org.user("bo", "builder")
    limit = {"usd": 5, "per": "day", "scope": "user"}
    set_limit(admin, **limit)
    assert builder.put(f"{LIMITS}/daily", json=limit).status_code == 403
    assert builder.get(LIMITS).status_code == builder.delete(f"{LIMITS}/daily").status_code == 403
    assert ok(Org(org.server).admin.get(LIMITS))["items"] == []
    for fault in ({"usd": None}, {"usd": -1}, {"per": "week"}, {"scope": "org", "only": "ana"}):
        assert admin.put(f"{LIMITS}/daily", json=limit | fault).status_code == 422
    assert admin.put(f"{LIMITS}/daily", json=limit, headers={"If-Match": '"2"'}).status_code == 412
    ok(admin.delete(f"{LIMITS}/daily"))
    assert admin.delete(f"{LIMITS}/daily").status_code == 404
    deleted, saved = ok(admin.get("/api/audit?action=spending_limit."))["items"]
    assert (deleted["action"], saved["detail"]) == ("spending_limit.deleted", {"spec": limit})


def test_a_wait_in_a_line_that_does_not_move_ends(postgres):
    class Pot:
        pots = (uuid.uuid4(),)

        async def balances(self, estimate):
            return [Balance(self.pots[0], Headroom(tokens=100), AssertionError())]

        async def count(self, estimate):
            pass

    async def test():
        url = postgres.new_database()
        await migrate(url)
        async with open_database(Address(url, url), 2) as db:
            line = Reservations(db, Signals(), renew_seconds=60, patience_seconds=0)
            call = ModelCall(uuid.uuid4(), "m", 1, 0, 0, 0, None, True, 0)
            take = partial(line.take, "org", [Pot()], call, LongestReply(1000), print)
            assert (await take()).tokens == 100
            with pytest.raises(BudgetError, match="for too long"):
                await take()

    asyncio.run(test())
