"""Parsing in a process of its own.

That can be stopped, a parser's crash ends nothing else, and its many small objects do not hold up
the server's garbage collector.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

from interlock.state.files.limits import MAX_MEMORY_BYTES, UnreadableError

# The process gets no other variable, and so none of the server's secrets.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "HOME", "LD_LIBRARY_PATH")


def parse_in_own_process(command: list[str], data: bytes, seconds: float) -> dict[str, Any]:
    """Run a module that calls `answer_parent`, and return what it has made of `data`.

    This blocks. It raises UnreadableError if the module refuses the data, fails or takes too long.
    """
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", *command],
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"OPENBLAS_NUM_THREADS": "1"},  # each would reserve memory
            timeout=seconds,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise UnreadableError(f"takes more than {seconds} s to read; split it") from None
    except subprocess.CalledProcessError:
        raise UnreadableError("is damaged, or too complex to read; save it again") from None
    fields, has_bytes, raw = process.stdout.partition(b"\n")
    result: dict[str, Any] = json.loads(fields) | ({"bytes": raw} if has_bytes else {})
    if "cause" in result:
        raise UnreadableError(result["cause"])
    return result


def answer_parent(parse: Callable[[bytes], dict[str, Any]], seconds: int) -> None:
    """Parse standard input, and print the result as JSON.

    A `cause` in it is a refusal. Its `bytes` are passed as they are, so the server need not parse
    them in one piece.
    """
    # The limit on CPU time ends this process even if the server that waits for it is killed.
    for kind, most in {
        resource.RLIMIT_CPU: 2 * seconds,
        resource.RLIMIT_DATA: MAX_MEMORY_BYTES,
    }.items():
        with suppress(ValueError):  # a lower one is in force, or the system has no such limit
            resource.setrlimit(kind, (most, most))
    with redirect_stdout(sys.stderr):
        result = parse(sys.stdin.buffer.read())
    raw = result.pop("bytes", None)
    try:
        fields = json.dumps(result, ensure_ascii=False).encode()  # escapes are slow to parse
    except UnicodeEncodeError:
        fields = json.dumps(result).encode()
    sys.stdout.buffer.writelines([fields] if raw is None else [fields, b"\n", raw])
