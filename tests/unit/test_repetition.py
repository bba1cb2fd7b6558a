"""A local model's reply ends where it begins to go round in circles."""

import pytest

from interlock.nodes.clients.models.adapters.repetition import RepetitionWatch

FIRST = "Interlock is a runtime for agents that people can trust.\n\n"
SECOND = "An action that needs approval waits until someone says yes.\n\n"


def shown(reply, size):
    watch = RepetitionWatch()
    pieces = [watch.feed(reply[at : at + size]) for at in range(0, len(reply), size)]
    return "".join(pieces) + watch.end(), watch.is_circling


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize(("before", "round_"), [("", FIRST), ("Hello.\n\n", FIRST + SECOND)])
def test_only_the_first_round_is_shown(before, round_, size):
    assert shown(before + 5 * round_, size) == (before + round_, True)


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize(
    "reply",
    [
        2 * FIRST,
        2 * FIRST + SECOND,
        "".join(f"Verse {n}\n\n{FIRST}" for n in range(4)),
        5 * "Ha\n\n",
    ],
)
def test_other_repeats_are_kept(reply, size):
    assert shown(reply, size) == (reply, False)
