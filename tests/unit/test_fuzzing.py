"""Seeded random inputs to our own parsers, each held to a simpler model or to its own errors."""

import json
import random
import re
import unicodedata
from contextlib import suppress
from datetime import date

import jmespath
import orjson
import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from interlock.nodes.clients.models.replies import object_in
from interlock.server.console.markdown import _blocks_of, _Parser
from interlock.state.base.allowance import Allowance
from interlock.state.base.conditions import UndecidedError, judge
from interlock.state.base.documents import parse_text
from interlock.state.base.errors import InvalidError
from interlock.state.base.expressions import evaluate
from interlock.state.base.json_data import plain, sorted_dumps
from interlock.state.base.json_schema import schema_error
from interlock.state.base.json_schema.checking import check_schema
from interlock.state.base.json_sizes import excess_in
from interlock.state.base.patterns import PatternError, pattern_of
from interlock.state.base.templates import expressions
from interlock.state.base.words import normalize
from interlock.state.files.limits import UnreadableError
from interlock.state.files.tables import csv_as_markdown
from interlock.state.workflows.parsing import parse_workflow

ROUNDS = 400
SCALARS = [None, True, False, 0, 1, 1.0, -2.5, "", "a", "ab", "é", '"', "\\", ',[{"', "1"]


@pytest.fixture
def chance():
    return random.Random(22)


def soups(chance, pieces, longest, rounds=ROUNDS):
    """Yield texts that are made of these pieces."""
    for _ in range(rounds):
        yield "".join(chance.choices(pieces, k=chance.randint(1, longest)))


def any_value(chance, depth=3):
    if not depth or chance.random() < 0.4:
        return chance.choice(SCALARS)
    items = [any_value(chance, depth - 1) for _ in range(chance.randint(0, 3))]
    return items if chance.random() < 0.5 else {chance.choice("abc"): item for item in items}


def damaged(chance, value):
    """Return a copy of the value with a few parts replaced by anything."""
    if chance.random() < 0.03:
        return any_value(chance, 2)
    if isinstance(value, dict):
        return {key: damaged(chance, item) for key, item in value.items()}
    return [damaged(chance, item) for item in value] if isinstance(value, list) else value


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_pattern_matches_what_pythons_own_engine_matches(chance):
    pieces = r"a b é K . \w \W \d \s \S [a-c] [^é\d] [\w-] [[] \. \u5317 ^ $ \A \Z \b | * + ? *?"
    pieces += r" {2} {1,3} {,2} { (a|b) (\w+\s?) ( ) (?: (?i:é) (?i:k) (?s:.) (?m:^a$) (?a:\w) &&"
    pieces += r" ^(?!a|b$) ^(?=.*\d) (?=\w)^ [^a] (?i:[^k])"
    compared = 0
    for source in soups(chance, pieces.split(), 5):
        try:
            pattern = pattern_of(source, Allowance())
        except PatternError as error:
            if not re.search("possessive|look-around", str(error)):
                with pytest.raises(re.error):
                    re.compile(source)
            continue
        try:
            re.compile(source)
        except re.error:  # such as `[\w-]` in a class, which only ECMA-262 can read
            continue
        for text in soups(chance, "aabck1 \n.éÉ北٣\u212a—[{&", 4, rounds=6):
            if not text.endswith("\n"):  # before which Python's `$` matches too
                assert pattern.is_found_in(text, Allowance()) == bool(re.search(source, text))
                compared += 1
    assert compared > ROUNDS


