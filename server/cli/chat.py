"""`interlock chat`"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any
from uuid import UUID, uuid4

import click
import httpx2

from interlock.server.cli.approvals import describe, parse_arguments, send_decision
from interlock.server.cli.client import Api, checked, printable, segment, with_api
from interlock.server.cli.outcomes import WaitingTasks, print_footnotes, print_how_to_decide

_RECONNECTS = 30


@click.command()
@click.argument("agent")
@click.argument("message", required=False)
@click.option("--conversation", type=click.UUID, help="Continue this conversation.")
@click.option("--sticky", is_flag=True, help="Stay with the first member that answers.")
@with_api(runs=True)
def chat(
    api: Api, agent: str, message: str | None, conversation: UUID | None, sticky: bool
) -> None:
    """Talk to AGENT: one MESSAGE, or a conversation until Ctrl-D."""
    talk = _Conversation(api, agent, conversation, sticky=sticky)
    if message is None:
        while line := talk.read_line():
            try:
                talk.say(line)
            except click.ClickException as failure:
                failure.show()
    else:
        talk.say(message)
        while talk.asks_yes_or_no and (line := talk.read_line()):
            talk.say(line)
    if talk.asks_yes_or_no:
        click.echo(f"It waits for your answer: interlock chat {agent} yes --conversation {talk.id}")


class _Conversation:
    """One conversation with an agent, as the terminal shows it."""

    def __init__(self, api: Api, agent: str, earlier: UUID | None, *, sticky: bool) -> None:
        self.id = str(earlier or uuid4())
        self.asks_yes_or_no = False
        self._api = api
        self._path = f"/agent-to-agent/{segment(api.org)}/{segment(agent)}/tasks"
        self._sticky = sticky
        last = self._last_task() if earlier else None
        self._holder = last["metadata"].get("current_sub_agent") if last else None
        # The task whose question the next message may withdraw.
        self._asking = last["task_id"] if last and last["status"] == "input_required" else None
        self._last_event_of: dict[str, str] = {}
        self._waiting = WaitingTasks(api, self._path)

    def _last_task(self) -> Any:
        page = self._api.call("GET", "/api/tasks", params={"conversation_id": self.id, "limit": 1})
        return next(iter(page["items"]), None)

    def read_line(self) -> str | None:
        """Return the next line that is typed, or None at the end. Outcomes show meanwhile."""
        prompt = "> " if sys.stdin.isatty() else ""
        while True:
            try:
                with self._waiting.printing_outcomes(prompt):
                    line = input(prompt).strip()
            except EOFError:
                return None
            if line:
                return line

    def say(self, message: str) -> None:
        """Send a message and print its answer. Raises if the task fails."""
        request: dict[str, Any] = {"message": message, "conversation_id": self.id, "wait": False}
        if self._sticky and self._holder:
            request["metadata"] = {"current_sub_agent": self._holder}
        # A yes or no starts no task. It goes on with the one that asked.
        task_id = self._api.call("POST", self._path, json=request)["task_id"]
        if self._asking not in {None, task_id}:
            self._print_what_was_not_done()
        task, approvals = self._follow(task_id)
        self._holder = task["metadata"].get("current_sub_agent")
        self.asks_yes_or_no = any(each["kind"] == "confirm" for each in approvals)
        self._asking = task_id if self.asks_yes_or_no else None
        self._waiting.note(task, message, waits=bool(approvals) and not self.asks_yes_or_no)
        if task["status"] == "failed":
            raise click.ClickException(printable(task["error"]))

    def _print_what_was_not_done(self) -> None:
        """Print the last words of the task that asked, if a message has withdrawn its question."""
        task = self._api.call("GET", f"/api/tasks/{self._asking}")
        self._asking = None
        if task["status"] == "cancelled" and task["content"] and not task["incomplete"]:
            click.echo(printable(task["content"]))

    def _follow(self, task_id: str) -> tuple[Any, list[Any]]:
        """Stream a task through the pauses that this user decides. Returns it and what waits."""
        while True:
            after = self._last_event_of.get(task_id, "")
            after, task, approvals = _print_stream(self._api, f"{self._path}/{task_id}", after)
            self._last_event_of[task_id] = after
            print_footnotes(task)
            settled = [_ask(self._api, each) for each in approvals if each["kind"] != "confirm"]
            if not any(settled):
                return task, approvals


def _print_stream(api: Api, path: str, last_id: str) -> tuple[str, Any, list[Any]]:
    approvals, mid_line = [], False
    for _ in range(_RECONNECTS):
        try:
            for name, event_id, data in _events(api, path, last_id):
                last_id = event_id
                if name == "token":
                    click.echo(printable(data["text"]), nl=False)
                    mid_line = True
                elif name == "step" and data.get("notice"):
                    click.secho(printable(data["notice"]), dim=True, err=True)
                elif name == "approval":
                    approvals.append(data)
                elif name in {"reset", "done"} and mid_line:
                    click.echo()
                    mid_line = False
                if name == "done":
                    return last_id, data, approvals
        except httpx2.TransportError:
            time.sleep(1)
    raise click.ClickException(f"Lost the server. The task goes on: GET {path}")


def _events(api: Api, path: str, last_id: str) -> Iterator[tuple[str, str, Any]]:
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with api.http.stream("GET", f"{path}/stream", headers=headers) as response:
        for event in httpx2.EventSource(checked(response)):
            if event.data:
                yield event.event, event.id, json.loads(event.data)


def _ask(api: Api, approval: dict[str, Any]) -> bool:
    """Put an approval to the user, if it is theirs to decide. True if it no longer waits."""
    if approval["allowed_decisions"]:  # the task's own sentence has said what the summary does
        click.echo(f"Approval needed: {describe(approval, with_summary=False)}")
    while approval["allowed_decisions"]:
        try:
            if decision := _prompt(approval["allowed_decisions"]):
                approval = send_decision(api, approval["id"], digest=approval["digest"], **decision)
            break
        except click.Abort:  # no terminal, or Ctrl-D
            click.echo()
            break
        except click.ClickException as refusal:  # bad arguments, or somebody else came first
            refusal.show()
            approval = api.call("GET", f"/api/approvals/{approval['id']}")
            click.echo(describe(approval))
    if approval["status"] == "pending":
        print_how_to_decide(approval["id"])
    return bool(approval["status"] != "pending")


def _prompt(allowed: list[str]) -> dict[str, Any] | None:
    words = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject", "later": "later"}
    words |= {name: name for name in allowed}
    offered = ["y", "n", *(name for name in allowed if name in {"edit", "respond"}), "later"]
    choice = click.prompt(
        f"Approve? [{'/'.join(offered)}]",
        type=click.Choice(words, case_sensitive=False),
        show_choices=False,
    )
    match words[choice]:
        case "edit":
            return {"type": "edit", "args": click.prompt("Arguments", value_proc=parse_arguments)}
        case "respond":
            return {"type": "respond", "message": click.prompt("Your answer")}
        case "later":
            return None
        case kind:
            return {"type": kind}
