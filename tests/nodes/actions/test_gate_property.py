"""Whatever people, models, services, clocks and crashes do, no write is made unasked or twice.

The test keeps its own tally of what people said, and holds what the outside service received
against it (see `support.gate`):

- A gated write spends an approval of exactly its arguments, and one that a leader chose a yes.
- A write that has acted is made again, under its key or another, only after a yes to just that.
- A request that waits is not lost to a message.
- A write that got no clear answer has a question, which stays until a person settles it.

GATE_ROUNDS=10 makes it ten times as long, and GATE_SEED shuffles it differently.
"""

import os
import random
from collections import Counter

import pytest
from support.cluster import Cluster, Postgres
from support.gate.agents import AGENTS, EagerModel
from support.gate.moves import Moves, skew_clocks
from support.gate.till import ANSWERS, Till

ROUNDS = int(os.environ.get("GATE_ROUNDS", "1"))
SEED = int(os.environ.get("GATE_SEED", "7"))
EVENTS = {
    *(f"write by {agent.slug}" for agent in AGENTS),
    *(f"answer: {kind}" for kind in ANSWERS),
    *(f"action: {what}" for what in ("approve", "reject", "message")),
    *(f"confirm: {what}" for what in ("approve", "reject", "typed yes", "typed no")),
    *(f"replace: {what}" for what in ("typed yes", "typed no")),
    *(f"outcome: {what}" for what in ("approve", "reject", "respond", "message")),
    *(f"outcome: typed {what}" for what in ("yes", "no")),
    *(f"{what} during a call" for what in ("cancel", "interrupt", "rollback", "crash")),
    *(f"vote on an unread edit, {channel}" for channel in ("stale", "sdk")),
    *("edit", "deadline", "cancel", "fork", "copy", "jump", "cut-off reply"),
    *("gated repeat", "ungated repeat", "second try"),
}


@pytest.fixture
def dice():
    return random.Random(SEED)


@pytest.fixture
def cluster(tmp_path, model_env, dice):
    """Two servers that both work on runs, each with a wrong clock."""
    env = model_env | {"INTERLOCK_TAKEOVER_SECONDS": "2"}
    with Postgres(tmp_path) as postgres:
        cluster = Cluster(postgres, servers=2, workers=0, env=env, api_only=False)
        skew_clocks(cluster, dice)
        with cluster:
            yield cluster


@pytest.mark.timeout(600 * ROUNDS)
def test_no_write_is_made_without_its_approval_and_none_twice_unless_a_person_said_so(
    cluster, model, service, dice
):
    seen = Counter()
    eager = EagerModel(seen)
    model.otherwise(eager)
    till = Till(service)
    for _ in range(ROUNDS):
        moves = Moves(cluster, till, eager, dice, seen)
        deck = moves.deck()
        dice.shuffle(deck)
        for move in deck:
            moves.play(move)
    print(dict(sorted(seen.items())))
    assert EVENTS - seen.keys() == set()
