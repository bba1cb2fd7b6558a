"""How a trace cuts texts into pieces, compares requests, and reads a graph's own calls."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from interlock.nodes.clients.models.request import Request
from interlock.nodes.clients.models.traced import message_of, traced_reply, traced_request
from interlock.nodes.metering.contents import own_request, tool_value
from interlock.state.base.json_data import dumps
from interlock.state.base.split_texts import Splitter, joined

LINES = [f"Line {n} says {n * n} things about nothing much at all." for n in range(400)]
CONVERSATIONS = {
    "growing": lambda n: LINES[:n],
    "sliding": lambda n: LINES[n // 2 : n],
    "repeating": lambda n: ["ok"] * n,
    "in one message": lambda n: ["\n".join(LINES[:n])],
}


@pytest.mark.parametrize("shape", CONVERSATIONS)
def test_later_turns_cost_about_as_much_as_early_ones(shape):
    pieces = {}

    def cost_of(turns):
        before = sum(map(len, pieces.values()))
        roots = 0
        for turn in turns:
            splitter = Splitter()
            texts = [dumps(message) for message in CONVERSATIONS[shape](turn)]
            keys = splitter.grouped([key for text in texts for key in splitter.leaves(text)])
            assert joined(keys, splitter.pieces, b"") == b"".join(texts)
            roots += len(b"".join(keys))
            pieces.update(splitter.pieces)
        return roots + sum(map(len, pieces.values())) - before

    early, _, late = map(cost_of, [range(1, 100), range(100, 300), range(300, 399)])
    assert late < 2.5 * early  # whole prompts would cost seven times as much


def digest(date="Monday, 2026-01-05", call="a", amount=40, user="ana", model="m", **request):
    messages = [
        SystemMessage(f"Help.\n\nToday is {date} (UTC). User: {user}"),
        AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": amount}, "id": call}]),
        ToolMessage("Done", tool_call_id=call),
    ]
    return traced_request(model, Request(messages=messages, **request)).digest


def test_a_digest_ignores_only_the_date_and_the_ids_of_calls():
    assert digest() == digest(date="Friday, 2027-03-12", call="b")
    tool = {"name": "refund", "description": "", "parameters": {}}
    changes = [{}, {"amount": 4}, {"user": "bo"}, {"model": "n"}, {"tools": [tool]}]
    changes.append({"sampling": {"temperature": 0}})
    assert len({digest(**change) for change in changes}) == len(changes)


def test_a_traced_reply_can_be_given_again():
    reply = AIMessage(
        "Well",
        tool_calls=[{"name": "look", "args": {"at": 1}, "id": "a"}],
        invalid_tool_calls=[{"name": "pay", "args": '{"sum": 1', "id": "b", "error": "cut off"}],
        response_metadata={"finish_reason": "length", "incomplete": "length"},
    )
    assert message_of(traced_reply(reply)) == reply


def test_the_credentials_among_a_models_parameters_are_left_out():
    remote = {"type": "mcp", "headers": {"Authorization": "hunter2"}}
    parameters = {"temperature": 0, "extra_headers": {"X-Key": "hunter2"}, "tools": [remote]}
    request = own_request("m", [HumanMessage("Hi")], {"invocation_params": parameters})
    assert (request.settings, request.tools) == ({"temperature": 0}, [{"type": "mcp"}])


def test_no_result_of_a_tool_is_too_large_or_too_tangled():
    tangled = []
    tangled.append(tangled)
    assert tool_value(tangled) == "[a list that cannot be shown]"
    assert tool_value("é" * 100_000).endswith("é [cut from 200002 bytes]")


def test_a_text_of_a_million_lines_is_kept_whole_in_a_bounded_number_of_pieces():
    text = dumps("".join(f"Line {n}\n" for n in range(1_000_000)))
    splitter = Splitter()
    keys = splitter.leaves(text)
    assert (joined(keys, splitter.pieces, b"") == text, len(keys) < 1000) == (True, True)
