"""`{{ ... }}` templates. The inside is a JMESPath, so users' text is never run as code."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import as_text

Path = tuple[str, ...]
"""A field and those above it, such as ("steps", "fetch", "output")."""

WORKFLOW_NAMES = ("inputs", "steps")
"""What an API agent's templates can read of the workflow whose step it is."""

_SLOT = re.compile(r"\{\{(.*?\}*)\}\}", re.DOTALL)
# Nodes whose first child alone is evaluated against the template's own values.
_CHAINS = frozenset(
    {"subexpression", "index_expression", "projection", "filter_projection", "value_projection",
     "flatten", "pipe"}
)  # fmt: skip


def check_expression(expression: str) -> Any:
    try:
        return jmespath.compile(expression.strip()).parsed
    except (JMESPathError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"{expression.strip()!r} is not a JMESPath: {cause}") from None


def _paths(node: Any) -> Iterator[Path]:
    if not isinstance(node, dict) or node["type"] == "expref":
        return
    kind, children = node["type"], node["children"]
    if kind == "field":
        yield (node["value"],)
    elif kind in {"current", "identity"}:
        yield ()
    elif kind == "subexpression" and children[0]["type"] == "field":
        names = [each["value"] for each in takewhile(lambda c: c["type"] == "field", children)]
        below = list(_paths(next(iter(children[len(names) :]), None)))
        yield from ((*names, *rest) for rest in below or [()])
    else:
        for child in children[:1] if kind in _CHAINS else children:
            yield from _paths(child)


def paths_read(found: Iterable[str]) -> list[Path]:
    """The fields that these expressions read, each as far as they name it."""
    return [path for expression in found for path in _paths(check_expression(expression)) if path]


def cut_to(values: Any, paths: Collection[Path]) -> Any:
    """The values without what those paths do not reach."""
    if () in paths or not isinstance(values, dict):
        return values
    below = {name: [path[1:] for path in paths if path[0] == name] for name in values}
    return {name: cut_to(value, below[name]) for name, value in values.items() if below[name]}


def expressions(template: Any) -> list[str]:
    """The inside of each slot of a JSON template."""
    if isinstance(template, dict | list):
        items = template.values() if isinstance(template, dict) else template
        return [found for item in items for found in expressions(item)]
    return _SLOT.findall(template) if isinstance(template, str) else []


def check_template(template: Any, names: Collection[str]) -> None:
    """Raise ValueError unless every slot parses and reads only from `names`."""
    for root, *_ in paths_read(expressions(template)):
        if root not in names:
            raise ValueError(f"{root!r} is unknown here; use {', '.join(names)}")


def evaluate(expression: str, values: Any) -> Any:
    try:
        return jmespath.search(expression.strip(), values)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidError(expression.strip(), str(error)) from None


def render_text(
    template: str, values: Mapping[str, Any], encode: Callable[[str], str] = str
) -> str:
    def fill(slot: re.Match[str]) -> str:
        value = evaluate(slot[1], values)
        return encode("" if value is None else as_text(value))

    return _SLOT.sub(fill, template)


def render(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill a JSON template. A string that is one whole slot keeps its value's type."""
    match template:
        case str() if (slot := _SLOT.match(template)) and slot.end() == len(template):
            return evaluate(slot[1], values)
        case str():
            return render_text(template, values)
        case dict():
            return {key: render(item, values) for key, item in template.items()}
        case list():
            return [render(item, values) for item in template]
    return template


def user_values(user: Caller) -> dict[str, Any]:
    return {"id": user.id, "org": user.org, "roles": list(user.roles)}


def template_values(action: Mapping[str, Any], user: Caller) -> dict[str, Any]:
    """What an action's templates can read: only what its approval covers, and who asked."""
    args, context = action["args"], action.get("context", {})
    return {
        "message": context.get("message", args.get("message")),
        "args": args,
        "user": user_values(user),
        **{name: context[name] for name in WORKFLOW_NAMES if name in context},
    }