@pytest.mark.parametrize(
    ("source", "fitting", "other"),
    [
        (r"^\p{L}+$", "Zoë北", "Zoë1"),
        (r"^[^\p{Lu}\d]\P{Script=Greek}$", "éa", "éλ"),
        (r"^[^\p{Lu}\d]$", "é", "É"),
        (r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]*)$", "Größe 2", "a!"),
        (r"^(?<year>\d{4})-(?<$m>\d\d)$", "2024-01", "24-01"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[+-\d]+[a-c-\s]$", "+-1-", ",b"),
        (r"^\u{1F600}\uD83D\uDE00\cJ[^]$", "😀😀\n\n", "😀😀\n"),
        (r"^a[]|b\z", "b", "a"),
        (r"^(?!\s*$).+", " a", "  "),
        (r"^(?=.*\p{Lu})(?=.*\d).{4,}$", "abÉ1", "abé1"),
    ],
)
def test_a_pattern_may_have_the_syntax_of_json_schema(source, fitting, other):
    check_schema({"pattern": source})
    assert schema_error(fitting, {"pattern": source}) is None
    assert "does not match" in schema_error(other, {"pattern": source})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("(?=a)", "has a look-around"),
        ("(?<!a)b", "has a look-around"),
        (r"(a)\1", "has a back-reference"),
        ("(a{500}){500}", "repeats more than 20,000 times"),
        ("a" * 5001, "is longer than"),
        ("(" * 2000 + ")" * 2000, "is nested too deeply"),
        ("".join(f"[{chr(200 + n)}-\uffff]" for n in range(99)), "has too many large classes"),
        ("(", "is not a regular expression"),
        ("^a(?!b)", "has a look-around"),
        (r"(?<q>a)\k<q>", "has a back-reference"),
        (r"\p{Nonsense}", "names no property"),
        ("".join(rf"[\p{{L}}{n}]" for n in range(99)), "has too many large classes"),
    ],
    ids=range(12),
)
def test_a_pattern_that_cannot_be_run_is_refused_with_the_reason(source, cause):
    for part in ({"pattern": source}, {"patternProperties": {source: {}}}):
        with pytest.raises(ValueError, match=f"the pattern .* {cause}"):
            check_schema({"properties": {"a": {"items": part}}})


def any_schema(chance, depth=2):
    def inner():
        return any_schema(chance, depth - 1) if depth else chance.choice([True, False, {}])

    makers = {
        "type": lambda: chance.choice(
            ["string", "integer", "number", "boolean", "array", "object"]
        ),
        "enum": lambda: [any_value(chance, 1) for _ in range(3)],
        "pattern": lambda: chance.choice(["^a", "b$", r"\w"]),
        "uniqueItems": lambda: True,
        "required": lambda: ["a"],
        "properties": lambda: {"a": inner()},
        "patternProperties": lambda: {"[ab]": inner()},
        **dict.fromkeys(["additionalProperties", "items", "not", "contains"], inner),
        **dict.fromkeys(["anyOf", "oneOf", "allOf"], lambda: [inner(), inner()]),
    }
    return {name: makers[name]() for name in chance.sample(list(makers), chance.randint(1, 2))}


@pytest.mark.parametrize("draft", [Draft7Validator, Draft202012Validator])
def test_a_value_fits_a_schema_if_the_library_says_so(chance, draft):
    for _ in range(ROUNDS):
        schema = any_schema(chance) | {"$schema": draft.META_SCHEMA["$schema"]}
        for value in (any_value(chance), any_value(chance, 1)):
            assert (schema_error(value, schema) is None) == draft(schema).is_valid(value), schema


def test_a_malformed_schema_gives_a_sentence_and_no_exception(chance):
    for _ in range(ROUNDS):
        keyword = chance.choice([*Draft202012Validator.VALIDATORS, "$schema", "$id"])
        schema = damaged(chance, any_schema(chance)) or {}
        schema = (schema if isinstance(schema, dict) else {}) | {keyword: any_value(chance, 1)}
        assert isinstance(schema_error(any_value(chance), schema), str | None)


def test_slots_are_what_a_regular_expression_would_find(chance):
    for text in soups(chance, ["{{", "}}", "{", "}", "a", "\n"], 12):
        assert expressions(text) == re.findall(r"\{\{(.*?\}*)\}\}", text, re.DOTALL)


def test_an_expression_gives_what_jmespath_gives_or_else_our_own_error(chance):
    pieces = ".a .b [0] [] [*] [::-1] [::0] .* [?a] [?@==`1`] |[@,a] |{a:@} ||b &&a ==b <`1` |!@"
    pieces += (
        " |length(@) |sort(@) |to_string(@) |join('',@) |sum(@) |contains(@,`1`) |max_by(@,&a)"
    )
    pieces += " |merge(@,a) |map(&a,@) |to_number(@) |ceil(@) |no(@) ( '"
    for tail in soups(chance, pieces.split(), 4, rounds=4 * ROUNDS):
        values = {"a": any_value(chance), "b": any_value(chance)}
        try:
            expected = jmespath.search(f"a{tail}", values)
        except (ValueError, TypeError):
            with pytest.raises(InvalidError):
                evaluate(f"a{tail}", values)
        else:
            assert evaluate(f"a{tail}", values) == expected
        with suppress(UndecidedError):
            assert isinstance(judge(f"a{tail}", values), bool)


