"""API agents, and the guard on where they may call."""

import time
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.service import Service


@pytest.fixture
def agent(admin, service):
    def make(**http):
        admin.connect("crm", f"{service.url}/base", headers={"X-Key": "the-secret-key"})
        admin.save("caller", type="api", http={"connection": "crm", **http})
        return lambda message="Go": admin.say("caller", message)

    return make


def test_a_call_carries_its_connections_headers_and_picks_its_answer(agent, service):
    say = agent(method="post", path="/notes", body={"by": "{{ user.id }}"}, response="result.text")
    assert say()["content"] == "done"
    [call] = service.calls
    assert (call.method, call.path, call.json) == ("POST", "/base/notes", {"by": "root"})
    assert (call.headers["X-Key"], len(call.headers["Idempotency-Key"])) == ("the-secret-key", 36)


def test_a_picked_number_keeps_all_its_digits(agent, service):
    service.handler = lambda call: (200, {"id": 10**30 + 1})
    assert agent(response="id")()["content"] == str(10**30 + 1)


TRICKS = ["/", "..", "?", "&x=1", "#", "@", '"', "\r\nX-Evil: 1", "%2e", "{{ user.id }}", "é", "\\"]


def test_a_users_text_stays_in_its_place(agent, service):
    slot = "{{ message }}"
    say = agent(
        method="POST",
        path=f"/a/{slot}/z",
        query={"q": slot},
        headers={"X-Note": slot},
        body={"text": f"<{slot}>"},
    )

    @settings(
        derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(st.sampled_from(TRICKS), min_size=1, max_size=6).map("".join))
    def holds(text):
        service.calls.clear()
        task = say(text)
        if text == "..":
            assert ("cannot be a segment" in task["error"], service.calls) == (True, [])
            return
        [call] = service.calls
        url = urlsplit(call.path)
        assert [unquote(part) for part in url.path.split("/")] == ["", "base", "a", text, "z"]
        assert (parse_qs(url.query), call.json) == ({"q": [text]}, {"text": f"<{text}>"})
        assert "X-Evil" not in call.headers

    holds()


def test_a_retry_waits_as_long_as_it_is_told(agent, service):
    times = []

    def handler(call):
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": "1"}) if len(times) == 1 else (200, b"Fine.")

    service.handler = handler
    assert agent(method="POST")()["content"] == "Fine."
    assert times[1] - times[0] >= 1
    assert len({call.headers["Idempotency-Key"] for call in service.calls}) == 1


def test_a_read_is_retried_after_a_gateway_error_and_then_has_failed(agent, service):
    service.handler = lambda call: (503, b"Busy", {"Retry-After": "0"})
    assert "got 503: Busy" in agent()()["error"]
    assert len(service.calls) == 3


def test_a_slow_or_large_reply_is_refused(agent, service):
    service.handler = lambda call: (200, b"x" * 2000)
    assert "more than 1000 bytes" in agent(max_response_bytes=1000)()["error"]
    service.handler = lambda call: time.sleep(2)
    assert "no answer within 0.2 s" in agent(timeout_seconds=0.2, retries=0)()["error"]


def test_a_redirect_is_followed_only_within_its_origin(agent, service):
    with Service() as elsewhere:
        hops = {"/base/near": "/base/there", "/base/far": elsewhere.url}
        service.handler = lambda call: (
            (302, b"", {"Location": hops[call.path]}) if call.path in hops else (200, b"Here.")
        )
        assert agent(path="/near")()["content"] == "Here."
        assert "go to no other origin" in agent(path="/far")()["error"]
        assert elsewhere.calls == []


def test_an_approver_sees_the_path_that_will_be_sent(admin, service):
    admin.connect("crm", service.url)
    admin.save(
        "caller",
        type="api",
        http={"connection": "crm", "path": "/{{ message }}/refund"},
        approval={},
    )
    task = admin.say("caller", "7/quote?x=")
    [approval] = admin.inbox()
    admin.decide(approval["id"])
    admin.outcome("caller", task)
    assert [call.path for call in service.calls] == [approval["preview"]["path"]]
