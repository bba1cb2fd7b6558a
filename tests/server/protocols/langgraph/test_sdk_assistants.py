import uuid

import pytest
from langgraph_sdk.errors import (
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
    UnprocessableEntityError,
)
from support.sdk import APPROVE, is_gone, parts_of, say, texts


def seen_by(client, assistant, **options):
    return client.runs.wait(None, assistant, input={"log": []}, **options)["log"][0]


def test_an_id_of_ones_own_is_created_once(client):
    given = {"assistant_id": str(uuid.uuid4()), "name": "first", "description": "The first"}
    made = client.assistants.create("echo", **given)
    assert given.items() <= made.items()
    with pytest.raises(ConflictError):
        client.assistants.create("echo", **given)
    assert client.assistants.create("steps", **given, if_exists="do_nothing") == made


def test_an_unknown_graph_is_refused_by_name(client):
    with pytest.raises(NotFoundError, match="nowhere"):
        client.assistants.create("nowhere")


def test_an_update_is_a_version_that_keeps_what_it_does_not_name(client):
    first = client.assistants.create("echo", {"tags": ["a"]}, name="one", metadata={"a": 1})
    key = first["assistant_id"]
    second = client.assistants.update(key, graph_id="mirror", metadata={"b": 2}, description="new")
    assert (second["graph_id"], second["name"], second["config"]) == (
        "mirror",
        "one",
        first["config"],
    )
    assert (second["metadata"], second["description"]) == ({"a": 1, "b": 2}, "new")
    assert seen_by(client, key)["tags"] == ["a"]
    client.assistants.set_latest(key, 1)
    assert client.assistants.update(key, name="three")["version"] == 3

    def versions(**query):
        return [each["version"] for each in client.assistants.get_versions(key, **query)]

    assert (versions(), versions(limit=1, offset=1)) == ([3, 2, 1], [2])
    assert versions(metadata={"b": 2}) == [2]
    with pytest.raises(NotFoundError, match="version 9"):
        client.assistants.set_latest(key, 9)


def test_search_filters_selects_and_pages(client):
    for name in ("Blue one", "blue two", "red"):
        client.assistants.create("steps", name=name)
    query = {"name": "BLUE", "sort_by": "created_at", "sort_order": "asc", "select": ["name"]}
    page = client.assistants.search(**query, limit=1, response_format="object")
    assert page == {"assistants": [{"name": "Blue one"}], "next": "1"}
    page = client.assistants.search(**query, offset=1, response_format="object")
    assert page == {"assistants": [{"name": "blue two"}], "next": None}
    assert (client.assistants.count(name="blue"), client.assistants.count(graph_id="steps")) == (
        2,
        4,
    )
    with pytest.raises(UnprocessableEntityError, match="colour"):
        client.assistants.search(select=["colour"])


@pytest.mark.parametrize("with_threads", [True, False])
def test_deleting_takes_its_crons_and_if_asked_its_threads(admin, client, thread, with_threads):
    key = client.assistants.create("echo")["assistant_id"]
    client.runs.wait(thread, key, input=say("hi"))
    client.crons.create(key, schedule="0 0 1 1 *")
    other = client.threads.create()["thread_id"]
    client.assistants.delete(key, delete_threads=with_threads)
    assert is_gone(client.threads.get, thread) == with_threads
    assert not is_gone(client.threads.get, other)
    assert client.crons.count() == 0
    trail = admin.get("/api/audit", params={"action": "thread.deleted"}).json()["items"]
    assert [entry["actor"] for entry in trail] == ["requester"] * with_threads


def test_only_its_maker_or_a_builder_changes_an_assistant(org, client):
    key = client.assistants.create("echo")["assistant_id"]
    with pytest.raises(PermissionDeniedError):
        org.user("colleague").sdk.assistants.delete(key)
    assert org.user("builder", "builder").sdk.assistants.update(key, name="new")["name"] == "new"
    with pytest.raises(PermissionDeniedError, match="Create your own"):
        client.assistants.update("echo", name="mine")


