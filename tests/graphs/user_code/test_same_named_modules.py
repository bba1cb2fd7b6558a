"""Folders of one config whose modules have the same names each run their own code."""

import json
import subprocess
import sys

import pytest
from support.api import Org

from interlock.server.testing import Server

GRAPH = """
from typing import TypedDict

from langgraph.graph import StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

{imports}

class Order(BaseModel):
    of: str

class State(TypedDict, total=False):
    order: Order
    seen: list

def take(state):
    return {{"order": Order(of="{name}")}}

def report(state):
    interrupt("Go on?")
    from {prefix}late import NAME as late
    assert type(state["order"]) is Order and helper.MARK is MARK
    return {{"seen": [state["order"].of, helper.NAME, late]}}

graph = StateGraph(State).add_sequence([take, report]).set_entry_point("take")
"""
TOOLS = """
from {prefix}helper import NAME

def whose() -> str:
    "Say whose tool this is."
    return NAME
"""
AUTH = """
from langgraph_sdk import Auth
from {prefix}helper import NAME

auth = Auth()

@auth.authenticate
def authenticate(authorization):
    if authorization != f"Bearer key-of-{{NAME}}":
        raise Auth.exceptions.HTTPException(status_code=401)
    return NAME
"""
# Where the modules are, how they import each other, and whether that is a package with `__init__`.
LAYOUTS = {
    "flat": ("", "", "import helper", False),
    "src": ("src", "", "import helper", False),
    "src_as_package": ("src", "src.", "import src.helper\nhelper = src.helper", False),
    "package": ("src/agent", "agent.", "import agent.helper as helper", True),
    "relative": ("src/agent", ".", "from . import helper", True),
}


def write_folder(folder, layout):
    inside, prefix, first_import, is_package = LAYOUTS[layout]
    imports = f"{first_import}\nfrom {prefix}helper import MARK"
    files = {
        "graph.py": GRAPH.format(name=folder.name, prefix=prefix, imports=imports),
        "helper.py": f"NAME = {folder.name!r}\nMARK = object()",
        "late.py": f"NAME = {folder.name!r}",
        "tools.py": TOOLS.format(prefix=prefix),
        "auth.py": AUTH.format(prefix=prefix),
    }
    if is_package:
        files["__init__.py"] = f"from {prefix}graph import graph"
    (folder / inside).mkdir(parents=True)
    for name, source in files.items():
        (folder / inside / name).write_text(source)
    return inside or "."


def write_project(tmp_path, layout, where, listed):
    root = tmp_path / "config"
    root.mkdir(parents=True)
    paths = {name: f"{where}/{name}/{write_folder(root / where / name, layout)}" for name in "abc"}
    config = {
        "dependencies": [f"{where}/{name}" for name in listed],
        "graphs": {name: f"{path}/graph.py:graph" for name, path in paths.items()},
        "tools": {f"whose_{name}": f"{path}/tools.py:whose" for name, path in paths.items()},
        "auth": {"path": f"{paths['b']}/auth.py:auth"},
    }
    (root / "langgraph.json").write_text(json.dumps(config))
    return root / "langgraph.json"


@pytest.mark.parametrize(
    ("layout", "where", "listed"),
    [
        ("src", "..", ""),
        ("src", "..", "abc"),
        ("src", ".", "abc"),
        ("flat", "..", "b"),
        ("flat", ".", "cba"),
        ("src_as_package", "..", "abc"),
        ("package", "..", ""),
        ("package", "..", "abc"),
        ("package", ".", "abc"),
        ("relative", "..", "ac"),
    ],
)
def test_each_graph_tool_and_auth_handler_runs_its_own_folders_code(
    tmp_path, model_env, model, layout, where, listed
):
    config = write_project(tmp_path, layout, where, listed)
    with Server(tmp_path / "data", ["--config", str(config)], model_env) as server:
        admin = Org(server).admin
        for name in "abc":
            thread = admin.sdk.threads.create()["thread_id"]
            admin.sdk.runs.wait(thread, name, input={})
            done = admin.sdk.runs.wait(thread, name, command={"resume": "yes"})
            assert done["seen"] == [name] * 3

        admin.save("clerk", type="tool", tools=[f"whose_{name}" for name in "abc"])
        model.say([(f"whose_{name}", {}) for name in "abc"], "Done.")
        admin.say("clerk", "Whose?")
        assert [each["content"] for each in model.requests[-1]["messages"][-3:]] == list("abc")

        for name, status in zip("abc", (401, 200, 401), strict=True):
            headers = {"Authorization": f"Bearer key-of-{name}"}
            assert admin.post("/threads", json={}, headers=headers).status_code == status


def module_names(config):
    """The modules by which each graph's checkpoints refer to its classes."""
    script = """if True:
        import json, sys
        from pathlib import Path
        from interlock.graphs.user_code.loader import load_object
        from interlock.graphs.user_code.config import load_user_code
        project = load_user_code(Path(sys.argv[1]))
        graphs = [load_object(path, project.root) for path in project.config.graphs.values()]
        print(json.dumps([graph.state_schema.__module__ for graph in graphs]))
    """
    return json.loads(subprocess.check_output([sys.executable, "-c", script, config]))


def test_the_names_in_checkpoints_stay_when_the_project_moves(tmp_path):
    """A file that 0.1.0 loaded rightly has the name that it had there."""
    config = write_project(tmp_path / "here", "src", "..", "abc")
    names = module_names(config)
    assert (names[0], names[2], len(set(names))) == ("user_graphs_src_graph", "graph", 3)
    (tmp_path / "here").rename(tmp_path / "there")
    assert module_names(tmp_path / "there/config/langgraph.json") == names


def test_folders_still_share_what_does_not_clash(tmp_path, model_env):
    files = {
        "a/graph.py": """
import interlock.nodes, json, shared, company.billing, company.stock
from langgraph.graph import StateGraph

def count(state):
    shared.calls.append(json.dumps(company.billing.NAME + company.stock.NAME))
    return {"calls": shared.calls}

graph = StateGraph(dict).add_node(count).set_entry_point("count")
""",
        "a/json.py": "raise ImportError('the standard library comes first')",
        "a/interlock/nodes.py": "raise ImportError('what is installed comes first')",
        "a/shared/notes.txt": "A folder of data.",
        "a/company/billing.py": "NAME = 'billing'",
        "b/company/stock.py": "NAME = 'stock'",
        "b/shared.py": "calls = []",
    }
    files["b/graph.py"] = files["a/graph.py"]
    graphs = {name: f"./{name}/graph.py:graph" for name in "ab"}
    files["langgraph.json"] = json.dumps({"dependencies": ["./a", "./b"], "graphs": graphs})
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    arguments = ["--config", str(tmp_path / "langgraph.json")]
    with Server(tmp_path / "data", arguments, model_env) as server:
        client = Org(server).admin.sdk
        client.runs.wait(None, "a", input={})
        assert client.runs.wait(None, "b", input={})["calls"] == ['"billingstock"'] * 2
