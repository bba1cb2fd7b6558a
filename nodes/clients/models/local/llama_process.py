"""The program that serves a chat model, which `chat` runs as a child of the server.

xllamacpp holds the GIL while it loads a model, which would stop the server's event loop. This file
is run by its path and imports nothing of ours, since our packages take seconds to import.
"""

import json
import os
import signal
import sys
from typing import Any

_HOST = "127.0.0.1"
# Each slot has a context of its own, so one long request cannot fail another. The rest queue.
_SLOTS = 2
_SLOT_TOKENS = 4096


def _serve() -> None:
    """Read the model's settings from a line of input, and serve until the input ends.

    Print the address. Failing that print the cause, or nothing if llama.cpp refuses the file.
    """
    # These reach the whole process group, while the server still lets its runs finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        import xllamacpp

        params = _configure(xllamacpp.CommonParams(), **json.loads(sys.stdin.readline()))
        server = xllamacpp.Server(params)
        print(server.listening_address, file=parent)
        sys.stdin.read()
    except ImportError as error:
        print(error, file=parent)
    except (RuntimeError, BrokenPipeError):  # the file is refused, or the parent has gone
        pass
    os._exit(0)  # the server's destructor would wait for every open request


def _configure(params: Any, *, alias: str, path: str, api_key: str) -> Any:
    """Fill in llama.cpp's parameters for a private server of this file, and return them."""
    params.model.path = path
    params.model_alias = {alias}
    params.hostnames = [_HOST]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.cors_origins = ""
    params.cors_credentials = False
    # Silent: a request's errors reach its client.
    params.verbosity = 0
    params.n_parallel = _SLOTS
    params.n_ctx = _SLOTS * _SLOT_TOKENS
    # A cancelled request and the other slot wait for the batch under way.
    params.n_batch = params.n_ubatch = 64
    # Left alone, the cache of earlier prompts grows to 8 GiB.
    params.cache_ram_mib = 256
    # Both lengthen the load.
    params.warmup = params.fit_params = False
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _thread_count()
    return params


def _thread_count() -> int:
    """Return how many threads the model gets: half the cores, from one to eight."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # The threads wait for one another at every layer, so one that shares a core slows them all.
    return min(max((cores or 1) // 2, 1), 8)


if __name__ == "__main__":
    _serve()
