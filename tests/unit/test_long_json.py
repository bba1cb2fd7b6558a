"""Long JSON is read and written in parts, between which the event loop serves others."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from litestar import Response
from support.pauses import pauses_in

from interlock.server.web import requests
from interlock.server.web.long_replies import encode_pages, list_response
from interlock.server.web.responses import Page
from interlock.state.base import json_sizes
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.base.pace import Pace

ITEMS = [{"at": datetime(2026, 1, 1, tzinfo=UTC), 'a"': [1, {}]}, [], "é", None] * 5


@pytest.mark.parametrize("value", [ITEMS, {"items": ITEMS, "none": [], "map": {'"': 1}, "n": 1}])
def test_a_list_is_encoded_item_by_item_to_the_same_bytes(value):
    response, pauses = asyncio.run(pauses_in(list_response(value)))
    assert (response.content, pauses >= len(ITEMS)) == (dumps(value), True)


def test_a_page_is_encoded_item_by_item_as_its_model_would_be():
    page = Page(items=[*ITEMS, Page(items=[], next="7")], next=None)
    response, pauses = asyncio.run(pauses_in(encode_pages(Response(page))))
    assert (response.content, pauses >= len(ITEMS)) == (page.model_dump_json().encode(), True)


@pytest.fixture
def parse(monkeypatch):
    monkeypatch.setattr(requests, "_MOST_BYTES_AT_ONCE", 30)

    def parse(value):
        encoded = b" " + json.dumps(value, indent=1).encode()
        return asyncio.run(pauses_in(requests._parse_by_members(encoded, (), Pace())))

    return parse


def test_a_long_body_is_parsed_member_by_member(parse):
    project = {"prune": True, "documents": {"désk": {f"{n}.md": 'a"}' * n for n in range(7)}}}
    parsed, pauses = parse(project)
    assert (parsed, pauses >= 7) == (project, True)


@pytest.mark.parametrize(
    ("value", "field"),
    [({"a": [0] * 30}, "a"), ({"a": {"b": {"c": dict.fromkeys("defgh")}}}, "a.b.c")],
)
def test_a_member_that_cannot_be_parsed_in_parts_is_refused(parse, value, field):
    with pytest.raises(InvalidError, match=f"^{field}: is longer than 30 bytes"):
        parse(value)


@pytest.mark.parametrize("part_bytes", [1, 2, 3, 5, 7])
def test_values_are_counted_alike_wherever_a_part_ends(monkeypatch, part_bytes):
    monkeypatch.setattr(json_sizes, "_PART_BYTES", part_bytes)
    encoded = json.dumps(["\\", '\\",[', "", '"', ",\\\\", {",": '\\\\"{'}]).encode()
    assert json_sizes.excess_in(encoded, 7) is None
    assert json_sizes.excess_in(encoded, 6) == "more than 6 values"
