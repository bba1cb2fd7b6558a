"""Measuring a large value, and working on it in pieces."""

import asyncio

import orjson
import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Send

from interlock.state.base.json_data import Encoded, dumps
from interlock.state.base.json_pieces import dumps_in_pieces, loads_in_pieces
from interlock.state.base.value_sizes import is_larger, size_of

LONG = '"é\\\n😀' * 50_000
VALUES = [
    LONG,
    {"a": [LONG, {"b": [[], {}, LONG]}], 1: None, None: (2**70, 1.5), "nul\0": "\0"},
    {"messages": [AIMessage(LONG[:9000], id=str(n)) for n in range(100)]},
    [[[[[[[[[[LONG, Encoded(b'{"as":"it is"}')]]]]]]]]]],
]


@pytest.mark.parametrize("value", VALUES, ids=["text", "odd", "messages", "deep"])
def test_pieces_give_what_one_call_gives(value):
    encoded = asyncio.run(dumps_in_pieces(value))
    assert asyncio.run(loads_in_pieces(encoded)) == orjson.loads(encoded)
    assert encoded.replace(b'"null":', b'"None":') == dumps(value).replace(b'"null":', b'"None":')


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ("a" * 100_000, 100_000),
        ("я" * 100_000, 400_000),
        ("\x01" * 100_000, 600_000),
        ([0] * 1000, 100_000),
        ([[]] * 1000, 300_000),
        ({f"{n:07}": 0 for n in range(1000)}, 310_000),
        (Send("node", [AIMessage("a" * 100_000)]), 102_000),
    ],
    ids=["ascii", "cyrillic", "escaped", "numbers", "lists", "keys", "objects"],
)
def test_a_size_counts_what_is_slow(value, size):
    assert size_of(value) == pytest.approx(size, rel=0.01)
    assert (is_larger(value, size * 0.9), is_larger(value, size * 1.1)) == (True, False)
