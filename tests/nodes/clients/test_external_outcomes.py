"""What is known of a message to an external agent that gives no answer."""

import pytest


def external_agent(admin, service, protocol, answer):
    """Make the service an external agent, and return the list of the messages that it gets."""
    interface = {"url": service.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"name": "partner", "supportedInterfaces": [interface], "streaming": False}
    sent = []

    def handler(call):
        if call.method == "GET":
            return 200, card
        sent.append(call)
        return answer(call)

    service.handler = handler
    admin.connect("partner", service.url)
    admin.save("partner", type="external", remote={"connection": "partner", "protocol": protocol})
    return sent


def rpc_error(code):
    error = {"code": code, "message": "Traceback"}
    return lambda call: (200, {"jsonrpc": "2.0", "id": call.json["id"], "error": error})


def status(code):
    return lambda call: (code, b"Traceback", {"Location": "/elsewhere"})


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        *(
            (protocol, status(code))
            for protocol in ("a2a", "chat")
            for code in (200, 302, 307, 503)
        ),
        ("a2a", rpc_error(-32603)),
        ("a2a", rpc_error(-32006)),
    ],
)
def test_a_message_that_may_have_been_acted_on_waits_for_a_person(admin, service, protocol, answer):
    sent = external_agent(admin, service, protocol, answer)
    assert admin.say("partner", "Pay")["status"] == "input_required"
    assert ([each["kind"] for each in admin.inbox()], len(sent)) == (["outcome"], 1)


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        *((protocol, status(code)) for protocol in ("a2a", "chat", "tasks") for code in (401, 422)),
        ("a2a", rpc_error(-32602)),
    ],
)
def test_a_message_that_was_turned_away_fails_and_asks_nobody(org, service, protocol, answer):
    sent = external_agent(org.admin, service, protocol, answer)
    user = org.user("ann")
    task = user.say("partner", "Pay")
    assert (task["status"], user.inbox(), len(sent)) == ("failed", [], 1)
    assert "Traceback" not in task["error"]
    assert "Traceback" in org.admin.task("partner", task)["error"]


@pytest.mark.parametrize("protocol", ["a2a", "chat"])
@pytest.mark.parametrize("code", [200, 302, 503])
def test_a_failure_before_the_message_asks_nobody(admin, service, protocol, code):
    external_agent(admin, service, protocol, None)
    service.handler = status(code)
    assert (admin.say("partner", "Pay")["status"], admin.inbox()) == ("failed", [])
    assert {call.method for call in service.calls} == {"GET"}
