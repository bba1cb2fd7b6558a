"""Cutting a value into pieces loses nothing, splits no text, and shares what has not changed."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from interlock.state.base.json_data import dumps
from interlock.state.base.pieces import keys_in
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.db.outlines import Cutter, head_of

AWKWARD = ['},{"a', '}],"b', '[{"c', "}]", "\x05", "\u0094", "ǅ", "Ʉ", "ちぢa", "word " * 30]
TEXTS = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=12).map("".join)
ENCODERS = {
    "messages": lambda texts: Serializer().dumps_typed([HumanMessage(t, id="1") for t in texts])[1],
    "dicts": lambda texts: Serializer().dumps_typed([{"text": text} for text in texts])[1],
    "json": lambda texts: dumps({"messages": [{"text": text} for text in texts]}),
}


def cut(cutter, kind, texts):
    return cutter.outline(ENCODERS[kind](texts), "json" if kind == "json" else "msgpack")


def leaves(outline, pieces):
    for key in keys_in(outline):
        piece = pieces[key]
        yield from leaves(piece.data, pieces) if piece.is_group else [piece.data]


@pytest.mark.parametrize("kind", ENCODERS)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(TEXTS, max_size=30))
def test_the_pieces_join_to_the_value_and_hold_each_text_whole(kind, awkward):
    texts = [*["filler " * 50] * 4, *awkward]
    cutter = Cutter()
    outline = cut(cutter, kind, texts)
    parts = list(leaves(outline, {piece.key: piece for piece in cutter.new}))
    assert head_of(outline) + b"".join(parts) == ENCODERS[kind](texts)
    for text in texts:
        spelt = orjson.dumps(text) if kind == "json" else text.encode()
        assert any(spelt in part for part in parts)


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_change_anywhere_in_a_long_list_adds_few_pieces(kind):
    texts = [f"{n} " + "word " * 30 for n in range(2000)]
    stored = set()
    first = Cutter(stored)
    cut(first, kind, texts)
    first.mark_stored()
    for changed in ([*texts, "new"], texts[1:], [*texts[:900], "other " * 30, *texts[901:]]):
        cutter = Cutter(stored)
        assert len(cut(cutter, kind, changed)) < 1500
        assert len(cutter.new) < 15


def test_a_huge_list_of_small_things_has_a_bounded_number_of_pieces():
    cutter = Cutter()
    cutter.outline(dumps([{"n": n} for n in range(400_000)]), "json")
    assert 1000 < len(cutter.new) < 12_000


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("letter", ["x", "я", "ち", "😀"])
def test_long_texts_each_get_a_piece_of_their_own(kind, letter):
    lengths = [*range(2030, 2050), *range(500, 520), 40_000, 200]
    texts = ["." * (n % 4) + letter * n + "." for n in lengths]
    cutter = Cutter()
    outline = cut(cutter, kind, texts)
    parts = leaves(outline, {piece.key: piece for piece in cutter.new})
    assert [count for part in parts if (count := part.count(letter.encode() * 4))] == [
        length // 4 for length in lengths
    ]
