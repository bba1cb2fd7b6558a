"""A long state is stored in pieces, and still comes back exactly, at any point of its history."""

import random
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from support.api import Org, ok
from support.database import bytes_of, database_of, everything_stored
from support.sdk import parts_of, say, texts
from support.user_code.shared.reviser import reviser
from support.waiting import eventually

from interlock.state.base.json_data import plain

WORDS = ["word", "né", "世界a", '},{"a', '}],"b', '[{"c', "\\", "\x05", "\n"]


@pytest.fixture
def server(capped):
    return capped


@pytest.fixture
def client(org):
    with org.user("requester").sdk as client:
        yield client


@pytest.fixture
def db(server):
    with database_of(server) as conn:
        yield conn


def lines(count, text="word " * 40):
    return {"messages": [{"role": "user", "content": f"{n} {text}"} for n in range(count)]}


def pieces_of(db, thread):
    return db.execute("SELECT count(*) FROM pieces WHERE thread_id = %s", [thread]).fetchone()[0]


class Twins:
    """The same conversation on a server, and on LangGraph's own in-memory saver."""

    def __init__(self, client, chance):
        self.client = client
        self.chance = chance
        self.thread = client.threads.create()["thread_id"]
        self.graph = reviser.compile(InMemorySaver())
        self.config = {"configurable": {"thread_id": "twin"}}
        self.streamed = {}

    def message(self, change):
        words = " ".join(self.chance.choices(WORDS, k=self.chance.choice([1, 30, 200])))
        content = f"{change} {self.chance.randrange(1000)} {words}"
        return {"role": "user", "content": content, "id": f"{self.chance.getrandbits(64):x}"}

    def run(self, given, config, **options):
        expected = self.graph.invoke(given, config, durability="sync")
        stream = list(self.client.runs.stream(self.thread, "reviser", **options))
        states = parts_of(stream, "values")
        assert states[-1]["messages"] == plain(expected["messages"])
        self.streamed[self.thread, parts_of(stream, "metadata")[0]["run_id"]] = states

    def turn(self, change, count=1, config=None, **options):
        given = {"messages": [self.message(change) for _ in range(count)]}
        self.run(given, config or self.config, input=given, **options)
        if change == "ask":
            self.run(Command(resume="yes"), self.config, command={"resume": "yes"})

    def fork(self):
        ended = [n for n, state in enumerate(self.local_history()) if not state.next]
        back = self.chance.choice(ended)
        there = self.client.threads.get_history(self.thread, limit=back + 1)[back]["checkpoint"]
        self.turn("replace", config=self.local_history()[back].config, checkpoint=there)

    def edit(self):
        old = self.chance.choice(self.graph.get_state(self.config).values["messages"])
        values = {"messages": [self.message("edited") | {"id": old.id}]}
        self.graph.update_state(self.config, values, as_node="inner")
        self.client.threads.update_state(self.thread, values, as_node="inner")

    def roll_back(self):
        given = {"messages": [self.message("hold")]}
        run = self.client.runs.create(self.thread, "reviser", input=given)["run_id"]
        eventually(lambda: self.client.threads.get_state(self.thread)["next"] == ["hold"])
        self.client.runs.cancel(self.thread, run, action="rollback", wait=True)

    def copy(self):
        self.check_runs()
        original = self.thread
        self.thread = self.client.threads.copy(original)["thread_id"]
        self.client.threads.delete(original)

    def local_history(self):
        return list(self.graph.get_state_history(self.config))

    def check_runs(self):
        for (thread, run), states in self.streamed.items():
            again = self.client.runs.join_stream(thread, run, last_event_id="0")
            assert parts_of(again, "values") == states
            assert self.client.runs.join(thread, run)["messages"] == states[-1]["messages"]
        self.streamed.clear()


