"""The tutorial, and the terminal sessions on other pages, work as printed.

A page's `console` blocks are typed into one real shell, and their output is compared with the
page's. A block whose introduction ends in a file's name is saved under that name first.

Three things may differ from the page: the ports, which come from the system; the ids; and the
model, which is scripted to use the page's wording.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from interlock.server.testing import Server

ROOT = Path(__file__).parents[1]
PAGE_PORTS = ("8123", "8124")
ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
BLOCK = re.compile(
    r"(?:`(?P<file>\w+\.\w+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
COMMAND = re.compile(r"^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)
TYPED_ANSWER = re.compile(r"(?<=/later\]: )\w+\n")
JOB_NOTICE = re.compile(r"^bash: .*\b(Killed|Terminated)\b.*\n", re.MULTILINE)
# A reader is slower than the worker, and the test is not. So it repeats commands that only read.
ONLY_READS = re.compile(r'interlock approvals list|curl -s "?http|interlock chat noticeboard')
PATIENCE_SECONDS = 40


@dataclass(frozen=True)
class Command:
    """A command of a page, with the output that the page shows for it."""

    line: str
    output: str


class Terminal:
    """One shell, which keeps its variables and background jobs from command to command."""

    def __init__(self, folder, env):
        self.folder = folder
        self.real_ids = {}
        programs = str(Path(sys.executable).parent)
        self._env = env | {"PATH": programs + os.pathsep + env["PATH"], "no_proxy": "127.0.0.1"}
        self._shell = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def close(self):
        """End the shell and its jobs, which are alone in its process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGTERM)
        self._shell.communicate()

    def run(self, line, typed=""):
        """Return what the command prints, when `typed` is its input."""
        end = "<end of output>\n"
        self._shell.stdin.write(f"{{ {line}\n}} <<< {shlex.quote(typed)}; echo '{end.strip()}'\n")
        self._shell.stdin.flush()
        output = ""
        while not output.endswith(end):
            printed = self._shell.stdout.readline()
            assert printed, f"The shell ended after:\n{output}"
            output += printed
        return JOB_NOTICE.sub("", output.removesuffix(end))

    def check(self, command):
        """Run a page's command, and fail unless it prints what the page shows."""
        line = self._with_real_ids(command.line)
        typed = "".join(TYPED_ANSWER.findall(command.output))
        shown = TYPED_ANSWER.sub("", command.output)  # only a terminal echoes what is typed
        deadline = time.monotonic() + (PATIENCE_SECONDS if ONLY_READS.match(line) else 0)
        while True:
            output = self.run(line, typed)
            for page_id, real_id in zip(ID.findall(shown), ID.findall(output), strict=False):
                self.real_ids.setdefault(page_id, real_id)
            expected = self._with_real_ids(shown)
            if output.rstrip() == expected.rstrip() or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        assert output.rstrip() == expected.rstrip(), f"$ {line}\n{output}"

    def follow(self, page):
        """Save the page's files and check its commands, in order. Return how many it checked."""
        checked = 0
        for block in BLOCK.finditer(page):
            if block["language"] == "console":
                for command in COMMAND.finditer(block["text"]):
                    self.check(Command(command["line"], command["output"]))
                    checked += 1
            elif block["file"]:
                (self.folder / block["file"]).write_text(block["text"])
        return checked

    def _with_real_ids(self, text):
        return ID.sub(lambda match: self.real_ids.get(match[0], match[0]), text)


def with_free_ports(page):
    """Return the page with ports from the system in place of its own."""
    with contextlib.ExitStack() as held:
        for port in PAGE_PORTS:
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            page = re.sub(rf"\b{port}\b", str(listener.getsockname()[1]), page)
    return page


def commands_in(page):
    return len(re.findall(r"^\$ ", page, re.MULTILINE))


def script_the_announcement(model):
    model.say({"agent": "announcer"}, [("announcer", {"text": "Lunch is at noon"})])


@pytest.mark.timeout(300)
def test_the_tutorial_prints_what_it_shows(tmp_path, model_env, model):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    assert not re.search(r"interlock serve(?! --port 8123)", page), "it would take a fixed port"
    script_the_announcement(model)

    env = Server(tmp_path / "data", env=model_env).env
    with contextlib.closing(Terminal(tmp_path, env)) as terminal:
        assert terminal.follow(with_free_ports(page)) == commands_in(page)


def test_the_readmes_first_agent_works_as_pasted(tmp_path, model_env, model):
    # The shell already has the environment that `uv run` would choose.
    page = (ROOT / "README.md").read_text().replace("$ uv run ", "$ ")
    [first_chat] = re.findall(r"^uv run (interlock chat .*)", page, re.MULTILINE)
    script_the_announcement(model)

    with (
        Server(tmp_path / "data", env=model_env) as server,
        contextlib.closing(Terminal(tmp_path, server.env)) as terminal,
    ):
        assert "Your notice was posted." in terminal.run(first_chat, typed="y")
        assert terminal.follow(page) == commands_in(page) > 0


def test_the_reference_pages_print_what_they_show(tmp_path, model_env):
    paths = sorted(path for path in ROOT.glob("docs/*.md") if path.name != "tutorial.md")

    with (
        Server(tmp_path / "data", env=model_env) as server,
        contextlib.closing(Terminal(tmp_path, server.env)) as terminal,
    ):
        for path in paths:
            page = path.read_text().replace("http://127.0.0.1:8123", server.url)
            assert terminal.follow(page) == commands_in(page), path.name
