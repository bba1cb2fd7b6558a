"""Agent specs in files: YAML or JSON, one agent or a list of them, with `context.md` beside."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from interlock.state.base import yaml_values
from interlock.state.base.documents import Document, folded, read_document, read_text
from interlock.state.base.errors import InvalidError
from interlock.state.specs.agents import AgentSpec, ApiAgent, parse_agent

_SUFFIXES = {".yaml", ".yml", ".json"}
_OTHER_FILES = {"langgraph.json", "package.json", "package-lock.json", "node_modules"}
_CONTEXT = "context.md"
_IN_FOLDER = "agent"
# What a `config.json` entry may hold for its own app's screens.
_DECORATION = {"avatar", "icon", "color", "createdat", "updatedat"}


def read_agents(path: Path) -> dict[str, AgentSpec]:
    """Read a file, or every spec below a folder. An error names the file and line."""
    if not path.exists():
        raise InvalidError("", f"There is no file or folder {path}.")
    specs: dict[str, AgentSpec] = {}
    for file in [path] if path.is_file() else _spec_files(path):
        document = read_document(file)
        for at, entry in _entries(document.data):
            try:
                slug, spec = _agent(entry, None if at else document)
                _check_query(spec, document, at)
                if slug in specs:
                    raise InvalidError("", f"this is the second agent with the slug {slug}")
            except InvalidError as error:
                raise document.located(error, at) from None
            specs[slug] = spec
    if not specs:
        raise InvalidError("", f"There is no agent in a .yaml or .json file in {path}.")
    return specs


def _spec_files(folder: Path, *, deep: bool = True) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InvalidError(str(folder), f"cannot be read: {error.strerror}") from None
    for path in paths:
        if path.name.startswith(".") or path.name.lower() in _OTHER_FILES:
            continue
        if path.is_file() and path.suffix.lower() in _SUFFIXES:
            yield path
        elif deep and path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from _spec_files(path)


def _entries(data: Any) -> list[tuple[str, Any]]:
    """Each agent with its path in the file, which is empty if it is the whole file."""
    at = ""
    if isinstance(data, dict) and "type" not in map(folded, data):
        at, data = next(((k, v) for k, v in data.items() if folded(k) == "agents"), (at, data))
    if not isinstance(data, list):
        return [("", data)]
    return [(f"{at}.{index}", entry) for index, entry in enumerate(data)]


def _agent(entry: Any, whole: Document | None) -> tuple[str, AgentSpec]:
    if not isinstance(entry, dict):
        raise InvalidError("", "An agent's spec is a mapping with at least a `type`.")
    loose = {folded(key): value for key, value in entry.items()}
    if loose.get("approval", {}) is None:
        raise InvalidError("approval", "is empty; write `approval: {}` for a gate, or leave it out")
    data = _from_config(entry, folded(loose.get("type")))
    data = {key: value for key, value in data.items() if folded(key) not in {"id", "slug"}}
    kind = next((each for each in get_args(AgentSpec) if _is_of(each, data)), None)
    if kind:
        data = _recased(data, kind)
    if whole and kind and (context := _context(whole.path)):
        field = "knowledge" if "knowledge" in kind.model_fields else "instructions"
        data[field] = "\n\n".join(str(text) for text in (data.get(field), context) if text)
    slug = _slug(loose, whole)
    return slug, parse_agent(slug, data)


def _check_query(spec: AgentSpec, document: Document, at: str) -> None:
    """A query's values are sent as text, in which `1.10` and `1.1` are not the same."""
    query = spec.http.query if isinstance(spec, ApiAgent) else {}
    for name, given in query.items():
        items = enumerate(given) if isinstance(given, list) else [("", given)]
        for index, value in items:
            field = f"http.query.{name}.{index}".rstrip(".")
            typed = isinstance(value, float) and document.spelling(f"{at}.{field}")
            if typed and typed != str(value):
                raise InvalidError(field, f"{typed} would be sent as {value}; put it in quotes")


