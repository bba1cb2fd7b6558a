"""Driving the graphs of tests/support/user_code/ledgers/ledgers.py."""

import uuid
from pathlib import Path

from support.api import ok
from support.cluster import Cluster
from support.waiting import eventually

CONFIG = Path(__file__).parent / "user_code" / "ledgers" / "langgraph.json"


def new_cluster(postgres):
    return Cluster(postgres, CONFIG, env={"INTERLOCK_DRAIN_SECONDS": "4"}, migrated=False)


class Ledger:
    """One thread, and the file in which its steps note that they have started."""

    def __init__(self, user, folder, graph="ledger"):
        self.user, self.graph, self.id = user, graph, str(uuid.uuid4())
        self.thread = f"/threads/{self.id}"
        self._path = folder / self.id
        self._path.touch()

    def body(self, **given):
        return {
            "assistant_id": self.graph,
            "input": {"path": str(self._path), **given},
            "if_not_exists": "create",
            "stream_mode": ["updates", "custom"],
        }

    def submit(self, **body):
        run = ok(self.user.post(f"{self.thread}/runs", json={"assistant_id": self.graph, **body}))
        self.run = f"{self.thread}/runs/{run['run_id']}"
        return self

    def start(self, **given):
        return self.submit(**self.body(**given))

    def resume(self, answer):
        return self.submit(command={"resume": answer})

    def result(self):
        return ok(self.user.get(f"{self.run}/join"))

    def status(self):
        return ok(self.user.get(self.run))["status"]

    def release(self):
        self._path.with_suffix(".released").touch()

    def _notes(self):
        return [line.split() for line in self._path.read_text().splitlines()]

    @property
    def starts(self):
        return [int(step) if step.isdecimal() else step for step, _ in self._notes()]

    def worker_at(self, step, time=1):
        """Wait until the step has started that many times, and return the last worker's pid."""
        eventually(lambda: self.starts.count(step) >= time, 60)
        return [int(pid) for name, pid in self._notes() if name == str(step)][time - 1]


def asked(result):
    return [each["value"] for each in result.get("__interrupt__", ())]
