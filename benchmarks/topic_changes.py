"""Routing in conversations that change topic, through the tasks route and with no chat model.

The data is cut from the Schema-Guided Dialogue dataset (Rastogi et al., AAAI 2020, CC BY-SA 4.0),
which is published at https://github.com/google-research-datasets/dstc8-schema-guided-dialogue.
docs/performance.md describes the file.
"""

import argparse
import json
import uuid
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from support.api import Org, User

from benchmarks.harness import table
from benchmarks.routing import percent
from benchmarks.teams import install, serving
from interlock.server.testing import ScriptedModel


class Routed(NamedTuple):
    expected: str
    reached: str | None

    @property
    def is_right(self) -> bool:
        return self.reached == self.expected


def team(members: dict[str, dict]) -> dict[str, dict]:
    agents = {
        slug: {"type": "context", "reports_to": "boss", **member}
        for slug, member in members.items()
    }
    return {"boss": {"type": "orchestrator", "routing": "semantic"}, **agents}


def converse(
    user: User, model: ScriptedModel, turns: list[dict], fixed_reply: str | None
) -> list[Routed]:
    """Send one conversation. A wrong choice stands, so the next turn starts from it."""
    conversation_id = str(uuid.uuid4())
    routed = []
    for turn in turns:
        model.say(fixed_reply or turn["reply"])
        task = user.say("boss", turn["user"], conversation_id=conversation_id)
        assert task["status"] == "completed", task
        model.check()  # fails if the model was asked for anything but that reply
        routed.append(Routed(turn["member"], task["metadata"].get("resolvedBy")))
    return routed


def row(label: str, conversations: list[list[Routed]]) -> list[object]:
    turns = [turn.is_right for each in conversations for turn in each]
    changes = [
        turn.is_right
        for each in conversations
        for before, turn in pairwise(each)
        if turn.expected != before.expected
    ]
    return [label, len(turns), percent(turns), len(changes), percent(changes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a JSON file with `team` and `conversations`")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first conversations")
    options = parser.parse_args()
    data = json.loads(options.data.read_text("utf-8"))
    conversations = data["conversations"][options.skip :]
    rows = []
    with ScriptedModel() as model, serving(model) as server:
        admin = Org(server).admin
        install(admin, team(data["team"]))
        for label, fixed_reply in (("As in the data", None), ('Always "OK"', "OK")):
            routed = [converse(admin, model, turns, fixed_reply) for turns in conversations]
            rows.append(row(label, routed))
    print(table(["Members' replies", "Turns", "Right", "Changes of topic", "Right"], rows))


if __name__ == "__main__":
    main()
