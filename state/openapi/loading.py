"""Working out a stored document's operations. For a long one, a process of its own does that."""

import gc
import io
from typing import Any

import orjson

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.files.limits import UnreadableError
from interlock.state.files.own_process import answer_parent, parse_in_own_process
from interlock.state.openapi.arguments import Given
from interlock.state.openapi.operations import LeftOut, Operation, Operations, read_operations
from interlock.state.openapi.reading import MAX_SECONDS, MOST_JSON_IN_THE_SERVER


def load_operations(stored: bytes, given: Given) -> Operations:
    """Return the operations of a document in JSON, or raise InvalidError. This blocks."""
    if len(stored) <= MOST_JSON_IN_THE_SERVER:
        return read_operations(stored, given)
    try:
        result = parse_in_own_process([__name__], dumps(list(given)) + b"\n" + stored, MAX_SECONDS)
    except UnreadableError as error:
        raise InvalidError("openapi", f"the document {error}") from None
    offered = (Operation(**orjson.loads(line)) for line in io.BytesIO(result["bytes"]))
    return Operations(
        offered={operation.name: operation for operation in offered},
        left_out={name: LeftOut(name=name, reason=why) for name, why in result["left_out"].items()},
    )


def _result_for_parent(data: bytes) -> dict[str, Any]:
    """Return the offered operations, one a line, and why others are `left_out`.

    The first line of the data is what the connection itself sends.
    """
    given, _, stored = data.partition(b"\n")
    operations = read_operations(stored, frozenset(map(tuple, orjson.loads(given))))
    return {
        "bytes": b"\n".join(map(dumps, operations.offered.values())),
        "left_out": {name: each.reason for name, each in operations.left_out.items()},
    }


if __name__ == "__main__":
    gc.disable()  # it would walk the whole document again and again
    answer_parent(_result_for_parent, MAX_SECONDS)
