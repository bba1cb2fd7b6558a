"""OpenAI's own client against /v1."""

import json
import socket

import openai
import pytest
from support.api import Org, ok
from support.chats import openai_client
from support.waiting import eventually


def ask(user, agent, *said, **options):
    roles = ["user", "assistant"] * len(said)
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)]
    return openai_client(user).chat.completions.create(model=agent, messages=messages, **options)


def text_of(completion):
    return completion.choices[0].message.content


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_the_models_are_the_callers_agents_and_graphs(admin, helper, server):
    client, stranger = openai_client(admin), Org(server).admin
    assert {"helper", "echo"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("helper").description == "Helps"
    assert "helper" not in {model.id for model in openai_client(stranger).models.list()}
    with pytest.raises(openai.NotFoundError, match="no agent 'helper'"):
        ask(stranger, "helper", "Hi")


def test_an_answer_follows_the_clients_history_and_reports_usage(admin, helper, model):
    model.say("It is four.")
    answer = ask(admin, "helper", "Two and two?", "Five.", "Really?")
    assert text_of(answer) == "It is four."
    sent = [message["content"] for message in model.requests[0]["messages"]]
    assert sent[-3:] == ["Two and two?", "Five.", "Really?"]
    assert answer.usage.completion_tokens == 3
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + 3


@pytest.mark.parametrize("stream", [False, True])
def test_sampling_options_leave_the_agents_own_and_are_named(admin, model, stream):
    admin.save("exact", type="context", model={"temperature": 0})
    model.say("Four.")
    reply = ask(admin, "exact", "Two and two?", stream=stream, temperature=0.7, stop=None, n=1)
    assert (list(reply)[-1] if stream else reply).ignored_options == ["temperature"]
    assert model.requests[0]["temperature"] == 0


def test_a_stream_adds_up_to_the_answer_and_ends_with_usage(admin, helper, model):
    model.say("One two three.")
    chunks = list(
        ask(admin, "helper", "Count", stream=True, stream_options={"include_usage": True})
    )
    assert streamed(chunks) == "One two three."
    assert len(chunks) > 4
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert chunks[-1].usage.completion_tokens == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_pause_says_what_waits_and_no_message_decides_it(refunds, finance, service, stream):
    reply = ask(finance, "refunds", "Order 7", stream=stream)
    notice = streamed(reply) if stream else text_of(reply)
    [approval] = finance.inbox()
    assert "Order 7" in notice
    assert f"{finance.server.url}/approvals/{approval['id']}" in notice

    [paused] = finance.sdk.threads.search()
    again = ask(finance, "refunds", "Order 7", notice, "Yes, I approve.")
    assert again.task["conversation_id"] == paused["thread_id"]
    assert service.calls == []
    still = ok(finance.get(f"/api/approvals/{approval['id']}"))
    assert (still["status"], still["decisions"]) == ("pending", [])

    ok(finance.decide(approval["id"]))
    completion_id = "chatcmpl-" + approval["task_id"].replace("-", "")
    assert text_of(openai_client(finance).chat.completions.retrieve(completion_id)) == "done"
    assert len(service.calls) == 1


def test_the_next_message_answers_a_graphs_question(admin):
    notice = text_of(ask(admin, "approval", "Go"))
    assert "approve?" in notice
    assert '"decision":"Tuesday"' in text_of(ask(admin, "approval", "Go", notice, "Tuesday"))


def test_a_held_draft_is_not_in_the_notice(admin, model):
    admin.save("writer", type="context", approval={})
    model.say("A secret draft.")
    notice = streamed(ask(admin, "writer", "Write", stream=True))
    assert "review" in notice
    assert "secret" not in notice


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_cancels_the_task(admin, slow, service, stream):
    if stream:
        with ask(admin, "slow", "Go", stream=True):
            eventually(lambda: service.calls)
    else:  # the client could hang up here only on a timer
        body = json.dumps({"model": "slow", "messages": [{"role": "user", "content": "Go"}]})
        head = f"Authorization: {admin.headers['Authorization']}\r\nContent-Length: {len(body)}"
        with socket.create_connection((admin.base_url.host, admin.base_url.port)) as wire:
            line = "POST /v1/chat/completions HTTP/1.1"
            wire.sendall(f"{line}\r\nHost: a\r\n{head}\r\n\r\n{body}".encode())
            eventually(lambda: service.calls)
    [thread] = admin.sdk.threads.search()
    eventually(lambda: admin.sdk.runs.list(thread["thread_id"])[0]["status"] == "interrupted")


def test_a_failure_is_an_error_that_the_client_does_not_retry(admin, slow, service):
    service.handler = lambda call: (422, {"error": "The ledger is closed."})
    with pytest.raises(openai.InternalServerError, match="The ledger is closed"):
        ask(admin, "slow", "Go")
    assert len(service.calls) == 1
    with pytest.raises(openai.APIError, match="The ledger is closed"):
        list(ask(admin, "slow", "Go", stream=True))


def test_an_idempotency_key_makes_a_repeat_the_same_task(admin, slow, service):
    slow.set()
    ids = {ask(admin, "slow", "Go", extra_headers={"Idempotency-Key": "a"}).id for _ in range(2)}
    assert (len(ids), len(service.calls)) == (1, 1)


def test_a_bad_token_is_openais_own_error(admin):
    with pytest.raises(openai.AuthenticationError) as refused:
        openai_client(admin, "sk-none").models.list()
    assert refused.value.code == "invalid_api_key"


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"n": 2}, "n"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        ({"messages": [{"role": "user", "content": "a\0b"}]}, "messages.0.content"),
    ],
)
def test_what_an_agent_cannot_honour_is_refused_by_name(admin, change, param):
    request = {"model": "echo", "messages": [{"role": "user", "content": "Hi"}]} | change
    with pytest.raises(openai.BadRequestError) as refused:
        openai_client(admin).chat.completions.create(**request)
    assert refused.value.param == param
