"""Libraries' private names that we use: each exists, and stays in the module that is listed.

A library may change such a name in any release. An override of a method that has gone is never
called, and an assignment to a variable that has gone does nothing, so neither would fail by itself.
"""

import ast
import pkgutil
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pytest
from langgraph_sdk import Auth
from packaging.requirements import Requirement
from packaging.version import Version

from interlock.state.db.langgraph import internal_keys, sdk

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("graphs", "nodes", "server", "state")
LANGGRAPH = "state/db/langgraph/"
ADAPTERS = "nodes/clients/models/adapters/"
SAVER = "langgraph.checkpoint.postgres.aio:AsyncPostgresSaver"
STORE = "langgraph.store.postgres.aio:AsyncPostgresStore"


@dataclass(frozen=True)
class Library:
    distribution: str
    used_in: str
    """The file or folder of ours that may use its private names."""
    private_names: tuple[str, ...]


LIBRARIES = [
    Library(
        "langgraph",  # also the strings in `internal_keys`
        LANGGRAPH,
        (
            "langgraph._internal:_config",
            "langgraph._internal._config:_merge_metadata",
            "langgraph._internal._config:patch_config",
            "langgraph._internal._runnable:RunnableSeq",
            "langgraph._internal._queue:AsyncQueue",
            "langgraph.pregel:_algo",
            "langgraph.pregel:_checkpoint",
            "langgraph.pregel._executor:AsyncBackgroundExecutor",
            "langgraph.pregel:_loop",
            "langgraph.pregel._loop:AsyncPregelLoop",
            "langgraph.pregel._loop:AsyncPregelLoop._put_checkpoint_after_previous",
            "langgraph.pregel:_messages",
            "langgraph.pregel._messages:_channel_value_with_message_ids",
            "langgraph.pregel._messages:_map_messages",
            "langgraph.pregel._messages:_add_messages_item",
            "langgraph.pregel._messages:_delta_messages_list_item",
            "langgraph.pregel._checkpoint:delta_channels_to_snapshot",
            "langgraph.pregel._loop:delta_channels_to_snapshot",
            "langgraph.pregel.main:AsyncQueue",
            "langgraph.pregel:Pregel._defaults",
            "langgraph.pregel:_retry",
            "langgraph.pregel._retry:_reset_interrupt_counter",
            "langgraph.pregel:_runner",
            "langgraph.pregel._runner:arun_with_retry",
            "langgraph.pregel._runner:run_with_retry",
            "langgraph.pregel._task_status:read_task_statuses",
            "langgraph.pregel._write:ChannelWrite",
            "langgraph.pregel._write:ChannelWrite._write",
        ),
    ),
    Library(
        "langgraph-checkpoint",
        LANGGRAPH,
        (
            "langgraph.checkpoint.base.id:_last_v6_timestamp",
            "langgraph.checkpoint.serde.jsonplus:_create_msgpack_ext_hook",
            "langgraph.checkpoint.serde.jsonplus:_msgpack_default",
            "langgraph.checkpoint.serde.jsonplus:_msgpack_enc",
            "langgraph.checkpoint.serde.jsonplus:_reconstruction_fallback",
            "langgraph.checkpoint.serde.types:_DeltaSnapshot",
        ),
    ),
    Library(
        "langgraph-checkpoint-postgres",
        LANGGRAPH,
        (
            f"{SAVER}._cursor",
            f"{SAVER}._dump_blobs",
            f"{SAVER}._dump_writes",
            f"{SAVER}._load_blobs",
            f"{SAVER}._load_checkpoint_tuple",
            f"{SAVER}._load_writes",
            f"{STORE}._get_filter_condition",
        ),
    ),
    Library(
        "langgraph-sdk",
        LANGGRAPH,
        (
            "langgraph_sdk:Auth._authenticate_handler",
            "langgraph_sdk:Auth._global_handlers",
            "langgraph_sdk:Auth._handlers",
            "langgraph_sdk.runtime:_ExecutionRuntime",
            "langgraph_sdk.runtime:_ReadRuntime",
        ),
    ),
    Library(
        "langchain-core",
        ADAPTERS,
        (
            "langchain_core.language_models:BaseChatModel._agenerate",
            "langchain_core.language_models:BaseChatModel._astream",
        ),
    ),
    Library(
        "langchain-core",
        "nodes/tools/gated/calls.py",
        (
            "langchain_core.tools:BaseTool._filter_injected_args",
            "langchain_core.tools:BaseTool._to_args_and_kwargs",
        ),
    ),
    Library(
        "langchain-google-genai",  # also the key of its signatures
        f"{ADAPTERS}google.py",
        ("langchain_google_genai:ChatGoogleGenerativeAI._prepare_request",),
    ),
    Library(
        "langchain-ollama",
        f"{ADAPTERS}ollama.py",
        (
            "langchain_ollama:ChatOllama._acreate_chat_stream",
            "langchain_ollama:ChatOllama._convert_messages_to_ollama_messages",
        ),
    ),
    Library(
        "openai",
        f"{ADAPTERS}responses.py",
        (
            "openai:AsyncOpenAI._make_sse_decoder",
            "openai._streaming:SSEDecoder",
            "openai._streaming:ServerSentEvent",
        ),
    ),
]
# Public, although they begin with an underscore: the members of named tuples, and `os._exit`.
PUBLIC_NAMES = {"_asdict", "_fields", "_make", "_replace", "_exit"}


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__") and name != "_"


