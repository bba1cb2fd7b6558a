"""What an MCP tool's result holds, as text and images that a model can be given."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from typing_extensions import TypedDict

from interlock.state.base.json_data import as_text
from interlock.state.base.json_sizes import MAX_VALUES, excess_in

if TYPE_CHECKING:
    from mcp_types import CallToolResult

_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_MAX_PARTS = 1000
_MAX_IMAGES = 4
_MAX_IMAGE_CHARACTERS = 5_000_000  # of base64, which is Anthropic's limit


class Image(TypedDict):
    """An image, with its `data` in base64."""

    media_type: str
    data: str


class McpResult(NamedTuple):
    """What an MCP tool returned."""

    text: str
    is_error: bool
    """Whether the tool reports a failure."""
    images: list[Image]


def with_few_parts(parts: list[Any]) -> list[Any]:
    """Return a result's unchecked `content`, with the texts of its later parts as one part.

    Some servers send a part for each row of a table.
    """
    if len(parts) <= _MAX_PARTS:
        return parts
    later = parts[_MAX_PARTS:]
    texts = [part.get("text") for part in later if isinstance(part, dict)]
    lines = [text for text in texts if isinstance(text, str)]
    if left_out := len(later) - len(lines):
        lines.append(f"[{left_out:,} more parts: left out, since there are too many]")
    return [*parts[:_MAX_PARTS], {"type": "text", "text": "\n".join(lines)}]


def read_result(result: "CallToolResult") -> McpResult:
    """Return a result's content, with its structured content unless the text already has that."""
    lines = []
    images: list[Image] = []
    for part in result.content:
        content: Any = getattr(part, "resource", part)
        text = getattr(content, "text", None)
        if part.type == "resource_link":
            lines.append(_link_line(part))
        elif text is None:
            lines.append(_keep_if_image(content, images))
        else:
            lines.append(text)
    structured = result.structured_content
    if structured is not None and not any(_says_the_same(line, structured) for line in lines):
        lines.append(as_text(structured))
    return McpResult("\n".join(lines), bool(result.is_error), images)


def _link_line(link: Any) -> str:
    """Return a link to a resource as a line of text."""
    facts = (link.title or link.name, link.uri, link.mime_type, link.description)
    return f"[link: {', '.join(str(fact) for fact in facts if fact)}]"


def _keep_if_image(content: Any, images: list[Image]) -> str:
    """Add binary content to `images` if models take it, and return the line that stands for it."""
    data = getattr(content, "data", None) or getattr(content, "blob", "")
    label = " ".join(filter(None, [content.mime_type, str(getattr(content, "uri", ""))]))
    if content.mime_type not in _IMAGE_TYPES:
        return f"[{label}: left out, since only text and images can be shown]"
    if len(data) > _MAX_IMAGE_CHARACTERS or len(images) == _MAX_IMAGES:
        return f"[{label}: left out, since it is too large or one image too many]"
    images.append(Image(media_type=content.mime_type, data=data))
    return f"[image: {label}]"


def _says_the_same(text: str, structured: Any) -> bool:
    """Return whether a text is the structured content, or that in the wrapper of a plain value."""
    if structured in (text, {"result": text}, {"content": text}):
        return True
    # The structured content has passed this limit, so a text that fails it says something else.
    if excess_in(text.encode(errors="replace"), MAX_VALUES):
        return False
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return structured in (value, {"result": value})
