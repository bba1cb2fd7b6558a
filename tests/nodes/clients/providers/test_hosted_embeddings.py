"""Embeddings from each provider's API, and what happens when they cannot be had."""

import asyncio
import threading
import uuid
from urllib.parse import urlsplit

import httpx2
import pytest
from support.api import Org, cli, data_of, ok
from support.cluster import Cluster
from support.handbook import HANDBOOK
from support.languages import local_model, save_shop
from support.prompts import briefing
from support.service import Service

from interlock.nodes.clients.models import hosted_embeddings
from interlock.nodes.clients.models.embedding_usage import EmbeddingUsage
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.hosted_embeddings import HostedEmbeddings
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL
from interlock.nodes.clients.models.meter import Meter
from interlock.server.testing import Server
from interlock.state.base.errors import BudgetError, ModelError

KEY = "marker-secret-of-embeddings"
BEARER = {"Authorization": f"Bearer {KEY}"}
GOOGLE_PATH = "/v1beta/models/m:batchEmbedContents"
REQUEST = "The package has not been delivered"
PASTED = "The quick brown fox jumps over a lazy dog. " * 930  # 40,000 characters


class Provider(Service):
    """Serves a real model's vectors at one path, in the form of the API that has that path."""

    def __init__(self, model):
        super().__init__()
        self.handler = self.embed
        self.path = "/embeddings"
        self.headers = {}
        self.longest_text = 32_000
        self._model = model

    def embed(self, call):
        if call.path != self.path:
            return 404, {"error": {"message": f"Invalid URL ({call.path})"}}
        if any(call.headers.get(name) != value for name, value in self.headers.items()):
            return 401, {"error": {"message": "Incorrect API key provided"}}
        texts = self.texts_in(call)
        if not all(texts) or len(texts) > 100:
            return 400, {"error": {"message": "'$.input' is invalid."}}
        if max(map(len, texts)) > self.longest_text:
            return 400, {"error": {"message": "This model's maximum context length is 8192 tokens"}}
        vectors = self._model.embed_documents(texts)
        if self.path == GOOGLE_PATH:
            return 200, {"embeddings": [{"values": vector} for vector in vectors]}
        if self.path == "/api/embed":
            return 200, {"model": "m", "embeddings": vectors}
        return 200, {"data": [{"index": at, "embedding": each} for at, each in enumerate(vectors)]}

    def texts_in(self, call):
        if self.path != GOOGLE_PATH:
            assert call.json["model"] == "m"
            return call.json["input"]
        assert {request["model"] for request in call.json["requests"]} == {"models/m"}
        return [request["content"]["parts"][0]["text"] for request in call.json["requests"]]


@pytest.fixture(scope="module")
def real_model():
    return local_model(DEFAULT_EMBEDDING_MODEL)


@pytest.fixture
def provider(real_model):
    with Provider(real_model) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_env):
    env = model_env | {"INTERLOCK_EMBEDDINGS": "vectors:m"}
    with Server(tmp_path_factory.mktemp("hosted"), env=env) as server:
        yield server


@pytest.fixture
def connected(admin, provider):
    admin.connect("vectors", provider.url, "model", headers=BEARER)
    save_shop(admin)


def route(admin, message):
    chosen = ok(admin.post("/api/agents/shop/route", json={"message": message}))
    return chosen["agent"], chosen["method"]


def turn(admin, model, message, **rest):
    """Send a message that must be answered. Return its route event and all its events."""
    model.say("Here you are.")
    events = admin.say_streamed("shop", message, **rest)
    assert data_of(events, "done")[0]["content"] == "Here you are."
    return data_of(events, "route")[0], events


@pytest.mark.parametrize(
    ("api", "pasted", "path", "headers"),
    [
        ("openai", "/v1", "/v1/embeddings", BEARER),
        ("google", "", GOOGLE_PATH, {"x-goog-api-key": KEY}),
        ("ollama", "/v1", "/api/embed", {}),
        ("azure", "", "/openai/v1/embeddings", {"api-key": KEY}),
        (
            "azure",
            "?api-version=2024-10-21",
            "/openai/deployments/m/embeddings?api-version=2024-10-21",
            {"api-key": KEY},
        ),
        (
            "azure",
            "/openai/deployments/m/embeddings?api-version=2023-05-15",
            "/openai/deployments/m/embeddings?api-version=2023-05-15",
            {"api-key": KEY},
        ),
    ],
)
def test_a_provider_is_reached_by_a_connection(admin, provider, api, pasted, path, headers):
    provider.path = path
    provider.headers = headers
    admin.connect("vectors", provider.url + pasted, "model", provider=api, headers=headers)
    save_shop(admin)
    assert route(admin, REQUEST) == ("shipping", "semantic")