def imported_names(tree: ast.AST) -> Iterator[str]:
    """Yield everything that a module imports, as `module` or `module:name`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}:{alias.name}" for alias in node.names)


def private_imports(tree: ast.AST) -> set[str]:
    """Return a module's imports of libraries' private modules and names."""
    found = set()
    for name in imported_names(tree):
        package, *parts = name.replace(":", ".").split(".")
        is_library = package != "interlock" and package not in sys.stdlib_module_names
        if is_library and any(map(is_private, parts)):
            found.add(name)
    return found


def private_attributes(tree: ast.AST) -> set[str]:
    """Return the private attributes that a module uses, and that its own code does not define."""
    used = set()
    defined = set(PUBLIC_NAMES)
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Name(name, ast.Store()):
                defined.add(name)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                defined.add(name)
            case ast.Attribute(ast.Name("self" | "cls")):
                pass  # it may come from a base class of ours
            case ast.Attribute(_, name):
                used.add(name)
    return set(filter(is_private, used - defined))


def unlisted_private_names(path: str, source: str) -> set[str]:
    """Return the private names that a file uses, and that `LIBRARIES` does not allow there."""
    libraries = [library for library in LIBRARIES if path.startswith(library.used_in)]
    allowed = {name for library in libraries for name in library.private_names}
    allowed_attributes = {name.replace(":", ".").rpartition(".")[2] for name in allowed}
    tree = ast.parse(source)
    unlisted = (private_imports(tree) - allowed) | (private_attributes(tree) - allowed_attributes)
    if "__pregel_" in source and not path.startswith(LANGGRAPH):
        unlisted.add("__pregel_")
    return unlisted


@pytest.mark.parametrize("name", [name for library in LIBRARIES for name in library.private_names])
def test_the_private_name_exists(name):
    pkgutil.resolve_name(name.replace(":", "."))  # which imports each module on the way


def test_the_internal_keys_are_those_that_langgraph_uses():
    from langgraph._internal import _constants
    from langgraph.pregel._algo import task_path_str

    assert internal_keys.CHECKPOINTER_KEY == _constants.CONFIG_KEY_CHECKPOINTER
    assert internal_keys.RUNTIME_KEY == _constants.CONFIG_KEY_RUNTIME
    assert internal_keys.SCRATCHPAD_KEY == _constants.CONFIG_KEY_SCRATCHPAD
    assert internal_keys.RESUME_CHANNEL == _constants.RESUME
    assert internal_keys.NO_TASK_ID == _constants.NULL_TASK_ID
    assert task_path_str((_constants.PULL, "node")) == f"{internal_keys.NODE_PATH_PREFIX}node"


def test_auth_handlers_are_found_where_the_sdk_registers_them():
    async def authenticate(authorization): ...

    async def on_anything(ctx, value): ...

    async def on_read(ctx, value): ...

    auth = Auth()
    auth.authenticate(authenticate)
    auth.on(on_anything)
    auth.on.threads.read(on_read)
    assert sdk.authenticate_handler(auth) is authenticate
    assert sdk.authorization_handlers(auth) == {
        ("*", "*"): [on_anything],
        ("threads", "read"): [on_read],
    }


def test_no_other_private_name_is_used():
    unlisted = {}
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*.py"):
            path = file.relative_to(ROOT).as_posix()
            if names := unlisted_private_names(path, file.read_text("utf-8")):
                unlisted[path] = names
    assert unlisted == {}


@pytest.mark.parametrize(
    "source",
    [
        "from openai._streaming import SSEDecoder",
        "from langgraph.types import _Hidden",
        "import langgraph._internal",
        "auth._handlers",
        "config['__pregel_send']",
    ],
)
def test_a_private_name_in_another_module_is_noticed(source):
    assert unlisted_private_names("server/other.py", source)


@pytest.mark.parametrize("distribution", [library.distribution for library in LIBRARIES])
def test_the_library_is_pinned_to_a_minor_release(distribution):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = chain(project["dependencies"], *project["optional-dependencies"].values())
    bounds = {
        bound.operator: Version(bound.version)
        for requirement in map(Requirement, lines)
        if requirement.name == distribution
        for bound in requirement.specifier
    }
    lowest = bounds[">="]
    assert bounds["<"] == Version(f"{lowest.major}.{lowest.minor + 1}")
