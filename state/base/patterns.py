"""Regular expressions that users write, matched in linear time.

Python reads a pattern, so its classes are Python's. One that Python cannot read is taken to be in
the syntax of ECMA-262. pydantic-core's engine, which never backtracks, runs it. `$` is the very end
of the text, as in JSON Schema. A look-ahead at the start of the text is run as a pattern by itself.

That engine cannot repeat a class as large as Unicode's `\\w` even 255 times. So it is given only
the characters that matter: ASCII, and one stand-in for each group of the text's other characters
that the pattern cannot tell apart.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from re import _parser as parser  # type: ignore[attr-defined]
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from interlock.state.base.allowance import STEPS, Allowance
from interlock.state.base.ecma_patterns import EcmaRewriter

MAX_CHARACTERS = 5000
MAX_PLACES = 20_000
"""How many characters a pattern may stand for once its counted repeats are written out."""

_NEEDS_BACKTRACKING = {
    "ASSERT": "a look-around",
    "ASSERT_NOT": "a look-around",
    "FAILURE": "a look-around",  # as `(?!)` is read
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a back-reference",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_ANCHORS = {
    "AT_BEGINNING": "^",
    "AT_BEGINNING_STRING": r"\A",
    "AT_END": "$",
    "AT_END_STRING": r"\z",
    "AT_BOUNDARY": r"\b",
    "AT_NON_BOUNDARY": r"\B",
}
_FLAGS_OF_A_CLASS = re.IGNORECASE | re.DOTALL | re.ASCII
_ASCII = "".join(map(chr, range(128)))
# `\b` must take a stand-in for a letter if, and only if, it stands for one.
_FIRST_LETTER = 0x20000
_FIRST_OTHER = 0xF0000
# At worst the engine follows every place that a match may have reached, for each character. Where
# those are few, it soon knows all their combinations and takes one step.
_FEW_PLACES = 10
_PLACES_PER_STEP = 40
_STEPS_PER_CLASS = 30
_STEPS_PER_PROPERTY = 1000
_STEPS_PER_LOOK_AHEAD = 100
_CODE_POINTS_PER_STEP = 8  # Python goes through a range one by one, as far as U+FFFF

Group = tuple[bool, ...]
"""For some characters: whether each class of a pattern takes them. The first class is `\\w`."""


class PatternError(ValueError):
    """A pattern cannot be run. The message names it, and says why."""

    def __init__(self, source: str, predicate: str) -> None:
        super().__init__(f"the pattern {source[:100]!r} {predicate}")


@dataclass(frozen=True)
class _Class:
    """A part of a pattern that matches one character."""

    source: str
    """In Python's syntax, without its properties and before it is negated. It may be empty."""
    flags: int = 0
    properties: tuple[str, ...] = ()
    """Unicode properties, such as `\\p{L}`, whose characters it takes too."""
    is_negated: bool = False

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.source or "(?!)", self.flags)

    def taken_of(self, characters: str) -> set[str]:
        """Return those of the characters that it matches."""
        taken = set(self._compiled.findall(characters))
        for escape in self.properties:
            engine = _engine_for_property(escape, ignores_case=bool(self.flags & re.IGNORECASE))
            taken.update(filter(engine.isinstance_python, characters))
        return set(characters) - taken if self.is_negated else taken


