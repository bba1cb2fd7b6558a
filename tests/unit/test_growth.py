"""The work on an input grows no faster than the input, or ends at a limit.

Work is counted here as Python's calls, as bytes and as the steps of an allowance, and never timed.
What happens inside one call of C cannot be counted, so those inputs are so large that quadratic
work would pass the test's time limit many times over.
"""

import json
import random
import sys
import tracemalloc

import pytest

from interlock.nodes.prompts.splitting import split_into_passages
from interlock.server.api.differences import Texts, stretches_of
from interlock.state.base.allowance import Allowance
from interlock.state.base.conditions import UndecidedError, judge
from interlock.state.base.documents import parse_text
from interlock.state.base.errors import InvalidError
from interlock.state.base.expressions import evaluate
from interlock.state.base.json_data import check_storable
from interlock.state.base.json_schema import schema_error
from interlock.state.base.templates import cut_to, expressions, render
from interlock.state.base.url_encoding import form_pairs
from interlock.state.base.words import normalize
from interlock.state.files.tables import csv_as_markdown
from interlock.state.openapi import operations
from interlock.state.openapi.loading import load_operations
from interlock.state.openapi.operations import read_operations
from interlock.state.openapi.reading import as_stored
from interlock.state.records import writes

pytestmark = pytest.mark.timeout(120)

DOUBLE = "|[@,@]" * 40