@pytest.mark.parametrize("seed", [1, 2])
def test_every_past_state_is_what_langgraphs_own_saver_has(client, seed):
    chance = random.Random(seed)
    twins = Twins(client, chance)
    twins.turn("append", count=24)
    steps = ["mutate", "replace", "remove", "reverse", "ask", "delta", "delta"]
    steps += [twins.fork, twins.edit, twins.copy, twins.roll_back]
    for step in chance.sample(steps, len(steps)):
        step() if callable(step) else twins.turn(step)
    twins.check_runs()
    history = client.threads.get_history(twins.thread, limit=1000)
    assert [(state["values"], state["next"]) for state in history] == [
        (plain(state.values), list(state.next)) for state in twins.local_history()
    ]


def test_a_node_can_save_a_long_state_under_a_thread_id_of_its_own(client, db):
    twins = Twins(client, random.Random(0))
    twins.turn("elsewhere", count=9)
    own = "SELECT FROM checkpoint_blobs WHERE starts_with(thread_id, 'not a thread')"
    assert db.execute(own).rowcount


def test_a_turn_stores_about_as_much_after_a_thousand_messages_as_after_ten(client, db):
    def bytes_for_turns_after(count):
        thread = client.threads.create()["thread_id"]
        client.runs.wait(thread, "echo", input=lines(count))
        before = bytes_of(db, thread)
        for _ in range(5):
            client.runs.wait(thread, "echo", input=lines(1))
        return bytes_of(db, thread) - before

    assert bytes_for_turns_after(1000) < 1.5 * bytes_for_turns_after(10)


def test_what_was_removed_is_gone_once_nothing_refers_to_it(client, db):
    word = uuid.uuid4().hex
    thread = client.threads.create()["thread_id"]
    first = client.runs.create(thread, "echo", input=lines(30, f"{word} " * 9))["run_id"]
    said = client.runs.join(thread, first)["messages"]
    kept = [{"role": "user", "content": "kept " * 50, "id": each["id"]} for each in said]
    client.threads.update_state(thread, {"messages": kept})
    client.threads.prune([thread], strategy="keep_latest")
    assert client.runs.join(thread, first)["messages"] == said

    client.runs.delete(thread, first)
    assert [table for table, rows in everything_stored(db).items() if word in rows] == []
    assert texts(client.runs.wait(thread, "echo", input=say("more")))[:-2] == ["kept " * 50] * 31
    client.threads.delete(thread)
    assert pieces_of(db, thread) == 0


def test_erasing_someone_reaches_every_state_of_a_long_conversation(org, client, db):
    word = uuid.uuid4().hex
    secret = f'My "code" is {word} }}],"a né'
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "echo", input=lines(40))
    org.user("boss", "admin").sdk.runs.wait(thread, "echo", input=say(secret))
    last = client.runs.create(thread, "echo", input=lines(40))["run_id"]
    before = texts(client.runs.join(thread, last))
    assert word in everything_stored(db)["pieces"]

    assert ok(org.admin.post("/api/users/boss/erase"))["unfinished"] == []
    assert [table for table, rows in everything_stored(db).items() if word in rows] == []
    after = [text.replace(secret, "[erased]") for text in before]
    assert texts(client.runs.join(thread, last)) == after
    went_on = texts(client.runs.wait(thread, "echo", input=say("more")))
    assert [text.strip() for text in went_on[:-2]] == [text.strip() for text in after]


def test_a_state_that_lacks_a_piece_is_refused_and_not_shortened(server, db):
    user = Org(server).user("requester")
    thread = user.sdk.threads.create()["thread_id"]
    user.sdk.runs.wait(thread, "echo", input=lines(9))
    db.execute(
        "DELETE FROM pieces WHERE thread_id = %s AND position('4 word' IN data) > 0", [thread]
    )
    assert user.get(f"/threads/{thread}/state").status_code == 500


def test_a_state_of_megabytes_has_all_its_steps_in_order(client):
    def history_after(text):
        thread = client.threads.create()["thread_id"]
        client.runs.wait(thread, "reviser", input=lines(2, f"0 {text}"))
        states = client.threads.get_history(thread)
        assert states[0]["values"]["messages"][1]["content"] == f"1 0 {text}"
        return [(state["metadata"]["step"], state["next"]) for state in states]

    assert history_after("я" * 600_000) == history_after("я")