class Pattern:
    """A regular expression that can be run. `pattern_of` makes one."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._class_numbers = {_Class(r"\w"): 0}
        self._steps_for_classes = 0
        self._properties: dict[int, str] = {}
        try:
            tree = self._parse()
            # Each is in the engine's syntax, where a number stands for the class of that index.
            self._searches = list(self._searches_in(tree))
            self._places = _places_in(tree)
            self._places_at_once = _places_at_once(tree)
        except (re.error, OverflowError) as error:
            raise PatternError(source, f"is not a regular expression: {error}") from None
        except RecursionError:
            raise PatternError(source, "is nested too deeply") from None
        if self._places > MAX_PLACES:
            raise PatternError(source, f"repeats more than {MAX_PLACES:,} times; use maxLength")
        look_aheads = len(self._searches) - 1
        self.steps_to_compile = len(source) + self._places + look_aheads * _STEPS_PER_LOOK_AHEAD
        self.steps_to_prepare = self.steps_to_compile + self._steps_for_classes
        if self.steps_to_prepare > STEPS / 2:
            raise PatternError(source, "has too many large classes of characters")
        self._classes = list(self._class_numbers)
        self._property_tests = sum(len(each.properties) for each in self._classes)

    def _parse(self) -> Any:
        """Return the pattern as Python reads it, after rewriting one that Python cannot."""
        try:
            return parser.parse(self.source)
        except re.error:
            rewriter = EcmaRewriter()
            self._properties = rewriter.properties
            return parser.parse(rewriter.rewrite(self.source))

    def _searches_in(self, tree: Any) -> Iterable[tuple[list[str | int], bool]]:
        """Yield what to search for in a text, each with whether a match must be found."""
        flags = tree.state.flags
        opening = list(takewhile(lambda item: _is_look_ahead(item) or _is_start(item, flags), tree))
        if all(map(_is_look_ahead, opening)):  # nothing holds them to the start of the text
            opening = []
        for operator, (_, inner) in filter(_is_look_ahead, opening):
            yield [r"\A", *self._translate(inner, flags)], operator.name == "ASSERT"
        anchor = [r"\A"] if opening else []
        yield [*anchor, *self._translate(tree[len(opening) :], flags)], True

    def is_found_in(self, text: str, allowance: Allowance) -> bool:
        """Return whether the pattern matches anywhere in the text."""
        has_few = self._places_at_once <= _FEW_PLACES
        places = len(self._searches) if has_few else self._places_at_once
        allowance.spend(len(self._searches) + len(text) * places / _PLACES_PER_STEP)
        groups: tuple[Group, ...] = ()
        if not text.isascii():
            text, groups = self._with_stand_ins(text, allowance)
        return all(
            engine.isinstance_python(text) == is_wanted
            for engine, is_wanted in _engines_for(self, groups)
        )

    def _with_stand_ins(self, text: str, allowance: Allowance) -> tuple[str, tuple[Group, ...]]:
        """Return the text with stand-ins for what is not ASCII, and the groups that they mean."""
        allowance.spend(len(text) / 4)
        others = "".join(set(text).difference(_ASCII))
        allowance.spend(len(others) * (1 + len(self._classes) / 4 + self._property_tests))
        allowance.spend(len(self._classes) / 2)
        taken = [each.taken_of(others) for each in self._classes]
        group_of = {character: tuple(character in each for each in taken) for character in others}
        groups = tuple(sorted(set(group_of.values())))
        for_classes = 10 * len(self._classes) + len(_ASCII) * self._property_tests
        allowance.spend_once((self, groups), (self.steps_to_compile + for_classes) * len(groups))
        stand_ins = {group: _stand_in(number, group) for number, group in enumerate(groups)}
        table = {ord(character): stand_ins[group] for character, group in group_of.items()}
        return text.translate(table), groups

    def written_for(self, groups: tuple[Group, ...]) -> list[tuple[str, bool]]:
        """Return the searches in the engine's syntax, over ASCII and these groups' stand-ins."""
        written = []
        for index, each in enumerate(self._classes):
            points = [ord(character) for character in each.taken_of(_ASCII)]
            points += [_stand_in(n, group) for n, group in enumerate(groups) if group[index]]
            written.append(_class_of_points(points))
        return [
            ("".join(part if isinstance(part, str) else written[part] for part in parts), is_wanted)
            for parts, is_wanted in self._searches
        ]

    def _class_of(self, kind: str, argument: Any, flags: int) -> _Class:
        """Return a parsed part that matches one character, with its properties set apart."""
        members = [(kind, argument)]
        if kind == "IN":
            members = [(part.name, inner) for part, inner in argument]
        elif kind == "NOT_LITERAL":
            members = [("NEGATE", None), ("LITERAL", argument)]
        elif kind == "ANY":
            return _Class(".", flags)
        properties = []
        source = ""
        for name, inner in members:
            if name == "LITERAL" and inner in self._properties:
                properties.append(self._properties[inner])
            elif name != "NEGATE":
                source += _member_source(name, inner)
        return _Class(source and f"[{source}]", flags, tuple(properties), members[0][0] == "NEGATE")

    def _number_of_class(self, kind: str, argument: Any, flags: int) -> int:
        """Return the number of a part that matches one character. Equal parts share one."""
        key = self._class_of(kind, argument, flags & _FLAGS_OF_A_CLASS)
        if key not in self._class_numbers:
            self._class_numbers[key] = len(self._class_numbers)
            self._steps_for_classes += _STEPS_PER_CLASS + len(key.properties) * _STEPS_PER_PROPERTY
            for part, ends in argument if kind == "IN" else ():
                if part.name == "RANGE":
                    width = max(0, min(ends[1], 0xFFFF) - ends[0])
                    self._steps_for_classes += width // _CODE_POINTS_PER_STEP
        return self._class_numbers[key]

    def _translate(self, items: Any, flags: int) -> Iterable[str | int]:
        """Yield the parts of a parsed pattern in the engine's syntax."""
        for operator, argument in items:
            match operator.name:
                case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                    yield self._number_of_class(operator.name, argument, flags)
                case "AT":
                    lines = "m" if flags & re.MULTILINE else ""
                    yield f"(?{lines}:{_ANCHORS[argument.name]})"
                case "SUBPATTERN":
                    _, added, removed, inner = argument
                    yield from self._translate(inner, (flags | added) & ~removed)
                case "BRANCH":
                    for number, branch in enumerate(argument[1]):
                        yield "|" if number else "(?:"
                        yield from self._translate(branch, flags)
                    yield ")"
                case "MAX_REPEAT" | "MIN_REPEAT":
                    least, most, inner = argument
                    yield "(?:"
                    yield from self._translate(inner, flags)
                    yield f"){{{least},{'' if most == parser.MAXREPEAT else most}}}"
                case name:
                    what = _NEEDS_BACKTRACKING.get(name, name.lower())
                    raise PatternError(self.source, f"has {what}, which is not supported")