def _is_of(kind: type[BaseModel], data: dict[Any, Any]) -> bool:
    [name] = get_args(kind.model_fields["type"].annotation)
    return any(folded(key) == "type" and folded(value) == name for key, value in data.items())


def _slug(loose: dict[str, Any], whole: Document | None) -> str:
    name = loose.get("slug") or loose.get("id")
    if name is None and whole:
        path = whole.path.absolute()
        name = path.resolve().parent.name if path.stem.lower() == _IN_FOLDER else path.stem
    name = name or loose.get("name")
    if name is None:
        raise InvalidError("slug", "is missing; an agent in a list needs a slug, an id or a name")
    return re.sub(r"[\s.]+", "-", str(name).strip().lower())


def _context(spec_file: Path) -> str:
    found = next(spec_file.parent.glob("".join(f"[{c}{c.upper()}]" for c in _CONTEXT)), None)
    if found is None:
        return ""
    if len(list(_spec_files(spec_file.parent, deep=False))) > 1:
        raise InvalidError("", f"{found} is beside several agents; give each a folder of its own")
    return read_text(found)


def _from_config(entry: dict[Any, Any], kind: str) -> dict[Any, Any]:
    """Translate the types of a `config.json`, and leave any other spec as it is."""
    if kind == "docker":
        cause = (
            "docker is not supported: Interlock starts no containers. "
            "Run the container yourself and reach it as an agent of `type: external`."
        )
        raise InvalidError("type", cause)
    if kind not in {"local", "remotea2a"}:
        return entry
    keys = {folded(key): key for key in entry}
    data = {key: value for key, value in entry.items() if folded(key) not in _DECORATION}

    def take(name: str) -> Any:
        return data.pop(keys.get(name), None)

    del data[keys["type"]]
    prompt, model, tools = take("systemprompt"), take("model"), take("tools")
    if isinstance(model, str) and model.partition(":")[0] not in {"", "openai", "ollama", "local"}:
        model = f"ollama:{model}"
    given = {"instructions": prompt, "model": model, "tools": tools}
    data |= {key: value for key, value in given.items() if value}
    if kind == "local":
        return data | {"type": "tool" if tools else "context"}
    if not (connection := take("connectionid")):
        raise InvalidError("connectionId", "is missing; it names the remote agent's connection")
    remote = {"connection": str(connection).lower(), "protocol": take("protocol") or "chat"}
    return data | {"type": "external", "remote": remote}


def _recased(value: Any, annotation: Any) -> Any:
    """Spell field names and fixed choices as the spec does. Users' own keys stay as they are."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin in {Annotated, Union, UnionType}:
        for option in args[:1] if origin is Annotated else args:
            value = _recased(value, option)
    elif origin is Literal:
        return next((choice for choice in args if folded(choice) == folded(value)), value)
    elif origin is list and isinstance(value, list):
        return [_recased(item, args[0]) for item in value]
    elif isinstance(value, dict) and (fields := getattr(annotation, "model_fields", None)):
        names, recased = {folded(name): name for name in fields}, {}
        for key, item in value.items():
            name = names.get(folded(key), str(key))
            if name in recased:
                raise InvalidError(name, "comes twice")
            recased[name] = _recased(item, fields[name].annotation) if name in fields else item
        return recased
    return value


def write_agent(folder: Path, slug: str, spec: Mapping[str, Any]) -> Path:
    """Knowledge goes to `<slug>/context.md`, unless the agent already has a file of its own."""
    data, knowledge = dict(spec), spec.get("knowledge", "")
    flat, nested = folder / f"{slug}.yaml", folder / slug / f"{_IN_FOLDER}.yaml"
    apart = bool(knowledge) and not re.search("^\ufeff|\r", knowledge)
    path = (
        nested if nested.exists() or slug == _IN_FOLDER or (apart and not flat.exists()) else flat
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    if path == nested and apart:
        path.with_name(_CONTEXT).write_text(data.pop("knowledge"), "utf-8")
    elif path == nested:
        path.with_name(_CONTEXT).unlink(missing_ok=True)
    path.write_text(yaml_values.dump(data), "utf-8")
    return path
