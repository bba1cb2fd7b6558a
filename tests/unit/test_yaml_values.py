"""A value in YAML arrives as it was typed, or is refused with its line."""

from decimal import Decimal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.state.base.documents import parse_text
from interlock.state.base.errors import InvalidError
from interlock.state.base.yaml_values import dump, load

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
LOOKALIKES = """02134 007 089 -012 12:30 1:02:03.5 +4930123 +1.5 0x1F 0o17 0b11 1_000 2024_01
1e3 12e345 1e-3 1.5e3 1. 01.5 .inf .nan 2024-01-02 2024-01-02T10:00:00Z yes NO on Off y n = << ١٢٣
89014103211118510720 0.12345678901234567890123 1.0e+999""".split()  # noqa: SIM905
NUMBER_LIKE = st.text("0123456789.:_+-eExob", min_size=1, max_size=8)
TEXTS = (
    st.text()
    | st.text(" \t\n\r#:-'\"|>a?&*!%@`{[,\x85\u2028\ufeff")
    | NUMBER_LIKE
    | st.sampled_from([*LOOKALIKES, "true", "null", "~", "---", "...", "2024-01-02 10:00:00"])
)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | FINITE | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n"])
def test_what_only_looks_like_a_number_a_date_or_a_truth_stays_text(header):
    assert parse_text(header + "".join(f"- {each}\n" for each in LOOKALIKES)) == LOOKALIKES


def test_plain_decimals_true_false_and_null_are_themselves():
    found = parse_text("a: [0, -7, 12.50, .5, 1.0e-05, True, false, null, ~, !!str 5, !!float 5]")
    assert repr(found["a"]) == repr([0, -7, 12.5, 0.5, 1e-5, True, False, None, None, "5", 5.0])


def test_keys_are_text_and_merges_work():
    found = parse_text("a: &a {200: x, 1.10: y, null: z}\nb: {<<: *a, 200: w}\nc: {'<<': v}")
    assert found["b"] == {"200": "w", "1.10": "y", "null": "z"}
    assert found["c"] == {"<<": "v"}


def test_comments_are_still_comments():
    text = "a: b #note\nc: d e # note\nf: #note\n  - 5 #seconds\ng: 'h i' #note\nj: k#7\nl:\n#m: n"
    assert parse_text(text) == {"a": "b", "c": "d e", "f": [5], "g": "h i", "j": "k#7", "l": None}


def test_a_stored_text_opens_whatever_its_comments():
    assert parse_text("a: b c #note", stored=True) == {"a": "b c"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("colour: #ff0000", "#ff0000 would be dropped"),
        ("text: Order #7", "#7 would be dropped"),
        ("text: Post it in #general today", "#general would be dropped"),
        ("- #general", "#general would be dropped"),
        ("- Post it in #general", "#general would be dropped"),
        ("a: !!int 010", "the tag !!int"),
        ("a: !!binary aGk=", "the tag !!binary"),
        ("a: !!set {b}", "the tag !!set"),
        ("a: !important", "the tag !important"),
        ("{1: a, '1': b}", "1 comes twice"),
        ("a: *missing", "found undefined alias"),
        ("a: \x07", "unacceptable character"),
    ],
)
def test_what_cannot_arrive_as_typed_is_refused_with_its_line(line, cause):
    with pytest.raises(InvalidError, match=f"line 2: .*{cause}"):
        parse_text(f"top:\n  {line}\nnext: 1\n")


@seeded
@given(NUMBER_LIKE)
def test_an_unquoted_value_is_its_own_text_or_the_decimal_that_it_spells(typed):
    try:
        value = parse_text(f"a: {typed}")["a"]
    except InvalidError:
        assert typed == "-" or typed.endswith(":")
        return
    if isinstance(value, float):
        assert Decimal(repr(value)) == Decimal(typed)
    else:
        assert str(value) == typed or typed == "-0"


@seeded
@given(st.dictionaries(TEXTS, JSON, max_size=3))
def test_what_is_written_reads_back_the_same_here_and_in_yaml_1_1(data):
    written = dump(data)
    assert repr(load(written)) == repr(yaml.safe_load(written)) == repr(data)


@seeded
@given(st.dictionaries(TEXTS, JSON, max_size=3))
def test_what_a_yaml_1_1_program_wrote_reads_the_same(data):
    assert repr(load(yaml.safe_dump(data, sort_keys=False))) == repr(data)
