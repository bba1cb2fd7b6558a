"""`{{ ... }}` templates. The inside is a JMESPath, so users' text is never run as code."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from interlock.state.caller import Caller
from interlock.state.errors import InvalidError
from interlock.state.plain import as_text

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


def _reads(node: Any) -> Iterator[tuple[str, str | None]]:
    if not isinstance(node, dict) or node["type"] == "expref":
        return
    children = node["children"]
    if node["type"] == "field":
        yield node["value"], None
    elif node["type"] == "subexpression" and children[0]["type"] == "field":
        below: list[str | None] = [name for name, _ in _reads(children[1])]
        yield from ((children[0]["value"], name) for name in below or [None])
    else:
        for child in children[:1] if node["type"] in _CHAINS else children:
            yield from _reads(child)


def fields_read(expression: str) -> list[tuple[str, str | None]]:
    """Each name that it starts from, with the field below that if it goes straight to one."""
    return list(_reads(check_expression(expression)))


def expressions(template: Any) -> list[str]:
    """The inside of each slot of a JSON template."""
    if isinstance(template, dict | list):
        items = template.values() if isinstance(template, dict) else template
        return [found for item in items for found in expressions(item)]
    return _SLOT.findall(template) if isinstance(template, str) else []


def check_template(template: Any, names: Collection[str]) -> None:
    """Raise ValueError unless every slot parses and reads only from `names`."""
    for expression in expressions(template):
        for root, _ in fields_read(expression):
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


def template_values(action: Mapping[str, Any], user: Caller) -> dict[str, Any]:
    """What an action's templates can read: only what its approval covers, and who asked."""
    args = action["args"]
    return {
        "message": action.get("context", args).get("message"),
        "args": args,
        "user": {"id": user.id, "org": user.org, "roles": list(user.roles)},
    }
