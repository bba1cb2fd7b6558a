"""How much JSON may hold, in one request and after several."""

import json

import pytest

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import merged_metadata
from interlock.state.base.json_sizes import excess_in

TOO_MANY_KEYS = "more than 50,000 different keys"


@pytest.mark.parametrize("form", ["{}", ":{}", '{}"x', "{}\\"])
def test_different_keys_are_counted_whatever_they_hold(form):
    def with_keys(count):
        return json.dumps({form.format(number): "a" for number in range(count)}).encode()

    assert excess_in(with_keys(50_000)) is None
    assert excess_in(with_keys(50_010)) == TOO_MANY_KEYS


def test_the_keys_that_rows_share_and_those_inside_texts_are_not_held_against_them():
    rows = [{"id": number, "name": f"n{number}"} for number in range(40_000)]
    text = json.dumps(dict.fromkeys(range(60_000)))
    assert excess_in(json.dumps([rows, text]).encode()) is None


def test_keys_that_come_again_only_after_long_count_again():
    assert excess_in(json.dumps([dict.fromkeys(range(30_000))] * 2).encode()) == TOO_MANY_KEYS


@pytest.mark.parametrize(
    ("half", "excess"),
    [("x" * 5_000_000, "10,000,000 bytes"), ([0] * 125_000, "250,000 values")],
    ids=["bytes", "values"],
)
def test_metadata_that_is_too_large_can_be_changed_and_cannot_grow(half, excess):
    with pytest.raises(InvalidError, match=excess):
        merged_metadata({"a": half}, {"b": half})
    assert merged_metadata({"a": half, "b": half, "c": 1}, {"c": 2})["c"] == 2
