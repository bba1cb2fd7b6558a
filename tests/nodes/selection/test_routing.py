"""Routing on every turn of a conversation, with the real embedding model."""

import json
import random
import uuid
from pathlib import Path

import pytest
import yaml
from support.api import data_of
from support.needs import missing

import interlock.server
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL, LocalEmbeddings
from interlock.server.testing import Server
from interlock.state.base.errors import ModelError

STARTER = Path(interlock.server.__file__).parent / "starter" / "team"
REQUESTS = {
    "noticeboard": "What is on the noticeboard?",
    "writer": "Write a haiku",
    "announcer": "Announce that lunch is at noon",
    "guide": "How do approvals work?",
}
SHOP = {
    "refunds": ["I want my money back", "Please refund my order", "I was charged twice"],
    "shipping": ["Where is my order?", "My parcel is late", "When will it arrive?"],
}
EDGE = """
from langgraph.graph import StateGraph
from interlock.nodes import route
from interlock.state import AgentState

graph = StateGraph(AgentState)
for name in ("greeting", "other"):
    graph.add_node(name, lambda _, name=name: {"messages": [("ai", name)]})
edge = route({"greeting": "Greets the user"}, default="other", routing="semantic")
graph.set_conditional_entry_point(edge)
"""


@pytest.fixture(scope="module")
def embeddings():
    try:
        return LocalEmbeddings(DEFAULT_EMBEDDING_MODEL)
    except ModelError as error:
        missing(f"The embedding model cannot be had: {error}")


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_env, embeddings):
    env = model_env | {"INTERLOCK_EMBEDDINGS": f"local:{DEFAULT_EMBEDDING_MODEL}"}
    folder = tmp_path_factory.mktemp("routing")
    (folder / "manners.py").write_text(EDGE)
    config = folder / "langgraph.json"
    config.write_text(json.dumps({"graphs": {"manners": "./manners.py:graph"}}))
    with Server(folder, ["--config", str(config)], env) as server:
        yield server


def save_starter_team(admin, routing="semantic"):
    """The starter team's descriptions and skills, on members that only talk."""
    admin.save("front", type="orchestrator", routing=routing)
    for slug in REQUESTS:
        spec = yaml.safe_load((STARTER / f"{slug}.yaml").read_text())
        about = {key: spec[key] for key in ("description", "skills")}
        admin.save(slug, type="context", reports_to="front", **about)


def save_shop(admin, leader, **spec):
    admin.save(leader, type="orchestrator", **spec)
    for slug, examples in SHOP.items():
        skills = [{"name": slug, "examples": examples}]
        admin.save(slug, type="context", reports_to=leader, skills=skills)


class Talk:
    """One conversation with `front`."""

    def __init__(self, user, model, holder=None, reply="Here you are."):
        self._user = user
        self._model = model
        self._id = str(uuid.uuid4())
        if holder:
            self.send("Hello", reply=reply, current_sub_agent=holder)

    def send(self, message, *choices, reply="Here you are.", **metadata):
        """Return each level's (agent, method). `choices` is all that the model may be asked."""
        self._model.say(*choices, reply)
        events = self._user.say_streamed(
            "front", message, conversation_id=self._id, metadata=metadata
        )
        assert data_of(events, "done")[0]["content"] == reply
        self.requests = list(self._model.requests)
        self._model.check()
        return [(each["agent"], each["method"]) for each in data_of(events, "route")]


def test_a_request_reaches_its_member_whoever_holds_the_conversation(admin, model):
    save_starter_team(admin)
    for holder in (None, *REQUESTS):
        for member, request in REQUESTS.items():
            method = "sticky" if member == holder else "semantic"
            assert Talk(admin, model, holder).send(request) == [(member, method)], holder


def test_follow_ups_stay_and_requests_move_in_any_order(admin, model):
    save_starter_team(admin)
    follow_ups = ["thanks!", "ok", "any news?", "Why?", "Yes, go on", "another one", "no, 25"]
    chance = random.Random(0)
    holder = "guide"
    talk = Talk(admin, model, holder)
    for _ in range(30):
        if chance.random() < 0.5:
            message = chance.choice(follow_ups)
        else:
            holder, message = chance.choice(list(REQUESTS.items()))
        [(reached, _)] = talk.send(message)
        assert reached == holder, message


def test_the_writer_keeps_changes_to_its_text(admin, model):
    save_starter_team(admin)
    talk = Talk(admin, model, "writer")
    for message in ("make it shorter", "Now in French", "about cats instead"):
        assert talk.send(message) == [("writer", "sticky")], message


def test_a_follow_up_that_nobody_holds_is_for_the_leader(admin, model):
    save_starter_team(admin)
    for message in ("thanks!", "ok", "hello", "is it approved yet?"):
        assert Talk(admin, model).send(message) == [(None, "semantic")], message