def calls_in(work):
    """Return how many functions, Python's or C's, the work calls."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def rows(count):
    chance = random.Random(count)
    return [{"id": number, "name": f"n{chance.random()}"} for number in range(count)]


def document(schemas, operations=1):
    body = {"content": {"application/json": {"schema": {"$ref": "#/s/0"}}}}
    paths = {f"/p{number}": {"post": {"requestBody": body}} for number in range(operations)}
    return json.dumps({"openapi": "3.1.0", "paths": paths, "s": schemas})


def many_branches(count):
    return [{"oneOf": [{"properties": {f"p{n}": {}}, "required": [f"p{n}"]} for n in range(count)]}]


LINEAR = {
    "unique items": lambda n: schema_error(rows(n), {"uniqueItems": True}),
    "patterns for names": lambda n: schema_error(
        {row["name"]: 1 for row in rows(n)},
        {"patternProperties": {"^n": {}}, "additionalProperties": False},
    ),
    "a filter": lambda n: evaluate("[?id > `3`].name", rows(n)),
    "a condition": lambda n: judge("contains(a[*].id, `-1`)", {"a": rows(n)}),
    "slots": lambda n: render("{{ a }} " * n, {"a": 1}),
    "cutting values": lambda n: cut_to(
        {str(i): 1 for i in range(n)}, [(str(i),) for i in range(n)]
    ),
    "storable": lambda n: check_storable(rows(n)),
    "YAML": lambda n: parse_text("- &a {b: 1}\n" + "- {<<: *a}\n" * (n // 10)),
    "CSV": lambda n: csv_as_markdown("a;b\n" * n),
    "passages": lambda n: list(split_into_passages("# a\n|a|\n|-|\n" * n)),
    "OpenAPI's branches": lambda n: read_operations(document(many_branches(n // 2)), ()),
}


@pytest.mark.parametrize("work", LINEAR.values(), ids=LINEAR)
def test_four_times_the_input_is_at_most_five_times_the_work(work):
    work(100)  # what is done only once
    assert calls_in(lambda: work(800)) < 5 * calls_in(lambda: work(200))


@pytest.mark.parametrize(
    "expression",
    [
        f"a{DOUBLE}",
        f"length(a{DOUBLE}|{'[]' * 40})",
        f"length(to_string(a{DOUBLE}))",
        f"(a{DOUBLE}) == (a{DOUBLE})",
        f"contains([a{DOUBLE}], a{DOUBLE})",
        "length(a" + "|join('', [@, @])" * 40 + ")",
        "length(a" + "|[@,@]" * 40 + "|" + "[*]" * 40 + ")",
    ],
    ids=["result", "flatten", "to_string", "equality", "contains", "join", "projection"],
)
def test_an_expression_that_doubles_again_and_again_is_stopped(expression):
    with pytest.raises(InvalidError, match="more than 5,000 steps"):
        evaluate(expression, {"a": "x"}, Allowance(5000))
    with pytest.raises(UndecidedError, match="more than 5,000 steps"):
        judge(f"to_string({expression})", {"a": "x"}, allowance=Allowance(5000))


def test_an_error_does_not_write_out_the_value_that_it_is_about():
    with pytest.raises(InvalidError, match=r"map takes array, not object$"):
        evaluate(f"map(&a, {{b: a{DOUBLE}}})", {"a": "x"})


def test_the_slots_of_a_template_share_one_allowance():
    values = {"a": "x" * 1_000_000}
    assert len(render("{{ a }}", values)) == 1_000_000
    with pytest.raises(InvalidError, match="steps"):
        render(["{{ a }}"] * 1000, values)


def doubling(keyword, **rest):
    parts = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2, **rest} for n in range(40)}
    return {"$defs": parts | {"40": {"type": "null"}}, "$ref": "#/$defs/0"}


DRAFT = "https://json-schema.org/draft/2020-12/schema"


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        ({}, doubling("anyOf")),
        (None, doubling("allOf")),
        ({}, doubling("oneOf", **{"$schema": DRAFT})),
        ({}, {"unevaluatedProperties": False} | doubling("allOf")),
        ([None] * 1000, {"items": {"not": {"enum": list(range(1000))}}}),
        ("ab" * 10_000, {"pattern": "a[ab]{1000}c"}),
    ],
    ids=["anyOf", "allOf", "a draft in each part", "unevaluated", "enum", "a wide pattern"],
)
def test_a_check_that_multiplies_is_stopped(value, schema):
    assert "more than 5,000 steps" in schema_error(value, schema, Allowance(5000))


def test_large_honest_values_are_within_the_limit():
    fields = {"id": {"type": "integer"}, "name": {"type": "string"}}
    assert schema_error(rows(3000), {"items": {"properties": fields, "required": ["id"]}}) is None
    assert schema_error("QUJD" * 500_000, {"pattern": "^[A-Za-z0-9+/]*={0,2}$"}) is None
    assert schema_error("Zoë 北京 " * 700, {"pattern": r"^[\w ]{1,5000}$"}) is None
    assert judge("length(a[?id > `9`]) == `4990`", {"a": rows(5000)})


def levels(first, further):
    lines = (f"a{n}: &a{n} {further.replace('*', f'*a{n - 1}')}" for n in range(1, 60))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    "text",
    [
        levels("x", "[*, *]"),
        levels("{b: 1}", "{<<: [*, *]}"),
        f"a: &a {'x' * 20_000}\nb: [{'*a,' * 100}]",
        "&a [*a]",
    ],
    ids=["lists", "merges", "a long text", "itself"],
)
def test_aliases_that_stand_for_too_much_are_refused(text):
    with pytest.raises(InvalidError, match=r"line \d+: (holds more than|its aliases stand for)"):
        parse_text(text)


def test_operations_that_all_combine_many_schemas_are_left_out_past_the_limit(monkeypatch):
    monkeypatch.setattr(operations, "STEPS_IN_A_THREAD", 0)
    wide = {"properties": {f"p{n}": {} for n in range(50)}}
    found = read_operations(document([{"allOf": [{"$ref": "#/s/1"}] * 50}, wide], 50), ())
    assert 0 < len(found.offered) < 5
    assert "references stand for too much" in found.left_out["post_p49"].reason


def test_a_long_documents_operations_are_worked_out_outside_this_process():
    parameters = [{"name": name, "in": "query", "schema": {}} for name in ("key", "größe")]
    paths = {
        f"/{n}": {"get": {"operationId": f"a{n}", "parameters": parameters}} for n in range(50)
    }
    paths["/far"] = {"get": {"operationId": "far", "parameters": [{"$ref": "other.json"}]}}
    stored = json.dumps({"paths": paths, "x-padding": "x" * 2_000_000}).encode()
    given = frozenset({("query", "key")})
    here = []
    there = []
    calls_here = calls_in(lambda: here.append(read_operations(stored, given)))
    assert calls_in(lambda: there.append(load_operations(stored, given))) < calls_here / 2
    assert there == here
    assert (len(here[0].offered), list(here[0].left_out)) == (50, ["far"])


def test_a_long_yaml_document_is_parsed_outside_this_process():
    text = f"openapi: 3.1.0\npaths: {{}}\nx-list: [{'1, ' * 1000}]\n# {'x' * 100_000}"
    stored = []
    assert calls_in(lambda: stored.append(as_stored(text))) < 10_000
    assert json.loads(stored[0])["x-list"] == [1] * 1000
    with pytest.raises(InvalidError, match="openapi: the document, line 2: paths comes twice"):
        as_stored(f"paths: 1\npaths: 2\n# {'x' * 100_000}")


def test_texts_that_are_hard_to_align_differ_in_one_stretch():
    lines = [str(number) for number in range(4000)]
    between = "\n".join(f"{line}\nnew" for line in lines)
    [*_, last] = stretches_of(Texts(before="\n".join(lines), after=between))
    assert (last.changed, len(last.before)) == (True, 3999)


def test_a_long_name_is_not_written_out_for_each_item():
    form = {"a": {"k" * 100_000: list(range(1000))}}
    tracemalloc.start()
    try:
        check_storable(form)
        with pytest.raises(InvalidError, match="over 500 characters"):
            form_pairs(form)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_texts_on_which_a_scan_would_start_again_at_each_place():
    assert expressions("{{" * 1_000_000) == []
    assert normalize("NFC", "a" + "\u0301\u0316" * 500_000).startswith("á")
    assert writes._ADVICE_TO_RETRY.sub("", " " * 1_000_000).isspace()
    with pytest.raises(InvalidError, match="is of version"):
        as_stored({"openapi": f"3.0.{'1' * 1_000_000} "})


def nested(value, levels):
    return nested([value], levels - 1) if levels else value


@pytest.mark.parametrize(
    "fault",
    ["a\x00", "é\ud800", {"\x00": 1}, {"a": [1, float("nan")]}, nested(1, 100)],
    ids=["NUL", "a surrogate", "a key", "NaN", "depth"],
)
def test_a_long_list_is_checked_in_few_calls_and_its_fault_is_still_named(fault):
    sound = [*rows(5000), 1.5, "é", None, {1: 2}, nested(1, 99), nested([], 99)]
    assert calls_in(lambda: check_storable([*range(5000)])) < 200
    check_storable(sound)
    with pytest.raises(InvalidError, match=f"^{len(sound)}"):
        check_storable([*sound, fault])
