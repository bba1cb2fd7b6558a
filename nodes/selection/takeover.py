"""Whether another member takes a message from the one that holds the conversation."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from interlock.nodes.selection.matching import Match, Matches

# Weights beside a match's score, for all-MiniLM-L6-v2. docs/routing.md says how they were chosen.
_OVERALL = 0.45
_WORDING = 0.3
_FOLLOW_UP = 0.6
_TEAM_SIZE = 0.06
_ANSWER = 0.4
# A lead that is nearer to zero than this is worth a chat model's opinion.
_CLOSE = 0.2

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[a-z][.!?])(?=[A-Z])|(?<=[\u3002\uff01\uff1f])|\n")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_SENTENCES_AT_EACH_END = 2


@dataclass(frozen=True)
class Challenge:
    """The best claim to a message by a member other than the holder."""

    member: str
    lead: float
    """How far that claim is above the holder's. Above zero, it wins."""
    is_close: bool


def parts_of(message: str) -> list[str]:
    """Return the message, then its first and last sentences if it has several.

    In "Thanks. Now write a haiku" only one sentence is the request. The middle of a long message
    is more often pasted material.
    """
    sentences = _sentences(message)
    ends = sentences[:_SENTENCES_AT_EACH_END] + sentences[-_SENTENCES_AT_EACH_END:]
    return list(dict.fromkeys([message, *ends])) if len(sentences) > 1 else [message]


def question_in(reply: str) -> str | None:
    """Return the last question that a reply asks."""
    sentences = (each.rstrip("*_") for each in reversed(_sentences(reply)))
    return next((each for each in sentences if each.endswith(_QUESTION_MARKS)), None)


def challenge(matches: Matches, holder: str, rivals: Sequence[str]) -> Challenge:
    """Weigh the best of `rivals` against the holder.

    The holder's words do not count: "Tell everyone about that poem" names what came before.
    """
    found = matches.candidates
    claims = {name: _meaning(found[name]) + _WORDING * found[name].wording for name in rivals}
    member = max(claims, key=claims.__getitem__)
    hold = (
        _meaning(found[holder])
        + _FOLLOW_UP * matches.follow_up_score
        + _ANSWER * max(matches.question_similarity, 0)
        # The more rivals there are, the better the best of them fits by chance.
        + _TEAM_SIZE * math.log(1 + len(rivals))
    )
    lead = claims[member] - hold
    return Challenge(member, lead, is_close=abs(lead) < _CLOSE)


def _meaning(match: Match) -> float:
    return match.score + _OVERALL * match.overall


def _sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]
