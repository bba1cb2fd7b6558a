"""Picking a part out of a service's reply. A long reply is parsed in a process of its own."""

import gc
import json
from typing import Any

from interlock.state.base.allowance import STEPS_IN_A_THREAD, Allowance
from interlock.state.base.errors import InvalidError
from interlock.state.base.expressions import TooCostlyError, evaluate
from interlock.state.base.json_sizes import MAX_BYTES
from interlock.state.files.limits import UnreadableError
from interlock.state.files.own_process import answer_parent, parse_in_own_process

MOST_CHARACTERS_IN_THE_SERVER = 1_000_000
"""JSON is parsed in one piece, which holds up the event loop even from a thread."""

_MAX_SECONDS = 120

Picked = str | dict[str, str]
"""The text that an expression has picked, or else `{"body": ...}` with its value as JSON."""


def json_or_text(body: str) -> Any:
    """Return the data in a reply, or the reply itself if it is not JSON."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body


def pick(expression: str, body: str, allowance: Allowance) -> Picked:
    """Return what an expression picks from a reply. One that does not fit the reply picks nothing.

    Raise TooCostlyError if the allowance is too small, or what is picked too large to keep.
    """
    try:
        picked = evaluate(expression, json_or_text(body), allowance)
    except TooCostlyError:
        raise
    except InvalidError:
        picked = None
    if picked is None:
        return {"body": ""}
    is_text = isinstance(picked, str)
    text: str = picked if is_text else json.dumps(picked, separators=(",", ":"), ensure_ascii=False)
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise TooCostlyError("", f"it picks more than {MAX_BYTES:,} bytes")
    return text if is_text else {"body": text}


def pick_from_any_length(expression: str, body: str) -> Picked:
    """Do as `pick` does, with a thread's allowance. This blocks."""
    if len(body) <= MOST_CHARACTERS_IN_THE_SERVER:
        return pick(expression, body, Allowance(STEPS_IN_A_THREAD))
    size = MOST_CHARACTERS_IN_THE_SERVER  # the event loop runs between the parts
    parts = [body[at : at + size].encode(errors="replace") for at in range(0, len(body), size)]
    given = b"".join([f"{json.dumps(expression)}\n".encode(), *parts])
    try:
        result = parse_in_own_process([__name__], given, _MAX_SECONDS)
    except UnreadableError:
        raise TooCostlyError("", "the reply takes too much time or memory to parse") from None
    if "fault" in result:
        raise TooCostlyError(*result["fault"])
    picked: Picked = result["picked"]
    return picked


def _result_for_parent(given: bytes) -> dict[str, Any]:
    """Return what is `picked`, or else the `fault`. The first line is the expression, as JSON."""
    expression, _, body = given.decode().partition("\n")
    try:
        return {"picked": pick(json.loads(expression), body, Allowance(STEPS_IN_A_THREAD))}
    except TooCostlyError as error:
        return {"fault": error.faults[0]}


if __name__ == "__main__":
    gc.disable()  # nothing here is garbage before the end
    answer_parent(_result_for_parent, _MAX_SECONDS)