def test_values_are_counted_without_parsing(chance):
    def marks_in(value):
        if not isinstance(value, dict | list):
            return 0
        items = value.values() if isinstance(value, dict) else value
        return max(1, len(items)) + sum(map(marks_in, items))

    for _ in range(ROUNDS):
        value = [any_value(chance)]
        encoded = json.dumps(value).encode()
        assert not excess_in(encoded, marks_in(value))
        assert excess_in(encoded, marks_in(value) - 1)


def test_a_digests_json_is_that_of_the_plain_value(chance):
    odd = ["\0", "\ud800", 2**64, 1e22, float("nan"), (1,), {2: 1, 1: 2}, b"a", date(2026, 1, 2)]
    for _ in range(ROUNDS):
        value = {"b": any_value(chance), "a": chance.choice(odd + SCALARS)}
        assert sorted_dumps(value) == orjson.dumps(plain(value), option=orjson.OPT_SORT_KEYS)


def test_yaml_is_read_as_json_data_or_refused(chance):
    pieces = ["a", "1", ": ", "- ", "\n", "  ", "[", "]", "{", "}", ",", "&x ", "*x", "<<: ", "? "]
    pieces += ["'", '"', "\\", "#", "|", "!!int ", "!!map ", "!a ", "---\n", "%YAML 1.3\n", "\x01"]
    pieces += ['"\\UFFFFFFFF"', "%YAML 1.1\n---\n", "="]
    for text in soups(chance, pieces, 7, rounds=3 * ROUNDS):
        with suppress(InvalidError):
            json.dumps(parse_text(text))


def test_a_damaged_workflow_is_read_or_refused(chance):
    first = {"id": "a", "agent": "a", "input": "{{ inputs.x }}", "for_each": "inputs.x.items"}
    second = {"id": "b", "needs": ["a"], "when": "steps.a.output == 'x'", "approval": {}}
    schema = {"properties": {"items": {"type": "array", "items": {"enum": [1]}}}}
    workflow = {
        "inputs": [{"name": "x", "type": "data", "data_schema": schema, "default": {}}],
        "steps": [first, second, {"id": "c", "steps": [{"id": "d", "agent": "d"}]}],
    }
    parse_workflow(workflow)
    for _ in range(ROUNDS // 2):
        with suppress(InvalidError):
            parse_workflow(damaged(chance, workflow))


def test_csv_is_a_table_with_even_rows_or_is_refused(chance):
    for text in soups(chance, ["a", ",", ";", "\t", "|", '"', "\n", " ", "sep=", "\\"], 14):
        with suppress(UnreadableError):
            table = csv_as_markdown(text).rpartition("\n\n")[2]
            assert len({line.count(" | ") for line in table.splitlines()}) <= 1, text


def test_markdown_links_lead_only_to_the_web_or_to_mail(chance):
    pieces = ["[a]", "![a]", "(", ")", "<", ">", "javascript:a", "http://a.b", ": ", "*", "`", "\n"]
    parser = _Parser()
    for text in soups(chance, [*pieces, "- ", "> ", "|", "-|-\n", "#", "    "], 12):
        blocks = [block.element for block in _blocks_of(text, parser) or ()]
        assert set(re.findall(r'"href": "(.{4})', json.dumps(blocks))) <= {"http"}


def test_a_models_text_gives_the_object_that_it_ends_with_or_a_reason(chance):
    for text in soups(chance, ["{", "}", '"a":', "1", ",", "[", "]", "NaN", "```", " ", "{}"], 7):
        with suppress(ValueError):
            found = object_in(text)
            assert found == json.loads(text[text.index("{") :].rstrip("` "))


def test_ordinary_text_is_normalized_as_python_would(chance):
    for text in soups(chance, ["e\u0301", "\u0316", "ﬁ", "—" * 9, "😀" * 9, "ｶﾞ", "कि", " "], 20):
        assert normalize("NFKC", text) == unicodedata.normalize("NFKC", text)