def pattern_of(source: Any, allowance: Allowance) -> Pattern:
    """Return a pattern ready to run, or raise PatternError."""
    if not isinstance(source, str):
        raise PatternError(type(source).__name__, "is not a text")
    if len(source) > MAX_CHARACTERS:
        raise PatternError(source, f"is longer than {MAX_CHARACTERS:,} characters")
    allowance.spend_once(source, 5 * len(source))
    pattern = _read(source)
    allowance.spend_once(pattern, pattern.steps_to_prepare)
    _engines_for(pattern, ())
    return pattern


_read = lru_cache(maxsize=1024)(Pattern)


@lru_cache(maxsize=128)  # the largest take a few megabytes each
def _engines_for(pattern: Pattern, groups: tuple[Group, ...]) -> list[tuple[SchemaValidator, bool]]:
    """Return the compiled searches for texts that hold ASCII and these groups' stand-ins."""
    try:
        return [(_engine(source), is_wanted) for source, is_wanted in pattern.written_for(groups)]
    except SchemaError:
        raise PatternError(pattern.source, "is too large or nested too deeply") from None


@lru_cache(maxsize=256)
def _engine_for_property(escape: str, *, ignores_case: bool) -> SchemaValidator:
    """Return what tells whether a character has a Unicode property, or raise PatternError."""
    try:
        return _engine(f"(?i){escape}" if ignores_case else escape)
    except SchemaError:
        raise PatternError(escape, "names no property of Unicode") from None


def _engine(source: str) -> SchemaValidator:
    return SchemaValidator(core_schema.str_schema(pattern=source, regex_engine="rust-regex"))


def _is_look_ahead(item: Any) -> bool:
    operator, argument = item
    return operator.name in {"ASSERT", "ASSERT_NOT"} and argument[0] == 1


def _is_start(item: Any, flags: int) -> bool:
    """Return whether a parsed part matches only at the start of the text."""
    operator, argument = item
    return operator.name == "AT" and (
        argument.name == "AT_BEGINNING_STRING"
        or (argument.name == "AT_BEGINNING" and not flags & re.MULTILINE)
    )


def _stand_in(number: int, group: Group) -> int:
    """Return the code point that stands for a group of characters."""
    return (_FIRST_LETTER if group[0] else _FIRST_OTHER) + number


def _member_source(kind: str, argument: Any) -> str:
    """Return a parsed member of a class, in Python's syntax again."""
    match kind:
        case "RANGE":
            return "-".join(_member_source("LITERAL", point) for point in argument)
        case "CATEGORY":
            return _CATEGORIES[argument.name]
    return f"\\U{argument:08x}"


def _class_of_points(points: list[int]) -> str:
    """Return a class of these code points, in the engine's syntax."""
    ranges = []
    for _, run in groupby(enumerate(sorted(points)), key=lambda pair: pair[1] - pair[0]):
        neighbours = [point for _, point in run]
        ranges.append(f"\\x{{{neighbours[0]:x}}}-\\x{{{neighbours[-1]:x}}}")
    return f"[{''.join(ranges)}]" if ranges else r"\x{80}"  # which no text with stand-ins holds


def _copies(least: int, most: int) -> int:
    """Return how often the engine writes out what is repeated."""
    return max(1, least if most == parser.MAXREPEAT else most)


def _places_in(items: Any) -> int:
    """Return the length of a parsed pattern with its counted repeats written out."""
    places = 0
    for operator, argument in items:
        match operator.name:
            case "SUBPATTERN":
                places += _places_in(argument[-1])
            case "ASSERT" | "ASSERT_NOT":
                places += _places_in(argument[1])
            case "BRANCH":
                places += sum(map(_places_in, argument[1]))
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = argument
                places += _copies(least, most) * _places_in(inner)
            case _:
                places += 1
    return max(1, places)


def _places_at_once(items: Any) -> int:
    """Return at how many places of a parsed pattern a match can be at the same time, at most.

    After `^` and parts of a fixed length, as in `^.{1,5000}$`, it is in only one copy of a repeat.
    """
    places = 0
    at_known_offset = False
    for index, (operator, argument) in enumerate(items):
        match operator.name:
            case "AT":
                at_known_offset |= _is_start((operator, argument), items.state.flags)
            case "MAX_REPEAT" | "MIN_REPEAT" if at_known_offset and _is_of_one_length(argument[2]):
                places += _places_in(argument[2])
            case _:
                places += _places_in(items[index : index + 1])
        at_known_offset &= _is_of_one_length(items[index : index + 1])
    return places


def _is_of_one_length(items: Any) -> bool:
    """Return whether all the texts that a parsed pattern matches are equally long."""
    shortest, longest = items.getwidth()
    return bool(shortest == longest)
