"""The examples in the docs run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.api import Org

from interlock.server.testing import Server
from interlock.state.base import yaml_values
from interlock.state.base.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    # test_tutorial.py runs the tutorial.
    pages = [page for page in PAGES if blocks(page, language) and page.name != "tutorial.md"]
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


@pages_with("python")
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


@pages_with("yaml")
def test_the_yaml_examples_are_accepted(server, page):
    admin = Org(server).admin
    for number, block in enumerate(blocks(page, "yaml")):
        spec = yaml_values.load(block)
        if "type" in spec:
            admin.save(
                spec.get("slug", f"example-{number}"),
                **{k: v for k, v in spec.items() if k != "slug"},
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def test_every_page_is_in_the_readme_and_every_setting_in_the_docs():
    readme, settings = PAGES[0].read_text(), (ROOT / "docs" / "settings.md").read_text()
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in readme] == []
    named = set(re.findall(r"^\| `INTERLOCK_(\w+)`", settings, re.MULTILINE)) - {"URL", "TOKEN"}
    assert named == {name.upper() for name in Settings.model_fields}
