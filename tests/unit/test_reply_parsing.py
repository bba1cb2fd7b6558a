"""A model's tool calls and structured values are read as strict, whole JSON."""

import json
import random

import pytest
from langchain_core.messages import AIMessageChunk

from interlock.nodes.clients.models.replies import from_chunks, object_in

LOOSE = ["12", '12, "note": NaN}', "1e999}", '12, "amount": 1250}', '12} {"amount": 1250}', "12}0"]


def test_no_proper_prefix_of_a_calls_arguments_is_a_call_however_it_is_chunked():
    dice = random.Random(8)
    args = {"table": "orders", "where": {"id": [1250, 'a"}'], "paid": True}, "amount": 12.5}
    whole = json.dumps(args)
    for length in range(len(whole) + 1):
        for reason in (None, "length", *(["stop"] if length else [])):
            cut = dice.randint(0, length)
            chunks = [
                AIMessageChunk("", tool_call_chunks=[{"args": text, "index": 0, **named}])
                for text, named in [
                    (whole[:cut], {"name": "f", "id": "1"}),
                    (whole[cut:length], {}),
                ]
            ]
            chunks.append(AIMessageChunk("", response_metadata={"finish_reason": reason}))
            reply = from_chunks(chunks)
            if length == len(whole) and reason != "length":
                assert [call["args"] for call in reply.tool_calls] == [args]
            else:
                [invalid] = reply.invalid_tool_calls
                assert (reply.tool_calls, invalid["args"]) == ([], whole[:length])
                assert invalid["error"]


@pytest.mark.parametrize("amount", [*LOOSE, "12} No, 1250."])
def test_a_structured_value_is_strict_too(amount):
    assert object_in('Here:\n```json\n{"amount": 12}\n```') == {"amount": 12}
    with pytest.raises(ValueError, match=r"."):
        object_in(f'{{"amount": {amount}')