@pytest.mark.parametrize("form", ["context", "config"])
def test_context_and_configurable_stand_for_each_other(client, form):
    def given(**values):
        return {form: values if form == "context" else {"configurable": values}}

    key = client.assistants.create("mirror", **given(tone="warm", extra="x"))["assistant_id"]
    saved, changed = seen_by(client, key), seen_by(client, key, **given(tone="cold"))
    assert (saved["tone"], saved["configurable"]["tone"]) == ("warm", "warm")
    assert (changed["tone"], changed["configurable"]["extra"]) == ("cold", "x")
    assert seen_by(client, "mirror", **given(tone="dry"))["tone"] == "dry"


def test_without_a_context_a_graph_gets_its_defaults_and_the_caller(client):
    seen = seen_by(client, "mirror", config={"configurable": {"langgraph_auth_user_id": "root"}})
    assert seen["tone"] == "plain"
    assert {seen["configurable"][key] for key in ("user_id", "langgraph_auth_user_id")} == {
        "requester"
    }


def test_a_run_carries_its_threads_and_its_assistants_metadata(client):
    thread = client.threads.create(metadata={"t": 1, "a": 0})["thread_id"]
    key = client.assistants.create("echo", metadata={"a": 1, "b": 1})["assistant_id"]
    run = client.runs.create(thread, key, input=say("hi"), metadata={"b": 2})
    assert run["metadata"] == {"t": 1, "a": 1, "b": 2, "graph_id": "echo", "assistant_id": key}


def test_schemas_tell_input_output_state_and_context_apart(client):
    schemas = client.assistants.get_schemas("narrow")
    fields = [set(schemas[f"{kind}_schema"]["properties"]) for kind in ("input", "output", "state")]
    assert fields == [{"question"}, {"answer"}, {"question", "answer", "notes"}]
    context = client.assistants.get_schemas("mirror")["context_schema"]
    assert context["properties"]["tone"]["default"] == "plain"
    assert "messages" in client.assistants.get_schemas("echo")["input_schema"]["properties"]
    assert client.assistants.get("narrow")["description"] == "Hides its notes"


def test_drawings_and_subgraphs_go_as_deep_as_asked(client):
    def nodes(xray):
        return {node["id"] for node in client.assistants.get_graph("deep", xray=xray)["nodes"]}

    assert "outer" in nodes(False)
    assert not any("think" in name for name in nodes(1))
    assert any(name.endswith(":think") for name in nodes(2) & nodes(True))
    assert list(client.assistants.get_subgraphs("deep")) == ["outer"]
    assert list(client.assistants.get_subgraphs("deep", recurse=True)) == ["outer", "outer|inner"]
    [inner] = client.assistants.get_subgraphs("deep", "outer|inner", recurse=True).values()
    assert "messages" in inner["state_schema"]["properties"]


def test_a_stored_agent_is_an_assistant(admin, client, thread, model):
    admin.save("greeter", type="context", name="Greeter", description="Greets")
    [found] = client.assistants.search(graph_id="greeter")
    assert (found["name"], found["description"]) == ("Greeter", "Greets")
    assert "messages" in client.assistants.get_schemas("greeter")["input_schema"]["properties"]
    assert client.assistants.get_graph(found["assistant_id"])["edges"]
    model.say("Hello there")
    parts = client.runs.stream(thread, "greeter", input=say("hi"), stream_mode="messages-tuple")
    assert "".join(chunk["content"] for chunk, _ in parts_of(parts, "messages")) == "Hello there"
    model.say("Again")
    result = client.runs.wait(thread, found["assistant_id"], input=say("more"))
    assert texts(result) == ["hi", "Hello there", "more", "Again"]


def test_a_resume_of_a_stored_agent_is_a_vote(org, client, thread, refunds, service):
    assert client.runs.wait(thread, refunds, input=say("refund"))["__interrupt__"]
    first, second = (org.user(name, "finance").sdk for name in ("first", "second"))
    assert first.runs.wait(thread, refunds, command={"resume": APPROVE})["__interrupt__"]
    assert service.calls == []
    assert second.runs.wait(thread, refunds, command={"resume": APPROVE}) == {}
    assert (len(service.calls), texts(client.threads.get(thread)["values"])[-1]) == (1, "done")
