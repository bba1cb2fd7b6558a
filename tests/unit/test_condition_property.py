"""The evaluator of conditions, on random conditions and on values with random faults."""

import os

import jmespath
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from interlock.state import ApprovalPolicy, Caller
from interlock.state.base.conditions import UndecidedError, check_condition, judge
from interlock.state.base.conditions.shapes import ANY

# Outside CI, fewer examples keep the unit tests quick.
QUICK = settings(max_examples=300 if os.environ.get("CI") else 100, deadline=None, database=None)

NUMBERS = st.integers(-2, 12)
TEXTS = st.sampled_from(["prod", "test", ""])
FIELDS = {
    "n": NUMBERS,
    "m": NUMBERS,
    "env": TEXTS,
    "force": st.booleans(),
    "tags": st.lists(TEXTS, max_size=2),
    "owner": st.fixed_dictionaries({"level": NUMBERS}),
    "lines": st.lists(st.fixed_dictionaries({"n": NUMBERS}), max_size=3),
}
VALUES = st.fixed_dictionaries(FIELDS)

AMOUNTS = st.sampled_from(["n", "m", "owner.level", "sum(lines[*].n)", "length(lines[?n > `3`])"])
OPERATORS = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
TESTS = st.one_of(
    st.builds("{} {} `{}`".format, AMOUNTS, OPERATORS, NUMBERS),
    st.builds("{} {} {}".format, AMOUNTS, OPERATORS, AMOUNTS),
    st.builds("env {} '{}'".format, st.sampled_from(["==", "!="]), TEXTS),
    st.builds("contains(tags, '{}')".format, TEXTS),
    st.builds("contains(`[1, 2, {}]`, n)".format, NUMBERS),
    st.sampled_from(["force == `true`", "force != `false`", "lines[?n < `3`]"]),
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: (
        st.builds("!({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["&&", "||"]), inner)
    ),
    max_leaves=4,
)

JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("nm"), inner),
    max_leaves=5,
)
PATHS = st.recursive(
    st.sampled_from(["n", "m", "@", "`1`", "`null`", "'prod'"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("({}).n", "({})[0]", "({})[::0]", "({})[1:]", "({})[]", "({}).*", "!({})"),
                *("({})[*].m", "({})[?{}]", "({}) | ({})", "[{}, {}]", "{{n: {}}}", "({}) > ({})"),
                *("({}) == ({})", "({}) || ({})", "({}) && ({})", "ceil({})", "to_number({})"),
                *("contains({}, {})", "not_null({}, {})", "max_by({}, &{})", "merge({}, {})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


def verdict(condition, values, declared=None):
    try:
        return judge(condition, values, declared)
    except UndecidedError:
        return None


def spoilt(value, draw):
    """Return the value with some parts left out, made null, or sent as another type."""
    if isinstance(value, dict):
        kept = [name for name in value if draw(st.integers(0, 7))]
        return {name: spoilt(value[name], draw) for name in kept}
    if isinstance(value, list):
        return [spoilt(item, draw) for item in value]
    other_type = [value] if isinstance(value, str) else str(value).lower()
    return draw(st.sampled_from([value, value, value, None, other_type]))


@seed(1)
@QUICK
@given(CONDITIONS, VALUES)
def test_whole_values_are_judged_as_jmespath_judges_them(condition, values):
    check_condition(condition)
    assert verdict(condition, values) is bool(jmespath.search(condition, values))


@seed(2)
@QUICK
@given(CONDITIONS, VALUES, st.data())
def test_a_missing_field_or_a_wrong_type_never_turns_the_verdict(condition, values, data):
    meant = judge(condition, values)
    received = spoilt(values, data.draw)
    assert verdict(condition, received) in {meant, None}
    if meant:
        assert ApprovalPolicy(when=condition).holds(received, Caller("user", "org"))


@seed(3)
@QUICK
@given(CONDITIONS, CONDITIONS, VALUES, st.data())
def test_the_order_of_two_conditions_makes_no_difference(first, second, values, data):
    received = spoilt(values, data.draw)
    for operator in ("&&", "||"):
        one_way = verdict(f"({first}) {operator} ({second})", received)
        assert one_way is verdict(f"({second}) {operator} ({first})", received)


@seed(4)
@QUICK
@given(PATHS, st.fixed_dictionaries({"n": JSON, "m": JSON}))
def test_any_condition_on_any_values_is_undecided_or_as_jmespath_has_it(condition, values):
    for declared in (None, ANY):
        found = verdict(condition, values, declared)
        if found is None:
            continue
        try:
            plain = jmespath.search(condition, values)
        except (ValueError, TypeError, OverflowError):
            assert "||" in condition or "&&" in condition  # the other side settled it
        else:
            assert found is not (plain is False or plain in (None, "", [], {}))