def test_a_member_that_reads_out_the_news_is_asked_for_any(admin, model):
    save_starter_team(admin)
    assert Talk(admin, model).send("any news?") == [("noticeboard", "semantic")]


def test_a_member_whose_skill_is_small_talk_still_gets_it(admin, model):
    save_shop(admin, "front", routing="semantic")
    skills = [{"name": "greet", "examples": ["Hello", "Hi", "Good morning"]}]
    admin.save("greeter", type="context", reports_to="front", skills=skills)
    assert Talk(admin, model).send("hello") == [("greeter", "semantic")]
    assert Talk(admin, model, "refunds").send("hello") == [("greeter", "semantic")]


def test_a_request_is_found_among_other_sentences(admin, model):
    save_starter_team(admin, routing="auto")
    message = "Thanks, that is all clear to me now and very helpful. Tell me a joke."
    assert Talk(admin, model, "guide").send(message) == [("writer", "semantic")]


def test_an_answer_goes_to_the_member_that_asked(admin, model):
    save_shop(admin, "front", routing="semantic")

    def after(reply, message):
        return Talk(admin, model, "refunds", reply).send(message)

    assert after("Which order? I need its number.", "Where is order 12?") == [("refunds", "sticky")]
    assert after("That is refunded.", "Where is order 12?") == [("shipping", "semantic")]
    assert after("Which order?", "Order 7, 40 EUR") == [("refunds", "sticky")]
    assert after("Anything else?", "Where is my parcel?") == [("shipping", "semantic")]


def test_each_level_of_a_nested_team_routes_each_turn(admin, model):
    save_starter_team(admin)
    save_shop(admin, "shop", routing="semantic", reports_to="front")
    talk = Talk(admin, model)
    assert talk.send("I want a refund") == [("shop", "semantic"), ("refunds", "semantic")]
    assert talk.send("thanks!") == [("shop", "sticky"), ("refunds", "sticky")]
    assert talk.send("Where is my parcel?") == [("shop", "sticky"), ("shipping", "semantic")]
    assert talk.send("Write a haiku") == [("writer", "semantic")]


def test_the_chat_model_is_asked_only_where_it_is_close_and_is_told_the_holder(admin, model):
    save_shop(admin, "front")
    talk = Talk(admin, model, "refunds")
    assert talk.send("thanks!") == [("refunds", "sticky")]
    assert talk.send("The box was empty", {"agent": "refunds"}) == [("refunds", "sticky")]
    assert "refunds holds the conversation" in talk.requests[0]["messages"][0]["content"]
    assert talk.send("The box was empty", {"agent": "shipping"}) == [("shipping", "model")]
    assert talk.send("I want my money back") == [("refunds", "semantic")]


def test_the_holder_keeps_a_message_that_the_chat_model_cannot_route(admin, model):
    save_shop(admin, "front", routing="model")
    talk = Talk(admin, model, "refunds")
    assert talk.send("thanks!", {"agent": "shipping"}) == [("shipping", "model")]
    assert talk.send("I want my money back", *["No idea."] * 3) == [("shipping", "sticky")]


def test_an_edge_can_choose_an_option_that_is_a_follow_up(admin, model):
    answers = [admin.say("manners", said)["content"] for said in ("Hi there!", "Sell my shares")]
    assert answers == ["greeting", "other"]


class TestAnotherEmbeddingModel:
    """A hosted one that, like E5, gives even unrelated texts a cosine of about 0.8."""

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory, model_env):
        env = model_env | {"INTERLOCK_EMBEDDINGS": "vectors:narrow"}
        with Server(tmp_path_factory.mktemp("narrow"), env=env) as server:
            yield server

    @pytest.fixture(autouse=True)
    def provider(self, admin, service, embeddings):
        def embed(call):
            vectors = embeddings.embed_documents(call.json["input"])
            data = [{"index": at, "embedding": [*each, 2.0]} for at, each in enumerate(vectors)]
            return 200, {"data": data}

        service.handler = embed
        admin.connect("vectors", service.url, kind="model")
        save_starter_team(admin)

    def test_a_conversation_still_changes_hands(self, admin, model):
        talk = Talk(admin, model, "guide")
        for member, request in REQUESTS.items():
            assert talk.send(request) == [(member, "semantic")]
            assert talk.send("thanks!") == [(member, "sticky")]

    def test_words_route_the_conversation_while_it_is_down(self, admin, model, service):
        service.handler = lambda call: (400, {"error": {"message": "Down."}})
        talk = Talk(admin, model, "guide")
        assert talk.send("Write a haiku") == [("writer", "words")]
        assert talk.send("thanks!") == [("writer", "sticky")]
        assert service.calls
