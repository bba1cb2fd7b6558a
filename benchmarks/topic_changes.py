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

from benchmarks.harness import markdown_table, percent
from benchmarks.teams import save_agents, server_with_model
from interlock.server.testing import ScriptedModel


class RoutedTurn(NamedTuple):
    """The member that should have answered a turn, and the one that did."""

    expected: str
    reached: str | None

    @property
    def is_right(self) -> bool:
        return self.reached == self.expected


def team_of(members: dict[str, dict]) -> dict[str, dict]:
    """Return the specs of an orchestrator `boss` and of these members under it."""
    agents = {
        slug: {"type": "context", "reports_to": "boss", **member}
        for slug, member in members.items()
    }
    return {"boss": {"type": "orchestrator", "routing": "semantic"}, **agents}


def send_conversation(
    user: User, model: ScriptedModel, turns: list[dict], fixed_reply: str | None
) -> list[RoutedTurn]:
    """Send the turns of one conversation, and return where each was routed.

    A wrong choice stands, so the next turn starts from it.
    """
    conversation_id = str(uuid.uuid4())
    routed = []
    for turn in turns:
        model.say(fixed_reply or turn["reply"])
        task = user.say("boss", turn["user"], conversation_id=conversation_id)
        assert task["status"] == "completed", task
        model.check()  # fails if the model was asked for anything but that reply
        routed.append(RoutedTurn(turn["member"], task["metadata"].get("resolvedBy")))
    return routed


def accuracy_row(label: str, conversations: list[list[RoutedTurn]]) -> list[object]:
    """Return a row of the table: how many turns, and changes of topic, were routed right."""
    turns = [turn.is_right for conversation in conversations for turn in conversation]
    changes = [
        turn.is_right
        for conversation in conversations
        for before, turn in pairwise(conversation)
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
    with ScriptedModel() as model, server_with_model(model) as server:
        admin = Org(server).admin
        save_agents(admin, team_of(data["team"]))
        for label, fixed_reply in (("As in the data", None), ('Always "OK"', "OK")):
            routed = [
                send_conversation(admin, model, turns, fixed_reply) for turns in conversations
            ]
            rows.append(accuracy_row(label, routed))
    print(markdown_table(["Members' replies", "Turns", "Right", "Changes of topic", "Right"], rows))


if __name__ == "__main__":
    main()
