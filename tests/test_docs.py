"""The examples in the docs run, and their links, paths and lists of names are true.

The `console` blocks, and the whole tutorial, are run by test_tutorial.py.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from support.api import Org, ok

from interlock.server.auth.providers import read_providers
from interlock.server.testing import Server
from interlock.state.base import yaml_values
from interlock.state.base.settings import Settings
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import TaskStatus
from interlock.state.specs.cases import Case

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
TOP_FOLDERS = "benchmarks|docs|examples|graphs|migrations|nodes|server|state|tests"
# A slash or a dot before the folder makes it part of a URL, or of a longer path.
REPOSITORY_PATH = re.compile(rf"(?<![\w/.-])(?:{TOP_FOLDERS})/[\w./-]*[\w/]")
PATHS_IN_OTHER_PROJECTS = {"tests/compatibility"}  # in the A2A compatibility kit

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language, *, besides=()):
    pages = [page for page in PAGES if blocks(page, language) and page.name not in besides]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_env):
    config = ["--config", str(ROOT / "tests/support/user_code/shared/langgraph.json")]
    with Server(tmp_path_factory.mktemp("docs"), config, model_env) as server:
        yield server


def any_answer(request):
    """The examples show the API, so what the model says does not matter."""
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    if any(tool["function"]["name"] == "announcer" for tool in request.get("tools", ())):
        return [("announcer", {"text": request["messages"][-1]["content"]})]
    if schema is None:
        return "An answer."
    return {name: rule.get("enum", ["text"])[0] for name, rule in schema["properties"].items()}


@pages_with("python", besides=["tutorial.md"])
def test_the_python_examples_run(server, model, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python")))
    env = server.env | {
        "INTERLOCK_URL": server.url,
        "INTERLOCK_TOKEN": server.token("you", "admin"),
    }
    model.otherwise(any_answer)
    done = subprocess.run(
        [sys.executable, script], env=env, capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr


def test_the_test_shown_for_graphs_in_code_passes(tmp_path):
    page = DOCS / "python.md"
    *graphs, test = blocks(page, "python")
    [config] = blocks(page, "json")
    (tmp_path / "desk.py").write_text("\n".join(graphs))
    (tmp_path / "langgraph.json").write_text(config)
    (tmp_path / "test_desk.py").write_text(test)

    pytest_command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tmp'}"]
    # pytest finds our plugin by itself, and need not prepare those of the libraries beside it.
    pytest_command += ["--assert=plain", "-pno:schemathesis", "-pno:faker", "-pno:langsmith_plugin"]
    done = subprocess.run(pytest_command, capture_output=True, text=True, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout


@pages_with("yaml")
def test_the_yaml_examples_are_accepted(server, page, tmp_path, monkeypatch):
    """Each is an agent, a policy, a connection, a workflow or a file of sign-on providers."""
    monkeypatch.setenv("STAFF_CLIENT_SECRET", "the secret that the providers' example names")
    admin = Org(server).admin
    for slug in ("writer", "announcer"):  # the workflows' examples use the starter team
        admin.save(slug, type="context")

    for number, block in enumerate(blocks(page, "yaml")):
        example = yaml_values.load(block)
        if "type" in example:
            admin.save(example.pop("slug", f"example-{number}"), **example)
        elif "rules" in example:
            assert ok(admin.put(f"/api/policies/example-{number}", json=example))["version"] == 1
        elif "url" in example:
            admin.connect(f"example-{number}", **example)
        elif "turns" in example:
            Case.parse(example)
        elif "steps" in example:
            ok(admin.put(f"/api/workflows/example-{number}", json=example))
        else:
            file = tmp_path / "providers.yaml"
            file.write_text(block)
            assert read_providers(file)


@every_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors


@every_page
def test_the_source_files_tests_and_benchmarks_that_a_page_names_exist(page):
    text = page.read_text()
    paths = set(REPOSITORY_PATH.findall(text)) - PATHS_IN_OTHER_PROJECTS
    modules = {f"benchmarks/{name}" for name in re.findall(r"\bbenchmarks\.(\w+)", text)}
    paths |= {f"{path}.py" for path in modules if not (ROOT / path / "__main__.py").exists()}
    assert sorted(path for path in paths if not (ROOT / path).exists()) == []


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []


def test_every_setting_is_in_the_docs():
    page = (DOCS / "settings.md").read_text()
    named = set(re.findall(r"^\| `INTERLOCK_(\w+)`", page, re.MULTILINE)) - {"URL", "TOKEN"}
    assert named == {name.upper() for name in Settings.model_fields}


def states_listed_for(subject):
    """Return the first column of the table of states that concepts.md has for the subject."""
    page = (DOCS / "concepts.md").read_text()
    section = page.split(f"## The states of {subject}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) - {"status"}


def test_the_concepts_list_every_state_of_a_task():
    assert states_listed_for("a task") == set(get_args(TaskStatus))


def test_the_concepts_list_every_state_of_an_approval_that_the_api_shows():
    stored_states = set(get_args(Approval.model_fields["status"].annotation))
    assert states_listed_for("an approval") == stored_states - {"asking"}