@pytest.mark.parametrize(
    ("name", "key", "url", "path", "header"),
    [
        ("google", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", GOOGLE_PATH, "x-goog-api-key"),
        (
            "azure",
            "AZURE_OPENAI_API_KEY",
            "AZURE_OPENAI_ENDPOINT",
            "/openai/v1/embeddings",
            "api-key",
        ),
        ("ollama", None, "OLLAMA_HOST", "/api/embed", None),
    ],
)
def test_a_provider_is_reached_by_its_variables(
    tmp_path, model_env, provider, name, key, url, path, header
):
    provider.path = path
    env = {"INTERLOCK_EMBEDDINGS": f"{name}:m", url: provider.url}
    if key:
        provider.headers = {header: KEY}
        env[key] = KEY
    with Server(tmp_path, env=model_env | env) as server:
        admin = Org(server).admin
        save_shop(admin)
        assert route(admin, REQUEST) == ("shipping", "semantic")


def test_anthropic_is_refused_because_it_has_no_embeddings(server):
    done = cli(server.env | {"INTERLOCK_EMBEDDINGS": "anthropic:claude"}, "doctor")
    assert done.returncode
    assert "anthropic has no embedding models" in done.stdout + done.stderr


def test_a_connection_cannot_reach_a_private_address(postgres, model_env, model, provider):
    env = model_env | {"INTERLOCK_EMBEDDINGS": "vectors:m", "INTERLOCK_ALLOW_HOSTS": ""}
    with Cluster(postgres, servers=1, workers=0, env=env, api_only=False) as cluster:
        admin = Org(cluster.servers[0]).admin
        admin.connect("vectors", f"http://localhost:{urlsplit(provider.url).port}", "model")
        save_shop(admin)
        _, events = turn(admin, model, "Where is my parcel?")
    assert "INTERLOCK_ALLOW_HOSTS" in str(data_of(events, "step"))
    assert provider.calls == []


@pytest.mark.usefixtures("connected")
@pytest.mark.parametrize("longest_text", [32_000, 600])
def test_a_long_message_is_still_routed_by_meaning(admin, model, provider, longest_text):
    provider.longest_text = longest_text
    for message in (f"{REQUEST}. {PASTED}", f"{PASTED}{REQUEST}."):
        chosen, _ = turn(admin, model, message)
        assert (chosen["agent"], chosen["method"]) == ("shipping", "semantic")


@pytest.mark.usefixtures("connected")
def test_a_text_that_is_refused_does_not_stop_embeddings_for_the_next(admin, provider):
    provider.longest_text = 200
    assert route(admin, "my parcel is late " * 50) == ("shipping", "words")
    assert route(admin, REQUEST) == ("shipping", "semantic")


@pytest.mark.usefixtures("connected")
def test_a_passing_failure_is_tried_again(admin, provider):
    provider.handler = lambda call: provider.embed(call) if provider.calls[1:] else (503, {})
    assert route(admin, REQUEST) == ("shipping", "semantic")


@pytest.mark.usefixtures("connected")
@pytest.mark.parametrize(
    "answer",
    [
        None,
        (401, {"error": {"message": f"Incorrect API key provided: {KEY}"}}),
        (200, b"<html>Sign in to the network</html>"),
        (200, {"data": []}),
        (200, b'{"data": [{"embedding": [NaN, 1]}]}'),
    ],
)
def test_in_an_outage_semantic_routing_goes_by_words(admin, model, provider, answer):
    provider.handler = lambda call: answer
    conversation = {"conversation_id": str(uuid.uuid4())}
    chosen, events = turn(admin, model, "Where is my parcel?", **conversation)
    assert (chosen["agent"], chosen["method"]) == ("shipping", "words")
    assert chosen["reason"] == "the embedding model did not answer"
    assert "INTERLOCK_EMBEDDINGS" in str(events)
    assert KEY not in str(events)

    calls = len(provider.calls)
    later = ["Thanks!", "I forgot my password and cannot log in"]
    reached = [turn(admin, model, message, **conversation)[0]["agent"] for message in later]
    assert reached == ["shipping", "account"]
    assert route(admin, "Recite sonnets") == (None, "words")
    assert len(provider.calls) == calls


@pytest.mark.usefixtures("connected")
def test_in_an_outage_the_chat_model_routes_and_words_find_memories_and_knowledge(
    admin, model, provider
):
    provider.handler = lambda call: (429, {"error": {"message": "Rate limit reached"}})
    save_shop(admin, routing="auto")
    model.say({"agent": "jobs"})
    chosen, _ = turn(admin, model, f"{PASTED}{REQUEST}.")
    assert (chosen["agent"], chosen["method"]) == ("jobs", "model")

    admin.save("pal", type="context", memory=True, knowledge=HANDBOOK)
    briefing(admin, model, "pal", "My dog is called Rex.")
    prompt = briefing(admin, model, "pal", "May my dog come along?")
    assert "Rex" in prompt
    assert "Fridays" in prompt


def spent(admin):
    return ok(admin.get("/api/spending-limits/cap"))["spent"]


@pytest.mark.usefixtures("connected")
def test_every_call_counts_under_a_limit_and_a_tasks_are_in_its_trace(admin, model, provider):
    def with_usage(call):
        return 200, provider.embed(call)[1] | {"usage": {"prompt_tokens": 1000}}

    provider.handler = with_usage
    ok(admin.put("/api/models/vectors:m", json={"price": {"input": 2, "output": 0}}))
    limit = {"per": "day", "scope": "agent", "only": "pal"}
    ok(admin.put("/api/spending-limits/cap", json=limit | {"tokens": 10**6}))
    admin.save("pal", type="context", memory=True, knowledge=HANDBOOK, budget={"tokens": 10**5})
    ok(admin.put("/api/agents/pal/documents/a.txt", content=b"Dogs are welcome."))
    ok(admin.post("/api/memories?agent=pal", json={"text": "The office has a cat."}))
    before = len(provider.calls)
    assert spent(admin)["tokens"] == 1000 * before == 3000

    model.say("Yes.")
    task = admin.say("pal", "My dog is called Rex. May he come along?")
    usage = ok(admin.get(f"/api/tasks/{task['task_id']}/model-calls"))["items"]
    [of_chat] = [call["input_tokens"] + call["output_tokens"] for call in usage]
    assert spent(admin)["tokens"] == 1000 * len(provider.calls) + of_chat
    trace = ok(admin.get(f"/api/tasks/{task['task_id']}/trace"))["items"]
    traced = [(e["agent"], e["model"], e["usd"]) for e in trace if e["kind"] == "embedding"]
    assert traced == [("pal", "vectors:m", 0.002)] * (len(provider.calls) - before) != []


@pytest.mark.usefixtures("connected")
def test_no_call_is_made_once_a_limit_is_reached(admin, model, provider):
    turn(admin, model, REQUEST)
    limit = {"per": "day", "scope": "agent", "only": "shop", "tokens": 1}
    ok(admin.put("/api/spending-limits/cap", json=limit))
    calls = len(provider.calls)
    assert "reached its spending limit" in admin.say("shop", REQUEST)["error"]
    assert admin.post("/api/agents/shop/route", json={"message": REQUEST}).status_code == 402
    ok(admin.post("/api/memories?agent=shop", json={"text": "It is kept all the same."}))
    assert len(provider.calls) == calls


@pytest.fixture
def client(provider):
    """The client alone, for what would take a server too long to show."""
    endpoint = Endpoint(
        label="vectors:m",
        api="compatible",
        base_url=provider.url,
        outbound=httpx2.AsyncClient(trust_env=False),
        setting="the test",
    )
    return HostedEmbeddings(endpoint)


def test_waiting_under_a_limit_is_not_taken_for_an_outage_of_the_provider(client):
    class Crowded(Meter):
        async def admit(self, *_):
            await asyncio.sleep(0.6)
            raise BudgetError("The others have used it up.")

    with pytest.raises(BudgetError):
        asyncio.run(client.embed_or_give_up(["Hello"], 0.5, EmbeddingUsage(Crowded())))


def test_a_slow_provider_is_given_up_on_until_its_late_answer_comes(client, provider):
    loaded = threading.Event()
    provider.handler = lambda call: loaded.wait(60) and provider.embed(call)

    async def ask():
        for _ in range(2):
            with pytest.raises(ModelError) as raised:
                await client.embed_or_give_up(["Hello"], seconds=0.01)
            assert "no answer within" in raised.value.detail
        loaded.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert len(provider.calls) == 1
        assert await client.embed_or_give_up(["Hello"], seconds=60)

    asyncio.run(ask())


def test_a_provider_is_asked_again_after_the_pause(client, provider, monkeypatch):
    monkeypatch.setattr(hosted_embeddings, "_PAUSE_SECONDS", 0)
    provider.handler = lambda call: provider.embed(call) if provider.calls[1:] else (403, {})

    async def ask():
        with pytest.raises(ModelError):
            await client.embed_or_give_up(["Hello"], seconds=60)
        assert await client.embed_or_give_up(["Hello"], seconds=60)

    asyncio.run(ask())


def test_a_stores_document_is_cut_only_if_the_provider_refuses_it(client, provider):
    async def sent_of(text):
        await client.aembed_documents([text])
        return len(provider.calls[-1].json["input"][0])

    async def ask():
        return [await sent_of(PASTED[:30_000]), await sent_of(PASTED)]

    assert asyncio.run(ask()) == [30_000, 24_000]
