"""What `interlock chat` prints about a task's end, also when that comes after later messages."""

import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click
import httpx2

from interlock.server.cli.client import Api, printable

_LOOK_SECONDS = 1
_CUT_SHORT = {
    "cancelled": "Stopped before the end",
    "length": "Cut off at the length limit",
    "content_filter": "Cut off by the provider's filter",
}


def print_footnotes(task: Any) -> None:
    """Print whether the answer was cut short, and which member gave it."""
    if task["incomplete"]:
        click.secho(_CUT_SHORT[task["incomplete"]], dim=True)
    if member := task["metadata"].get("resolvedByDisplayName"):
        click.secho(printable(f"Resolved by {member}"), dim=True)


def print_how_to_decide(approval_id: str) -> None:
    click.echo(f"It waits for a decision: interlock approvals approve {approval_id}")


@dataclass
class _Waiting:
    message: str
    approvals: set[str]
    """Those that the user has been told of."""


class WaitingTasks:
    """The tasks of a conversation that wait for a decision while the user goes on typing."""

    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._path = path
        self._tasks: dict[str, _Waiting] = {}

    def note(self, task: Any, message: str, *, waits: bool) -> None:
        """Start or stop watching a task that has just been shown."""
        task_id = task["metadata"].get("joined", task["task_id"])
        if waits:
            about = self._tasks[task_id].message if task_id in self._tasks else message
            self._tasks[task_id] = _Waiting(about, set(task["approvals"]))
        else:
            self._tasks.pop(task_id, None)

    @contextmanager
    def printing_outcomes(self, prompt: str) -> Iterator[None]:
        """Print each outcome that comes before the block ends, and then the prompt again."""
        ended = threading.Event()

        def watch() -> None:
            while self._tasks and not ended.wait(_LOOK_SECONDS):
                if self._print_news(on_a_new_line=bool(prompt)):
                    click.echo(prompt, nl=False)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            self._print_news(on_a_new_line=False)

    def _print_news(self, *, on_a_new_line: bool) -> bool:
        """Print what has become of each task that has moved on. True if there was any."""
        moved = [task for task_id in self._tasks if (task := self._if_moved_on(task_id))]
        if moved and on_a_new_line:
            click.echo()
        for task in moved:
            message = self._tasks[task["task_id"]].message
            click.secho(printable(f'About "{textwrap.shorten(message, 60)}":'), dim=True)
            click.echo(printable(task["content"] or task["error"] or f"It was {task['status']}."))
            print_footnotes(task)
            for approval_id in task["approvals"]:
                print_how_to_decide(approval_id)
            self.note(task, message, waits=bool(task["approvals"]))
        return bool(moved)

    def _if_moved_on(self, task_id: str) -> Any:
        """Return the task if it has ended, or waits for something new."""
        try:
            task = self._api.call("GET", f"{self._path}/{task_id}")
        except (httpx2.TransportError, click.ClickException):  # the next look may do better
            return None
        asked = set(task["approvals"])
        is_as_told = asked and asked <= self._tasks[task_id].approvals
        return None if task["status"] == "running" or is_as_told else task
