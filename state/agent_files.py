"""Agent specs in files: one YAML or JSON file per agent, named by its slug."""

import codecs
from pathlib import Path
from typing import Any

import yaml

from interlock.state.errors import InvalidError
from interlock.state.specs import AgentSpec, parse_agent

_SUFFIXES = {".yaml", ".yml", ".json"}
_MAX_BYTES = 5_000_000
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class _Loader(yaml.SafeLoader):
    """A spec is JSON data: a date stays text, and a key that comes twice is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} comes twice", key.start_mark
                    )
                seen.add(key.value)
                if key.value == "approval" and value.value == "":
                    problem = "approval is empty; write `approval: {}` for a gate, or leave it out"
                    raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_agents(path: Path) -> dict[str, AgentSpec]:
    """Read a file, or every spec below a folder. An error names the file and line."""
    if not path.exists():
        raise InvalidError("", f"There is no file or folder {path}.")
    files = [path] if path.is_file() else sorted(filter(_is_spec, path.rglob("*")))
    specs: dict[str, AgentSpec] = {}
    for file in files:
        slug, spec = _read_file(file)
        if slug in specs:
            raise InvalidError(str(file), f"is the second file for the agent {slug}")
        specs[slug] = spec
    if not specs:
        raise InvalidError("", f"There is no .yaml or .json file in {path}.")
    return specs


def _is_spec(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidError(str(path), f"is larger than {_MAX_BYTES} bytes")
        data = path.read_bytes()
        encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InvalidError(str(path), f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidError(f"{path}, line {line}", "is not UTF-8; save it as that") from None


def _read_file(path: Path) -> tuple[str, AgentSpec]:
    text = read_text(path)
    if path.suffix.lower() == ".json":
        text = text.replace("\t", " ")  # YAML reads JSON, apart from its tabs
    try:
        data = yaml.load(text, _Loader)  # noqa: S506 (a SafeLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise InvalidError(f"{path}, line {mark.line + 1 if mark else 1}", str(problem)) from None
    slug = str(data.get("slug", path.stem.lower())) if isinstance(data, dict) else path.stem.lower()
    try:
        return slug, parse_agent(slug, data)
    except InvalidError as error:
        root = yaml.compose(text, _Loader)
        first, *more = (
            (f"{path}, line {_line(root, field)}", f"{field}: {cause}" if field else cause)
            for field, cause in error.faults
        )
        raise InvalidError(*first, *more) from None


def _line(node: yaml.Node | None, field: str) -> int:
    """The line of the field, or of the nearest thing around it that the file has."""
    line = 1
    for part in field.split("."):
        children = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if part not in children:
            break
        marker, node = children[part]
        line = marker.start_mark.line + 1
    return line
