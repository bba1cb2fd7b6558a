"""Reading a document that has come as JSON, as YAML or as data.

Run as a program, it reads one from standard input.
"""

import gc
import re
from pathlib import Path
from typing import Any

import orjson

from interlock.state.base.documents import parse_document
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import clean_text, dumps
from interlock.state.files.limits import UnreadableError
from interlock.state.files.own_process import answer_parent, parse_in_own_process

_VERSION = re.compile(r"3\.[01](\.\d\S*)?")
# Parsing holds up the event loop even from a thread: JSON in one piece, and YAML whenever the
# garbage collector walks its tree. Longer texts are worth starting a process.
MOST_JSON_IN_THE_SERVER = 2_000_000
_MOST_YAML_IN_THE_SERVER = 100_000
MAX_SECONDS = 120


def as_stored(source: str | dict[str, Any]) -> bytes:
    """Return a document as JSON, or raise InvalidError. This blocks."""
    if not isinstance(source, str):
        return _checked(source)
    text = clean_text(source.removeprefix("\ufeff"))
    if len(text) <= (MOST_JSON_IN_THE_SERVER if _is_json(text) else _MOST_YAML_IN_THE_SERVER):
        return _checked(_parse(text))
    try:
        result = parse_in_own_process([__name__], text.encode(), MAX_SECONDS)
    except UnreadableError as error:
        raise InvalidError("openapi", f"the document {error}") from None
    if "fault" in result:
        raise InvalidError(*result["fault"])
    return bytes(result["bytes"])


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _parse(text: str) -> Any:
    """Return the data in JSON or YAML text."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        name = Path("the document.json" if _is_json(text) else "the document")
    try:
        return parse_document(name, text, check_comments=False).data
    except InvalidError as error:
        raise InvalidError("openapi", str(error)) from None


def _checked(document: Any) -> bytes:
    """Return data as JSON, or raise InvalidError if it is no document that we can read."""
    if not isinstance(document, dict) or not {"openapi", "swagger"} & document.keys():
        raise InvalidError(
            "openapi", "is neither an OpenAPI document nor the path of one, such as /openapi.json"
        )
    version = str(document.get("openapi") or document.get("swagger"))
    if not _VERSION.fullmatch(version):
        raise InvalidError("openapi", f"is of version {version[:20]}; convert it to 3.0 or 3.1")
    if not isinstance(document.get("paths"), dict):
        raise InvalidError("openapi", "the document has no `paths`")
    try:
        return dumps(document)
    except (TypeError, RecursionError):
        raise InvalidError("openapi", "the document is nested too deeply") from None


def _result_for_parent(data: bytes) -> dict[str, Any]:
    """Return the document as the `bytes` to store, or else its `fault`."""
    try:
        return {"bytes": _checked(_parse(data.decode()))}
    except InvalidError as error:
        return {"fault": error.faults[0]}


if __name__ == "__main__":
    gc.disable()  # nothing here is garbage before the end
    answer_parent(_result_for_parent, MAX_SECONDS)
