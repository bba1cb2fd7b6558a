"""Reads text, YAML and JSON files as people save them. An error names the file and line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from interlock.state.base import yaml_values
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_sizes import check_size

_MAX_BYTES = 5_000_000
_MAX_YAML_IN_A_REQUEST = 200_000
# Code pages are left out: a few accented letters do not tell one from another, and a wrong guess
# would change a name or a prompt without a word.
_ENCODINGS = ["utf_8", "utf_16", "utf_32"]


@dataclass(frozen=True)
class Document:
    """A JSON or YAML file's data, with the text that tells where each field stands."""

    path: Path
    text: str
    data: Any

    def with_line_numbers(self, error: InvalidError, within: str = "") -> InvalidError:
        """Return the error with each fault placed at its line in this file.

        `within` is the dotted path at which the faults' fields start.
        """
        faults = []
        for field, cause in error.faults:
            line = self._line_of(f"{within}.{field}")
            faults.append((f"{self.path}, line {line}", f"{field}: {cause}" if field else cause))
        first, *more = faults
        return InvalidError(*first, *more)

    def spelling(self, field: str) -> str | None:
        """Return a single value as it was typed, or None if the file has no such field."""
        nodes = list(self._nodes_along(field))
        if len(nodes) < len(_path_parts(field)):
            return None
        _, node = nodes[-1]
        return node.value if isinstance(node.value, str) else None

    @cached_property
    def _root(self) -> Node | None:
        """The text's YAML tree, whose nodes know their lines. None if there is none."""
        try:
            return yaml_values.compose(self.text)
        except YAMLError:  # JSON that is not YAML, as with a very long key
            return None

    def _line_of(self, field: str) -> int:
        """Return the line of the field, or of the nearest thing around it that the file has."""
        lines = [key.start_mark.line + 1 for key, _ in self._nodes_along(field)]
        return lines[-1] if lines else 1

    def _nodes_along(self, field: str) -> Iterator[tuple[Node, Node]]:
        """Yield the key and value of each part of the field's path, as far as the file has it."""
        node = self._root
        for part in _path_parts(field):
            children = {}
            if isinstance(node, MappingNode):
                children = {normalize_key(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {str(index): (item, item) for index, item in enumerate(node.value)}
            if part not in children:
                return
            yield children[part]
            _, node = children[part]


def read_text(path: Path, max_bytes: int = _MAX_BYTES) -> str:
    """Return the text of a file that a user saved, with a line feed at the end of each line."""
    try:
        if path.stat().st_size > max_bytes:
            raise InvalidError(str(path), f"is larger than {max_bytes} bytes")
        decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
    except OSError as error:
        raise InvalidError(str(path), f"cannot be read: {error.strerror}") from None
    if decoded is None or "\0" in str(decoded):  # no text holds a NUL
        raise InvalidError(str(path), "is not UTF-8; save it as that")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")


def read_document(path: Path) -> Document:
    """Read and parse a JSON or YAML file."""
    return parse_document(path, read_text(path))


def parse_document(path: Path, text: str, *, check_comments: bool = True) -> Document:
    """Parse text as JSON if `path` ends in `.json`, and otherwise as YAML.

    `check_comments` refuses a YAML comment that looks like the end of a value.
    """
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(
                text, object_pairs_hook=lambda pairs: _object_without_duplicates(pairs, text)
            )
        else:
            data = yaml_values.load(text, check_comments=check_comments)
    except json.JSONDecodeError as error:
        raise InvalidError(f"{path}, line {error.lineno}", f"is not JSON: {error.msg}") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", error)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        raise InvalidError(f"{path}, line {line + 1}", str(problem)) from None
    except RecursionError:
        raise InvalidError(str(path), "is nested too deeply") from None
    except ValueError as error:
        raise InvalidError(str(path), str(error)) from None
    return Document(path, text, data)


def parse_text(text: str, *, stored: bool = False) -> Any:
    """Read JSON or YAML that came in a request. It can take seconds, so call it in a thread.

    Once it is `stored`, its length and its comments go unchecked.
    """
    if not stored:
        check_size(text.encode(errors="replace"))
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if not stored and len(text) > _MAX_YAML_IN_A_REQUEST:
        raise InvalidError("", f"is longer than {_MAX_YAML_IN_A_REQUEST:,} characters; send JSON")
    return parse_document(Path("content.yaml"), text, check_comments=not stored).data


def _object_without_duplicates(pairs: list[tuple[str, Any]], text: str) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict. Raise at its place in `text` if a key repeats."""
    data = {}
    for key, value in pairs:
        if key in data:
            raise json.JSONDecodeError(f"{key} comes twice", text, text.rfind(f'"{key}"'))
        data[key] = value
    return data


def normalize_key(key: object) -> str:
    """Return a key so that `reportsTo`, `Reports-To` and `reports_to` are equal."""
    return re.sub(r"[\s_-]", "", str(key)).casefold()


def _path_parts(field: str) -> list[str]:
    """Return the normalized keys of a dotted path."""
    return [part for part in map(normalize_key, field.split(".")) if part]
