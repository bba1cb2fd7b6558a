"""What the process that servers are forked from has imported."""

import gc
import os
import sys
from importlib import import_module

from support.certificates import read_certificates_once
from support.clocks import apply_skew
from support.light_postgres import linking_binaries

os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"  # as the command sets it, before LangGraph loads
gc.disable()
for name in ("cli", "process", "starter", "protocols.a2a.sdk", "protocols.mcp.sdk"):
    import_module(f"interlock.server.{name}")
for name in ("adapters.compatible", "published"):
    import_module(f"interlock.nodes.clients.models.{name}")
for name in ("openai.resources.chat.chat", "openai.resources.responses.responses", "mcp"):
    import_module(name)
for name in ("genai_prices.data", "anyio._backends._asyncio", "uvicorn.protocols.http.auto"):
    import_module(name)
read_certificates_once()
import_module("httpx2").create_ssl_context()
warming = import_module("support.warming")
warming.remember_signatures()
warming.remember_type_hints()
warming.remember_starter_files()
warming.remember_embeddings()
gc.freeze()
gc.enable()


def run(arguments, env, streams, path, binaries):
    from interlock.server.cli import main

    given, *outputs = (each.detach() for each in streams)
    sys.stdin = os.fdopen(given)
    for descriptor, stream in zip(outputs, (sys.stdout, sys.stderr), strict=True):
        os.dup2(descriptor, stream.fileno())
        stream.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    apply_skew()
    sys.argv, sys.path[:] = ["interlock", *arguments], path
    with linking_binaries(binaries):
        main(prog_name="interlock")
